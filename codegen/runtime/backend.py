"""What the runtime asks of a backend."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Protocol

from numpy.typing import NDArray

from codegen.ir.dtypes import DType
from codegen.ir.memory import LibraryCall
from codegen.kernel.kernel import Kernel
from codegen.passes.simplify import Rule, simplify


class Buffer(Protocol):
    """Memory for `size` elements, freed when the last reference goes. Masks take one byte each."""

    dtype: DType
    size: int
    address: int
    is_external: bool  # another library's memory: never written, maybe unaligned, never read past its end


class Executable(Protocol):
    """A compiled kernel."""

    source: str
    digest: str
    from_disk: bool

    def launch(
        self, lanes: int, axis: tuple[int, int] | None, buffers: Sequence[Any], scalars: Sequence[Any]
    ) -> list[Any]:
        """Run on at least one lane. Give a new buffer for each store, then for each reduction.

        `axis` is the (length, inner) of the kernel's axis reductions. The buffers of `Kernel.targets`
        are changed in place. A failed check raises `faults.make_index_error(...)`; a growing local array
        that is full raises `faults.CapacityExceeded`, once its capacity has been raised.
        """


class Backend(ABC):
    """A device that holds buffers and runs kernels."""

    name: str
    buffer_types: tuple[type, ...]
    aborts_on_fault = True  # a failed check ends its launch early, and raises there
    concatenates_replays = False  # `group_replay_steps` gains from seeing consecutive evaluations at once
    max_row_lanes = 1 << 17  # of a staged launch. A longer row is better split among threads

    def __init__(self) -> None:
        self.rule: Rule = simplify  # rewrites the graph of each new plan, and is part of the plan's key

    @abstractmethod
    def upload(self, data: NDArray[Any], dtype: DType) -> Buffer:
        """A buffer with a copy of the elements of `data`, which has `dtype` but any shape and strides."""

    @abstractmethod
    def download(self, buffer: Any) -> NDArray[Any]:
        """The elements, read-only and possibly without a copy."""

    @abstractmethod
    def read_element(self, buffer: Any, index: int) -> Any:
        """One element, as a Python number."""

    @abstractmethod
    def full(self, dtype: DType, size: int, value: Any) -> Buffer:
        """A buffer filled with a NumPy scalar."""

    def allocate(self, dtype: DType, size: int) -> Buffer:
        """A buffer with any contents."""
        return self.full(dtype, size, dtype.numpy.type())

    @abstractmethod
    def copy(self, buffer: Any) -> Buffer:
        """A new buffer with the same elements."""

    @abstractmethod
    def start_compilation(self, kernel: Kernel) -> Callable[[], Executable]:
        """A function that gives the loaded kernel. Its compilation may go on in the background until then."""

    def compile(self, kernel: Kernel) -> Executable:
        """Lower, render and load a kernel."""
        return self.start_compilation(kernel)()

    @abstractmethod
    def prepare_library_call(
        self, library_call: Any, result_indices: Sequence[int]
    ) -> Callable[[Sequence[Any]], list[Any]]:
        """A function from the operands of a call with several results to those at `result_indices`."""

    @abstractmethod
    def source(self, kernel: Kernel, language: str) -> str:
        """The text of a kernel. This needs no device."""

    @abstractmethod
    def synchronize(self) -> None:
        """Wait for all launches."""

    def raise_if_poisoned(self, buffer: Any) -> None:  # noqa: B027
        """Wait for the deferred bounds checks that `buffer` depends on, and raise if one has failed."""

    def raise_deferred_errors(self) -> None:  # noqa: B027
        """Raise the error of a failed bounds check that no read has raised yet. Call after `synchronize`."""

    @abstractmethod
    def flush_memory(self) -> None:
        """Give the memory of freed buffers back to the system."""

    def defer_checks(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """`function`, but its launches may leave a failed check to raise where a result is read."""
        return function

    @abstractmethod
    def can_stage(self, kernel: Kernel) -> bool:
        """Whether `compile_stages` takes `kernel`, which has no loops, checks, targets or local arrays."""

    def list_stage_kernels(self, staged: Any) -> list[tuple[Kernel, Hashable]]:
        """The kernels that `compile_stages` will load one by one, each with its structure."""
        return []

    @abstractmethod
    def compile_stages(self, staged: Any) -> Any:
        """An `Executable` for a `StagedRun`. It has `compile_seconds`, and its `launch` takes the slots."""

    def group_replay_steps(self, steps: list[Any]) -> list[Any]:
        """The (step, deliveries, finished slots) of a replay, of which some may be merged into one step."""
        return steps

    def launch_in_place(self, executable: Any, commit: Callable[[], None], *arguments: Any) -> list[Any]:
        """`executable.launch(*arguments)` for a kernel without loops whose targets include donated buffers.

        Whenever Ctrl-C arrives, either no target has changed, or all writes happen and the idempotent
        `commit` has been called. A failed check raises without `commit`, and leaves the targets readable.
        """
        results = executable.launch(*arguments)
        commit()
        return results

    def copy_around(self, buffer: Any, *layout: int) -> Buffer:
        """A copy that may lack the elements of a view, whose layout is the operands of a STRIDED node."""
        return self.copy(buffer)

    def run_library_call(
        self, library_call: LibraryCall, dtype: DType, size: int, operands: Sequence[Any]
    ) -> Any:
        """The result of a library call on buffers and extents; by default from its reference, on the host."""
        arrays = [x if isinstance(x, int) else self.download(x) for x in operands]
        return self.upload(library_call.reference(*arrays).astype(dtype.numpy, copy=False), dtype)
