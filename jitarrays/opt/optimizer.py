"""What all optimisers share: the parameters, their learning rates, and the structure of a step."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, MutableMapping
from functools import partial
from typing import Any, NamedTuple

from codegen.ir.dtypes import BOOL, FLOAT32, UINT32
from jitarrays.arrays import containers
from jitarrays.arrays.backends import get_backend
from jitarrays.arrays.base import ArrayBase, Flat, class_of, get_retyped_class, get_untracked_class
from jitarrays.arrays.containers import get_children, is_container, list_flat_arrays, map_arrays, zip_children
from jitarrays.arrays.descriptor import choose_axis
from jitarrays.arrays.errors import OperandError, get_type_name
from jitarrays.arrays.evaluation import evaluate_arrays, schedule
from jitarrays.arrays.operators import where
from jitarrays.arrays.promotion import category
from jitarrays.autodiff.gradients import can_track, clear_grad, detach, enable_grad, grad
from jitarrays.operations.creation import make_opaque, opaque, zeros_like
from jitarrays.pickling import Picklable, find_class, get_public_name
from jitarrays.tracing.regions import is_symbolic
from jitarrays.tracing.sites import is_ours

Rate = float | ArrayBase
Moments = tuple[Any, ...]


class ParameterState(NamedTuple):
    """The state of one array. A parameter that is a container has such a container of these."""

    value: Any
    low_precision_class: type | None  # the class that users see, if `value` is held in float32 for them
    lr: Rate | None
    steps: Any  # how many it has taken, if the method needs to know: an int or an array
    moments: Moments  # each like `extract_components(value)`


def _map_parameters(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """`function(leaf, *its counterparts in others)` in the containers of a parameter or of its state."""
    if isinstance(tree, ParameterState) or not is_container(tree):
        return function(tree, *others)
    rows, rebuild = zip_children(tree, *others)
    return rebuild([_map_parameters(function, *row) for row in rows])


def list_parameters(tree: Any) -> list[ParameterState]:
    """The state of each array in the state of some parameters."""
    return (
        [tree]
        if isinstance(tree, ParameterState)
        else [x for child in get_children(tree) for x in list_parameters(child)]
    )


def extract_components(array: Any) -> Any:
    """The numbers of any array or tensor, detached, in a class whose operations are elementwise."""
    leaves = list_flat_arrays(array)
    flat = get_untracked_class(leaves[0])
    plain = [flat.of(leaf.node) for leaf in leaves]
    if len(plain) == 1:
        return plain[0]
    return class_of(flat.descriptor.with_shape((choose_axis(len(plain)),))).of(plain)


def _restore_class(model: Any, numbers: Any) -> Any:
    """The inverse of `extract_components`."""
    remaining = iter(list_flat_arrays(numbers))
    return map_arrays(lambda old: old.of(next(remaining).node), model)


def _get_sizes(array: Any) -> list[int]:
    return [leaf.node.size for leaf in list_flat_arrays(array)]


def _describe_state(tree: Any) -> Any:
    """What two parameters must have in common for one to inherit the moments of the other."""
    if isinstance(tree, ParameterState):
        return type(tree.value), tree.value.shape, _get_sizes(tree.value)
    children, key = containers.get_container_layout(type(tree)).split(tree)
    return type(tree), key, list(map(_describe_state, children))


def _convert_gradient(value: Any, gradient: Any) -> Any:
    """`gradient` in the class of the parameter `value`."""
    result = None if gradient is None or is_container(gradient) else type(value)(detach(gradient))
    if result is None or result.shape != value.shape:
        found = (
            f"has the shape {result.shape}" if result is not None else f"is a {get_type_name(type(gradient))}"
        )
        raise OperandError(f"step(): a parameter has the shape {value.shape}, but its gradient {found}.")
    return result


def _check_rate(rate: Any) -> Any:
    if isinstance(rate, Flat) or (category(type(rate)) in (int, float) and rate >= 0):
        return rate
    raise OperandError(
        f"A learning rate must be a flat array or a number that is not negative, not {rate!r}."
    )


def _evaluate_checked(arrays: list[Flat]) -> None:
    """Evaluate `arrays`, and raise an index error now even if their backend defers it to a read."""
    evaluate_arrays(arrays)
    for array in arrays:
        if array.node.buffer is not None:
            get_backend(array.descriptor.backend).raise_if_poisoned(array.node.buffer)


class Optimizer(Picklable, MutableMapping[str, Any]):
    """Holds copies of the parameters, which track gradients. Read them anew after each `step`.

    With `mask_updates`, elements whose gradient is 0 keep their value and their moments. With
    `promote_fp16`, half-precision parameters are held in float32. A subclass defines `_update`.
    """

    _moment_count = 0
    _counts_steps = False
    _extract_operand = staticmethod(extract_components)  # the form in which `_update` gets a parameter

    def __init__(
        self,
        lr: Rate,
        params: Mapping[str, Any] | None = None,
        *,
        mask_updates: bool = False,
        promote_fp16: bool = True,
    ) -> None:
        self.lr, self.mask_updates, self.promote_fp16 = _check_rate(lr), mask_updates, promote_fp16
        self.state: dict[str, Any] = {}
        if params is not None and not hasattr(params, "keys"):
            raise OperandError("Each parameter needs a name: pass params={'x': x}, and then use opt['x'].")
        self.update(params or {})

    def _update(
        self, value: Any, gradient: Any, lr: Any, steps: Any, moments: Moments
    ) -> tuple[Any, Moments]:
        """The next value and moments. `steps` counts this step too; a user's subclass gets it as an array."""
        raise NotImplementedError(f"{type(self).__name__} must define _update().")

    def __getitem__(self, key: str) -> Any:
        return _map_parameters(self._get_value, self.state[key])

    def _get_value(self, parameter: ParameterState) -> Any:
        value, low_precision_class, *_ = parameter
        if not is_symbolic():  # where a new variable would keep the gradient within the body
            enable_grad(value)  # again, if the user has changed it in place
        return low_precision_class(value) if low_precision_class else value

    def __setitem__(self, key: str, value: Any) -> None:
        """Add or replace an array or a container of them. One of the same form inherits the moments."""
        new, old = _map_parameters(partial(self._make_parameter, key), value), self.state.get(key)
        if not list_parameters(new):
            raise OperandError(f"The parameter {key!r} is empty.")
        rate = None if old is None else self.learning_rate(key)
        if old is not None and _describe_state(old) == _describe_state(new):
            self.state[key] = _map_parameters(
                lambda x, y: y._replace(value=x.value, low_precision_class=x.low_precision_class), new, old
            )
        else:
            self.state[key] = _map_parameters(lambda x: self._restart(x)._replace(lr=rate), new)

    def _make_parameter(self, key: str, value: Any) -> ParameterState:
        """The state of one array, without its moments."""
        leaves = list_flat_arrays(value) if isinstance(value, ArrayBase) else []
        if not leaves or not all(map(can_track, leaves)):
            raise OperandError(
                f"The parameter {key!r} is a {get_type_name(type(value))}, but must be a float array or "
                "tensor of a module such as llvm.ad, or a container of those."
            )
        if 0 in _get_sizes(value):
            raise OperandError(f"The parameter {key!r} is empty.")
        value, low_precision_class = detach(value), None
        if self.promote_fp16 and value.descriptor.dtype.is_low_precision:
            value, low_precision_class = get_retyped_class(value, FLOAT32)(value), type(value)
        make_opaque(value)
        enable_grad(value)
        return ParameterState(value, low_precision_class, None, 0, ())

    def _restart(self, parameter: ParameterState) -> ParameterState:
        """`parameter` before its first step. Arrays are stored, so that this step is like all others."""
        numbers = self._extract_operand(parameter.value)
        moments = tuple(opaque(zeros_like(numbers)) for _ in range(self._moment_count))
        steps = (
            0
            if self._counts_in_python()
            else opaque(get_retyped_class(list_flat_arrays(numbers)[0], UINT32), 0)
        )
        return parameter._replace(steps=steps, moments=moments)

    def _counts_in_python(self) -> bool:
        """That saves a kernel, but only our own rules expect it."""
        return is_ours(type(self).__module__)

    def __delitem__(self, key: str) -> None:
        del self.state[key]

    def __contains__(self, key: object) -> bool:
        return key in self.state

    def __iter__(self) -> Iterator[str]:
        return iter(self.state)

    def __len__(self) -> int:
        return len(self.state)

    __eq__, __hash__ = object.__eq__, object.__hash__

    def learning_rate(self, key: str | None = None) -> Rate | None:
        """The common learning rate; or that of one parameter, which is None unless it was set."""
        return self.lr if key is None else list_parameters(self.state[key])[0].lr

    def set_learning_rate(
        self, value: Rate | Mapping[str, Rate | None] | None = None, /, **rates: Any
    ) -> None:
        """Set the common learning rate, or those of the parameters named. None restores the common one."""
        if isinstance(value, Mapping):
            rates = {**value, **rates}
        elif value is not None:
            self.lr = _check_rate(value)
        for key, rate in rates.items():
            replace = partial(ParameterState._replace, lr=None if rate is None else _check_rate(rate))
            self.state[key] = _map_parameters(replace, self.state[key])

    def reset(self, key: str | None = None) -> None:
        """Forget the moments and the step count of one parameter, or of all."""
        for name in self.state if key is None else [key]:
            self.state[name] = _map_parameters(self._restart, self.state[name])

    def step(
        self,
        gradients: Mapping[str, Any] | None = None,
        *,
        eval: bool = True,
        grad_scale: Rate | None = None,
        active: Any = None,
    ) -> None:
        """Move each parameter against its gradient times `grad_scale`, and clear that gradient.

        `gradients`, with the form of `dict(self)`, replaces the gradients that `backward` has left.
        Nothing moves if the one-element mask `active` is false. Without `eval`, the work is only scheduled.
        An error or an interrupt changes no parameter. An `IndexError` discards the invalid gradients.
        """
        if gradients is not None and (
            not isinstance(gradients, Mapping) or gradients.keys() != self.state.keys()
        ):
            raise OperandError(f"step(): gradients must have the keys {list(self.state)} of the parameters.")
        advance, given = (
            partial(self._step_parameter, grad_scale, active),
            () if gradients is None else (gradients,),
        )
        state = {key: _map_parameters(advance, x, *[y[key] for y in given]) for key, x in self.state.items()}
        stepped = list_parameters(state)
        changed = [
            part for parameter in stepped for part in (parameter.value, parameter.steps, *parameter.moments)
        ]
        if eval:
            try:
                _evaluate_checked(list_flat_arrays(changed))
            except IndexError:
                clear_grad([parameter.value for parameter in list_parameters(self.state)])
                raise
        else:
            schedule(changed)
        enable_grad([parameter.value for parameter in stepped])
        self.state.update(state)

    def _step_parameter(
        self, grad_scale: Rate | None, active: Any, parameter: ParameterState, *given: Any
    ) -> ParameterState:
        gradient = _convert_gradient(parameter.value, *given) if given else grad(parameter.value)
        value, gradient = self._extract_operand(parameter.value), self._extract_operand(gradient)
        flat = type(list_flat_arrays(value)[0])
        if grad_scale is not None:
            gradient = gradient * flat(grad_scale)
        lr = flat(self.lr if parameter.lr is None else parameter.lr)
        steps = parameter.steps + 1 if self._counts_steps else parameter.steps
        moved, moments = self._update(value, gradient, lr, steps, parameter.moments)
        if active is not None:
            active = get_retyped_class(flat, BOOL)(active)
            steps = where(active, steps, parameter.steps) if self._counts_steps else steps
        if self.mask_updates:
            active = gradient != 0 if active is None else (gradient != 0) & active
        if active is not None:
            moved = where(active, moved, value)
            moments = tuple(
                where(active, new, old) for new, old in zip(moments, parameter.moments, strict=True)
            )
        return ParameterState(
            _restore_class(parameter.value, moved),
            parameter.low_precision_class,
            parameter.lr,
            steps,
            moments,
        )

    def __getstate__(self) -> dict[str, Any]:
        def make_row(parameter: ParameterState) -> tuple[Any, ...]:
            return (
                detach(parameter.value),
                parameter.low_precision_class and get_public_name(parameter.low_precision_class),
                *parameter[2:],
            )

        return vars(self) | {"state": _map_parameters(make_row, self.state)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        rows = state["state"].items()
        vars(self).update(state)
        self.state = {key: self._restore_parameter(key, row) for key, row in rows}
        enable_grad([parameter.value for parameter in list_parameters(self.state)])

    def _restore_parameter(self, key: str, tree: Any) -> Any:
        """The state from a tree of pickled rows. A row is a tuple that starts with no container."""
        if is_container(tree) and (type(tree) is not tuple or not tree or is_container(tree[0])):
            return containers.map_children(partial(self._restore_parameter, key), tree)
        return self._restore_row(key, *tree)

    def _restore_row(
        self, key: str, value: Any, low_precision_class: Any, lr: Any, steps: Any, moments: Moments
    ) -> ParameterState:
        """Validate a pickled row, and convert a step count that was pickled as an array."""
        if not isinstance(value, ArrayBase) or not all(map(can_track, list_flat_arrays(value))):
            raise ValueError(
                f"the parameter {key!r} is a {get_type_name(type(value))}, not a float array of an AD class"
            )
        if len(moments) < self._moment_count:
            raise ValueError(f"the parameter {key!r} has {len(moments)} moments, not {self._moment_count}")
        if isinstance(steps, Flat) and steps.node.size == 1 and self._counts_in_python():
            steps = steps.item()
        return ParameterState(value, find_class(low_precision_class), lr, steps, moments)

    def __repr__(self) -> str:
        rates = {"default": self.lr} | {key: x for key in self if (x := self.learning_rate(key)) is not None}
        count = sum(sum(_get_sizes(parameter.value)) for parameter in list_parameters(self.state))
        fields = {"parameters": list(self), "total_count": count} | vars(self) | {"lr": rates}
        lines = [
            f"  {name} = {value}" for name, value in fields.items() if name != "state" and name[0] != "_"
        ]
        return f"{type(self).__name__}[\n" + ",\n".join(lines) + "\n]"


def _rebuild_object(cls: type, names: tuple[str, ...], values: list[Any]) -> Any:
    result: Any = object.__new__(cls)
    vars(result).update(zip(names, values, strict=True))
    return result


# An object that is all in its attributes, whichever a subclass adds.
BY_ATTRIBUTES = containers.Layout(
    lambda x: (list(vars(x).values()), tuple(vars(x))), _rebuild_object, lambda names, i: f".{names[i]}"
)
containers.register(Optimizer, BY_ATTRIBUTES)
