"""Instructions that steer threads or make them cooperate: branches, calls, barriers and warp operations."""

import numpy as np

from .access import broadcast_to_threads
from .arithmetic import LOGIC
from .decoder import instruction
from .errors import PtxError
from .parser import Function, Label, Register, Variable, parse_integer, split


@instruction("bra")
def decode_branch(d):
    d.option("uni")
    label = d.find(*d.take(1), Label)
    d.step.target = d.kernel.starts[label.function] + label.index
    return lambda m, at: None


def make_copier(d, target, source):
    """The closure that passes one argument or result. One side is the caller's text, the other a formal."""
    formal = source if isinstance(target, str) else target
    if isinstance(formal, Register):
        read, write = d.source(source, formal.type), d.destination(target, formal.type)
        return lambda m, at: write(m, at, read(m, at))
    target, source = (d.find(v, Variable) if isinstance(v, str) else v for v in (target, source))
    if target.size != source.size or {d.kernel.use(target), d.kernel.use(source)} != {"local"}:
        raise PtxError(f"{source.name} does not fit {target.name}")

    def copy(m, at):
        to, origin = (m.variables[v].data.reshape(len(m.threads), -1) for v in (target, source))
        to[at] = origin[at]

    return copy


@instruction("call")
def call(d):
    d.option("uni")
    operands = d.operands if d.operands and d.operands[0][0] == "(" else ["()", *d.operands]
    d.operands = operands if len(operands) > 2 else [*operands, "()"]
    results, name, arguments = d.take(3)
    callee, results, arguments = d.find(name, Function), split(results[1:-1]), split(arguments[1:-1])
    if callee.is_kernel or (len(results), len(arguments)) != (len(callee.results), len(callee.params)):
        raise PtxError(f"the call does not match the signature of {name}")
    passes = [make_copier(d, *pair) for pair in zip(callee.params, arguments, strict=True)]
    returns = [make_copier(d, *pair) for pair in zip(results, callee.results, strict=True)]
    d.step.reads = [register for register in d.step.reads if register not in callee.results]
    d.step.target, d.step.launders = d.kernel.starts[callee], True
    site = len(d.kernel.steps)
    d.kernel.returns[site] = returns

    def run(m, at):
        if (m.callers[callee][at] >= 0).any():
            raise PtxError("recursion is not supported")
        m.callers[callee][at] = site
        for copy in passes:
            copy(m, at)

    return run


@instruction("ret", "exit", "trap")
def decode_exit(d):
    name, function, d.step.ends = d.name, d.function, True
    if name == "ret":
        d.option("uni")
    d.take(0)

    def run(m, at):
        if name == "trap":
            raise PtxError("the kernel executed trap")
        if name == "exit" or function.is_kernel:
            m.alive[at] = False
            if name == "exit":
                np.bitwise_or.at(
                    m.exited, m.threads[at] >> 5, np.uint32(1) << (m.threads[at] & 31).astype("u4")
                )
            return
        sites = m.callers[function][at].copy()
        m.callers[function][at] = -1
        for site in np.unique(sites).tolist():
            threads = m.threads[at][sites == site]
            for copy in m.kernel.returns[site]:
                copy(m, threads)
            m.send(site + 1, threads)

    return run


def get_warp_bits(threads, flags=True):
    """For each thread, the lanes of its warp that are among `threads` and have their flag set."""
    warps = threads >> 5
    return np.bincount(warps, (1 << (threads & 31)) * flags).astype(np.uint32)[warps]


def decode_member_mask(d, text):
    """Make the instruction wait for the threads in its member mask, and return the mask's reader."""
    read = d.source(text, "b32")

    def gate(m, threads):
        mask = broadcast_to_threads(read(m, threads), threads)
        if not (mask >> (threads & 31) & 1).all():
            raise PtxError("a thread is missing from its own member mask")
        return mask & ~(get_warp_bits(threads) | m.exited[threads >> 5]) == 0

    def agreed(m, at):
        threads = m.threads[at]
        mask = broadcast_to_threads(read(m, at), threads) & ~m.exited[threads >> 5]
        if (mask != mask[0]).any():
            masks, named = gather_warp_values(m, threads, mask, mask)
            if (named & (masks != mask[:, None])).any():
                raise PtxError("threads that synchronise disagree about the member mask")
        return mask

    d.step.gate, d.step.launders = gate, True
    return agreed


def gather_warp_values(m, threads, values, mask):
    """For each thread, the 32 values of its warp, and which of them its mask names."""
    everyone = np.zeros(len(m.threads), values.dtype)
    everyone[threads] = values
    return everyone.reshape(-1, 32)[threads >> 5], (mask[:, None] >> np.arange(32) & 1).astype(bool)


def reset_accesses(m, at, units):
    """After a barrier, the earlier accesses of these threads' blocks race with no later one."""
    blocks = np.unique(m.threads[at] // m.block_stride)
    for (allocation, unit), seen in m.accessors.items():
        if unit in units:
            seen.reshape(2, -1, allocation.stride)[:, blocks] = 0


@instruction("bar", "barrier")
def decode_barrier(d):
    if d.name == "bar" and d.option("warp"):
        d.need("sync")
        mask = decode_member_mask(d, *d.take(1))
        return lambda m, at: (mask(m, at), reset_accesses(m, at, ["lane"]))
    d.option("cta")
    d.need("sync")
    if d.name == "barrier":
        d.option("aligned")
    if parse_integer(*d.take(1)) not in range(16):
        raise PtxError("a barrier is named by a number from 0 to 15")

    def gate(m, threads):
        blocks = threads // m.block_stride
        expected = m.alive.reshape(-1, m.block_stride).sum(axis=1)
        return np.bincount(blocks)[blocks] == expected[blocks]

    d.step.gate = gate
    return lambda m, at: reset_accesses(m, at, ["warp", "lane"])


@instruction("activemask")
def decode_active_mask(d):
    write = d.destination(*d.take(1), d.need("b32"))
    return lambda m, at: write(m, at, get_warp_bits(m.threads[at]))


@instruction("shfl")
def decode_shuffle(d):
    _, mode, type = d.need("sync"), d.need("up", "down", "bfly", "idx"), d.need("b32")
    targets, *sources, mask = d.take(5)
    target, _, flag = targets.partition("|")
    value, distance, bounds = (d.source(text, type) for text in sources)
    mask = decode_member_mask(d, mask)
    write, write_flag = d.destination(target.strip(), type), d.destination(flag.strip() or "_", "pred")

    def run(m, at):
        threads = m.threads[at]
        lane, b, c = threads & 31, distance(m, at).astype(int) & 31, bounds(m, at).astype(int)
        segment = c >> 8 & 31
        first = lane & segment
        last = first | c & 31 & ~segment
        other = {"up": lane - b, "down": lane + b, "bfly": lane ^ b, "idx": first | b & ~segment}[mode]
        valid = other >= last if mode == "up" else other <= last
        other = np.where(valid, other, lane)
        everyone = np.zeros(len(m.threads), np.uint32)
        everyone[threads] = value(m, at)
        is_member = mask(m, at) >> other & 1  # what comes from any other lane is undefined
        write(m, at, np.where(is_member, everyone[threads - lane + other], 0xDEADBEEF))
        write_flag(m, at, valid)

    return run


@instruction("vote")
def decode_vote(d):
    _, mode = d.need("sync"), d.need("all", "any", "uni", "ballot")
    target, flag, mask = d.take(3)
    flag, mask = d.source(flag, "pred"), decode_member_mask(d, mask)
    write = d.destination(target, d.need("b32" if mode == "ballot" else "pred"))
    outcome = {
        "ballot": lambda ayes, voters: ayes,
        "any": lambda ayes, voters: ayes != 0,
        "all": lambda ayes, voters: ayes == voters,
        "uni": lambda ayes, voters: (ayes == 0) | (ayes == voters),
    }[mode]

    def run(m, at):
        voters = mask(m, at)
        write(m, at, outcome(get_warp_bits(m.threads[at], flag(m, at)) & voters, voters))

    return run


@instruction("match")
def decode_match(d):
    _, _, type = d.need("any"), d.need("sync"), d.need("b32", "b64")
    target, value, mask = d.take(3)
    value, mask, write = d.source(value, type), decode_member_mask(d, mask), d.destination(target, "b32")

    def run(m, at):
        mine = value(m, at)
        values, named = gather_warp_values(m, m.threads[at], mine, mask(m, at))
        write(m, at, np.packbits(named & (values == mine[:, None]), bitorder="little").view(np.uint32))

    return run


@instruction("redux")
def reduce_warp(d):
    functions = {"add": np.add, "min": np.minimum, "max": np.maximum} | LOGIC
    _, name = d.need("sync"), d.need(*functions)
    type = d.need("b32") if name in LOGIC else d.need("u32", "s32")
    target, value, mask = d.take(3)
    value, mask, write = d.source(value, type), decode_member_mask(d, mask), d.destination(target, type)

    def run(m, at):
        mine = value(m, at)
        values, named = gather_warp_values(m, m.threads[at], mine, mask(m, at))
        neutral = 0 if name in ("add", "xor") else mine[:, None]
        write(m, at, functions[name].reduce(np.where(named, values, neutral), axis=1))

    return run
