"""Converting between stored texels and the values that lookups return."""

from __future__ import annotations

from functools import cache

import numpy as np
from numpy.typing import NDArray

from codegen.ir import memory
from codegen.ir.dtypes import UINT8, UINT32, DType
from codegen.ir.elementary import POW
from codegen.ir.node import Node
from codegen.ir.ops import FMA, SELECT, cast
from jitarrays.textures.addressing import get_constant


def is_alpha(channel: int) -> bool:
    """Whether sRGB leaves a channel linear."""
    return channel % 4 == 3


@cache
def get_srgb_table() -> NDArray[np.float32]:
    """The linear value of each sRGB byte."""
    encoded = np.arange(256) / 255
    return np.where(encoded < 0.04045, encoded / 12.92, ((encoded + 0.055) / 1.055) ** 2.4).astype(np.float32)


def encode_srgb(linear: Node) -> Node:
    """The sRGB transfer function."""
    return SELECT(linear < 0.0031308, linear * 12.92, FMA(POW(linear, 1 / 2.4), 1.055, -0.055))


def round_to_byte(value: Node) -> Node:
    """The nearest of 0 to 255, with ties rounded up. NaN gives 0."""
    return cast(value + 0.5, UINT8)


def decode(stored: Node, channel: int, dtype: DType, srgb_table: Node | None, mask: Node) -> Node:
    """The value of one channel of a stored texel."""
    if stored.dtype is not UINT8:
        return cast(stored, dtype)
    if srgb_table is None or is_alpha(channel):
        return cast(stored, dtype) * get_constant(dtype, 1 / 255)
    return cast(memory.gather(srgb_table, cast(stored, UINT32), mask), dtype)
