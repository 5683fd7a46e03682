"""Derivatives at repeated eigenvalues and singular values, whose vectors are taken not to mix.

That is exact for functions of the values alone and of the subspaces alone. A function of both, such as
`v * f(w) @ v.mT`, also has a term in `f'` between the repeated values, which no derivative of `w` or `v` can
carry. Where that term may be nonzero, the derivative raises.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any

from codegen.ir import ops
from codegen.ir.dtypes import DType
from codegen.ir.errors import LinAlgError
from codegen.ir.node import Node
from codegen.ir.ops import EQ, MAXIMUM, SELECT, both, cast
from codegen.linalg.calls import Origin
from codegen.linalg.differentiation import detach
from codegen.linalg.matrices import Unrolled
from codegen.linalg.numbers import ZERO, Number, get_epsilon, make_real, select
from codegen.runtime.checks import make_check, merge_lanes

_GAP_TOLERANCE = 8  # machine epsilons of the largest eigenvalue, within which two eigenvalues count as equal


def _is_negligible(dtype: DType, number: Number, first: Number, last: Number) -> Node:
    """Whether `number` is within the rounding error of a sorted spectrum from `first` to `last`."""
    largest = MAXIMUM(first.get_magnitude(dtype), last.get_magnitude(dtype))
    return number.get_magnitude(dtype) <= ops.detach(largest * (_GAP_TOLERANCE * get_epsilon(dtype)))


def _get_ends(spectrum: Any) -> tuple[Any, Any]:
    size = spectrum.shape[1]
    return spectrum.get_columns(0, 1), spectrum.get_columns(size - 1, size)


def invert_significant(numbers: Any, spectrum: Any) -> Any:
    """The reciprocals of `numbers`, but 0 for those within the rounding error of a sorted `spectrum`."""
    one = make_real(numbers.dtype, 1)

    def invert(number: Number, *ends: Number) -> Number:
        is_negligible = _is_negligible(numbers.dtype, number, *ends)
        return select(is_negligible, ZERO, one / select(is_negligible, one, number))

    return numbers.combine(invert, *_get_ends(spectrum))


def _get_magnitudes(matrices: Any) -> Any:
    return detach(matrices).map(lambda number: Number(number.get_magnitude(matrices.dtype)))


def _split_results(results: Sequence[Any]) -> tuple[Any, list[Any]]:
    """The values, and each matrix that has a vector for each value in its columns."""
    if len(results) == 2:
        return results[0], [results[1]]
    u, values, vh = results
    return values, [x.get_columns(0, values.shape[1]) for x in (u, vh.H)]


def _is_present(derivative: Any) -> bool:
    return any(number.parts for number in derivative.numbers)


@dataclass(frozen=True)
class RepeatedValueGuard:
    """The `Guard` of the results (values, vectors) or (U, values, Vh)."""

    origin: Origin
    values_function: str  # the name of the function that gives only the values
    project: Callable[[Any, Any, Any], Any]  # the operand's tangent between the left and the right vectors

    def check_tangents(self, results: Any, operand_tangents: Any, tangents: Any) -> Sequence[Any]:
        """The tangent of a repeated value raises if the operand's tangent mixes its vectors."""
        values, bases = _split_results(results)
        coupling = _get_magnitudes(self.project(detach(operand_tangents[0]), bases[0], bases[-1]))
        checked, index = list(tangents), len(results) - 2
        checked[index] = self._add_checks(tangents[index], self._count_failures(values, coupling, None))
        return checked

    def check_cotangents(self, results: Any, cotangents: Any) -> Sequence[Any]:
        """`cotangents` itself, unless both the values and the vectors have one."""
        index = len(results) - 2
        if not _is_present(cotangents[index]) or sum(map(_is_present, cotangents)) == 1:
            return cotangents
        (values, bases), (of_values, of_bases) = _split_results(results), _split_results(cotangents)
        couplings = [_get_magnitudes(x.H @ detach(of_x)) for x, of_x in zip(bases, of_bases, strict=True)]
        failure_counts = self._count_failures(values, reduce(add, couplings), _get_magnitudes(of_values))
        zeros = values.map(lambda _: make_real(values.dtype, 0))  # so that each value has a check
        checked = list(cotangents)
        checked[index] = self._add_checks(of_values + zeros, failure_counts)
        return checked

    def _count_failures(self, values: Any, coupling: Any, of_values: Any) -> Any:
        """For each value, the number of equal ones with which its derivative may lack a term.

        In reverse mode with a cotangent S of the matrix function, `coupling` is |S| f(w), `of_values` is the
        diagonal of |S| f'(w), and the term is S f'(w) off the diagonal.
        """
        dtype, diagonal = values.dtype, coupling.get_diagonal()
        tolerance, ones = math.sqrt(get_epsilon(dtype)), values.map(lambda _: make_real(dtype, 1))

        def has_failed(gap: Number, first: Number, last: Number, *magnitudes: Number) -> Number:
            off_diagonal, on_diagonal, slope = (x.get_real_node(dtype) for x in magnitudes)
            is_missing = (off_diagonal > on_diagonal * tolerance) & (slope > 0)
            if of_values is not None:  # where f or the diagonal of S is 0, nothing shows that the term is
                is_missing |= EQ(on_diagonal, 0) & (off_diagonal + slope > 0)
            return Number(cast(_is_negligible(dtype, gap, first, last) & is_missing, dtype))

        slopes = ones if of_values is None else of_values
        pairs = (x + x.T for x in (coupling, diagonal, slopes))
        failures = (values - values.T).combine(has_failed, *_get_ends(values), *pairs).keep_upper(1)
        return ones @ (failures + failures.T)

    def _add_checks(self, derivatives: Any, failure_counts: Any) -> Any:
        description, active = self.origin
        active = active if isinstance(derivatives, Unrolled) else merge_lanes(active)
        message = (
            f"{description}: the derivative of a function of both values and vectors, such as "
            "v * f(w) @ v.mT, is not determined at repeated values. Separate them by adding a small diagonal "
            f"matrix. If the two are used independently, take the values from {self.values_function}()."
        )

        def add_check(number: Number, count: Number) -> Number:
            if count.re is None:
                return number
            check = make_check(both(active, count.re > 0), message, LinAlgError)
            return number.map(lambda part: SELECT(check, 0, part))

        return derivatives.combine(add_check, failure_counts)
