"""Where the versions of a local array live, by the rules of `blocks.Block`. Renderers share this."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from codegen.ir.dtypes import DType
from codegen.ir.loops import Local, Loop
from codegen.ir.memory import LOCAL, WRITE, get_storage
from codegen.ir.node import Node
from codegen.kernel.instruction_scheduling import Block


class Bufferization:
    """The base of a renderer. `values` has the storage of each version, and None for a LOCAL node."""

    values: Any  # a mutable mapping from nodes

    def allocate_local(self, dtype: DType, storage: Local) -> Any:
        """Storage for a local array."""
        raise NotImplementedError

    def fill_local(self, array: Any, dtype: DType, value: Any) -> None:
        """Set all elements to one value."""
        raise NotImplementedError

    def copy_local(self, target: Any, source: Any, dtype: DType) -> None:
        """Copy all elements."""
        raise NotImplementedError

    def operands(self, node: Node, block: Block) -> list[Any]:
        """The values of the operands of `node`. A write gets storage that it may change."""
        values = [self.values[arg] for arg in node.args]
        if node.op is WRITE:
            values[0] = self.writable(node, 0, block)
        return values

    def writable(self, writer: Node, index: int, block: Block) -> Any:
        """The storage in which `writer` may turn an operand into its next version."""
        version = writer.args[index]
        if version.op is not LOCAL and (writer, index) not in block.copies:
            return self.values[version]
        return self._copy_version(version)

    def list_back_copies(self, parts: Loop, destinations: Sequence[Any]) -> list[tuple[Any, Any, DType]]:
        """The copies that return local arrays to where a step began. One may be in another's storage."""
        moves = []
        for state, version, destination in zip(parts.states, parts.next_state, destinations, strict=True):
            source = self.values[version]
            if isinstance(state.attr, Local) and source is not destination:
                is_safe = source is not None and all(source is not other for other in destinations)
                moves.append((destination, source if is_safe else self._copy_version(version), version.dtype))
        return moves

    def _copy_version(self, version: Node) -> Any:
        storage = get_storage(version)
        assert isinstance(storage, Local)
        fresh = self.allocate_local(version.dtype, storage)
        if version.op is not LOCAL:
            self.copy_local(fresh, self.values[version], version.dtype)
        elif version.args:
            self.fill_local(fresh, version.dtype, self.values[version.args[0]])
        return fresh
