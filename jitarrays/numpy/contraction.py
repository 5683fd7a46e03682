"""`einsum`, as a sequence of batched matrix products."""

from __future__ import annotations

import math
import operator
import re
import string
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from jitarrays.arrays.errors import OperandError
from jitarrays.numpy.conversion import asarray
from jitarrays.numpy.ufuncs import get_ufunc
from jitarrays.tensors.arranging import permute_axes
from jitarrays.tensors.numpy_types import promote_operands
from jitarrays.tensors.products import Factor, contract
from jitarrays.tensors.views import View

__all__ = ["einsum"]

_LABELS = string.ascii_uppercase + string.ascii_lowercase
_TERM = r"[a-zA-Z]*(?:\.\.\.)?[a-zA-Z]*"
_MAX_OPTIMAL_OPERANDS = 6  # the exhaustive search takes factorial time

_multiply = get_ufunc("multiply")


class _Term(NamedTuple):
    """A tensor with a label for each axis."""

    labels: str
    tensor: Any


def _format_sublist(sublist: Any) -> str:
    if not all(item is ... or 0 <= operator.index(item) < len(_LABELS) for item in sublist):
        raise OperandError(f"Subscripts must be from 0 to {len(_LABELS) - 1}, not {sublist}.")
    return "".join("..." if item is ... else _LABELS[item] for item in sublist)


@lru_cache(256)
def _parse_subscripts(subscripts: str, ranks: tuple[int, ...]) -> tuple[tuple[str, ...], str]:
    """The labels of each operand and of the output, with unused letters for the axes of an ellipsis."""
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    terms = inputs.split(",")
    if not all(re.fullmatch(_TERM, term) for term in (*terms, output)):
        raise OperandError(f"Each term of {subscripts!r} must consist of letters and at most one '...'.")
    if len(terms) != len(ranks):
        raise OperandError(
            f"{subscripts!r} has {len(terms)} input terms, but there are {len(ranks)} operands."
        )
    implicit_ranks = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    for term, rank, implicit_rank in zip(terms, ranks, implicit_ranks, strict=True):
        if implicit_rank < 0 or (implicit_rank and "..." not in term):
            raise OperandError(f"The term {term!r} does not fit an operand with {rank} axes.")
    batch = "".join(label for label in _LABELS if label not in subscripts)[: max(implicit_ranks)]
    if len(batch) < max(implicit_ranks):
        raise OperandError(f"einsum() supports at most {len(_LABELS)} distinct axes.")
    counts = Counter(filter(str.isalpha, inputs))
    if not arrow:
        output = "..." + "".join(sorted(label for label in counts if counts[label] == 1))
    explicit = output.replace("...", "")
    if len(set(explicit) & set(counts)) != len(explicit) or (batch and "..." not in output):
        raise OperandError(
            f"The output of {subscripts!r} must name distinct input labels, and any '...' that has axes."
        )
    pairs = zip(terms, implicit_ranks, strict=True)
    return tuple(term.replace("...", batch[len(batch) - n :]) for term, n in pairs), output.replace(
        "...", batch
    )


def _get_lengths(terms: Sequence[_Term]) -> dict[str, int]:
    """The length of each label. Between operands, a length of 1 broadcasts."""
    lengths: dict[str, int] = {}
    for labels, tensor in terms:
        own: dict[str, int] = {}
        for label, length in zip(labels, tensor.shape, strict=True):
            known = lengths.get(label, 1)
            if own.setdefault(label, length) != length or (known != length and 1 not in (known, length)):
                raise OperandError(f"The axes labelled {label!r} have the lengths {known} and {length}.")
            lengths[label] = known if length == 1 else length
    return lengths


def _take_diagonals(term: _Term, lengths: dict[str, int]) -> _Term:
    """`term` with one axis for each label, and without the axes that broadcast."""
    own = dict(zip(term.labels, term.tensor.shape, strict=True))
    labels = "".join(label for label, length in own.items() if length == lengths[label])
    if labels == term.labels:
        return term

    def merge_axes(view: View) -> View:
        axes = list(zip(term.labels, view.strides, strict=True))
        strides = [sum(stride for other, stride in axes if other == label) for label in labels]
        return View(tuple(own[label] for label in labels), strides, view.offset)

    return _Term(labels, term.tensor.viewed(merge_axes))


def _sum_unneeded(term: _Term, needed: str) -> _Term:
    axes = tuple(axis for axis, label in enumerate(term.labels) if label not in needed)
    if not axes:
        return term
    tensor = (
        term.tensor.any(axes) if term.tensor.dtype.kind == "b" else term.tensor.sum(axes, term.tensor.dtype)
    )
    return _Term("".join(label for label in term.labels if label in needed), tensor)


def _contract_pair(a: _Term, b: _Term, needed: str) -> _Term:
    a, b = _sum_unneeded(a, needed + b.labels), _sum_unneeded(b, needed + a.labels)
    batch = [label for label in a.labels if label in b.labels and label in needed]
    summed = [label for label in a.labels if label in b.labels and label not in needed]
    factors = (
        Factor(tensor, tuple(map(labels.index, batch)), tuple(map(labels.index, summed)))
        for labels, tensor in (a, b)
    )
    free = [label for label in a.labels + b.labels if label not in batch + summed]
    return _Term("".join(batch + free), contract(*factors))


@lru_cache(256)
def _find_path(labels: tuple[str, ...], output: str, lengths: tuple[tuple[str, int], ...]) -> list[Any]:
    """The operands to contract in each step, as in `numpy.einsum_path`."""
    length_of = {label: max(length, 1) for label, length in lengths}
    operands = [np.broadcast_to(0.0, [length_of[label] for label in term]) for term in labels]
    strategy = "optimal" if len(labels) <= _MAX_OPTIMAL_OPERANDS else "greedy"
    optimize: Any = (strategy, math.prod(length_of.values()))  # no limit on the intermediate sizes
    return np.einsum_path(f"{','.join(labels)}->{output}", *operands, optimize=optimize)[0][1:]


def einsum(*operands: Any, dtype: Any = None, optimize: Any = True) -> Any:
    """The Einstein summation, from subscripts and operands or from operands with their lists of labels.

    Operands are always contracted pairwise, in the order of least work unless `optimize` gives a path.
    """
    if operands and isinstance(operands[0], str):
        subscripts, operands = operands[0], operands[1:]
    else:
        subscripts = ",".join(map(_format_sublist, operands[1::2]))
        subscripts += f"->{_format_sublist(operands[-1])}" if len(operands) % 2 else ""
        operands = operands[:-1:2]
    tensors = [asarray(x, dtype) for x in promote_operands(operands)]
    labels, output = _parse_subscripts(subscripts, tuple(x.ndim for x in tensors))
    terms = list(map(_Term, labels, tensors))
    lengths = _get_lengths(terms)
    terms = [_take_diagonals(term, lengths) for term in terms]
    if len(terms) <= 2:
        path = [tuple(range(len(terms)))]
    elif isinstance(optimize, (list, tuple)) and optimize[0] == "einsum_path":
        path = list(optimize[1:])
    else:
        known_lengths = tuple((label, int(length)) for label, length in lengths.items())
        path = _find_path(tuple(term.labels for term in terms), output, known_lengths)
    for step in path:
        result, *others = (terms.pop(index) for index in sorted(step, reverse=True))
        while others:
            other = others.pop()
            needed = output + "".join(term.labels for term in terms + others)
            result = _contract_pair(other, result, needed)
        terms.append(result)
    if len(terms) != 1:
        raise OperandError(f"The path {optimize} does not contract all operands.")
    result = _sum_unneeded(terms[0], output)
    return permute_axes(result.tensor, list(map(result.labels.index, output)))
