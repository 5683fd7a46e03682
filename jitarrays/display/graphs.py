"""Drawing unevaluated work and the paths of gradients, in Graphviz's language."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from codegen.ir import memory, ops
from codegen.ir.loops import RESULT, STATE
from codegen.ir.node import EXTENT, TRACKED, Node, get_literal_value, is_literal
from jitarrays.arrays.containers import list_flat_arrays
from jitarrays.arrays.selection import list_held_nodes
from jitarrays.autodiff.gradients import get_gradient
from jitarrays.display.diagram import Cluster, Diagram, Vertex, get_shown_operands, is_inlined
from jitarrays.display.live_arrays import find_live_arrays
from jitarrays.display.markup import escape_unprintable

# The page is white under any theme, so these always contrast with the text.
_UNEVALUATED, _STORED, _OUTPUT, _VARIABLE = "#ffffff", "#dfe3e8", "#ffe2a8", "#c9ecc9"
_KERNEL = 'style="rounded,filled"; fillcolor="#eaf2fd"; color="#6f9bd8"'
_LOOP = 'style="rounded,filled,dashed"; fillcolor="#f6eefc"; color="#9a6cc0"'
_PREAMBLE = [
    'graph [bgcolor=white, fontname="Helvetica", fontsize=11, labelloc=b, nodesep=0.25, ranksep=0.25]',
    'node [shape=box, style="rounded,filled", color="#667080", fontname=Helvetica, fontsize=10, height=0.25]',
    'edge [color="#667080", arrowsize=0.6]',
]
_REDUCTIONS = {
    ops.ADD: "sum",
    ops.MUL: "prod",
    ops.MINIMUM: "min",
    ops.MAXIMUM: "max",
    ops.AND: "all",
    ops.OR: "any",
}


def graphviz(*trees: Any, as_string: bool = False) -> Any:
    """Draw what evaluating the arrays in `trees`, or all live arrays, would compute. Nothing is evaluated.

    Each kernel is a frame, with its loops inside. Stored inputs are grey, and what a kernel stores is yellow.
    The result is a `graphviz.Source`, which notebooks draw, or with `as_string` its text.
    """
    return _draw_graph(trees, as_string, derivatives=False)


def graphviz_ad(*trees: Any, as_string: bool = False) -> Any:
    """As `graphviz`, but draw what gradients flow through, stored or not. The variables are green."""
    return _draw_graph(trees, as_string, derivatives=True)


def _draw_graph(trees: tuple[Any, ...], as_string: bool, derivatives: bool) -> Any:
    match trees:
        case (bool(only),):  # Dr.Jit's one parameter
            trees, as_string = (), only
    roots: dict[str, list[Node]] = defaultdict(list)
    for array in list_flat_arrays(trees) if trees else find_live_arrays():
        nodes = list_held_nodes([array])
        roots[array.descriptor.backend] += [x for x in nodes if x.flags & TRACKED or not derivatives]
    text = _format_dot(Diagram(roots, derivatives))
    if as_string:
        return text
    from graphviz import Source

    return Source(text)


def _quote_lines(*lines: str) -> str:
    """Graphviz reads escapes and HTML entities even in plain strings."""
    escaped = (line.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in lines)
    return '"' + "\\n".join(escaped) + '"'


def _format_dot(diagram: Diagram) -> str:
    names: dict[Vertex | None, str] = {vertex: f"n{i}" for i, vertex in enumerate(diagram.vertices)}
    lines = list(_PREAMBLE)
    if notes := diagram.notes if diagram.vertices else ["Nothing to draw."]:
        lines.append(f"label={_quote_lines(*notes)}")
    clusters: dict[Cluster, str] = {}
    for vertex, name in list(names.items()):
        assert vertex
        line, cluster = f"{name} [{_format_attributes(diagram, vertex)}]", vertex.cluster
        while cluster.parent:  # a subgraph may be opened again, and gathers what is said of it
            appearance = _LOOP if cluster.loop else _KERNEL
            style = "" if cluster in clusters else f"label={_quote_lines(cluster.title)}; {appearance}; "
            cluster_name = clusters.setdefault(cluster, f"cluster_{len(clusters)}")
            line, cluster = f"subgraph {cluster_name} {{ {style}{line} }}", cluster.parent
        lines.append(line)
    if any(edge.start is None for edge in diagram.edges):
        names[None] = "more"
        lines.append('more [label="...", shape=plaintext, style=""]')
    for start, end, is_back_edge in diagram.edges:
        style = ' [style=dashed, color="#9a6cc0", constraint=false]' * is_back_edge
        lines.append(f"{names[start]} -> {names[end]}{style}")
    return "digraph {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"


def _format_attributes(diagram: Diagram, vertex: Vertex) -> str:
    cluster, node = vertex
    label, is_output = getattr(node, "label", None), diagram.stored_by.get(node) is cluster
    lines = [escape_unprintable(label)] if label else []
    lines.append(
        "stored" if node.buffer is not None and not diagram.derivatives else _format_operation(vertex)
    )
    if label or is_output or node.buffer is not None or node in diagram.roots:
        lines.append(f"{node.dtype}[{node.size:,}]")
    colour = _STORED if node.buffer is not None else _OUTPUT if is_output else _UNEVALUATED
    if diagram.derivatives:
        lines += ["has a gradient"] * bool(get_gradient(node))
        colour = _VARIABLE if node.op is ops.VARIABLE else colour
    return f'label={_quote_lines(*lines)}, fillcolor="{colour}"'


def _format_operation(vertex: Vertex) -> str:
    """What a node does. Numbers among its operands are written out, with `_` for each of the others."""
    node, loop = vertex.node, vertex.cluster.loop
    if node.op is STATE:
        if not loop:
            return "loop state"
        state_index = loop.states.index(node)
        initial = loop.initial[state_index]
        role = "state" if state_index else "active"
        return f"{role}, from {_format_number(initial)}" if is_inlined(initial) else role
    if is_literal(node) or node.op is EXTENT:
        return _format_number(node)
    name, operands = node.op.name, [x for x in get_shown_operands(node) if x is not ops.TRUE]
    if node.op is memory.REDUCE:
        name = _REDUCTIONS[node.attr[0]]
    elif node.op is memory.LIBRARY_CALL:
        return type(node.attr).__name__.lower()
    elif node.op is memory.SCATTER and node.attr.operator:
        name = f"scatter {node.attr.operator}"
    elif node.op is ops.CAST or node.op is ops.BITCAST:
        name = f"{name} to {node.dtype}"
    if node.op is RESULT or not any(map(is_inlined, operands)):
        return name
    return f"{name}({', '.join(_format_number(x) if is_inlined(x) else '_' for x in operands)})"


def _format_number(node: Node) -> str:
    value = node.attr if node.op is EXTENT else get_literal_value(node).item()
    return f"{value:g}" if isinstance(value, float) else str(value)
