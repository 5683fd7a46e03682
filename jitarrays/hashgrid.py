"""Multiresolution hash encodings."""

from jitarrays.nn.hash_encodings import HashEncoding, HashGridEncoding, PermutoEncoding

__all__ = ["HashEncoding", "HashGridEncoding", "PermutoEncoding"]
