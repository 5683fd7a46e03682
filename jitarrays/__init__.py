"""An array language that traces lazily, fuses kernels, and differentiates to any order."""

# ruff: noqa: E402, F401

import pkgutil as _pkgutil
import sys as _sys
from types import ModuleType as _ModuleType

# The modules below add methods and overrides when they run, so `-X lazy_imports=all` must not defer them.
_all_imports_are_lazy = getattr(_sys, "get_lazy_imports", str)() == "all"
if _all_imports_are_lazy:
    _sys.set_lazy_imports("normal")

from codegen.llvm.pool import set_thread_count, thread_count
from jitarrays import auto, cuda, llvm, random, scalar
from jitarrays.arrays.base import ArrayBase
from jitarrays.arrays.base import ArrayBase as AnyArray
from jitarrays.arrays.complex_numbers import hypot
from jitarrays.arrays.conversion import VarState
from jitarrays.arrays.descriptor import DYNAMIC as Dynamic
from jitarrays.arrays.evaluation import eval, schedule
from jitarrays.arrays.operators import absolute as abs
from jitarrays.arrays.operators import fma, power
from jitarrays.autodiff.custom import CustomOp, custom
from jitarrays.autodiff.gradients import (
    accum_grad,
    clear_grad,
    detach,
    disable_grad,
    enable_grad,
    grad_enabled,
    isolate_grad,
    relative_grad,
    replace_grad,
    resume_grad,
    set_grad,
    set_grad_enabled,
    suspend_grad,
)
from jitarrays.autodiff.propagation import ADFlag, ADMode
from jitarrays.autodiff.traversals import (
    backward,
    backward_from,
    backward_to,
    enqueue,
    forward,
    forward_from,
    forward_to,
    traverse,
)
from jitarrays.control.branches import if_stmt, switch
from jitarrays.control.formatting import format
from jitarrays.control.local import Local, alloc_local
from jitarrays.control.loops import while_loop
from jitarrays.control.messages import assert_equal, assert_false, assert_true, print
from jitarrays.control.search import binary_search
from jitarrays.display.labels import label, set_label
from jitarrays.geometry.analytic import arg, conj, imag, real
from jitarrays.geometry.harmonics import sh_eval
from jitarrays.geometry.matrices import det, diag, frob, identity, inverse, matmul, trace
from jitarrays.geometry.rotations import (
    euler_to_quat,
    matrix_to_quat,
    quat_apply,
    quat_to_euler,
    quat_to_matrix,
    rotate,
    slerp,
)
from jitarrays.geometry.transforms import (
    polar_decomp,
    transform_compose,
    transform_decompose,
    transform_decompose_qr,
)
from jitarrays.interop.dlpack import from_dlpack
from jitarrays.missing_names import suggest_alternative as _suggest_alternative
from jitarrays.operations.arithmetic import (
    ceil,
    clip,
    copysign,
    floor,
    fmax,
    fmin,
    fmod,
    isfinite,
    isinf,
    isnan,
    lerp,
    maximum,
    minimum,
    mulsign,
    rcp,
    round,
    select,
    sign,
    square,
    step,
    trunc,
    trunc_div,
)
from jitarrays.operations.arithmetic import clip as clamp
from jitarrays.operations.arithmetic import square as sqr
from jitarrays.operations.atomics import scatter_add_kahan, scatter_cas, scatter_exch, scatter_inc
from jitarrays.operations.bits import (
    brev,
    frexp,
    ldexp,
    log2i,
    lzcnt,
    mul_hi,
    mul_wide,
    popcnt,
    reinterpret_array,
    tzcnt,
)
from jitarrays.operations.colours import (
    hsl_to_rgb,
    hsv_to_rgb,
    linear_srgb_to_oklab,
    linear_to_srgb,
    oklab_to_linear_srgb,
    rgb_to_hsl,
    rgb_to_hsv,
    srgb_to_linear,
)
from jitarrays.operations.comparison import allclose, assert_allclose
from jitarrays.operations.constants import (
    e,
    four_pi,
    inf,
    inv_four_pi,
    inv_log_two,
    inv_pi,
    inv_sqrt_four_pi,
    inv_sqrt_pi,
    inv_sqrt_two,
    inv_sqrt_two_pi,
    inv_two_pi,
    log_two,
    nan,
    newaxis,
    pi,
    sqrt_four_pi,
    sqrt_pi,
    sqrt_two,
    sqrt_two_pi,
    two_pi,
)
from jitarrays.operations.creation import (
    arange,
    copy,
    empty,
    empty_like,
    full,
    linspace,
    make_opaque,
    ones,
    ones_like,
    opaque,
    zeros,
    zeros_like,
)
from jitarrays.operations.elementary import (
    acos,
    acosh,
    asin,
    asinh,
    atan,
    atan2,
    atanh,
    cbrt,
    cos,
    cosh,
    deg2rad,
    erf,
    erfc,
    erfinv,
    exp,
    exp2,
    expm1,
    lgamma,
    log,
    log1p,
    log2,
    log10,
    rad2deg,
    rsqrt,
    safe_acos,
    safe_asin,
    safe_sqrt,
    sin,
    sincos,
    sincosh,
    sinh,
    sqrt,
    tan,
    tanh,
)
from jitarrays.operations.layout import concat, meshgrid, ravel, repeat, reshape, reverse, tile, unravel
from jitarrays.operations.memory import ReduceMode, gather, scatter, scatter_add, scatter_reduce
from jitarrays.operations.reductions import (
    ReduceOp,
    all,
    all_nested,
    any,
    any_nested,
    count,
    max,
    max_nested,
    mean,
    min,
    min_nested,
    none,
    none_nested,
    prod,
    prod_nested,
    reduce,
    sum,
    sum_nested,
)
from jitarrays.operations.scalar_types import (
    dtype,
    epsilon,
    expr_t,
    largest,
    one_minus_epsilon,
    promote_types,
    recip_overflow,
    result_type,
    smallest,
)
from jitarrays.operations.scans import (
    block_prefix_reduce,
    block_prefix_sum,
    block_reduce,
    block_sum,
    compress,
    cumsum,
    prefix_reduce,
    prefix_sum,
    simd_reduce,
)
from jitarrays.operations.sizes import opaque_width, shape, width
from jitarrays.operations.slicing import slice, slice_index
from jitarrays.operations.traits import (
    VarType,
    array_t,
    backend_v,
    depth_v,
    detached_t,
    diff_array_t,
    float16_array_t,
    float32_array_t,
    float64_array_t,
    float_array_t,
    int8_array_t,
    int16_array_t,
    int32_array_t,
    int64_array_t,
    int_array_t,
    is_arithmetic_v,
    is_array_v,
    is_complex_v,
    is_diff_v,
    is_dynamic_v,
    is_float_v,
    is_half_v,
    is_integral_v,
    is_jit_v,
    is_mask_v,
    is_matrix_v,
    is_quaternion_v,
    is_signed_v,
    is_special_v,
    is_struct_v,
    is_tensor_v,
    is_unsigned_v,
    is_vector_v,
    itemsize_v,
    leaf_t,
    mask_t,
    matrix_t,
    reinterpret_array_t,
    replace_shape_t,
    replace_type_t,
    scalar_t,
    size_v,
    tensor_t,
    type_v,
    uint8_array_t,
    uint16_array_t,
    uint32_array_t,
    uint64_array_t,
    uint_array_t,
    value_t,
)
from jitarrays.operations.vectors import (
    abs_dot,
    cross,
    dot,
    norm,
    normalize,
    sphdir,
    squared_norm,
    unit_angle,
)
from jitarrays.pickling import unpickle
from jitarrays.random import rng
from jitarrays.runtime import events as _events
from jitarrays.runtime.devices import (
    JitBackend,
    flush_kernel_cache,
    flush_malloc_cache,
    has_backend,
    set_backend,
    sync_thread,
)
from jitarrays.runtime.flags import JitFlag, flag, scoped_set_flag, set_flag
from jitarrays.runtime.hints import (
    LogLevel,
    expand_threshold,
    flush_thread,
    func,
    log_level,
    profile_enable,
    profile_mark,
    profile_range,
    reorder_threads,
    set_expand_threshold,
    set_log_level,
)
from jitarrays.runtime.launches import (
    KernelHistoryEntry,
    KernelRecordingMode,
    KernelType,
    kernel_history,
    kernel_history_clear,
)
from jitarrays.tensors.arranging import (
    broadcast_to,
    expand_dims,
    flip,
    moveaxis,
    squeeze,
    swapaxes,
    transpose,
)
from jitarrays.tensors.borders import pad, roll
from jitarrays.tensors.indexing import take, take_along_axis, take_interp
from jitarrays.tensors.joining import (
    array_split,
    column_stack,
    dsplit,
    dstack,
    hsplit,
    hstack,
    row_stack,
    split,
    stack,
    vsplit,
    vstack,
)
from jitarrays.tensors.ordering import argmax, argmin, argsort, median, sort
from jitarrays.tensors.products import dot_general, tensordot
from jitarrays.tensors.reductions import std, var
from jitarrays.textures.options import BlockFormat, FilterMode, MipBasis, MipFilter, WrapMode
from jitarrays.tracing.tracebacks import install_ipython_filter as _install_ipython_filter
from jitarrays.tracing.tracebacks import set_traceback_filtering

if _all_imports_are_lazy:
    _sys.set_lazy_imports("all")

__version__ = "0.1.0"

_install_ipython_filter()

# Most programs need few of these, so each is loaded on first use. None of them adds anything to arrays.
_DEFERRED = {
    "FrozenFunction": "jitarrays.freezing.frozen:FrozenFunction",
    "capabilities": "jitarrays.testing.capabilities:capabilities",
    "convolve": "jitarrays.filters.separable:convolve",
    "dask": "jitarrays.dask:",
    "debug_nans": "jitarrays.debugging.nans:debug_nans",
    "dda": "jitarrays.dda:",
    "eigh": "jitarrays.numpy.linalg.factorizations:eigh",
    "einsum": "jitarrays.numpy.contraction:einsum",
    "explain_promotion": "jitarrays.display.explanations:explain_promotion",
    "freeze": "jitarrays.freezing.frozen:freeze",
    "from_numba": "jitarrays.interop.numba_calls:from_numba",
    "from_sympy": "jitarrays.interop.sympy_import:from_sympy",
    "grad": "jitarrays.transforms.dispatch:grad",
    "graphviz": "jitarrays.display.graphs:graphviz",
    "graphviz_ad": "jitarrays.display.graphs:graphviz_ad",
    "hashgrid": "jitarrays.hashgrid:",
    "hint": "jitarrays.rewriter.decorator:hint",
    "kernel_source": "jitarrays.display.sources:kernel_source",
    "nn": "jitarrays.nn:",
    "numpy": "jitarrays.numpy:",
    "logsumexp": "jitarrays.numpy.special.reductions:logsumexp",
    "opt": "jitarrays.opt:",
    "profile": "jitarrays.display.profiling:profile",
    "sigmoid": "jitarrays.numpy.special.elementwise:sigmoid",
    "softmax": "jitarrays.numpy.special.reductions:softmax",
    "softplus": "jitarrays.numpy.special.elementwise:softplus",
    "quad": "jitarrays.quad:",
    "resample": "jitarrays.filters.separable:resample",
    "solve": "jitarrays.numpy.linalg.solves:solve",
    "solvers": "jitarrays.solvers:",
    "svd": "jitarrays.numpy.linalg.factorizations:svd",
    "syntax": "jitarrays.rewriter.decorator:syntax",
    "testing": "jitarrays.testing:",
    "to_numba": "jitarrays.interop.numba_export:to_numba",
    "to_sympy": "jitarrays.interop.sympy_export:to_sympy",
    "transforms": "jitarrays.transforms:",
    "whos": "jitarrays.display.live_arrays:whos",
    "whos_ad": "jitarrays.display.live_arrays:whos_ad",
    "wrap": "jitarrays.interop.wrapping:wrap",
    "wrap_ad": "jitarrays.interop.wrapping:wrap",
}

__all__ = ["auto", "cuda", "llvm", "random", "scalar", *_DEFERRED]
__all__.remove("numpy")  # a star import must not shadow NumPy itself
__all__ += [name for name, x in globals().items() if name[0] != "_" and not isinstance(x, _ModuleType)]


def __getattr__(name: str) -> object:
    if name not in _DEFERRED:
        raise AttributeError(f"module 'jitarrays' has no attribute '{name}'{_suggest_alternative(name)}")
    return globals().setdefault(name, _pkgutil.resolve_name(_DEFERRED[name]))


def __dir__() -> list[str]:
    return sorted({*globals(), *_DEFERRED})
