"""The backend by which the top-level functions of einops accept tensors."""

from __future__ import annotations

from functools import cache
from typing import Any

from jitarrays.tensors.arranging import expand_dims
from jitarrays.tensors.tensor import Tensor


@cache
def define_backend() -> type:
    """Subclass einops' abstract backend, which is how einops finds it. The cache keeps the class alive."""
    from einops._backends import AbstractBackend

    class Backend(AbstractBackend):
        """Reshapes, transposes and reductions are inherited, as tensors have NumPy's methods for them."""

        framework_name = "jitarrays"

        def is_appropriate_type(self, tensor: Any) -> bool:
            return isinstance(tensor, Tensor)

        def is_float_type(self, x: Any) -> bool:
            return x.dtype.kind in "fc"

        def to_numpy(self, x: Any) -> Any:
            return x.numpy()

        def add_axis(self, x: Any, new_position: int) -> Any:
            return expand_dims(x, new_position)

        def tile(self, x: Any, repeats: Any) -> Any:
            return x.__array_namespace__().tile(x, repeats)

        def stack_on_zeroth_dimension(self, tensors: list[Any]) -> Any:
            return tensors[0].__array_namespace__().stack(tensors)

        def concat(self, tensors: list[Any], axis: int) -> Any:
            return tensors[0].__array_namespace__().concat(tensors, axis)

        def einsum(self, pattern: str, *x: Any) -> Any:
            return x[0].__array_namespace__().einsum(pattern, *x)

    return Backend
