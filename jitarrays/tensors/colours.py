"""Colour conversions of tensors, which have the channels on their last axis."""

from __future__ import annotations

from functools import partial
from typing import Any

from jitarrays.arrays.descriptor import TENSOR
from jitarrays.arrays.errors import OperandError
from jitarrays.operations import colours
from jitarrays.tensors.joining import stack


def _convert_tensor(formula: colours.Formula, value: Any) -> Any:
    if value.shape[-1:] not in ((3,), (4,)):
        raise OperandError(f"A colour tensor must have the shape (..., 3) or (..., 4), not {value.shape}.")
    channels = [value[..., channel] for channel in range(value.shape[-1])]
    return stack([*formula(*channels[:3]), *channels[3:]], axis=-1)


for _conversion, _formula in colours.FORMULAS.items():
    _conversion.override(TENSOR)(partial(_convert_tensor, _formula))
