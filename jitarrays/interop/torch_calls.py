"""Calls across the boundary with PyTorch, in both directions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from codegen.transforms.edges import NotDifferentiable
from jitarrays.autodiff.gradients import grad_enabled
from jitarrays.interop.boundary import Call, ForeignCall, is_inexact
from jitarrays.interop.dlpack import copy_array
from jitarrays.interop.trees import list_arrays, replace_arrays


def _is_tensor(value: Any) -> bool:
    import torch

    return isinstance(value, torch.Tensor)


class _TorchCall(ForeignCall):
    is_array = staticmethod(_is_tensor)

    def run(self, function: Callable[..., Any], inputs: Sequence[Any], tracked: Sequence[bool]) -> Any:
        import torch

        self._leaves = [
            x.torch().requires_grad_(needs_gradient)
            for x, needs_gradient in zip(inputs, tracked, strict=True)
        ]
        with torch.enable_grad():
            # PyTorch lets nobody update a leaf in place.
            result = function([x.clone() if x.requires_grad else x for x in self._leaves])
        self._outputs = list_arrays(result, _is_tensor)
        self.is_tracked = [y.requires_grad for y in self._outputs]
        return result

    def _list_tracked(self) -> list[Any]:
        return [y for y in self._outputs if y.requires_grad]

    def forward(self, tangents: Sequence[Any]) -> list[Any]:
        """The transpose of the backward pass, so that a function with side effects need not run again."""
        import torch

        leaves = [(x, t) for x, t in zip(self._leaves, tangents, strict=True) if x.requires_grad]
        with torch.enable_grad():
            weights = [torch.zeros_like(y, requires_grad=True) for y in self._list_tracked()]
            slopes = torch.autograd.grad(
                self._list_tracked(), [x for x, _ in leaves], weights, create_graph=True, allow_unused=True
            )
        pairs = [
            (s, t.torch())
            for s, (_, t) in zip(slopes, leaves, strict=True)
            if s is not None and s.requires_grad
        ]
        if not pairs:
            return [None] * len(weights)
        outputs, directions = zip(*pairs, strict=True)
        return list(torch.autograd.grad(outputs, weights, directions, retain_graph=True, allow_unused=True))

    def backward(self, cotangents: Sequence[Any]) -> list[Any]:
        import torch

        weights = [c.torch().to(y.device) for c, y in zip(cotangents, self._list_tracked(), strict=True)]
        # Unlike `grad`, this gives a module's weights their gradients too.
        torch.autograd.backward(self._list_tracked(), weights, retain_graph=True)
        gradients = [x.grad for x in self._leaves]
        for x in self._leaves:
            x.grad = None
        return gradients


def call_theirs(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Call a PyTorch function on our arrays."""
    return _TorchCall().apply(function, args, kwargs)


@cache
def _link() -> Any:
    """Gives the outputs of a `Call` their place in PyTorch's graph."""
    import torch

    class SecondOrderGuard(torch.autograd.Function):
        """Stands for the dependence of gradients on the inputs. Without it, a Hessian would be 0."""

        @staticmethod
        def forward(context: Any, *inputs: Any) -> Any:
            return torch.empty(0)

        @staticmethod
        def backward(context: Any, cotangent: Any) -> Any:
            raise NotDifferentiable("A function from jitarrays.wrap() gives first derivatives only.")

    class Pullback(torch.autograd.Function):
        """The backward pass, which is linear in the cotangents. Its transpose is the forward derivative."""

        @staticmethod
        def forward(context: Any, call: Call, guard: Any, *cotangents: Any) -> Any:
            context.call = call
            context.set_materialize_grads(False)
            return tuple(g.torch() if is_inexact(g) else None for g in call.backward(cotangents))

        @staticmethod
        @torch.autograd.function.once_differentiable
        def backward(context: Any, *tangents: Any) -> Any:
            pairs = zip(context.call.forward(tangents), context.needs_input_grad[2:], strict=True)
            return None, torch.empty(0), *(t.torch() if is_needed else None for t, is_needed in pairs)

    class Jitarrays(torch.autograd.Function):
        @staticmethod
        def forward(context: Any, call: Call, anchor: Any, *inputs: Any) -> Any:
            context.call, context.inputs = call, inputs
            context.set_materialize_grads(False)
            outputs = tuple(y.torch() for y in call.values())
            context.mark_non_differentiable(
                *(t for t, y in zip(outputs, call.outputs, strict=True) if not is_inexact(y))
            )
            return outputs

        @staticmethod
        def backward(context: Any, *cotangents: Any) -> Any:
            gradients = Pullback.apply(context.call, SecondOrderGuard.apply(*context.inputs), *cotangents)
            pairs = zip(gradients, context.needs_input_grad[2:], strict=True)
            return None, None, *(g if is_needed else None for g, is_needed in pairs)

        @staticmethod
        def jvp(context: Any, *tangents: Any) -> Any:
            return tuple(t.torch() if is_inexact(t) else None for t in context.call.forward(tangents[2:]))

    return Jitarrays


def call_ours(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Call one of our functions on PyTorch's tensors."""
    import torch

    def on_ours(inputs: Sequence[Any]) -> Any:
        own_args, own_kwargs = replace_arrays((args, kwargs), inputs, _is_tensor)
        return function(*own_args, **own_kwargs)

    def is_tracked(x: Any) -> bool:
        has_tangent = torch.autograd.forward_ad.unpack_dual(x).tangent is not None
        return has_tangent or (x.requires_grad and torch.is_grad_enabled())

    tensors = list_arrays((args, kwargs), _is_tensor)
    call = Call(on_ours, list(map(copy_array, tensors)), list(map(is_tracked, tensors)))
    # This stands for the tracked arrays that are not arguments.
    anchor = torch.empty(0, requires_grad=grad_enabled(call.outputs))
    return call.result(_link().apply(call, anchor, *tensors))
