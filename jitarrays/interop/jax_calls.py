"""Calls across the boundary with JAX, in both directions.

JAX's cotangent of a complex number is the conjugate of ours.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import compress
from typing import Any

import numpy as np

from jitarrays.interop.boundary import Call, ForeignCall, is_inexact
from jitarrays.interop.dlpack import cast_for_jax, copy_array, get_jax_dtype
from jitarrays.interop.trees import list_arrays, replace_arrays


def _is_array(value: Any) -> bool:
    import jax

    return isinstance(value, jax.Array)


def _has_derivative(array: Any) -> bool:
    import jax

    return bool(jax.numpy.issubdtype(array.dtype, jax.numpy.inexact))


def _merge_values(values: Sequence[Any], chosen: Sequence[bool], replacements: Sequence[Any]) -> list[Any]:
    remaining = iter(replacements)
    return [next(remaining) if is_chosen else value for value, is_chosen in zip(values, chosen, strict=True)]


class _JaxCall(ForeignCall):
    is_array = staticmethod(_is_array)

    def run(self, function: Callable[..., Any], inputs: Sequence[Any], tracked: Sequence[bool]) -> Any:
        import jax

        for x in inputs:  # the function's intermediate values could overflow a narrower integer
            get_jax_dtype(x.dtype.numpy, allow_narrower_integers=False)
        arrays = [x.jax() for x in inputs]
        if not any(tracked):
            self.is_tracked = []
            return function(arrays)
        results = []

        def of_tracked(*variables: Any) -> Any:
            results.append(function(_merge_values(arrays, tracked, variables)))
            outputs = list_arrays(results[-1], _is_array)
            return list(filter(_has_derivative, outputs)), outputs

        self._function, self._tracked, self._primals = of_tracked, tracked, list(compress(arrays, tracked))
        _, self._pull_back, outputs = jax.vjp(of_tracked, *self._primals, has_aux=True)
        self.is_tracked = list(map(_has_derivative, outputs))
        return replace_arrays(results.pop(), outputs, _is_array)

    def forward(self, tangents: Sequence[Any]) -> list[Any]:
        import jax

        directions = [t.jax() for t in compress(tangents, self._tracked)]
        return jax.jvp(self._function, self._primals, directions, has_aux=True)[1]

    def backward(self, cotangents: Sequence[Any]) -> list[Any]:
        found = self._pull_back([c.jax().conj() for c in cotangents])
        return _merge_values([None] * len(self._tracked), self._tracked, [c.conj() for c in found])


def call_theirs(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Call a JAX function on our arrays."""
    return _JaxCall().apply(function, args, kwargs)


def _call_outside_jax(function: Callable[..., Any], forms: Callable[[], Any], *operands: Any) -> Any:
    """`function(*operands)`: now if they are known, and else when they are, with results like `forms()`."""
    import jax

    def on_host(*values: Any) -> Any:
        return [cast_for_jax(y.numpy()) for y in function(*jax.tree.map(np.asarray, values))]

    if not any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(operands)):
        return [y.jax() for y in function(*operands)]
    shapes = [jax.ShapeDtypeStruct(y.shape, get_jax_dtype(y.dtype)) for y in forms()]
    return jax.pure_callback(on_host, shapes, *operands, vmap_method="sequential")


def _get_signatures(arrays: Iterable[Any]) -> tuple[Any, ...]:
    import jax

    return tuple(jax.core.ShapedArray(x.shape, x.dtype) for x in arrays)


@cache
def _define_linear_primitive() -> Any:
    """A primitive that is linear in all but its first `count` operands. Unlike JAX's own, it can be batched.

    `sides` has the function of both groups of operands with the forms of its results, then its transpose.
    """
    import jax
    from jax.extend.core import Primitive
    from jax.interpreters import ad, batching, mlir

    def apply(*operands: Any, count: int, sides: Any) -> Any:
        return sides[0][0](operands[:count], operands[count:])

    def transpose(cotangents: Any, *operands: Any, count: int, sides: Any) -> Any:
        given = map(ad.instantiate_zeros, cotangents)
        found = primitive.bind(*operands[:count], *given, count=count, sides=sides[::-1])
        return [
            c if ad.is_undefined_primal(x) else None
            for x, c in zip(operands, [None] * count + found, strict=True)
        ]

    def one_by_one(operands: Any, axes: Any, **options: Any) -> Any:
        is_batched = [axis is not None for axis in axes]
        rows = [
            jax.numpy.moveaxis(x, axis, 0) for x, axis in zip(operands, axes, strict=True) if axis is not None
        ]
        results = jax.lax.map(
            lambda row: primitive.bind(*_merge_values(operands, is_batched, row), **options), rows
        )
        return results, [0] * len(results)

    primitive = Primitive("first_derivative_by_jitarrays")
    primitive.multiple_results = True
    primitive.def_impl(apply)
    primitive.def_abstract_eval(lambda *_, count, sides: sides[0][1])
    mlir.register_lowering(primitive, mlir.lower_fun(apply))
    ad.primitive_transposes[primitive] = transpose
    batching.primitive_batchers[primitive] = one_by_one
    return primitive


def call_ours(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Call one of our functions on JAX's arrays, also under `jit`, `grad`, `jvp` and `vmap`."""
    import jax

    arrays = list_arrays((args, kwargs), _is_array)
    inexact = list(map(_has_derivative, arrays))
    backend = "cuda" if jax.default_backend() == "gpu" else "llvm"
    first: list[Call] = []  # whose result shows the structure

    def on_ours(inputs: Sequence[Any]) -> Any:
        own_args, own_kwargs = replace_arrays((args, kwargs), inputs, _is_array)
        return function(*own_args, **own_kwargs)

    def called(primals: Sequence[Any], tracked: bool) -> Call:
        call = Call(on_ours, [copy_array(x, backend) for x in primals], [tracked] * len(primals))
        first[:] = first or [call]
        return call

    def output_forms() -> list[Any]:
        """Tracing on zeros computes nothing, unless the function reads values."""
        call = first[0] if first else called([np.zeros(x.shape, x.dtype) for x in arrays], False)
        return [jax.ShapeDtypeStruct(y.shape, y.dtype.numpy) for y in call.outputs]

    def push(primals: Any, tangents: Any) -> Any:
        def run(primals: Any, tangents: Any) -> Any:
            return filter(
                is_inexact,
                called(primals, True).forward(_merge_values([None] * len(arrays), inexact, tangents)),
            )

        return _call_outside_jax(run, lambda: filter(_has_derivative, output_forms()), primals, tangents)

    def pull(primals: Any, cotangents: Any) -> Any:
        def run(primals: Any, cotangents: Any) -> Any:
            call = called(primals, True)
            given = _merge_values([None] * len(call.outputs), list(map(is_inexact, call.outputs)), cotangents)
            return compress(call.backward(given), inexact)

        found = _call_outside_jax(
            run, lambda: compress(arrays, inexact), primals, [c.conj() for c in cotangents]
        )
        return [c.conj() for c in found]

    @jax.custom_jvp
    def value(primals: Any) -> Any:
        return _call_outside_jax(lambda primals: called(primals, False).values(), output_forms, primals)

    @value.defjvp
    def _(primals: Any, tangents: Any) -> Any:
        outputs = value(*primals)
        linear = list(compress(tangents[0], inexact))
        sides = (push, _get_signatures(filter(_has_derivative, outputs))), (pull, _get_signatures(linear))
        found = _define_linear_primitive().bind(*primals[0], *linear, count=len(arrays), sides=sides)
        nothing = [np.zeros(y.shape, jax.dtypes.float0) for y in outputs]
        return outputs, _merge_values(nothing, list(map(_has_derivative, outputs)), found)

    outputs = value(arrays)
    return first[0].result(outputs)
