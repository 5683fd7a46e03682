"""Instructions that touch memory: loads, stores, atomics and address conversion."""

import numpy as np

from .arithmetic import LOGIC
from .decoder import BITS, BYTES, FLOATS, HALVES, INTEGERS, instruction
from .errors import PtxError
from .memory import WINDOWS
from .parser import TYPES
from .rounding import flush_subnormals

SCOPES = ("cta", "gpu", "sys")
EVICTION = [f"L1::evict_{when}" for when in ("normal", "unchanged", "first", "last")] + ["L1::no_allocate"]
WORDS = ("u32", "s32", "u64", "s64")
ATOMICS = {  # name: (new value from the old one and the operands, types)
    "add": (np.add, ("u32", "s32", "u64", *FLOATS, *HALVES)),
    "min": (np.minimum, WORDS),
    "max": (np.maximum, WORDS),
    "inc": (lambda old, b: np.where(old >= b, 0, old + 1), ("u32",)),
    "dec": (lambda old, b: np.where((old == 0) | (old > b), b, old - 1), ("u32",)),
    "exch": (lambda old, b: b, ("b32", "b64")),
    "cas": (lambda old, b, c: np.where(old == b, c, old), BITS),
} | {name: (function, ("b32", "b64")) for name, function in LOGIC.items()}


def broadcast_to_threads(values, threads):
    """`values` with one element for each thread."""
    return values if len(values) == len(threads) else values.repeat(len(threads))


def locate_accesses(m, space, addresses, threads, width):
    """Check accesses of `width` bytes, and list them as (space, allocation, which, offsets into its data)."""
    if space is None:
        spaces = {name: addresses >> 56 == window >> 56 for name, window in WINDOWS.items()}
        spaces["global"] = ~(spaces["shared"] | spaces["local"])
        return [
            (name, allocation, group[which], offsets)
            for name, chosen in spaces.items()
            if len(group := np.flatnonzero(chosen))
            for _, allocation, which, offsets in locate_accesses(
                m, name, addresses[group] - WINDOWS.get(name, 0), threads[group], width
            )
        ]
    found = []
    for allocation, which, offsets in m.spaces[space].resolve(addresses, width):
        if space in WINDOWS:
            owners = threads[which] if space == "local" else threads[which] // m.block_stride
            offsets = offsets + owners * allocation.stride
        found.append((space, allocation, which, offsets))
    return found


def check_read_only(m, allocation, index, size, mine, other):
    """Note that a launch wrote these elements, or read them with .nc; it may not do both."""
    if (theirs := m.marks.get((allocation, other))) is not None and theirs.view(f"u{size}")[index].any():
        raise PtxError("ld.global.nc reads memory that this launch writes")
    if (allocation, mine) not in m.marks:
        m.marks[allocation, mine] = np.zeros_like(allocation.data)
    m.marks[allocation, mine].view(f"V{size}")[index] = b"\1" * size


def check_race(m, allocation, index, size, threads, writing):
    """Refuse shared memory that one thread writes and another reads with no barrier between them.

    Running threads in step would otherwise hide a missing barrier. Each byte records the warp that read it
    and the one that wrote it, and likewise the lanes, for which a warp's barrier will do: 0 for none, 255 for
    several.
    """
    in_block = threads % m.block_stride
    for unit, numbers in ("warp", in_block // 32), ("lane", in_block % 32):
        if (allocation, unit) not in m.accessors:
            m.accessors[allocation, unit] = np.zeros((2, len(allocation.data)), np.uint8)
        mine, theirs = m.accessors[allocation, unit][:: -1 if writing else 1].reshape(2, -1, size)
        number, seen = (numbers + 1).astype(np.uint8)[:, None], theirs[index]
        if ((seen != 0) & (seen != number)).any():
            raise PtxError(
                f"race on {allocation.name}: one {unit} writes what another reads, with no barrier between"
            )
        before = mine[index]
        mine[index] = number
        mine[index[((mine[index] != number) | ((before != 0) & (before != number))).any(axis=1)]] = 255


@instruction("ld", "st")
def load_or_store(d):
    storing = d.step.stores = d.name == "st"
    space = d.option("global", "shared", "local", "param", *(() if storing else ("const",)))
    order = d.option("weak", "volatile", "relaxed", "release" if storing else "acquire")
    ordered = order not in (None, "weak")
    if ordered and order != "volatile":
        d.need(*SCOPES)
    read_only = space == "global" and not storing and not order and d.option("nc")
    if not ordered:
        hints = ("wb", "wt") if storing else ("ca",) if read_only else ("ca", "lu", "cv")
        d.option("cg", "cs", *hints, *EVICTION)
    if not storing:
        d.option("L2::64B", "L2::128B", "L2::256B")
    count = int((d.option("v2", "v4") or "v1")[1])
    type = d.need("b8", *BYTES, *BITS, *INTEGERS, *FLOATS)
    dtype, size = TYPES[type], TYPES[type].itemsize
    if size * count > 16:
        raise PtxError("a vector has at most 16 bytes")
    values, place = d.take(2)[:: -1 if storing else 1]
    address, space = d.address(place, space)
    if storing and space == "param":
        raise PtxError("kernel parameters are read-only")
    operand = d.source if storing else d.destination
    elements = [operand(text, type, wider=True) for text in d.vector(values, count)]
    d.kernel.reads_read_only |= bool(read_only)

    def run(m, at):
        threads = m.threads[at]
        addresses = address(m, at) if space == "param" else broadcast_to_threads(address(m, at), threads)
        places = locate_accesses(m, space, addresses, threads, size * count)
        m.polled |= ordered
        for k, element in enumerate(elements):
            values = (
                broadcast_to_threads(element(m, at), threads) if storing else np.empty(len(addresses), dtype)
            )
            for name, allocation, which, offsets in places:
                index = offsets // size + k
                if name == "shared" and not ordered:
                    check_race(m, allocation, index, size, threads[which], storing)
                elif read_only:
                    check_read_only(m, allocation, index, size, "read", "written")
                elif storing and name == "global" and m.kernel.reads_read_only:
                    check_read_only(m, allocation, index, size, "written", "read")
                if storing:
                    allocation.data.view(dtype)[index] = values[which]
                else:
                    values[which] = allocation.data.view(dtype)[index]
            if not storing:
                element(m, at, values)

    return run


def add_with_flush(old, b):
    return flush_subnormals(flush_subnormals(old) + flush_subnormals(b))


def list_cell_values(update, first, operands):
    """The values of one cell (`first` has one element) before each update in turn, and after the last."""
    if isinstance(update, np.ufunc):
        return update.accumulate(np.concatenate([first, *operands]), dtype=first.dtype)
    if update is add_with_flush:
        values = list_cell_values(np.add, first, [flush_subnormals(operands[0])])
        if np.array_equal(flush_subnormals(values), values, equal_nan=True):
            return values
    values, done = first.repeat(len(operands[0]) + 1), 0
    while done < len(operands[0]):  # skip ahead to the next update that changes the cell
        current = values[done : done + 1]
        new = update(current, *[x[done:] for x in operands])
        changes = np.flatnonzero(new.view(f"u{new.itemsize}") != current.view(f"u{new.itemsize}"))
        if not len(changes):
            break
        done += changes[0] + 1
        values[done:] = new[changes[0]]
    return values


def serialize_updates(update, cells, index, operands):
    """Update cells[index] as if one thread at a time, and return the value that each thread found."""
    order = np.argsort(index, kind="stable")
    _, starts, counts = np.unique(index[order], return_index=True, return_counts=True)
    found = np.empty(len(index), cells.dtype)
    if len(starts) < counts.max():  # few cells, long queues
        for queue in np.split(order, starts[1:]):
            values = list_cell_values(update, cells[index[queue[:1]]], [x[queue] for x in operands])
            found[queue], cells[index[queue[0]]] = values[:-1], values[-1]
    else:
        for turn in range(counts.max()):
            now = order[starts[counts > turn] + turn]
            found[now] = cells[index[now]]
            cells[index[now]] = update(found[now], *[x[now] for x in operands])
    return found


@instruction("atom", "red")
def decode_atomic(d):
    returns, d.step.stores = d.name == "atom", True
    space = d.option("global", "shared")
    d.option("relaxed", "release", *(("acquire", "acq_rel") if returns else ()))
    d.option(*SCOPES)
    name = d.need(*[name for name in ATOMICS if returns or name not in ("exch", "cas")])
    update, types = ATOMICS[name]
    type = d.need(*types)
    if type in HALVES:
        d.need("noftz")
    dtype, size = TYPES[type], TYPES[type].itemsize
    place, *sources = d.take(returns + 2 + (name == "cas"))[returns:]
    address, space = d.address(place, space)
    readers = [d.source(text, type) for text in sources]
    write = d.destination(d.operands[0] if returns else "_", type)

    def run(m, at):
        threads = m.threads[at]
        operands = [broadcast_to_threads(read(m, at), threads) for read in readers]
        found = np.empty(len(threads), dtype)
        for name, allocation, which, offsets in locate_accesses(
            m, space, broadcast_to_threads(address(m, at), threads), threads, size
        ):
            if name == "local":
                raise PtxError("atomics do not work on local memory", "INVALID_ADDRESS_SPACE")
            if name == "global" and m.kernel.reads_read_only:
                check_read_only(m, allocation, offsets // size, size, "written", "read")
            function = add_with_flush if (name, type) == ("global", "f32") else update
            cells = allocation.data.view(dtype)
            found[which] = serialize_updates(function, cells, offsets // size, [x[which] for x in operands])
        m.polled = True
        write(m, at, found)

    return run


@instruction("cvta")
def convert_address(d):
    from_generic, space, type = d.option("to"), d.need("global", "const", *WINDOWS), d.need("u64")
    window = np.uint64(WINDOWS.get(space, 0) * (-1 if from_generic else 1) % 2**64)
    target, source = d.take(2)
    read, write = d.any_source(source, type), d.destination(target, type)
    return lambda m, at: write(m, at, read(m, at) + window)


@instruction("membar", "fence")
def decode_fence(d):
    if d.name == "fence":
        d.option("sc", "acq_rel")
    d.need(*(SCOPES if d.name == "fence" else ("cta", "gl", "sys")))
    d.take(0)
    return lambda m, at: None  # memory is sequentially consistent here
