"""From LLVM text to code in this process."""

from __future__ import annotations

import _thread
import atexit
import ctypes
import itertools
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, lru_cache, partial, wraps
from queue import SimpleQueue
from typing import Any, NamedTuple

from codegen.llvm.target import Target, get_host_target
from codegen.runtime import cache as disk
from codegen.runtime.locks import compiler_semaphore, linker_lock

# JITLink maps a library's code and constants together, but llvmlite lacks it on Windows. The other linker
# may map them over 2 GiB apart, so it needs absolute addresses: `jit` selects the large code model.
_HAS_JIT_LINK = sys.platform != "win32"
_CODE_MODEL = {"reloc": "pic", "codemodel": "small"} if _HAS_JIT_LINK else {"reloc": "static", "jit": True}

_numbers = itertools.count()
_idle_machines: dict[tuple[Target, bool], list[Any]] = defaultdict(list)  # each serves one thread at a time


class ObjectCode(NamedTuple):
    """A compiled module that has yet to be linked."""

    data: bytes
    digest: str
    from_disk: bool


@dataclass
class Library:
    """Loaded code, which stays as long as this object does."""

    symbols: Any  # addresses by name
    digest: str
    from_disk: bool

    def __del__(self, lock: Any = linker_lock) -> None:
        with lock:  # unloading calls LLVM too
            self.symbols = None


def cache_permanently[Code](function: Callable[..., Code]) -> Callable[..., Code]:
    """Keep the code that `function` loads for good, so that its addresses may be handed on.

    Where two threads load at once, `functools.cache` gives each its own result and then drops one.
    """
    kept: dict[tuple[Any, ...], Code] = {}

    @wraps(function)
    def call(*args: Any) -> Code:
        return kept.get(args) or kept.setdefault(args, function(*args))

    return call


@cache
def _import_llvm() -> Any:
    import llvmlite.binding as llvm

    with linker_lock:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        llvm.initialize_native_asmparser()
        # This pass takes time quadratic in the blocks of a kernel, and moves arithmetic away from its loads.
        llvm.set_option("jitarrays", "-disable-machine-sink")
        if llvm.get_process_triple().startswith("x86_64"):
            # To save registers, this pass serialises the dependency chains of side-by-side vectors.
            llvm.set_option("jitarrays", "-enable-misched=false")
    return llvm


@cache
def _get_code_generator() -> Any:
    """llvmlite's own function, without the lock that it holds around every call.

    LLVM is thread-safe as long as threads share neither a context nor a target machine.
    """
    library = _import_llvm().ffi.lib
    locked = library.LLVMPY_TargetMachineEmitToMemory
    function = ctypes.CDLL(library._name).LLVMPY_TargetMachineEmitToMemory
    function.argtypes, function.restype = locked.argtypes, locked.restype
    return function


@contextmanager
def _borrow_machine(target: Target, optimised: bool) -> Iterator[Any]:
    idle = _idle_machines[target, optimised]
    try:
        machine = idle.pop()
    except IndexError:
        family = _import_llvm().Target.from_triple(target.triple)
        # LLVM otherwise expands a masked gather to a branch for each lane on processors such as Zen 3.
        extensions = target.extensions + ",+fast-gather" * target.has("avx2")
        machine = family.create_target_machine(target.cpu, extensions, opt=2 * optimised, **_CODE_MODEL)
    yield machine
    idle.append(machine)


@lru_cache(maxsize=1)
def _get_linker(generation: int) -> Any:
    """A linker leaks some memory per library, so each one serves a few and is freed with the last of them."""
    return _import_llvm().create_lljit_compiler(use_jit_link=_HAS_JIT_LINK, suppress_errors=True)


@contextmanager
def _parse_module(source: str, machine: Any) -> Iterator[Any]:
    """Our code is vectorised and simplified already, so the only pass is that of variables to registers."""
    llvm = _import_llvm()
    with llvm.create_context() as context, llvm.parse_assembly(source, context) as module:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=0))
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.run(module, builder)
        passes.close()
        builder.close()
        yield module


def _generate_code(machine: Any, module: Any) -> bytes:
    ffi = _import_llvm().ffi
    with ffi.OutputString() as error:
        if not (buffer := _get_code_generator()(machine, module, True, error)):
            raise RuntimeError(str(error))
    data = ctypes.string_at(ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer))
    ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)
    return data


def _start_thread[Result](work: Callable[[], Result]) -> Callable[[], Result]:
    """Run `work` in the background. The function that is returned waits for its result.

    Ctrl-C cannot stop LLVM, and would leave llvmlite's objects half built. It stops only the wait.
    """
    outcomes: SimpleQueue[Any] = SimpleQueue()

    def run() -> None:
        with compiler_semaphore:
            try:
                outcomes.put(work())
            except BaseException as error:
                outcomes.put(error)

    def wait_for_result() -> Result:
        if isinstance(outcome := outcomes.get(), BaseException):
            raise outcome
        return outcome

    _thread.start_new_thread(run, ())  # `Thread.start` waits on a condition, which Ctrl-C can corrupt
    return wait_for_result


@atexit.register
def _wait_for_compilations() -> None:
    """Those that nobody has waited for may still be running, and LLVM must not be torn down under them."""
    compiler_semaphore.acquire_all()
    compiler_semaphore.release_all()


def compile_to_assembly(source: str, target: Target) -> str:
    """The machine code of a module, as text."""

    def translate() -> str:
        with _borrow_machine(target, True) as machine, _parse_module(source, machine) as module:
            return machine.emit_assembly(module)

    return _start_thread(translate)()


def start_compilation(source: str, optimised: bool = True) -> Callable[[], ObjectCode]:
    """Begin to compile a module, or find it on disk. The function that is returned waits for the code.

    Code that is not `optimised` is slower, but compiles four times as fast.
    """
    started: SimpleQueue[None] = SimpleQueue()

    def compile_module() -> ObjectCode:
        try:
            digest = disk.compute_digest(
                source, repr(get_host_target()), repr((_import_llvm().llvm_version_info, optimised))
            )
            if data := disk.load(digest):
                return ObjectCode(data, digest, True)
            with (
                _borrow_machine(get_host_target(), optimised) as machine,
                _parse_module(source, machine) as module,
            ):
                started.put(None)
                data = _generate_code(machine, module)
            disk.save(digest, data)
            return ObjectCode(data, digest, False)
        finally:
            started.put(None)

    wait_for_code = _start_thread(compile_module)
    started.get()  # beside a busy caller, each of the short calls up to there would wait 5 ms for the GIL
    return wait_for_code


def link(code: ObjectCode, exports: Sequence[str], imports: Mapping[str, int]) -> Library:
    """Load `code` into this process. An unresolved symbol raises."""
    return _start_thread(partial(_link, code, exports, imports))()


def _link(code: ObjectCode, exports: Sequence[str], imports: Mapping[str, int]) -> Library:
    with linker_lock:
        builder = _import_llvm().JITLibraryBuilder().add_object_img(code.data).add_current_process()
        for name, address in imports.items():
            builder.import_symbol(name, address)
        for name in exports:
            builder.export_symbol(name)
        number = next(_numbers)
        symbols = builder.link(_get_linker(number // 128), f"kernel{number}")
        return Library(symbols, code.digest, code.from_disk)


def load(source: str, exports: Sequence[str], imports: Mapping[str, int], optimised: bool = True) -> Library:
    """Compile a module and link it."""
    return link(start_compilation(source, optimised)(), exports, imports)
