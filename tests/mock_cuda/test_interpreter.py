"""The interpreter, on hand-written PTX that NVIDIA's assembler accepts too."""

from contextlib import suppress
from fractions import Fraction

import numpy as np
import pytest

from tests.mock_cuda import AssemblyError, PtxError, Unavailable, assemble, rounding
from tests.mock_cuda.interpreter import Module
from tests.mock_cuda.memory import Space
from tests.mock_cuda.parser import TYPES

FRAME = """.version 8.0
.target sm_80
.address_size 64
HEAD
.visible .entry k(.param .align 8 .b8 P[32]) {
.reg .b64 %at<4>, %d<4>; .reg .b32 %i, %t, %r<4>; .reg .b16 %h<4>; .reg .f32 %f<4>; .reg .pred %p<4>;
mov.u32 %t, %tid.x; mov.u32 %i, %ctaid.x; mov.u32 %r0, %ntid.x; mad.lo.u32 %i, %i, %r0, %t;
BODY
}"""
LANES = np.arange(64, dtype="u4")


def frame(body, arrays=(), head=""):
    """A kernel in which %atK points at this thread's element of array K."""
    setup = "".join(
        f"ld.param.u64 %at{k}, [P+{8 * k}]; mad.wide.u32 %at{k}, %i, {a.itemsize}, %at{k};"
        for k, a in enumerate(arrays)
    )
    return FRAME.replace("HEAD", head).replace("BODY", f"{setup}\n{body}")


def run(body, *arrays, blocks=1, head=""):
    """Launch one thread per element of the first array, and return all the arrays afterwards."""
    ptx, memory = frame(body, arrays, head), Space("global")
    with suppress(Unavailable):
        assemble(ptx)
    addresses = [memory.allocate(a.nbytes).base for a in arrays]
    views = [memory.bytes(p, a.nbytes).view(a.dtype) for p, a in zip(addresses, arrays, strict=True)]
    for view, array in zip(views, arrays, strict=True):
        view[:] = array
    params = np.array(addresses, "u8").tobytes().ljust(32, b"\0")
    Module(ptx, memory).launch(
        "k", (blocks, 1, 1), (len(arrays[0]) // blocks, 1, 1), [params], jump_limit=999
    )
    return views


def apply(opcode, result, *operands):
    """One instruction, elementwise."""
    arrays = [np.zeros(len(operands[0]), result), *operands]
    names = [f"%{'hhrd'[a.itemsize.bit_length() - 1]}{k}" for k, a in enumerate(arrays)]
    loads = "".join(f"ld.global.b{8 * a.itemsize} {names[k]}, [%at{k}];" for k, a in enumerate(arrays) if k)
    store = f"st.global.b{8 * arrays[0].itemsize} [%at0], {names[0]};"
    return run(f"{loads} {opcode} {', '.join(names)}; {store}", *arrays)[0]


def samples(dtype, seed, count=200):
    """Random bit patterns, after the type's edge cases."""
    dtype, random = np.dtype(dtype), np.random.default_rng(seed)
    values = random.integers(0, 256, count * dtype.itemsize, "u1").view(dtype)
    if dtype.kind == "f":
        values[::2] = random.normal(size=count // 2)
        return np.where(np.isfinite(values), values, 1)
    values[:4] = random.permutation(np.array([0, 1, np.iinfo(dtype).min, np.iinfo(dtype).max], dtype))
    return values


INTEGER_CASES = {
    "mul.hi.s64": lambda a, b: a * b >> 64,
    "mul.hi.u64": lambda a, b: a * b >> 64,
    "mul.hi.s32": lambda a, b: a * b >> 32,
    "mul.lo.u16": lambda a, b: a * b,
    "div.s64": lambda a, b: int(Fraction(a, b)),
    "rem.u32": lambda a, b: a % b,
    "min.s16": min,
    "max.u64": max,
}


@pytest.mark.parametrize("opcode", INTEGER_CASES)
def test_integer_arithmetic(opcode):
    dtype = TYPES[opcode[-3:]]
    a, b = samples(dtype, 0), samples(dtype, 1) >> 9 | 1
    expected = [INTEGER_CASES[opcode](x, y) % 2**64 for x, y in zip(a.tolist(), b.tolist(), strict=True)]
    np.testing.assert_array_equal(apply(opcode, dtype, a, b), np.array(expected, "u8").astype(dtype))


NAN, INF = np.nan, np.inf
EDGE_CASES = [  # opcode, then the result and each operand as (dtype, values...)
    ("shl.b32", ("u4", 6, 0, 0), ("u4", 3, 3, 3), ("u4", 1, 33, 2**32 - 1)),
    ("shr.s16", ("i2", -4, -1, 0), ("i2", -8, -8, 8), ("u4", 1, 65536, 16)),
    ("clz.b64", ("u4", 64, 63, 0), ("u8", 0, 1, 2**63)),
    ("popc.b64", ("u4", 0, 64), ("u8", 0, 2**64 - 1)),
    ("brev.b32", ("u4", 2**31, 0x1E6A2C48), ("u4", 1, 0x12345678)),
    ("bfind.s32", ("i4", -1, -1, 2, 2), ("i4", 0, -1, 5, -5)),
    (
        "bfe.s32",
        ("i4", -1, 7, 0, -8),
        ("i4", 240, 112, -1, -(2**31)),
        ("u4", 4, 4, 4, 28),
        ("u4", 4, 4, 0, 9),
    ),
    ("mul.wide.s32", ("i8", -(2**32)), ("i4", -(2**31)), ("i4", 2)),
    ("min.f32", ("f4", 1, 1, -0.0), ("f4", NAN, 1, 0.0), ("f4", 1, NAN, -0.0)),
    ("max.NaN.f32", ("f4", NAN, NAN, 0.0), ("f4", NAN, 1, -0.0), ("f4", 1, NAN, 0.0)),
    ("copysign.f64", ("f8", -2), ("f8", -1), ("f8", 2)),
    ("add.rm.f32", ("f4", -0.0, 0.0), ("f4", 1, 0), ("f4", -1, 0)),
    ("mul.ftz.f32", ("f4", -0.0), ("f4", -1e-30), ("f4", 1e-10)),
    ("rsqrt.approx.f32", ("f4", 0.5, INF), ("f4", 4, 0)),
    (
        "fma.rn.f64",
        ("f8", -INF, NAN, -0.0),
        ("f8", 1e300, INF, -0.0),
        ("f8", 1e300, 0, 1),
        ("f8", -INF, 1, -0.0),
    ),
    ("cvt.rzi.s32.f32", ("i4", 0, 2**31 - 1, -(2**31), -1), ("f4", NAN, 3e9, -INF, -1.9)),
    ("cvt.rni.u64.f64", ("u8", 2**63, 2**64 - 1, 0, 2), ("f8", NAN, 2.0**64, -3, 2.5)),
    ("cvt.rmi.f32.f32", ("f4", -2, 1), ("f4", -1.5, 1.5)),
    ("cvt.rn.f32.u64", ("f4", 2.0**63 + 2.0**40), ("u8", 2**63 + 2**39 + 1)),
    ("cvt.rz.f64.s64", ("f8", 2.0**63 - 1024), ("i8", 2**63 - 1)),
    ("cvt.rz.f16.f32", ("f2", 65504, INF, -0.0), ("f4", 1e9, INF, -5e-8)),
    ("cvt.rn.f16.f64", ("f2", 1 + 2**-10), ("f8", 1 + 2**-11 + 2**-40)),
    ("cvt.rn.bf16.f32", ("u2", 0x3F80, 0x3F82), ("f4", 1 + 2**-8, 1 + 3 * 2**-8)),
    ("cvt.sat.s8.s32", ("i2", -128, 127), ("i4", -300, 300)),
    ("cvt.s32.s8", ("i4", -1), ("u4", 0x1FF)),
]


@pytest.mark.parametrize("case", EDGE_CASES, ids=lambda case: case[0])
def test_edge_cases(case):
    expected, *operands = (np.array(values, dtype) for dtype, *values in case[1:])
    assert str(apply(case[0], expected.dtype, *operands).tolist()) == str(expected.tolist())


@pytest.mark.parametrize("mode", ["rn", "rz", "rm", "rp"])
@pytest.mark.parametrize("type", ["f32", "f64"])
def test_rounding_against_fractions(type, mode):
    dtype = TYPES[type]
    a, b, c = (samples(dtype, seed, 400) for seed in range(3))
    c[::4] = -(a[::4] * b[::4])  # leaves only the product's rounding error
    exact_operations = {
        "fma": lambda a, b, c: a * b + c,
        "add": Fraction.__add__,
        "div": Fraction.__truediv__,
    }
    with np.errstate(all="ignore"):
        for name, operation in exact_operations.items():
            operands = (a, b, c) if name == "fma" else (a, b)
            results = apply(f"{name}.{mode}.{type}", dtype, *operands)
            for result, *values in zip(results, *operands, strict=True):
                exact = operation(*[Fraction(float(x)) for x in values])
                below, here, above = (float(np.nextafter(result, to)) for to in (-INF, result, INF))
                direction = mode if mode != "rz" else "rm" if exact > 0 else "rp"
                assert {"rm": here <= exact < above, "rp": below < exact <= here}.get(direction, True)
                if mode == "rn" and np.isfinite([below, above]).all():
                    assert Fraction(below) + Fraction(here) <= 2 * exact <= Fraction(above) + Fraction(here)


def test_float32_fma_does_not_round_twice():
    a, b, c = np.array([[1 + 2**-12], [1 + 2**-12], [2**-80]], "f4")
    assert rounding.make_rounded_operation("fma", a.dtype, "rn")(a, b, c) == 1 + 2**-11 + 2**-23


def test_comparisons_with_nan():
    a, b = np.array([[0, 1, 2, NAN], [1, 1, 1, 1]], "f4")
    ordered = {"eq": a == b, "ne": abs(a - b) > 0, "lt": a < b, "le": a <= b, "gt": a > b, "ge": a >= b}
    tests = ordered | {f"{name}u": holds | np.isnan(a) for name, holds in ordered.items()} | {"nan": a != a}
    body = "ld.global.f32 %f1, [%at1]; ld.global.f32 %f2, [%at2]; mov.u32 %r0, 0;"
    body += "".join(
        f"setp.{n}.f32 %p0, %f1, %f2; @%p0 or.b32 %r0, %r0, {1 << k};" for k, n in enumerate(tests)
    )
    found = run(body + "st.global.u32 [%at0], %r0;", LANES[:4], a, b)[0]
    np.testing.assert_array_equal(found, sum(holds << k for k, holds in enumerate(tests.values())))


def test_divergent_loop_with_calls_reconverges():
    head = ".func (.reg .b32 sum) plus(.reg .b32 a, .reg .b32 b) { add.u32 sum, a, b; ret; }"
    body = """mov.u32 %r0, 0; mov.u32 %r1, 0;
    again: setp.ge.u32 %p0, %r1, %i; @%p0 bra done;
    call (%r0), plus, (%r0, %r1); { .reg .b32 %r0; call (%r0), plus, (%r1, 1); mov.u32 %r1, %r0; } bra again;
    done: activemask.b32 %r2; mov.b64 %d0, {%r0, %r2}; st.global.u64 [%at0], %d0;"""
    totals, masks = run(body, np.zeros(64, "u8"), head=head)[0].view("u4").reshape(-1, 2).T
    np.testing.assert_array_equal(totals, np.cumsum(LANES) - LANES)
    assert set(masks) == {2**32 - 1}


REVERSE = """.shared .align 4 .b32 tile[64]; mov.u32 %r0, tile;
mad.lo.u32 %r1, %t, 4, %r0; st.shared.u32 [%r1], %i; BARRIER
mad.lo.s32 %r1, %t, -4, %r0; ld.shared.u32 %r2, [%r1+252]; st.global.u32 [%at0], %r2;"""


def test_shared_memory_across_several_waves_of_blocks():
    found = run(REVERSE.replace("BARRIER", "bar.sync 0;"), np.zeros(64 * 130, "u4"), blocks=130)[0]
    np.testing.assert_array_equal(found, np.arange(64 * 130).reshape(-1, 64)[:, ::-1].ravel())


THREAD_CASES = {
    "add.cc.u32 %r1, %i, -9; addc.cc.u32 %r1, %i, -1; addc.u32 %r0, %i, 0;": LANES + (LANES > 0),
    "sub.cc.u32 %r1, %i, 9; subc.u32 %r0, 5, 0;": 5 - (LANES < 9),
    "shfl.sync.bfly.b32 %r0, %i, 5, 31, -1;": LANES ^ 5,
    "shfl.sync.down.b32 %r0, %i, 3, 31, -1;": np.where(LANES % 32 < 29, LANES + 3, LANES),
    "shfl.sync.up.b32 %r0|%p0, %i, 3, 0, -1; @!%p0 mov.u32 %r0, 0;": np.where(LANES % 32 < 3, 0, LANES - 3),
    "shfl.sync.idx.b32 %r0, %i, 2, 0x181f, -1;": LANES // 8 * 8 + 2,
    "setp.lt.u32 %p0, %i, 35; vote.sync.ballot.b32 %r0, %p0, -1;": np.where(LANES < 32, 2**32 - 1, 7),
    "shr.u32 %r1, %i, 2; match.any.sync.b32 %r0, %r1, -1;": 15 << (LANES & 28),
    "redux.sync.add.u32 %r0, %i, -1;": LANES.reshape(2, 32).sum(axis=1).repeat(32),
    """.local .align 16 .b8 own[16]; st.local.v4.u32 [own], {%t, %t, %i, %t};
    cvta.local.u64 %d0, own; ld.u32 %r0, [%d0+8];""": LANES,
    """setp.lt.u32 %p0, %i, 9; @%p0 bra late; back: shfl.sync.bfly.b32 %r0, %i, 16, 31, -1; bra end;
    late: add.u32 %i, %i, 100; bra back; end:""": np.where(LANES < 9, LANES + 100, LANES)[LANES ^ 16],
    """ld.param.u64 %d0, [P]; setp.eq.u32 %p0, %i, 63; mov.u32 %r0, 7; @%p0 bra end;
    spin: ld.volatile.global.u32 %r0, [%d0+252]; setp.ne.u32 %p0, %r0, 7; @%p0 bra spin; end:""": 7,
    "setp.lt.u32 %p0, %i, 9; @%p0 mov.u32 %r1, %i; selp.u32 %r0, %r1, 9, %p0;": np.minimum(LANES, 9),
}


@pytest.mark.parametrize("body", THREAD_CASES, ids=range(len(THREAD_CASES)))
def test_threads_cooperate(body):
    np.testing.assert_array_equal(run(body + "st.global.u32 [%at0], %r0;", LANES)[0], THREAD_CASES[body])


@pytest.mark.parametrize("bins", [2, 32])
def test_colliding_atomics_serialise(bins):
    body = f"""ld.param.u64 %d0, [P+8]; rem.u32 %r0, %i, {bins}; mad.wide.u32 %d0, %r0, 8, %d0;
    atom.global.add.u32 %r1, [%d0], 1; st.global.u32 [%at0], %r1; mov.u32 %r1, 0;
    retry: add.u32 %r2, %r1, %i; atom.global.cas.b32 %r2, [%d0+4], %r1, %r2;
    setp.ne.u32 %p0, %r1, %r2; mov.u32 %r1, %r2; @%p0 bra retry;"""
    tickets, cells = run(body, LANES, np.zeros(2 * bins, "u4"))
    np.testing.assert_array_equal(np.sort(tickets.reshape(-1, bins), axis=0).ravel(), LANES // bins)
    np.testing.assert_array_equal(cells[1::2], LANES.reshape(-1, bins).sum(axis=0))


def test_float32_atomic_add_flushes_subnormals():
    body = "ld.global.f32 %f0, [%at0]; ld.param.u64 %d0, [P+8]; red.global.add.f32 [%d0], %f0;"
    assert run(body, np.full(8, 1e-38, "f4"), np.zeros(1, "f4"))[1] == 0
    assert run(body, np.full(8, 0.5, "f4"), np.zeros(1, "f4"))[1] == 4


FAULTS = {
    "out of bounds": "st.global.u8 [%at0+4], %i;",
    "never allocated": "cvt.u64.u32 %d0, %i; st.global.u32 [%d0], %i;",
    "misaligned": "ld.param.u64 %d0, [P]; ld.global.v2.u32 {%r0, %r1}, [%d0+4];",
    "never written": "setp.lt.u32 %p0, %i, 9; @%p0 mov.u32 %r1, 1; not.b32 %r2, %r1; st.u32 [%at0], %r2;",
    "launch writes": "ld.global.nc.u32 %r0, [%at0]; st.global.u32 [%at0], %r0;",
    "not there": "setp.eq.u32 %p0, %i, 9; @%p0 ret; shfl.sync.bfly.b32 %r0, %i, 1, 31, -1;",
    "own member mask": "bar.warp.sync 1;",
    "race on tile": REVERSE.replace("BARRIER", ""),
    "trap": "trap;",
    "still looping": "forever: bra forever;",
}


@pytest.mark.parametrize("reason", FAULTS)
def test_faults_are_refused_with_their_line(reason):
    with pytest.raises(PtxError, match=rf"line \d+: .*{reason}"):
        run(FAULTS[reason], LANES)


@pytest.mark.parametrize(
    "statement",
    [
        "frobnicate.b32 %r0, %r1;",
        "add.fast.f32 %f0, %f1, %f2;",
        "add.u32 %r0, %f1, 1;",
        "add.u64 %d0, %d1, %r1;",
        "add.u32 %r4, %r1, 1;",
        "mov.f32 %f0, 1;",
        "div.f32 %f0, %f1, %f2;",
        "cvt.f32.s32 %f0, %r0;",
        "cvt.rn.f64.f32 %d0, %f0;",
        "shl.b64 %d0, %d1, %d2;",
        "selp.pred %p0, %p1, %p2, %p3;",
        "red.global.add.s64 [%d0], %d1;",
        "bra nowhere;",
    ],
)
def test_invalid_ptx_is_refused_as_ptxas_refuses_it(statement):
    with pytest.raises(PtxError, match="line 9: "):
        Module(frame(statement), Space("global"))
    with suppress(Unavailable), pytest.raises(AssemblyError):
        assemble(frame(statement))


def test_assembler_reports_registers_and_spills():
    loads = "".join(f"ld.volatile.global.u32 %v{k}, [%at0+{4 * k}];" for k in range(64))
    stores = "".join(f"st.volatile.global.u32 [%at0], %v{k};" for k in range(64))
    ptx = frame(".reg .b32 %v<64>;" + loads + stores, [LANES])
    try:
        roomy, cramped = assemble(ptx), assemble(ptx.replace("P[32])", "P[32]) .maxnreg 32"))
    except Unavailable as reason:
        pytest.skip(str(reason))
    assert roomy.registers >= 64 and roomy.spill_bytes == 0 < cramped.spill_bytes
