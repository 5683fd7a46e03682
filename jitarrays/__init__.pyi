# Written by `python -m tools`.
# fmt: off
# ruff: noqa
from typing import Any, TypeVar
from jitarrays._stubs import KeepsClass
from codegen.llvm.pool import (set_thread_count, thread_count)
from jitarrays import (auto, cuda, dask, dda, hashgrid, llvm, nn, opt, quad, random, scalar, solvers, testing, transforms)
from jitarrays.arrays.base import (ArrayBase as AnyArray, ArrayBase)
from jitarrays.arrays.complex_numbers import (hypot)
from jitarrays.arrays.conversion import (VarState)
from jitarrays.arrays.descriptor import (DYNAMIC as Dynamic)
from jitarrays.arrays.evaluation import (eval, schedule)
from jitarrays.arrays.operators import (absolute as abs, fma, power)
from jitarrays.autodiff.custom import (CustomOp, custom)
from jitarrays.autodiff.gradients import (accum_grad, clear_grad, detach, disable_grad, enable_grad, grad_enabled, isolate_grad, relative_grad, replace_grad,
    resume_grad, set_grad, set_grad_enabled, suspend_grad)
from jitarrays.autodiff.propagation import (ADFlag, ADMode)
from jitarrays.autodiff.traversals import (backward, backward_from, backward_to, enqueue, forward, forward_from, forward_to, traverse)
from jitarrays.control.branches import (if_stmt, switch)
from jitarrays.control.formatting import (format)
from jitarrays.control.local import (Local, alloc_local)
from jitarrays.control.loops import (while_loop)
from jitarrays.control.messages import (assert_equal, assert_false, assert_true, print)
from jitarrays.control.search import (binary_search)
from jitarrays.debugging.nans import (debug_nans)
from jitarrays.display.explanations import (explain_promotion)
from jitarrays.display.graphs import (graphviz, graphviz_ad)
from jitarrays.display.labels import (label, set_label)
from jitarrays.display.live_arrays import (whos, whos_ad)
from jitarrays.display.profiling import (profile)
from jitarrays.display.sources import (kernel_source)
from jitarrays.filters.separable import (convolve, resample)
from jitarrays.freezing.frozen import (FrozenFunction, freeze)
from jitarrays.geometry.analytic import (arg, conj, imag, real)
from jitarrays.geometry.harmonics import (sh_eval)
from jitarrays.geometry.matrices import (det, diag, frob, inverse, matmul, trace)
from jitarrays.geometry.rotations import (euler_to_quat, matrix_to_quat, quat_apply, quat_to_euler, quat_to_matrix, rotate, slerp)
from jitarrays.geometry.transforms import (polar_decomp, transform_compose, transform_decompose, transform_decompose_qr)
from jitarrays.interop.dlpack import (from_dlpack)
from jitarrays.interop.numba_calls import (from_numba)
from jitarrays.interop.numba_export import (to_numba)
from jitarrays.interop.sympy_export import (to_sympy)
from jitarrays.interop.sympy_import import (from_sympy)
from jitarrays.interop.wrapping import (wrap, wrap as wrap_ad)
from jitarrays.numpy.contraction import (einsum)
from jitarrays.numpy.linalg.factorizations import (eigh, svd)
from jitarrays.numpy.linalg.solves import (solve)
from jitarrays.numpy.special.elementwise import (sigmoid, softplus)
from jitarrays.numpy.special.reductions import (logsumexp, softmax)
from jitarrays.operations.arithmetic import (clip as clamp, clip, copysign, fmax, fmin, fmod, isfinite, isinf, isnan, lerp, maximum, minimum, mulsign, rcp,
    select, square as sqr, square, step, trunc_div)
from jitarrays.operations.atomics import (scatter_add_kahan, scatter_cas, scatter_exch, scatter_inc)
from jitarrays.operations.bits import (frexp, ldexp, mul_hi, mul_wide, reinterpret_array)
from jitarrays.operations.colours import (hsl_to_rgb, hsv_to_rgb, linear_srgb_to_oklab, linear_to_srgb, oklab_to_linear_srgb, rgb_to_hsl, rgb_to_hsv,
    srgb_to_linear)
from jitarrays.operations.comparison import (allclose, assert_allclose)
from jitarrays.operations.constants import (e, four_pi, inf, inv_four_pi, inv_log_two, inv_pi, inv_sqrt_four_pi, inv_sqrt_pi, inv_sqrt_two, inv_sqrt_two_pi,
    inv_two_pi, log_two, nan, newaxis, pi, sqrt_four_pi, sqrt_pi, sqrt_two, sqrt_two_pi, two_pi)
from jitarrays.operations.creation import (copy, empty_like, make_opaque, ones_like, zeros_like)
from jitarrays.operations.elementary import (atan2, sincos, sincosh)
from jitarrays.operations.layout import (concat, meshgrid, ravel, repeat, reshape, reverse, tile)
from jitarrays.operations.memory import (ReduceMode, scatter, scatter_add, scatter_reduce)
from jitarrays.operations.reductions import (ReduceOp, all, all_nested, any, any_nested, count, max, max_nested, mean, min, min_nested, none, none_nested, prod,
    prod_nested, reduce, sum, sum_nested)
from jitarrays.operations.scalar_types import (dtype, epsilon, expr_t, largest, one_minus_epsilon, promote_types, recip_overflow, result_type, smallest)
from jitarrays.operations.scans import (block_prefix_reduce, block_prefix_sum, block_reduce, block_sum, compress, cumsum, prefix_reduce, prefix_sum,
    simd_reduce)
from jitarrays.operations.sizes import (opaque_width, shape, width)
from jitarrays.operations.slicing import (slice, slice_index)
from jitarrays.operations.traits import (VarType, array_t, backend_v, depth_v, detached_t, diff_array_t, float16_array_t, float32_array_t, float64_array_t,
    float_array_t, int16_array_t, int32_array_t, int64_array_t, int8_array_t, int_array_t, is_arithmetic_v, is_array_v, is_complex_v, is_diff_v, is_dynamic_v,
    is_float_v, is_half_v, is_integral_v, is_jit_v, is_mask_v, is_matrix_v, is_quaternion_v, is_signed_v, is_special_v, is_struct_v, is_tensor_v, is_unsigned_v,
    is_vector_v, itemsize_v, leaf_t, mask_t, matrix_t, reinterpret_array_t, replace_shape_t, replace_type_t, scalar_t, size_v, tensor_t, type_v, uint16_array_t,
    uint32_array_t, uint64_array_t, uint8_array_t, uint_array_t, value_t)
from jitarrays.operations.vectors import (abs_dot, cross, dot, norm, normalize, sphdir, squared_norm, unit_angle)
from jitarrays.pickling import (unpickle)
from jitarrays.random import (rng)
from jitarrays.rewriter.decorator import (hint, syntax)
from jitarrays.runtime.devices import (JitBackend, flush_kernel_cache, flush_malloc_cache, has_backend, set_backend, sync_thread)
from jitarrays.runtime.flags import (JitFlag, flag, scoped_set_flag, set_flag)
from jitarrays.runtime.hints import (LogLevel, expand_threshold, flush_thread, func, log_level, profile_enable, profile_mark, profile_range, reorder_threads,
    set_expand_threshold, set_log_level)
from jitarrays.runtime.launches import (KernelHistoryEntry, KernelRecordingMode, KernelType, kernel_history, kernel_history_clear)
from jitarrays.tensors.arranging import (broadcast_to, expand_dims, flip, moveaxis, squeeze, swapaxes, transpose)
from jitarrays.tensors.borders import (pad, roll)
from jitarrays.tensors.indexing import (take, take_along_axis, take_interp)
from jitarrays.tensors.joining import (array_split, column_stack, dsplit, dstack, hsplit, hstack, row_stack, split, stack, vsplit, vstack)
from jitarrays.tensors.ordering import (argmax, argmin, argsort, median, sort)
from jitarrays.tensors.products import (dot_general, tensordot)
from jitarrays.tensors.reductions import (std, var)
from jitarrays.testing.capabilities import (capabilities)
from jitarrays.textures.options import (BlockFormat, FilterMode, MipBasis, MipFilter, WrapMode)
from jitarrays.tracing.tracebacks import (set_traceback_filtering)
from jitarrays.transforms.dispatch import (grad)
_T = TypeVar("_T")
__version__: str
def identity(dtype: type[_T], size: int = ...) -> _T: """What multiplication ignores: the identity matrix, the quaternion or complex 1, and otherwise ones."""
def arange(dtype: type[_T], start: Any = ..., stop: Any = ..., step: Any = ..., *, size: Any = ...) -> _T: """The numbers of `range(start, stop, step)`, or of `range(size)`. Float arrays take floats as well."""
def empty(dtype: type[_T], shape: Any = ...) -> _T: """An array or struct to be overwritten. It never shows stale memory: its elements are 0."""
def full(dtype: type[_T], value: Any, shape: Any = ...) -> _T: """An array or struct that holds `value` throughout. `shape` is its width, or the length of each axis."""
def linspace(dtype: type[_T], start: Any, stop: Any, num: int, endpoint: bool = ...) -> _T: """`num` evenly spaced numbers from `start` to `stop`, which is the last one if `endpoint` holds."""
def ones(dtype: type[_T], shape: Any = ...) -> _T: """An array or struct of ones. `shape` is its width, or the length of each axis."""
def opaque(dtype: type[_T], value: Any = ..., shape: Any = ...) -> _T: """As `full`, but stored in memory. With one argument, a stored copy of it."""
def zeros(dtype: type[_T], shape: Any = ...) -> _T: """An array or struct of zeros. `shape` is its width, or the length of each axis."""
def unravel(dtype: type[_T], array: Any, order: str = ...) -> _T: """The array of class `dtype` whose `ravel` is the flat `array`."""
def gather(dtype: type[_T], source: Any, index: Any, active: Any = ..., mode: Any = ..., shape: Any = ...) -> _T: """`source[index]` as a `dtype` where `active` holds, and 0 elsewhere. An index out of range raises."""
ceil: KeepsClass; """Round up."""
floor: KeepsClass; """Round down."""
round: KeepsClass; """Round to the nearest integer, and halves to the even one."""
sign: KeepsClass; """-1 below zero, NaN for NaN, and otherwise 1."""
trunc: KeepsClass; """Round towards zero."""
brev: KeepsClass; """The bits in reverse order."""
log2i: KeepsClass; """The index of the highest set bit."""
lzcnt: KeepsClass; """The number of leading zero bits."""
popcnt: KeepsClass; """The number of set bits."""
tzcnt: KeepsClass; """The number of trailing zero bits."""
acos: KeepsClass; """The inverse cosine."""
acosh: KeepsClass; """The inverse hyperbolic cosine."""
asin: KeepsClass; """The inverse sine."""
asinh: KeepsClass; """The inverse hyperbolic sine."""
atan: KeepsClass; """The inverse tangent."""
atanh: KeepsClass; """The inverse hyperbolic tangent."""
cbrt: KeepsClass; """The cube root."""
cos: KeepsClass; """The cosine of an angle in radians."""
cosh: KeepsClass; """The hyperbolic cosine."""
deg2rad: KeepsClass; """Degrees as radians."""
erf: KeepsClass; """The error function."""
erfc: KeepsClass; """`1 - erf(x)`, accurate for large x."""
erfinv: KeepsClass; """The inverse of `erf`."""
exp: KeepsClass; """`e ** x`."""
exp2: KeepsClass; """`2 ** x`."""
expm1: KeepsClass; """`exp(x) - 1`, accurate near 0."""
lgamma: KeepsClass; """`log(abs(gamma(x)))`."""
log: KeepsClass; """The natural logarithm."""
log10: KeepsClass; """The logarithm to base 10."""
log1p: KeepsClass; """`log(1 + x)`, accurate near 0."""
log2: KeepsClass; """The logarithm to base 2."""
rad2deg: KeepsClass; """Radians as degrees."""
rsqrt: KeepsClass; """`1 / sqrt(x)`."""
safe_acos: KeepsClass; """`acos(clip(x, -1, 1))`, with a finite gradient."""
safe_asin: KeepsClass; """`asin(clip(x, -1, 1))`, with a finite gradient."""
safe_sqrt: KeepsClass; """`sqrt(maximum(x, 0))`, with a finite gradient."""
sin: KeepsClass; """The sine of an angle in radians."""
sinh: KeepsClass; """The hyperbolic sine."""
sqrt: KeepsClass; """The square root."""
tan: KeepsClass; """The tangent of an angle in radians."""
tanh: KeepsClass; """The hyperbolic tangent."""
__all__ = ["ADFlag", "ADMode", "AnyArray", "ArrayBase", "BlockFormat", "CustomOp", "Dynamic", "FilterMode", "FrozenFunction", "JitBackend", "JitFlag",
    "KernelHistoryEntry", "KernelRecordingMode", "KernelType", "Local", "LogLevel", "MipBasis", "MipFilter", "ReduceMode", "ReduceOp", "VarState", "VarType",
    "WrapMode", "abs", "abs_dot", "accum_grad", "acos", "acosh", "all", "all_nested", "allclose", "alloc_local", "any", "any_nested", "arange", "arg", "argmax",
    "argmin", "argsort", "array_split", "array_t", "asin", "asinh", "assert_allclose", "assert_equal", "assert_false", "assert_true", "atan", "atan2", "atanh",
    "auto", "backend_v", "backward", "backward_from", "backward_to", "binary_search", "block_prefix_reduce", "block_prefix_sum", "block_reduce", "block_sum",
    "brev", "broadcast_to", "capabilities", "cbrt", "ceil", "clamp", "clear_grad", "clip", "column_stack", "compress", "concat", "conj", "convolve", "copy",
    "copysign", "cos", "cosh", "count", "cross", "cuda", "cumsum", "custom", "dask", "dda", "debug_nans", "deg2rad", "depth_v", "det", "detach", "detached_t",
    "diag", "diff_array_t", "disable_grad", "dot", "dot_general", "dsplit", "dstack", "dtype", "e", "eigh", "einsum", "empty", "empty_like", "enable_grad",
    "enqueue", "epsilon", "erf", "erfc", "erfinv", "euler_to_quat", "eval", "exp", "exp2", "expand_dims", "expand_threshold", "explain_promotion", "expm1",
    "expr_t", "flag", "flip", "float16_array_t", "float32_array_t", "float64_array_t", "float_array_t", "floor", "flush_kernel_cache", "flush_malloc_cache",
    "flush_thread", "fma", "fmax", "fmin", "fmod", "format", "forward", "forward_from", "forward_to", "four_pi", "freeze", "frexp", "frob", "from_dlpack",
    "from_numba", "from_sympy", "full", "func", "gather", "grad", "grad_enabled", "graphviz", "graphviz_ad", "has_backend", "hashgrid", "hint", "hsl_to_rgb",
    "hsplit", "hstack", "hsv_to_rgb", "hypot", "identity", "if_stmt", "imag", "inf", "int16_array_t", "int32_array_t", "int64_array_t", "int8_array_t",
    "int_array_t", "inv_four_pi", "inv_log_two", "inv_pi", "inv_sqrt_four_pi", "inv_sqrt_pi", "inv_sqrt_two", "inv_sqrt_two_pi", "inv_two_pi", "inverse",
    "is_arithmetic_v", "is_array_v", "is_complex_v", "is_diff_v", "is_dynamic_v", "is_float_v", "is_half_v", "is_integral_v", "is_jit_v", "is_mask_v",
    "is_matrix_v", "is_quaternion_v", "is_signed_v", "is_special_v", "is_struct_v", "is_tensor_v", "is_unsigned_v", "is_vector_v", "isfinite", "isinf", "isnan",
    "isolate_grad", "itemsize_v", "kernel_history", "kernel_history_clear", "kernel_source", "label", "largest", "ldexp", "leaf_t", "lerp", "lgamma",
    "linear_srgb_to_oklab", "linear_to_srgb", "linspace", "llvm", "log", "log10", "log1p", "log2", "log2i", "log_level", "log_two", "logsumexp", "lzcnt",
    "make_opaque", "mask_t", "matmul", "matrix_t", "matrix_to_quat", "max", "max_nested", "maximum", "mean", "median", "meshgrid", "min", "min_nested",
    "minimum", "moveaxis", "mul_hi", "mul_wide", "mulsign", "nan", "newaxis", "nn", "none", "none_nested", "norm", "normalize", "oklab_to_linear_srgb",
    "one_minus_epsilon", "ones", "ones_like", "opaque", "opaque_width", "opt", "pad", "pi", "polar_decomp", "popcnt", "power", "prefix_reduce", "prefix_sum",
    "print", "prod", "prod_nested", "profile", "profile_enable", "profile_mark", "profile_range", "promote_types", "quad", "quat_apply", "quat_to_euler",
    "quat_to_matrix", "rad2deg", "random", "ravel", "rcp", "real", "recip_overflow", "reduce", "reinterpret_array", "reinterpret_array_t", "relative_grad",
    "reorder_threads", "repeat", "replace_grad", "replace_shape_t", "replace_type_t", "resample", "reshape", "result_type", "resume_grad", "reverse",
    "rgb_to_hsl", "rgb_to_hsv", "rng", "roll", "rotate", "round", "row_stack", "rsqrt", "safe_acos", "safe_asin", "safe_sqrt", "scalar", "scalar_t", "scatter",
    "scatter_add", "scatter_add_kahan", "scatter_cas", "scatter_exch", "scatter_inc", "scatter_reduce", "schedule", "scoped_set_flag", "select", "set_backend",
    "set_expand_threshold", "set_flag", "set_grad", "set_grad_enabled", "set_label", "set_log_level", "set_thread_count", "set_traceback_filtering", "sh_eval",
    "shape", "sigmoid", "sign", "simd_reduce", "sin", "sincos", "sincosh", "sinh", "size_v", "slerp", "slice", "slice_index", "smallest", "softmax", "softplus",
    "solve", "solvers", "sort", "sphdir", "split", "sqr", "sqrt", "sqrt_four_pi", "sqrt_pi", "sqrt_two", "sqrt_two_pi", "square", "squared_norm", "squeeze",
    "srgb_to_linear", "stack", "std", "step", "sum", "sum_nested", "suspend_grad", "svd", "swapaxes", "switch", "sync_thread", "syntax", "take",
    "take_along_axis", "take_interp", "tan", "tanh", "tensor_t", "tensordot", "testing", "thread_count", "tile", "to_numba", "to_sympy", "trace",
    "transform_compose", "transform_decompose", "transform_decompose_qr", "transforms", "transpose", "traverse", "trunc", "trunc_div", "two_pi", "type_v",
    "tzcnt", "uint16_array_t", "uint32_array_t", "uint64_array_t", "uint8_array_t", "uint_array_t", "unit_angle", "unpickle", "unravel", "value_t", "var",
    "vsplit", "vstack", "while_loop", "whos", "whos_ad", "width", "wrap", "wrap_ad", "zeros", "zeros_like"]
