"""Small neural networks that fuse into the kernels around them."""

from jitarrays.nn.hash_encodings import HashEncodingLayer, HashGridEncoding, PermutoEncoding
from jitarrays.nn.layers import Cast, Exp, Exp2, LeakyReLU, Linear, ReLU, ScaleAdd, SinEncode, Tanh, TriEncode
from jitarrays.nn.modules import Module, Sequential
from jitarrays.nn.vectors import CoopVec, cast
from jitarrays.nn.views import MatrixView, matvec, pack, unpack, view

__all__ = [
    "Cast",
    "CoopVec",
    "Exp",
    "Exp2",
    "HashEncodingLayer",
    "HashGridEncoding",
    "LeakyReLU",
    "Linear",
    "MatrixView",
    "Module",
    "PermutoEncoding",
    "ReLU",
    "ScaleAdd",
    "Sequential",
    "SinEncode",
    "Tanh",
    "TriEncode",
    "cast",
    "matvec",
    "pack",
    "unpack",
    "view",
]
