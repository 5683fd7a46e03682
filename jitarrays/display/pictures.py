"""Tensors that look like images or stacks of them, as small PNG files."""

from __future__ import annotations

import base64
import math
import struct
import zlib
from collections.abc import Sequence
from html import escape
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jitarrays.display.markup import RULE, render_element

_SIDE = 256  # the most pixels along an axis, and the size on the page
_THINNEST = 8
_MAX_SLICES = 16
_STRIP_HEIGHT = 24  # on the page, of a picture without rows
_MAX_BYTES = 48 << 10
_NOT_FINITE = (255, 0, 255, 255)


def infer_layout(shape: Sequence[int]) -> str | None:
    """The role of each axis if `shape` is that of an image or a stack of images, and no mere small matrix.

    "n" stands for the slices of a batch or a volume, "y" for rows, "x" for columns and "c" for channels.
    """
    match shape:
        case [height, width] if min(height, width) >= _THINNEST:
            return "yx"
        case [*slices, height, width, 1 | 3 | 4] if (
            min(height, width) >= 4 and len(slices) < 2 and all(slices)
        ):
            return "n" * len(slices) + "yxc"
        case [count, height, width] if count and min(height, width) >= _THINNEST:
            return "nyx"
        case [count, 1 | 3 | 4, height, width] if count and min(height, width) >= _THINNEST:
            return "ncyx"
    return None


def select_indices(shape: Sequence[int], layout: str) -> list[NDArray[Any]]:
    """For each axis, the evenly spaced indices that the picture shows."""
    lengths = dict(zip(layout, shape, strict=True))
    counts = {"n": min(lengths.get("n", 1), _MAX_SLICES)}
    longest = max(lengths.get("y", 1), lengths["x"])
    step = math.ceil(longest / (_SIDE // _get_column_count(counts["n"])))
    counts |= {x: max(lengths[x] // step, min(lengths[x], _THINNEST)) for x in "yx" if x in lengths}
    counts["c"] = lengths["c"] if lengths.get("c") in (3, 4) else 1
    return [np.arange(counts[role]) * lengths[role] // counts[role] for role in layout]


def _get_column_count(slice_count: int) -> int:
    return math.ceil(math.sqrt(slice_count))


def _tile_slices(slices: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """A grid of `slices` in reading order, on a transparent background."""
    count, height, width, channel_count = slices.shape
    if count == 1:
        return slices[0]
    column_count = _get_column_count(count)
    grid = np.zeros((math.ceil(count / column_count) * (height + 1), column_count * (width + 1), 4), np.uint8)
    for index, pixels in enumerate(slices):
        top, left = index // column_count * (height + 1), index % column_count * (width + 1)
        tile = grid[top : top + height, left : left + width]
        tile[..., 3], tile[..., :channel_count] = 255, pixels
    return grid[:-1, :-1]


def render_picture(pixels: NDArray[Any], shape: Sequence[int], layout: str) -> str:
    """The markup for `pixels`, the elements at `select_indices`, with a caption that explains the colours."""
    pixels = np.einsum(f"{layout}->{''.join(role for role in 'nyxc' if role in layout)}", pixels)
    pixels = np.expand_dims(pixels, tuple(axis for axis, role in enumerate("nyxc") if role not in layout))
    colours, caption = _map_colours(pixels.reshape(-1, *pixels.shape[2:]))  # one scale for all slices
    colours = _tile_slices(colours.reshape(*pixels.shape[:3], -1))
    if "n" in layout:
        caption = f"{len(pixels)} of {shape[0]:,} slices along axis 0; {caption}"
    if "c" in layout and (channel_count := shape[layout.index("c")]) > pixels.shape[3]:
        caption += f"; the first of {channel_count} channels"
    height, width = (length * _SIDE // max(colours.shape[:2]) for length in colours.shape[:2])
    height = height if "y" in layout else _STRIP_HEIGHT
    while len(png := _encode_png(colours)) > _MAX_BYTES:
        colours = colours[::2, ::2]
    image = (
        f'<img alt="The tensor as a picture" width="{width}" height="{height}" '
        f'style="image-rendering:pixelated;border:{RULE};margin:.3em 0 0" '
        f'src="data:image/png;base64,{base64.b64encode(png).decode()}">'
    )
    return image + render_element("div", escape(caption), "font-size:85%;opacity:.75")


def _map_colours(pixels: NDArray[Any]) -> tuple[NDArray[np.uint8], str]:
    """Colours run from 0 to 1, or to 255 for integers. Greys span the values that are there."""
    is_complex = pixels.dtype.kind == "c"
    values = np.abs(pixels.astype(complex)) if is_complex else pixels.astype(float)
    finite = np.isfinite(values)
    if values.shape[2] == 1:
        low, high = (values[finite].min(), values[finite].max()) if finite.any() else (0, 1)
        notes = [f"black {low:.4g}, white {high:.4g}" if low < high else f"all {low:.4g}"]
    else:
        low, high = 0, 255 if pixels.dtype.kind in "iu" else 1
        is_clipped = ((values < low) | (values > high)).any()
        notes = ["RGBA"[: values.shape[2]] + f", {'clipped to' if is_clipped else 'from'} 0 to {high}"]
    # Halved, so that the range of any finite values is finite.
    levels = (np.clip(np.where(finite, values, low), low, high) / 2 - low / 2) / (high / 2 - low / 2 or 1)
    colours = np.full((*values.shape[:2], max(values.shape[2], 3)), np.rint(255 * levels), np.uint8)
    colours[~finite.all(axis=2)] = _NOT_FINITE[: colours.shape[2]]
    notes += ["absolute values"] * is_complex + ["magenta is NaN or infinite"] * (not finite.all())
    return colours, "; ".join(notes)


def _encode_png(colours: NDArray[np.uint8]) -> bytes:
    def encode_chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    height, width, channels = colours.shape
    differences = np.diff(colours, axis=1, prepend=np.uint8(0)).reshape(height, -1)
    rows = np.insert(differences, 0, 1, axis=1)  # filter 1: each pixel less its left neighbour
    header = struct.pack(">IIBBBBB", width, height, 8, 2 if channels == 3 else 6, 0, 0, 0)
    chunks = (
        encode_chunk(b"IHDR", header),
        encode_chunk(b"IDAT", zlib.compress(rows.tobytes())),
        encode_chunk(b"IEND", b""),
    )
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunks)
