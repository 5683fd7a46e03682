"""Calls across the boundary, with their derivatives: what PyTorch and JAX have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

from codegen.ir.node import TRACKED, constant
from codegen.transforms.jvp import push_forward
from jitarrays.arrays.base import Nested, class_of
from jitarrays.arrays.containers import list_flat_arrays, map_arrays
from jitarrays.arrays.evaluation import evaluate_arrays
from jitarrays.autodiff.custom import CustomOp, custom
from jitarrays.autodiff.gradients import clear_grad, detach, enable_grad, grad, grad_enabled, pair_arrays
from jitarrays.autodiff.propagation import ADFlag, Subgraph
from jitarrays.autodiff.traversals import backward
from jitarrays.interop.dlpack import copy_array
from jitarrays.interop.trees import list_arrays, replace_arrays
from jitarrays.tensors.construction import as_tensor
from jitarrays.tracing import tape


def is_inexact(tensor: Any) -> bool:
    """Whether one of our tensors can have a derivative."""
    return tensor.dtype.kind in "fc"


def _to_tensor(array: Any) -> Any:
    """An array as it crosses. As in Dr.Jit, a nested one has an axis for its components, even if complex."""
    return as_tensor(array.array if isinstance(array, Nested) else array)


def copy_to_tensor(value: Any, like: Any) -> Any:
    """A copy of another library's array, as an AD tensor on the backend of our array `like`."""
    return class_of(like.descriptor._replace(ad=True))(value)


class Call:
    """One call of a function on our tensors, which is then differentiated for another library.

    A derivative that is None counts as 0.
    """

    def __init__(self, function: Callable[..., Any], inputs: list[Any], tracked: Sequence[bool]) -> None:
        self.inputs = inputs
        with tape.set_tracking(True, None):
            enable_grad([x for x, is_tracked in zip(inputs, tracked, strict=True) if is_tracked])
            result = function([+x for x in inputs])  # handles of its own, which it may update in place
            self.outputs = [+_to_tensor(y) for y in list_arrays(result)]
        self._result = result

    def values(self) -> list[Any]:
        """The outputs, computed together."""
        return _evaluate_tensors(self.outputs)

    def result(self, outputs: Sequence[Any]) -> Any:
        """What the function returned, with these in the places of its arrays."""
        return replace_arrays(self._result, outputs)

    def forward(self, tangents: Sequence[Any]) -> list[Any]:
        """The tangents of the outputs."""
        given = [
            (x, copy_to_tensor(t, x)) for x, t in zip(self.inputs, tangents, strict=True) if t is not None
        ]
        seeds = {x.node: seed for pair in given for x, seed in pair_arrays(*pair) if x.node.flags & TRACKED}
        found = push_forward(Subgraph([y.node for y in list_flat_arrays(self.outputs)], []).order, seeds)
        return _evaluate_tensors(
            map_arrays(lambda y: y.of(found.get(y.node) or constant(y.dtype, 0, len(y))), self.outputs)
        )

    def backward(self, cotangents: Sequence[Any]) -> list[Any]:
        """The cotangents of the inputs. Other tracked arrays that the function uses get their gradients."""
        given = [
            (y, copy_to_tensor(c, y)) for y, c in zip(self.outputs, cotangents, strict=True) if c is not None
        ]
        with tape.set_tracking(True, None):
            terms = [y * y.of(weight) for pair in given for y, weight in pair_arrays(*pair)]
            backward(terms, ADFlag.ClearVertices | ADFlag.AllowNoGrad)
        gradients = grad(self.inputs)
        clear_grad(self.inputs)
        return _evaluate_tensors(gradients)


def _evaluate_tensors(tensors: list[Any]) -> list[Any]:
    tensors = detach(tensors)
    evaluate_arrays(list_flat_arrays(tensors))
    return tensors


class ForeignCall(ABC):
    """One call of another library's function on our arrays. Derivatives are for the tracked outputs only."""

    is_array: Callable[[Any], bool]  # of that library
    is_tracked: list[bool]  # for each output

    @abstractmethod
    def run(self, function: Callable[..., Any], inputs: Sequence[Any], tracked: Sequence[bool]) -> Any:
        """`function(their form of the inputs)`."""

    @abstractmethod
    def forward(self, tangents: Sequence[Any]) -> list[Any]:
        """Their tangents of the outputs, from ours of the inputs."""

    @abstractmethod
    def backward(self, cotangents: Sequence[Any]) -> list[Any]:
        """Their cotangents of the inputs, from ours of the outputs."""

    def apply(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """The result, with our tensors for their arrays."""

        def on_theirs(inputs: Sequence[Any]) -> Any:
            own_args, own_kwargs = replace_arrays((args, kwargs), inputs)
            return function(*own_args, **own_kwargs)

        inputs = [_to_tensor(x) for x in list_arrays((args, kwargs))]
        result = self.run(on_theirs, _evaluate_tensors(inputs), list(map(grad_enabled, inputs)))
        backends = {x.descriptor.backend for x in inputs} - {"scalar"}
        outputs = [copy_array(y, next(iter(backends), None)) for y in list_arrays(result, self.is_array)]
        if tracked := list(compress(outputs, self.is_tracked)):
            anchor = type(list_flat_arrays(tracked)[0])(0)  # their own parameters may be all that is tracked
            enable_grad(anchor)
            for output, linked in zip(tracked, custom(_Link, inputs, anchor, self, tracked), strict=True):
                output.assign(linked)
        return replace_arrays(result, outputs, self.is_array)


class _Link(CustomOp):
    """Gives the outputs of a `ForeignCall` their place in our graph."""

    def eval(self, inputs: Any, anchor: Any, call: ForeignCall, outputs: Any) -> Any:
        self._call = call
        return outputs

    def forward(self) -> None:
        self.set_grad_out(
            _adopt_derivatives(self._call.forward(_evaluate_tensors(self.grad_in("inputs"))), self.grad_out())
        )

    def backward(self) -> None:
        cotangents = self._call.backward(_evaluate_tensors(self.grad_out()))
        self.set_grad_in("inputs", _adopt_derivatives(cotangents, self.grad_in("inputs")))


def _adopt_derivatives(derivatives: Sequence[Any], zeros: Sequence[Any]) -> list[Any]:
    return [
        zero if d is None else copy_to_tensor(d, zero) for d, zero in zip(derivatives, zeros, strict=True)
    ]
