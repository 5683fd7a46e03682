"""The one pass over a traced loop body, which checks that it makes sense lane by lane."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from codegen.ir.dtypes import FLOAT32, FLOAT64
from codegen.ir.loops import LOOP, RESULT, STATE, Loop
from codegen.ir.memory import ATOMIC, GATHER, SCATTER, SymbolicError, get_lane_count, get_storage
from codegen.ir.node import SYMBOLIC, Node, is_literal
from codegen.ir.ops import CAST, DETACH
from jitarrays.arrays.errors import OperandError
from jitarrays.tracing import regions

Row = tuple[Node, Node, Node]  # a state variable, its initial value and its value after one iteration


class RequiresEvaluation(SymbolicError):
    """A loop that is right in evaluated mode only. Unless the user chose the mode, it runs in that one."""


class BodyGraph:
    """The nodes that depend on the state variables of `rows`, of which the first is the execution mask."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self._rows = rows
        self._changing = [row for row in rows if row[2] is not row[0]]
        bit = rows[0][0].flags
        self.roots = roots = [row[2] for row in self._changing]
        self.nodes = nodes = [node for node in dict.fromkeys(roots) if node.flags & bit]
        self.members = members = set(nodes)
        for node in nodes:
            for operand in node.args:
                if operand.flags & bit and operand not in members:
                    members.add(operand)
                    nodes.append(operand)

    def get_operands(self) -> Loop:
        """The rows, less those that the body neither reads nor changes, which may have any size."""
        return Loop.from_rows([row for row in self._rows if row[2] is not row[0] or row[0] in self.members])

    def get_fingerprint(self) -> Hashable:
        """What tells apart bodies that may need different classes or gradient flags for their state."""
        members = self.members
        operands = [*self.roots, *(operand for node in self.nodes for operand in node.args)]
        captures = [(x.dtype, x.flags, x.op is CAST, is_literal(x)) for x in operands if x not in members]
        unchanged = [row[2] is row[0] for row in self._rows if row[0].attr == "lanes"]
        return len(members), tuple(captures), tuple(unchanged)

    def widens_floats(self) -> bool:
        """Whether the body converts a float32 value to float64."""
        return any(x.op is CAST and x.dtype is FLOAT64 and x.args[0].dtype is FLOAT32 for x in self.nodes)

    def validate(self) -> int:
        """Raise unless the body is valid, and return the number of lanes."""
        # An elementwise node passes its size on, so only the roots and the other nodes can differ in size.
        values = [value for state, *ends in self._changing if state.attr == "lanes" for value in ends]
        sizes = {value.size for value in values}
        states = {row[0] for row in self._rows}
        for node in self.nodes:
            if node.op.arity or node.op is DETACH:
                continue
            if node.op is not STATE:
                sizes.add(get_lane_count(node))
            elif node not in states:
                raise SymbolicError(
                    "A symbolic loop uses a value from the body of an earlier one, which exists only there. "
                    "Return it as part of that loop's state."
                )
        if any(state.attr == "array" for state in states) or regions.is_symbolic():
            self._validate_targets(values)
        sizes.discard(1)
        if len(sizes) > 1:
            _, first_mask, next_mask = self._rows[0]
            is_uniform = first_mask.size == next_mask.size == 1  # all lanes leave together
            raise (RequiresEvaluation if is_uniform else OperandError)(
                f"The loop works on arrays of several sizes ({', '.join(map(str, sorted(sizes)))}). "
                "They must be equal, or 1."
            )
        return sizes.pop() if sizes else 1

    def _validate_targets(self, values: list[Node]) -> None:
        """No scatter target may be used as a value with an element for each lane."""
        for node in self.nodes:
            if node.op.arity:
                values += node.args
            elif node.op not in (DETACH, LOOP, RESULT):
                values += node.args[node.op in (GATHER, SCATTER, ATOMIC) :]
        suspects = [value for value in values if not value.op.arity and value.flags & SYMBOLIC]
        is_replaced = any(
            old.attr == "array" and get_storage(new) != "array" for old, _, new in self._changing
        )
        if is_replaced or "array" in map(get_storage, suspects):
            raise SymbolicError(
                "A symbolic loop scatters to an array and also computes with it as a whole. Read its "
                "elements with gather(), or pass mode='evaluated'."
            )
