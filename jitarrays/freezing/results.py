"""The nodes that a call leaves behind, and the code that makes them again."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from codegen.ir.masks import COMPARES_DOUBLES
from codegen.ir.node import BUFFER, TRACKED, Node, is_literal
from codegen.ir.ops import CUSTOM, TRUE
from codegen.ir.traversal import postorder
from jitarrays.freezing.inputs import Inputs, get_gradient_parts, with_gradients
from jitarrays.freezing.numbers import SymbolicEnvironment, get_concrete, is_symbolic
from jitarrays.freezing.script import Unrecordable
from jitarrays.freezing.templates import Template
from jitarrays.tracing import tape


class Results:
    """Lets a replay make the evaluated `nodes`, and set all the gradients that the call has set.

    Tracked nodes get their operands too, so derivatives flow as if the call had been traced.
    """

    def __init__(self, nodes: Sequence[Node], environment: SymbolicEnvironment, inputs: Inputs) -> None:
        self._environment, self._script, self._inputs = environment, environment.script, inputs
        self._names = dict(inputs.nodes)
        self._template, self._indices = Template(), dict[Node, int]()
        self._values = self._script.variable()
        changed = inputs.find_changed_gradients()
        waiting = [*nodes, *(part for node in changed for part in with_gradients(node))]
        while waiting:
            held = set(waiting)
            new = [node for node in postorder(waiting, self._get_operands) if not self._is_made(node)]
            for node in new:
                self._make(node, node in held)
            changed += [node for node in new if node.flags & TRACKED]
            waiting = [part for node in new for part in with_gradients(node)[1:]]
        if self._indices:
            building = self._script.call(self._template, *self._template.variables)
            self._script.commit.append(f"{self._values} = {building}")
        for node in changed:
            self._set_gradients(node)
        for node in (*self._names, *self._indices):
            if hasattr(node, "label") and node not in inputs.nodes:
                self._script.commit.append(f"{self.name(node)}.label = {self._script.constant(node.label)}")

    def name(self, node: Node | None) -> str:
        """The expression for an input or a result."""
        if node in self._indices:
            return f"{self._values}[{self._indices[node]}]"
        return self._names[node] if node else "None"

    def _is_made(self, node: Node) -> bool:
        return node in self._names or node in self._indices

    def _get_operands(self, node: Node) -> Sequence[Node]:
        return () if self._is_made(node) or _is_plain(node) else node.args

    def _make(self, node: Node, is_held: bool) -> None:
        if node in self._inputs.external_nodes:
            raise Unrecordable("uses a tracked array from a place that cannot be checked")
        if node.op is CUSTOM and hasattr(node, "custom_rule"):
            raise Unrecordable(
                "gives an array whose gradients pass through a CustomOp, a factorization or a solver. "
                "Compute the gradient within the frozen function"
            )
        if node.buffer is not None and self._inputs.is_shared(node.buffer):
            raise Unrecordable("shares memory with another library")
        template = self._template
        is_fixed = is_literal(node) and not is_symbolic(node.size) and not is_symbolic(node.attr)
        if _is_plain(node):
            self._make_stored(node)
        elif node is TRUE or (is_fixed and not is_held):
            self._indices[node] = template.constant(node)
        else:
            known = node.buffer is not None and self._inputs.buffers.get(node.buffer)
            buffer = template.variable(known) if known else template.constant(node.buffer)
            args = [
                self._indices[x] if x in self._indices else template.variable(self._names[x])
                for x in node.args
            ]
            size, attr = self._add_field(node.size), self._add_field(node.attr)
            self._indices[node] = template.node(node, size, attr, buffer, args)

    def _add_field(self, value: Any) -> int:
        if self._environment.is_varying(value):
            return self._template.variable(self._environment.format_value(value))
        return self._template.constant(get_concrete(value))

    def _make_stored(self, node: Node) -> None:
        """The usual result, which is worth spelling out."""
        script = self._script
        name = self._names[node] = script.let(script.commit, script.call(Node), "n")
        attr = script.constant(COMPARES_DOUBLES) if node.attr is COMPARES_DOUBLES else "None"
        fields = {"args": "()", "attr": attr, "flags": "0", "first_evaluation": "0"}
        fields |= {"op": script.constant(BUFFER), "dtype": script.constant(node.dtype)}
        fields |= {
            "size": self._environment.format_value(node.size),
            "buffer": self._inputs.buffer(node.buffer),
        }
        script.commit.append("; ".join(f"{name}.{field} = {value}" for field, value in fields.items()))

    def _set_gradients(self, node: Node) -> None:
        script, name, is_input = self._script, self.name(node), node in self._inputs.nodes
        seed, left = get_gradient_parts(node)
        old_seed, old_left = self._inputs.gradients.get(node, (None, None))
        if seed is not old_seed:
            script.commit.append(
                f"{name}.gradient_seed = {self.name(seed)}" if seed else f"del {name}.gradient_seed"
            )
        if tape.get_gradient_slot(node) and (left is not old_left or not is_input):
            # The variable keeps a new gradient slot alive until a handle has it.
            slot = script.let(
                script.commit, script.call(tape.get_gradient_slot if is_input else tape.GradientSlot, name)
            )
            script.commit.append(f"{slot}.gradient = {self.name(left)}")


def _is_plain(node: Node) -> bool:
    return node.buffer is not None and not node.flags
