"""The `nvmath.bindings` modules of cuBLAS, cuSOLVER and cuFFT, as SciPy on the mock driver's memory.

Each function has the parameters of NVIDIA's, and is column-major as they are. It requires a current context,
our stream, and workspaces of the size that it asked for, and fills with junk what the real one may destroy.
"""

import ctypes
import itertools
import operator
from functools import partial
from types import SimpleNamespace

import numpy as np
from scipy import fft, linalg

from .memory import JUNK

PREFIXES = {"s": np.float32, "d": np.float64, "c": np.complex64, "z": np.complex128}
LOWER = 0
WORKSPACE_SIZE = 77
FFT_TYPES = {0x2A: "r2c", 0x2C: "c2r", 0x29: "c2c", 0x6A: "d2z", 0x6C: "z2d", 0x69: "z2z"}


def apply_operation(matrix, operation):
    return (matrix, matrix.T, matrix.T.conj())[operation]


class DenseFunctions:
    """The functions of cuBLAS and cuSOLVER for one dtype, without their handle."""

    def __init__(self, memory, dtype):
        self.memory, self.dtype = memory, np.dtype(dtype)
        self.real_dtype = np.finfo(dtype).dtype

    def vector(self, address, size, dtype=None):
        dtype = np.dtype(dtype or self.dtype)
        assert address % dtype.itemsize == 0
        return self.memory.bytes(address, size * dtype.itemsize).view(dtype)

    def matrix(self, address, leading_dimension, rows, columns):
        assert leading_dimension >= rows
        elements = self.vector(address, leading_dimension * (columns - 1) + rows)
        strides = self.dtype.itemsize, leading_dimension * self.dtype.itemsize
        return np.ndarray((rows, columns), self.dtype, elements, strides=strides)

    def operand(self, address, leading_dimension, operation, *shape):
        stored = self.matrix(address, leading_dimension, *shape[:: -1 if operation else 1])
        return apply_operation(stored, operation)

    def read_scalar(self, host_address):
        return np.frombuffer(ctypes.string_at(host_address, self.dtype.itemsize), self.dtype)[0]

    def finish(self, info, status, work=None, lwork=WORKSPACE_SIZE):
        assert lwork == WORKSPACE_SIZE
        if work:
            self.vector(work, lwork).view(np.uint8)[:] = JUNK
        self.vector(info, 1, np.int32)[:] = status

    def lapack(self, name):
        return linalg.get_lapack_funcs(name, dtype=self.dtype)

    def gemm(self, transa, transb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc):
        assert self.read_scalar(beta) == 0
        product = self.operand(a, lda, transa, m, k) @ self.operand(b, ldb, transb, k, n)
        self.matrix(c, ldc, m, n)[:] = self.read_scalar(alpha) * product

    def gemm_strided_batched(
        self,
        transa,
        transb,
        m,
        n,
        k,
        alpha,
        a,
        lda,
        stride_a,
        b,
        ldb,
        stride_b,
        beta,
        c,
        ldc,
        stride_c,
        batch_count,
    ):
        for i in range(0, batch_count * self.dtype.itemsize, self.dtype.itemsize):
            operands = a + i * stride_a, lda, b + i * stride_b, ldb
            self.gemm(transa, transb, m, n, k, alpha, *operands, beta, c + i * stride_c, ldc)

    def trsm(self, side, uplo, trans, diag, m, n, alpha, a, lda, b, ldb):
        triangle = (np.tril if uplo == LOWER else np.triu)(self.matrix(a, lda, *[n if side else m] * 2))
        if diag:
            np.fill_diagonal(triangle, 1)
        inverse, x = np.linalg.inv(apply_operation(triangle, trans)), self.matrix(b, ldb, m, n)
        x[:] = self.read_scalar(alpha) * (x @ inverse if side else inverse @ x)

    def getrf(self, m, n, a, lda, workspace, dev_ipiv, dev_info):
        matrix = self.matrix(a, lda, m, n)
        matrix[:], pivots, status = self.lapack("getrf")(matrix)
        self.vector(dev_ipiv, min(m, n), np.int32)[:] = pivots + 1
        self.finish(dev_info, status, workspace)

    def getrs(self, trans, n, nrhs, a, lda, dev_ipiv, b, ldb, dev_info):
        x, pivots = self.matrix(b, ldb, n, nrhs), self.vector(dev_ipiv, n, np.int32) - 1
        assert set(pivots) <= set(range(n))
        x[:], status = self.lapack("getrs")(self.matrix(a, lda, n, n), pivots, x, trans)
        self.finish(dev_info, status)

    def potrf(self, uplo, n, a, lda, workspace, lwork, dev_info):
        matrix = self.matrix(a, lda, n, n)
        matrix[:], status = self.lapack("potrf")(matrix, lower=uplo == LOWER, clean=False)
        self.finish(dev_info, status, workspace, lwork)

    def geqrf(self, m, n, a, lda, tau, workspace, lwork, dev_info):
        matrix = self.matrix(a, lda, m, n)
        matrix[:], self.vector(tau, min(m, n))[:], _, status = self.lapack("geqrf")(matrix)
        self.finish(dev_info, status, workspace, lwork)

    def orgqr(self, m, n, k, a, lda, tau, work, lwork, info):
        assert m >= n >= k
        matrix = self.matrix(a, lda, m, n)
        matrix[:], _, status = self.lapack("orgqr")(matrix, self.vector(tau, k))
        self.finish(info, status, work, lwork)

    def gesvd(self, jobu, jobvt, m, n, a, lda, s, u, ldu, vt, ldvt, work, lwork, rwork, info):
        assert m >= n and jobu == jobvt and chr(jobu) in "ASN"
        matrix = self.matrix(a, lda, m, n)
        left, self.vector(s, n, self.real_dtype)[:], right = np.linalg.svd(matrix, chr(jobu) == "A")
        if chr(jobu) != "N":
            self.matrix(u, ldu, *left.shape)[:], self.matrix(vt, ldvt, n, n)[:] = -left, -right
        matrix[:] = self.vector(rwork, n - 1, self.real_dtype)[:] = np.nan
        self.finish(info, 0, work, lwork)

    def syevd(self, jobz, uplo, n, a, lda, w, work, lwork, info):
        matrix = self.matrix(a, lda, n, n)
        self.vector(w, n, self.real_dtype)[:], vectors = np.linalg.eigh(matrix, "L" if uplo == LOWER else "U")
        matrix[:] = -vectors if jobz else np.nan
        self.finish(info, 0, work, lwork)


class FftFunctions:
    """The functions of cuFFT."""

    def __init__(self, memory):
        self.memory, self.plans, self.handles = memory, {}, itertools.count(1)

    def create(self):
        self.plans[handle := next(self.handles)] = SimpleNamespace(allocates=True)
        return handle

    def destroy(self, plan):
        del self.plans[plan]

    def set_auto_allocation(self, plan, auto_allocate):
        self.plans[plan].allocates = auto_allocate

    def make_plan1d(self, plan, nx, type, batch):
        assert not self.plans[plan].allocates
        vars(self.plans[plan]).update(length=nx, kind=FFT_TYPES[type], batch=batch)
        return WORKSPACE_SIZE

    def set_stream(self, plan, stream):
        self.plans[plan].stream = stream

    def set_work_area(self, plan, work_area):
        self.plans[plan].work_area = work_area

    def execute(self, kind, plan, idata, odata, *direction):
        plan = self.plans[plan]
        assert kind == plan.kind and plan.stream and idata % 16 == odata % 16 == 0
        self.memory.bytes(plan.work_area, WORKSPACE_SIZE)[:] = JUNK

        def view(address, letter):
            dtype = np.dtype(PREFIXES[letter.replace("r", "s")])
            length = plan.length // 2 + 1 if dtype.kind == "c" and kind[0] != kind[2] else plan.length
            return (
                self.memory.bytes(address, plan.batch * length * dtype.itemsize)
                .view(dtype)
                .reshape(-1, length)
            )

        source, result = view(idata, kind[0]), view(odata, kind[2])
        if kind[0] == kind[2]:
            result[:] = {(-1,): fft.fft, (1,): partial(fft.ifft, norm="forward")}[direction](source)
        elif kind[0] in "rd":
            result[:] = fft.rfft(source)
        else:
            assert not source[:, 0].imag.any() and (plan.length % 2 or not source[:, -1].imag.any())
            result[:], source[:] = fft.irfft(source, plan.length, norm="forward"), np.nan


def create_bindings(driver):
    """The modules, by name. `driver.calls` counts their calls too."""
    streams, handles = {}, itertools.count(1)

    def export(name, function):
        def call(*arguments):
            assert driver.contexts, "no context is current"
            driver.finish_launches()
            driver.calls[name] += 1
            return function(*map(operator.index, arguments))

        return call

    def call_with_handle(function, handle, *arguments):
        assert streams[handle], "the default stream does not wait for ours"
        return function(*arguments)

    dense = {"create": handles.__next__, "set_stream": streams.__setitem__}
    for prefix, dtype in PREFIXES.items():
        functions = DenseFunctions(driver.memory, dtype)
        aliases = {"orgqr": "ungqr", "syevd": "heevd"} if prefix in "cz" else {}
        for name in "gemm gemm_strided_batched trsm getrf getrs potrf geqrf orgqr gesvd syevd".split():  # noqa: SIM905
            full_name = prefix + aliases.get(name, name)
            dense[full_name] = partial(call_with_handle, getattr(functions, name))
            dense[f"{full_name}_buffer_size"] = lambda *arguments: WORKSPACE_SIZE
    plans = FftFunctions(driver.memory)
    transforms = {name: getattr(plans, name) for name in vars(FftFunctions) if name[0] != "_"}
    transforms |= {f"exec_{kind}": partial(plans.execute, kind) for kind in FFT_TYPES.values()}
    transforms["get_version"] = lambda: 12000
    return {
        f"nvmath.bindings.{module}": SimpleNamespace(
            **{name: export(name, x) for name, x in functions.items()}
        )
        for module, functions in {"cublas": dense, "cusolverDn": dense, "cufft": transforms}.items()
    }
