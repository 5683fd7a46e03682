"""The elementwise special functions. They keep the class of flat and nested arrays, and fuse."""

from __future__ import annotations

import inspect
import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from codegen.ir import elementary
from codegen.ir.dtypes import FLOAT32, FLOAT64
from codegen.ir.node import Node
from codegen.ir.ops import FLOATS, cast
from codegen.special import bessel, gamma_functions, information, normal
from jitarrays.arrays.base import ArrayBase
from jitarrays.arrays.elementwise import Elementwise
from jitarrays.arrays.errors import OperandError
from jitarrays.arrays.promotion import category
from jitarrays.numpy.errors import UnsupportedError
from jitarrays.numpy.ufuncs import align_operands, cast_operand
from jitarrays.tensors.numpy_types import get_result_dtype

__all__ = [
    *("beta", "betaln", "digamma", "entr", "erf", "erfc", "erfcinv", "erfcx", "erfinv", "expit", "exprel"),
    *(
        "gamma",
        "gammainc",
        "gammaincc",
        "gammaln",
        "gammasgn",
        "i0",
        "i0e",
        "i1",
        "i1e",
        "j0",
        "j1",
        "kl_div",
    ),
    *(
        "log_expit",
        "log_ndtr",
        "logit",
        "ndtr",
        "ndtri",
        "polygamma",
        "psi",
        "rel_entr",
        "sigmoid",
        "softplus",
    ),
    *("xlog1py", "xlogy", "cbrt", "exp2", "expm1", "log1p"),
]


def _define(
    name: str, doc: str, formula: Callable[..., Node], parameters: str = "x", is_wide: bool = False
) -> Any:
    """A function that casts as NumPy does. `formula` runs in at least float32, or float64 if `is_wide`."""

    def compute(*nodes: Node) -> Node:
        dtype = nodes[0].dtype
        inner = FLOAT64 if is_wide else FLOAT32 if dtype.is_low_precision else dtype
        return cast(formula(*[cast(node, inner) for node in nodes]), dtype)

    function = Elementwise(name, doc, compute, FLOATS, arity=len(parameters))

    def apply(*operands: Any) -> Any:
        if all(category(type(x)) in (bool, int, float) for x in operands):
            return function(*map(float, operands))
        aligned = align_operands(operands)
        dtype = get_result_dtype(aligned)
        if dtype.kind == "c":
            raise UnsupportedError(f"{name}() of complex numbers")
        return function(*[cast_operand(x, dtype if dtype.is_float else FLOAT64) for x in aligned])

    apply.__name__, apply.__qualname__, apply.__doc__ = name, name, doc
    kind = inspect.Parameter.POSITIONAL_ONLY
    apply.__signature__ = inspect.Signature([inspect.Parameter(x, kind) for x in parameters])  # type: ignore[attr-defined]
    return apply


expit = sigmoid = _define("sigmoid", "`1 / (1 + exp(-x))`.", information.compute_sigmoid)
softplus = _define("softplus", "`log(1 + exp(x))`, without overflow.", information.compute_softplus)
log_expit = _define("log_expit", "`log(expit(x))`.", lambda x: -information.compute_softplus(-x))
logit = _define("logit", "The inverse of `expit`.", information.compute_logit)
exprel = _define("exprel", "`(exp(x) - 1) / x`.", information.compute_exprel)
xlogy = _define("xlogy", "`x * log(y)`, or 0 where x is 0.", information.compute_xlogy, "xy")
xlog1py = _define("xlog1py", "`x * log1p(y)`, or 0 where x is 0.", information.compute_xlog1py, "xy")
entr = _define("entr", "`-x * log(x)`.", information.compute_entropy)
rel_entr = _define("rel_entr", "`x * log(x / y)`.", information.compute_relative_entropy, "xy")
kl_div = _define("kl_div", "`x * log(x / y) - x + y`.", information.compute_divergence, "xy")

cbrt = _define("cbrt", "The cube root.", elementary.CBRT)
exp2 = _define("exp2", "`2 ** x`.", elementary.EXP2)
expm1 = _define("expm1", "`exp(x) - 1`.", elementary.EXPM1)
log1p = _define("log1p", "`log(1 + x)`.", elementary.LOG1P)

erf = _define("erf", "The error function.", elementary.ERF)
erfc = _define("erfc", "`1 - erf(x)`.", elementary.ERFC)
erfcx = _define("erfcx", "`exp(x**2) * erfc(x)`.", normal.compute_erfcx)
erfinv = _define("erfinv", "The inverse of `erf`.", elementary.ERFINV)
erfcinv = _define(
    "erfcinv", "The inverse of `erfc`.", lambda x: normal.compute_quantile(x * 0.5) * -math.sqrt(0.5)
)
ndtr = _define("ndtr", "The standard normal distribution function.", normal.compute_cdf)
log_ndtr = _define("log_ndtr", "`log(ndtr(x))`, accurate in both tails.", normal.compute_log_cdf)
ndtri = _define("ndtri", "The inverse of `ndtr`.", normal.compute_quantile)

gamma = _define("gamma", "The gamma function.", gamma_functions.compute_gamma, is_wide=True)
gammaln = _define("gammaln", "`log(abs(gamma(x)))`.", elementary.LGAMMA)
gammasgn = _define("gammasgn", "The sign of `gamma(x)`.", gamma_functions.compute_gamma_sign)
digamma = psi = _define("digamma", "The derivative of `gammaln`.", partial(elementary.POLYGAMMA, 0))
beta = _define("beta", "The beta function.", gamma_functions.compute_beta, "ab", True)
betaln = _define("betaln", "`log(abs(beta(a, b)))`.", gamma_functions.compute_log_beta, "ab", True)
gammainc, gammaincc = (
    _define(name, doc, partial(gamma_functions.compute_incomplete_gamma, is_upper=is_upper), "ax", True)
    for name, doc, is_upper in (
        ("gammainc", "The regularized lower incomplete gamma function.", False),
        ("gammaincc", "`1 - gammainc(a, x)`, accurate where it is small.", True),
    )
)

i0 = _define("i0", "The modified Bessel function of order 0.", partial(bessel.compute_modified, 0, False))
i1 = _define("i1", "The modified Bessel function of order 1.", partial(bessel.compute_modified, 1, False))
i0e = _define("i0e", "`exp(-abs(x)) * i0(x)`.", partial(bessel.compute_modified, 0, True))
i1e = _define("i1e", "`exp(-abs(x)) * i1(x)`.", partial(bessel.compute_modified, 1, True))
j0 = _define("j0", "The Bessel function of order 0.", partial(bessel.compute_first_kind, 0))
j1 = _define("j1", "The Bessel function of order 1.", partial(bessel.compute_first_kind, 1))


def polygamma(n: int, x: Any) -> Any:
    """The derivative of `digamma` of order `n`, which is one integer."""
    if isinstance(n, ArrayBase) or getattr(n, "shape", ()) != ():
        raise UnsupportedError("polygamma() with an array of orders")
    if (order := operator.index(n)) < 0:
        raise OperandError(f"polygamma(): n must not be negative, but is {n}.")
    return _define("polygamma", "", partial(elementary.POLYGAMMA, order))(x)
