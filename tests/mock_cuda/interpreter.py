"""Load PTX modules and run their kernels, with NumPy arrays over the threads of a launch."""

import math
from collections import Counter, defaultdict
from functools import lru_cache

import numpy as np

from . import access, arithmetic, control, matrices, undefined  # noqa: F401 (registers the instructions)
from .decoder import Decoder
from .errors import PtxError
from .memory import SLOT_BITS, Allocation, Space
from .parser import TYPES, parse

WAVE = 8192  # threads resident at once; further blocks run afterwards
_YIELD_INTERVAL = 32  # iterations of a loop that polls memory before other threads get to run
JUMP_LIMIT = 2_000_000
REGISTER_JUNK = 0xB7


def get_register_bank(dtype):
    """Registers of one size share their storage, whatever their type."""
    return 0 if dtype.kind == "b" else dtype.itemsize


class Kernel:
    """An entry and the module's functions, decoded into one list of steps."""

    def __init__(self, entry, functions):
        self.entry = entry
        self.rows, self.bank_sizes = {}, Counter()
        self.variables = dict.fromkeys(entry.params, "param")  # the space that holds each
        self.returns = {}  # for each call, the closures that copy its results
        self.reads_read_only = False
        self.steps, self.starts, count = [], {}, 0
        for function in (*functions, entry):  # callees first, so that a call ends before its caller goes on
            self.starts[function] = count
            count += len(function.body)
        for function in self.starts:
            for statement in function.body:
                try:
                    self.steps.append(Decoder(self, function, statement).decode())
                except PtxError as ptx_error:
                    raise ptx_error.locate(statement.line, statement.text) from None
        self.suspects = undefined.instrument_steps(self.steps, self.starts[entry])
        self.offsets, self.param_size = [], 0
        for param in entry.params:
            self.offsets.append(self.param_size + -self.param_size % param.align)
            self.param_size = self.offsets[-1] + param.size
        self.max_threads = math.prod(entry.tuning.get("reqntid") or entry.tuning.get("maxntid") or [1024])

    def row(self, register):
        """The register's row in its bank."""
        if register not in self.rows:
            key = get_register_bank(TYPES[register.type])
            self.rows[register] = self.bank_sizes[key]
            self.bank_sizes[key] += 1
        return self.rows[register]

    def use(self, variable):
        """Note that the kernel needs `variable`, and return its space. Arguments of calls are per thread."""
        space = {"param": "local", "const": "global"}.get(variable.space, variable.space)
        return self.variables.setdefault(variable, space)

    def static_size(self, space):
        return sum(v.size or 0 for v, home in self.variables.items() if home == space)


@lru_cache(maxsize=24)  # more would slow the garbage collector down
def decode(ptx):
    """The parsed text, and its kernels by name."""
    with np.errstate(all="ignore"):
        source = parse(ptx)
        functions = [f for f in source.functions if not f.is_kernel]
        return source, {f.name: Kernel(f, functions) for f in source.functions if f.is_kernel}


class Module:
    """PTX text, loaded into the global memory `memory`."""

    def __init__(self, ptx, memory):
        self.ptx, self.memory = ptx, memory
        self.allocations = [memory.allocate(v.size, v.name) for v in self.source.variables]
        for variable, allocation in self.variables.items():
            allocation.data[: variable.size] = list(variable.initial.ljust(variable.size, b"\0"))

    @property
    def source(self):
        return decode(self.ptx)[0]

    @property
    def kernels(self):
        return decode(self.ptx)[1]

    @property
    def variables(self):
        return dict(zip(self.source.variables, self.allocations, strict=True))

    def unload(self):
        for allocation in self.allocations:
            self.memory.free(allocation)

    def launch(self, name, grid, block, params, shared=0, jump_limit=JUMP_LIMIT):
        """Run a kernel to its end. `grid` and `block` have three sizes; `params` is bytes per parameter."""
        blocks, per_wave, marks = math.prod(grid), WAVE // max(math.prod(block), 32), {}
        with np.errstate(all="ignore"):
            for first in range(0, blocks, per_wave):
                resident = range(first, min(first + per_wave, blocks))
                machine = Machine(self.kernels[name], grid, block, resident, marks)
                machine.allocate(self, params, shared)
                machine.run(jump_limit)


class Machine:
    """The state of the blocks that are resident together.

    Blocks are padded to whole warps, so a thread's number gives its block, warp and lane. Threads are grouped
    by program counter and the lowest runs first, which makes them meet again after a branch or a loop.
    """

    def __init__(self, kernel, grid, block, resident, marks):
        self.kernel, self.grid, self.block, self.resident = kernel, grid, block, resident
        self.block_stride = -(-math.prod(block) // 32) * 32
        count = len(resident) * self.block_stride
        self.threads = np.arange(count)
        self.alive = self.threads % self.block_stride < math.prod(block)
        self.exited = np.zeros(count // 32, np.uint32)  # per warp, the lanes that ran `exit`
        banks = {
            key: np.full((rows, count * (key or 1)), REGISTER_JUNK if key else 1, np.uint8)
            for key, rows in kernel.bank_sizes.items()
        }
        self.registers = {
            t: banks[get_register_bank(t)].view(t) for t in TYPES.values() if get_register_bank(t) in banks
        }
        self.undefined = {register: np.ones(count, bool) for register in kernel.suspects}
        self.callers = defaultdict(lambda: np.full(count, -1))  # per function, each thread's call site
        self.marks = marks  # bytes written, and bytes read with .nc, in the whole launch
        self.accessors = {}  # who touched shared memory since the last barrier
        self.polled = False  # whether a volatile or atomic access ran lately
        self.ready, self.waiting = {}, {}  # threads by program counter

    def allocate(self, module, params, dynamic_size):
        """Make the kernel's variables, aligned as declared and no better."""
        self.spaces = {name: Space(name) for name in SLOT_BITS} | {"global": module.memory}
        self.variables = dict(module.variables)
        copies = {"param": 1, "shared": len(self.resident), "local": len(self.threads)}
        dynamic = None  # all unsized shared arrays name the same bytes
        for slot, (variable, space) in enumerate(self.kernel.variables.items(), 1):
            if space != "global":
                base, size = (slot << SLOT_BITS[space]) + variable.align, variable.size or dynamic_size
                allocation = self.spaces[space].add(Allocation(variable.name, base, size, copies[space]))
                if variable.size is None:
                    allocation = dynamic = dynamic or allocation
                self.variables[variable] = allocation
        for param, data in zip(self.kernel.entry.params, params, strict=True):
            self.variables[param].data[: param.size] = np.frombuffer(data, np.uint8)

    def special(self, name):
        """A special register's value in every thread."""
        if name.startswith("%lane"):
            lane = self.threads & 31
            bit = 1 << lane
            masks = {"id": lane, "eq": bit, "lt": bit - 1, "le": 2 * bit - 1, "gt": -2 * bit, "ge": -bit}
            return masks[name[-2:]]
        axis, shape = "xyz".index(name[-1]), self.grid if "cta" in name else self.block
        if name.startswith("%n"):
            return np.full(len(self.threads), shape[axis])
        block, thread = np.divmod(self.threads, self.block_stride)
        return (
            (block + self.resident.start if "cta" in name else thread)
            // math.prod(shape[:axis])
            % shape[axis]
        )

    def send(self, pc, threads, queue=None):
        """Let `threads` go on at `pc`."""
        queue = self.ready if queue is None else queue
        if len(threads):
            queue[pc] = (
                np.sort(np.concatenate([queue[pc], threads]), kind="stable") if pc in queue else threads
            )

    def selection(self, threads):
        """The quickest index that picks `threads`."""
        first, last = int(threads[0]), int(threads[-1])
        return slice(first, last + 1) if last - first + 1 == len(threads) else threads

    def run(self, jump_limit):
        self.send(self.kernel.starts[self.kernel.entry], np.flatnonzero(self.alive))
        self.jumps, self.jump_limit, self.progressed = 0, jump_limit, True
        while self.ready or self.waiting:
            if not self.ready:
                if not self.progressed:
                    step = self.kernel.steps[min(self.waiting)]
                    reason = "waits for threads that are not there: exited, elsewhere or beyond the block"
                    raise PtxError(reason).locate(step.line, step.text)
                self.ready, self.waiting, self.progressed = self.waiting, {}, False
            pc = min(self.ready)
            if pc in self.waiting:
                self.send(pc, self.waiting.pop(pc))
            self.advance(pc, self.ready.pop(pc))

    def advance(self, pc, threads):
        """Run one group of threads until it jumps, splits or meets another."""
        steps, at = self.kernel.steps, self.selection(threads)
        try:
            while True:
                step = steps[pc]
                chosen, chosen_at = threads, at
                if step.guard:
                    enabled = step.guard(self, at)
                    if np.count_nonzero(enabled) < len(threads):
                        chosen = chosen_at = threads[enabled]
                if len(chosen) and (step.gate or step.ends or step.target is not None):
                    if chosen is not threads:
                        self.send(pc + 1, threads[~enabled])
                    return self.steer(pc, step, chosen)
                if len(chosen):
                    step.run(self, chosen_at)
                self.progressed = True
                pc += 1
                if pc in self.ready or pc in self.waiting:
                    return self.send(pc, threads)
        except PtxError as ptx_error:
            raise ptx_error.locate(step.line, step.text) from None

    def steer(self, pc, step, threads):
        """Run a step that may hold threads back or send them elsewhere."""
        if step.gate:
            free = step.gate(self, threads)
            self.send(pc, threads[~free], self.waiting)
            if not len(threads := threads[free]):
                return
        self.progressed = True
        step.run(self, self.selection(threads))
        if step.gate:
            self.send(pc + 1, threads)
        elif not step.ends:
            queue = self.ready
            if step.name == "bra" and step.target <= pc:
                self.jumps += 1
                if self.jumps > self.jump_limit:
                    raise PtxError(f"still looping after {self.jump_limit} iterations", "LAUNCH_TIMEOUT")
                if self.polled and self.jumps % _YIELD_INTERVAL == 0:  # it may be waiting for another thread
                    queue, self.polled = self.waiting, False
            self.send(step.target, threads, queue)
