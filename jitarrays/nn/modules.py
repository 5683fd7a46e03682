"""The base of networks and layers, and their composition."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, MutableMapping, Sequence
from typing import Any, Self

from jitarrays.arrays import containers
from jitarrays.arrays.base import is_array_class
from jitarrays.arrays.errors import OperandError
from jitarrays.nn.views import MatrixView, Packable
from jitarrays.opt.optimizer import Optimizer
from jitarrays.random.generator import Generator
from jitarrays.random.generator import rng as make_generator
from jitarrays.tensors.tensor import Tensor

_DEFAULT_SEED = 1 << 32  # differs from that of `rng()`, so that weights and samples are independent


class Module(Packable, MutableMapping[str, Any]):
    """A network or a layer. A subclass defines `__call__`, and `_alloc` if it has weights or a new width.

    A module is a container of its attributes, and a mapping from dotted paths to its parameters: each tensor,
    and under "weights" the buffer of a packed module. `optimizer.update(module)` registers them, and
    `module.update(optimizer)` takes their new values.
    """

    __eq__, __hash__ = object.__eq__, object.__hash__

    def __call__(self, arg: Any, /) -> Any:
        """Evaluate the module on a `CoopVec`, or on a tensor of shape (features, samples)."""
        raise NotImplementedError(f"{type(self).__name__} does not define __call__().")

    def _alloc(self, dtype: Any, size: int, rng: Generator, /) -> tuple[Module, int]:
        """The module with weights for `size` inputs (-1 if unknown), and its number of outputs."""
        return self, size

    def alloc(self, dtype: Any, size: int = -1, rng: Generator | None = None) -> Module:
        """A copy with random weights of the tensor class `dtype`, for inputs with `size` components."""
        is_tensor = is_array_class(dtype) and issubclass(dtype, Tensor) and dtype.descriptor.is_jit
        if not is_tensor or not dtype.dtype.is_float:
            raise OperandError(f"alloc(): dtype must be a JIT tensor class of floats, not {dtype!r}.")
        return self._alloc(dtype, size, make_generator(seed=_DEFAULT_SEED) if rng is None else rng)[0]

    def _map_parameters(self, function: Callable[[Any], Any]) -> Self:
        result = copy.copy(self)
        vars(result).update({name: function(value) for name, value in vars(self).items()})
        return result

    def _collect_parameters(self) -> dict[str, Any]:
        """The handle of each parameter, by key."""
        parameters: dict[str, Any] = {}
        buffers: dict[int, tuple[str, Any]] = {}
        for path, value in _walk(self, ""):
            if isinstance(value, MatrixView):
                buffers.setdefault(id(value.buffer), (path, value.buffer))
            elif all(value is not other for other in parameters.values()):
                parameters[path] = value
        is_packed = len(buffers) == 1 and "weights" not in parameters
        parameters |= {"weights" if is_packed else path: buffer for path, buffer in buffers.values()}
        prefix = getattr(self, "prefix", "")
        return {f"{prefix}.{path}": value for path, value in parameters.items()} if prefix else parameters

    def __getitem__(self, key: str) -> Any:
        return self._collect_parameters()[key]

    def __setitem__(self, key: str, value: Any) -> None:
        """Assign in place, so that all views of a packed buffer see the value."""
        parameter = self[key]
        converted = type(parameter)(value)
        if converted.shape != parameter.shape:
            raise OperandError(
                f"Cannot assign shape {converted.shape} to {key!r}, of shape {parameter.shape}."
            )
        parameter.assign(converted)

    def update(self, other: Any = (), /, **values: Any) -> None:
        """Assign the items of `other` and `values`. An optimizer may hold other parameters as well."""
        if isinstance(other, Optimizer):  # without any of this module's keys, it gets the KeyError
            other = {key: other[key] for key in self if key in other} or other
        super().update(other, **values)

    def __delitem__(self, key: str) -> None:
        raise OperandError(f"Cannot delete {key!r}: the parameters of a module are fixed.")

    def __iter__(self) -> Iterator[str]:
        return iter(self._collect_parameters())

    def __len__(self) -> int:
        return len(self._collect_parameters())

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


def _walk(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    """The tensors and views among the parameters in `value`, with their dotted paths."""
    if isinstance(value, (Tensor, MatrixView)):
        yield path, value
        return
    if isinstance(value, (Module, dict)):
        items: Any = (vars(value) if isinstance(value, Module) else value).items()
    else:
        children = containers.get_children(value)
        items = zip(containers.get_field_names(type(value)) or range(len(children)), children, strict=False)
    for name, child in items:
        yield from _walk(child, f"{path}.{name}" if path else str(name))


def _find_handles(module: Module) -> list[tuple[Any, str]]:
    """The (owner, attribute) of the flat array of each parameter."""
    return [(x, "buffer" if isinstance(x, MatrixView) else "_array") for _, x in _walk(module, "")]


def _split_module(module: Module) -> tuple[list[Any], Any]:
    first_indices: dict[int, int] = {}
    aliases = [first_indices.setdefault(id(getattr(*x)), i) for i, x in enumerate(_find_handles(module))]
    return list(vars(module).values()), (tuple(vars(module)), tuple(aliases))


def _join_module(cls: Any, key: Any, values: Sequence[Any]) -> Module:
    """Parameters that shared an array share one again, so that it receives the gradients of all layers."""
    (names, aliases), module = key, object.__new__(cls)
    vars(module).update(zip(names, values, strict=True))
    handles = _find_handles(module)
    for (owner, name), first_index in zip(handles, aliases, strict=False):
        setattr(owner, name, getattr(*handles[first_index]))
    return module


containers.register(Module, containers.Layout(_split_module, _join_module, lambda key, i: f".{key[0][i]}"))


class Sequential(Module):
    """Applies `layers` in turn. `prefix` starts each of its keys, so that networks can share an optimizer."""

    def __init__(self, *layers: Module, prefix: str = "") -> None:
        for layer in layers:
            if not isinstance(layer, Module):
                raise OperandError(f"Sequential(): each layer must be a Module instance, not {layer!r}.")
        self.layers, self.prefix = layers, prefix

    def __call__(self, arg: Any, /) -> Any:
        for layer in self.layers:
            arg = layer(arg)
        return arg

    def _alloc(self, dtype: Any, size: int, rng: Generator, /) -> tuple[Module, int]:
        result, layers = copy.copy(self), []
        for layer in self.layers:
            allocated, size = layer._alloc(dtype, size, rng)
            layers.append(allocated)
        result.layers = tuple(layers)
        return result, size

    def __repr__(self) -> str:
        layers = ",\n".join(map(repr, self.layers)).replace("\n", "\n    ")
        return f"{type(self).__name__}(\n    {layers}\n)"
