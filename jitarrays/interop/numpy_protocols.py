"""The methods by which NumPy and array API consumers reach `jitarrays.numpy`, which loads on first use."""

from __future__ import annotations

from functools import cache
from importlib import import_module
from typing import Any

from jitarrays.arrays.base import ArrayBase, extends
from jitarrays.tensors.tensor import Tensor

API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")

_load_module = cache(import_module)


@extends(ArrayBase)
class _NumPyProtocols:
    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        return _load_module("jitarrays.numpy.dispatch").dispatch_ufunc(ufunc, method, inputs, options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: dict[str, Any]) -> Any:
        return _load_module("jitarrays.numpy.dispatch").dispatch_function(function, types, args, options)


@extends(Tensor)
class _ArrayApi:
    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        if api_version is not None and api_version not in API_VERSIONS:
            raise ValueError(f"api_version must be one of {API_VERSIONS}, not {api_version!r}.")
        return _load_module("jitarrays.numpy")

    @property
    def device(self: Any) -> str:
        """The name of the backend: "llvm", "cuda" or "scalar"."""
        return self.descriptor.backend

    def to_device(self, device: str, /, *, stream: None = None) -> Any:
        """This tensor on the backend `device`."""
        if stream is not None:
            raise ValueError(f"to_device(): stream must be None, not {stream!r}.")
        return _load_module("jitarrays.numpy").asarray(self, device=device)
