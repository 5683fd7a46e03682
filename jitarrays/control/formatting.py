"""Format strings whose fields may hold arrays, and containers of them."""

from __future__ import annotations

import builtins
import itertools
import string
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jitarrays.arrays.base import ArrayBase, Nested
from jitarrays.arrays.containers import get_field_names, layout_of, list_flat_arrays
from jitarrays.arrays.errors import OperandError
from jitarrays.arrays.evaluation import evaluate_arrays
from jitarrays.arrays.printing import format_array, format_data
from jitarrays.tracing import regions

_FORMATTER = string.Formatter()
_BRACKETS: dict[type, tuple[str, str]] = {tuple: ("(", ")"), list: ("[", "]"), dict: ("{", "}")}


class Template(NamedTuple):
    """A format string, taken apart: the text before each field, each field's format, and the last text."""

    texts: list[str]
    specs: list[str]

    def filled(self, values: Sequence[Any], limit: int) -> str:
        """The text, with one value for each field."""
        result = self.texts[0]
        for value, spec, text in zip(values, self.specs, self.texts[1:], strict=True):
            column = len(result.rpartition("\n")[2])
            result += _format_value(value, spec, limit, column, 0) + text
        return result


def parse(fmt: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Template, list[Any]]:
    """The template of `fmt`, and the value of each field. Without a format string, spaces separate them."""
    if not isinstance(fmt, str):
        fmt, args = " ".join(["{}"] * (1 + len(args))), (fmt, *args)
    template, values, indices = Template([""], []), [], itertools.count()
    for text, field, spec, conversion in _FORMATTER.parse(fmt):
        template.texts[-1] += text
        if field is None:
            continue
        if field.endswith("="):
            template.texts[-1] += field
        name = field.removesuffix("=")
        if name[:1] in ".[":  # or empty
            name = f"{next(indices)}{name}"
        try:
            value, _ = _FORMATTER.get_field(name, args, kwargs)
        except (IndexError, KeyError):
            raise OperandError(f"There is no argument for the field {{{field}}} of {fmt!r}.") from None
        values.append(value if list_flat_arrays(value) else _FORMATTER.convert_field(value, conversion))
        template.specs.append(spec or "")
        template.texts.append("")
    return template, values


def _format_value(value: Any, spec: str, limit: int, column: int, depth: int) -> str:
    if isinstance(value, ArrayBase):
        if not spec:
            return format_array(value, limit, column)
        data = value.numpy()
        data = np.moveaxis(data, -1, 0) if isinstance(value, Nested) and value.descriptor.is_jit else data
        texts = [builtins.format(element, spec) for element in data.ravel().tolist()]
        return format_data(np.reshape(texts, data.shape), limit, column)
    layout = layout_of(type(value))
    if layout is None:
        return repr(value) if depth and isinstance(value, str) else builtins.format(value, spec)
    children, _ = layout.split(value)
    if isinstance(value, dict):
        labels = [f"{key!r}: " for key in value]
    else:
        names = get_field_names(type(value)) or getattr(value, "_fields", None)
        labels = [f"{name}=" for name in names] if names else [""] * len(children)
    opening, closing = _BRACKETS.get(type(value), (f"{type(value).__name__}[", "]"))
    margin = "\n" + "  " * depth
    lines = [
        f"{margin}  {label}{_format_value(child, spec, limit, 2 * depth + 2 + len(label), depth + 1)}"
        for label, child in zip(labels, children, strict=True)
    ]
    return opening + ",".join(lines) + margin * bool(lines) + closing


def format(fmt: Any, /, *args: Any, limit: int = 20, **kwargs: Any) -> str:
    """As `str.format`, for arrays and containers of them. Axes longer than `limit` are shortened.

    `{name=}` also shows the name, and a format such as `{:.3f}` applies to each element.
    """
    template, values = parse(fmt, args, kwargs)
    if not regions.is_symbolic():
        evaluate_arrays(list_flat_arrays(values))
    return template.filled(values, limit)
