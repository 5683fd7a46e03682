"""The `repr` of an array and its view in notebooks. Looking at an array leaves it as lazy as it was."""

from __future__ import annotations

import math
from collections.abc import Sequence
from html import escape
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from codegen.ir.node import SYMBOLIC, TRACKED, Node, is_literal
from codegen.runtime.background import finish_launches
from jitarrays.arrays.backends import get_backend
from jitarrays.arrays.base import ArrayBase, Flat, Nested, extends
from jitarrays.arrays.containers import list_flat_arrays
from jitarrays.arrays.descriptor import COMPLEX, TENSOR
from jitarrays.arrays.lattice import get_real_dtype
from jitarrays.arrays.printing import EDGE, format_excerpt, list_shown_indices
from jitarrays.arrays.selection import Selection, list_held_nodes
from jitarrays.autodiff.gradients import can_track, get_gradient
from jitarrays.display import pictures
from jitarrays.display.markup import (
    TINT,
    disable_mathjax,
    escape_unprintable,
    format_class_name,
    render_element,
    render_preformatted,
)
from jitarrays.display.sampling import MAX_LANES, CostLimitExceeded, sample_elements
from jitarrays.tracing.recording import current

_MAX_ELEMENTS = 128


class _Summary(NamedTuple):
    """The fields of an array's `repr` and of its view in notebooks."""

    name: str
    label: str | None
    shape: tuple[int, ...] | None  # if it is known
    state: str
    gradients: str
    values: str
    picture: str


def _summarize_array(array: Any, with_picture: bool) -> _Summary:
    shape, picture, failed = None, "", False
    leaves = list_flat_arrays(array)
    if leaves and current.recorder:  # `observe_values` would tell it too, but evaluate
        current.recorder.abort_recording("reads the elements of an array")
    try:
        if any(node.flags & SYMBOLIC for node in list_held_nodes(leaves)):
            values = "<no values outside the loop>"
        elif any(isinstance(leaf, Selection) and leaf.lanes.size > MAX_LANES for leaf in leaves):
            raise CostLimitExceeded
        else:
            shape = array.shape
            values = _format_values(array, shape)
            if with_picture and array.descriptor.kind is TENSOR and (layout := pictures.infer_layout(shape)):
                picture = _render_picture(array, layout)
    except CostLimitExceeded:
        values = "<not computed: print or eval it to see the values>"
    except Exception as error:  # a view has to show something, also in a debugger or a traceback
        values, failed = f"<{type(error).__name__}: {escape_unprintable(str(error), 400)}>", True
    nodes = list_held_nodes(leaves)
    name = format_class_name(type(array))
    state = "failed" if failed else _get_state(nodes)
    return _Summary(
        name, _get_common_label(nodes), shape, state, _get_gradient_status(leaves, nodes), values, picture
    )


def _render_picture(tensor: Any, layout: str) -> str:
    pixels = _read_elements(tensor, pictures.select_indices(tensor.shape, layout))
    return pictures.render_picture(pixels, tensor.shape, layout)


def render_texture(title: str, texels: Any) -> str:
    """The view of a texture in notebooks. `texels` is its tensor, whose last axis has the channels."""
    layout = "nyxc"[-len(texels.shape) :]
    try:
        picture = _render_picture(texels, layout) if all(texels.shape) else ""
    except CostLimitExceeded:
        picture = ""
    return disable_mathjax(render_element("div", render_element("b", escape(title))) + picture)


def _get_state(nodes: Sequence[Node]) -> str:
    finish_launches()
    if any(node.flags & SYMBOLIC for node in nodes):
        return "symbolic"
    if nodes and all(map(is_literal, nodes)):
        return "literal"
    return "lazy" if any(node.buffer is None and not is_literal(node) for node in nodes) else "stored"


def _get_gradient_status(leaves: Sequence[Flat], nodes: Sequence[Node]) -> str:
    tracked = [node for node in nodes if node.flags & TRACKED]
    if tracked:
        return "set" if any(map(get_gradient, tracked)) else "tracked"
    return "off" if any(map(can_track, leaves)) else ""


def _get_common_label(nodes: Sequence[Node]) -> str | None:
    """What the labels of all parts have in common, less the path that `set_label` adds."""
    labels = [getattr(node, "label", None) or "" for node in nodes]
    names = {text.removesuffix(".array").partition("[")[0] for text in labels} if len(labels) > 1 else labels
    return (next(iter(names)).removesuffix(".array") or None) if len(names) == 1 else None


def _format_values(array: Any, shape: tuple[int, ...]) -> str:
    """The first and last few elements of each axis; fewer of the outer axes, if there are many."""
    has_lanes = isinstance(array, Nested) and array.descriptor.is_jit
    indices: list[Any] = [None] * len(shape)
    budget = _MAX_ELEMENTS
    for axis in reversed(range(-has_lanes, len(shape) - has_lanes)):  # the text has the lanes outermost
        limit, edge = min(budget, 20 if len(shape) == 1 else 8), min(EDGE, budget // 2 or 1)
        indices[axis] = list_shown_indices(shape[axis], limit, edge)[:budget]
        budget //= max(len(indices[axis]), 1)
    data = _read_elements(array, indices)
    return format_excerpt(array, data, shape[len(shape) - data.ndim :])


def _read_elements(array: Any, indices: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """What `array.numpy()` holds at these indices along each axis."""
    descriptor = array.descriptor
    counts = [len(axis) for axis in indices]
    if not math.prod(counts):
        return np.empty(counts[descriptor.kind is COMPLEX :])
    if descriptor.kind is TENSOR:
        lanes = np.ravel(np.ravel_multi_index(np.ix_(*indices), array.shape) if indices else 0)
        rows, is_complex = array.handles, array.dtype.kind == "c"
        counts = [2] * is_complex + counts
    else:
        rows, lanes, is_complex = [array], indices[-1], descriptor.kind is COMPLEX
        for axis in indices[:-1]:
            rows = [row.components[i % len(row.components)] for row in rows for i in axis]
    if descriptor.is_jit:
        found = sample_elements([row.node for row in rows], lanes, get_backend(descriptor.backend))
    else:
        found = [[row.components[i % len(row.components)] for i in lanes] for row in rows]
    dtype = get_real_dtype(descriptor.dtype).numpy
    data = np.array([np.broadcast_to(np.array(x, dtype), len(lanes)) for x in found]).reshape(counts)
    return np.ascontiguousarray(np.moveaxis(data, 0, -1), float).view(complex)[..., 0] if is_complex else data


def _render_badge(text: str) -> str:
    return render_element(
        "span", escape(text), f"background:{TINT};border-radius:.7em;padding:.1em .6em;font-size:85%"
    )


_GRADIENT_LABELS = {"off": "no gradients", "tracked": "tracks gradients", "set": "has a gradient"}


@extends(ArrayBase)
class _Views:
    def __repr__(self: Any) -> str:
        summary = _summarize_array(self, with_picture=False)
        fields = {
            "shape": summary.shape,
            "state": summary.state if self.descriptor.is_jit or summary.state == "failed" else None,
            "grad": summary.gradients or None,
            "label": summary.label and f"'{escape_unprintable(summary.label)}'",
        }
        values = summary.values.replace("\n", "\n" + " " * (len(summary.name) + 1))
        return f"{summary.name}({values}{''.join(f', {k}={v}' for k, v in fields.items() if v is not None)})"

    def _repr_html_(self: Any) -> str:
        summary = _summarize_array(self, with_picture=True)
        fields = [
            f"shape {summary.shape}" * (summary.shape is not None),
            summary.state,
            _GRADIENT_LABELS.get(summary.gradients),
        ]
        title = escape(f"{escape_unprintable(summary.label)}: " if summary.label else "") + render_element(
            "b", escape(summary.name)
        )
        header = render_element(
            "div", " ".join([title, *(_render_badge(field) for field in fields if field)])
        )
        values = render_preformatted(summary.values)
        if summary.picture:
            values = summary.picture + render_element(
                "details", render_element("summary", "values", "font-size:85%") + values
            )
        return disable_mathjax(header + values)
