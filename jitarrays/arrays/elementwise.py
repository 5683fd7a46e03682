"""Functions that apply a formula to each element of operands of any class."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from codegen.ir.dtypes import BOOL, FLOAT64, INT64, DType
from codegen.ir.node import Node, Op
from codegen.transforms.composition import CompositeFunction
from jitarrays.arrays import lattice
from jitarrays.arrays.base import (
    Algebra,
    ArrayBase,
    Flat,
    Nested,
    class_of,
    extends,
    get_leaf_class,
    get_retyped_class,
)
from jitarrays.arrays.construction import convert_number, make_flat_node, to_host_array
from jitarrays.arrays.constructor_paths import broadcast_nodes
from jitarrays.arrays.descriptor import DYNAMIC, VECTOR, Descriptor, Kind
from jitarrays.arrays.dispatch import PublicFunction
from jitarrays.arrays.eager import compute, make_eager_path
from jitarrays.arrays.errors import OperandError
from jitarrays.arrays.fast_paths import NUMBER_TYPES, Specialization, defer_call, promote_classes
from jitarrays.arrays.inline_caches import Classes, Implementation
from jitarrays.arrays.promotion import category, holds_arrays, promote, require_mask
from jitarrays.arrays.selection import select_lanes, unwrap_selections
from jitarrays.tracing.recording import SymbolicScalar

_KIND_NAMES = {"b": "masks", "i": "integers", "u": "integers", "f": "floats", "c": "complex numbers"}


def _widen_for_comparison(dtype: DType, operands: Sequence[Any]) -> DType:
    """A signed array must keep its sign beside a Python int that has promoted it to the unsigned `dtype`."""
    is_signed = all(x.dtype.kind == "i" if isinstance(x, ArrayBase) else category(type(x)) for x in operands)
    return INT64 if is_signed and dtype.bits < 64 else dtype


class Elementwise(PublicFunction):
    """A public function made from an op or a formula on nodes. It promotes its operands and maps over them.

    `accepts` has the dtype kinds that it takes, and `gives` maps their dtype to the result's. The first
    `masks` operands are masks. `componentwise` functions also apply to the parts of complex numbers and the
    like, and a `product` takes a matrix with a vector. `exact` takes over when all operands are Python ints.
    A `composite` formula is traced as one node; see `CompositeFunction` for what it may do.
    """

    def __init__(
        self,
        name: str,
        doc: str,
        formula: Callable[..., Node],
        accepts: str = "",
        *,
        gives: Callable[[DType], DType] | None = None,
        arity: int = 0,
        masks: int = 0,
        componentwise: bool = False,
        product: bool = False,
        composite: bool = False,
        exact: Callable[..., Any] | None = None,
        hint: str = "Cast the array first, as in Float(x).",
    ) -> None:
        self.__name__ = self.__qualname__ = name
        self.__doc__, self.__module__ = doc, "jitarrays"
        if isinstance(formula, Op):
            accepts, arity = accepts or formula.accepts, formula.arity
            gives = (lambda _: BOOL) if formula.predicate else gives
        else:
            arity = arity or formula.__code__.co_argcount
        super().__init__(arity, self.general)
        self.formula, self.accepts, self.gives = formula, accepts, gives or (lambda dtype: dtype)
        self.masks, self.componentwise, self.product = masks, componentwise, product
        self.exact, self.hint = exact, hint
        self.trace = CompositeFunction(name, formula) if composite else formula
        self.overrides: dict[Kind, Implementation] = {}

    def override[Function: Callable[..., Any]](self, *kinds: Kind) -> Callable[[Function], Function]:
        """Let `rule(promoted class, *operands as given)` compute this function for some kinds."""

        def install(rule: Function) -> Function:
            self.overrides.update(dict.fromkeys(kinds, rule))
            self.table.clear()
            return rule

        return install

    def general(self, *operands: Any) -> Any:
        """The function, for any operands."""
        if len(operands) != self.arity:
            raise OperandError(f"Expected {self.arity} argument(s), got {len(operands)}.")
        if self.exact and all(operand.__class__ is int for operand in operands):
            return self.exact(*operands)
        if self.accepts == "f" and all(operand.__class__ is int for operand in operands):
            operands = tuple(convert_number(FLOAT64, operand) for operand in operands)
        for mask in operands[: self.masks]:
            require_mask(mask)
        descriptor = promote(operands[self.masks :], operands[: self.masks], self.product)
        if descriptor.dtype.kind == "u" and self.gives(descriptor.dtype) is BOOL:
            descriptor = descriptor.with_dtype(_widen_for_comparison(descriptor.dtype, operands))
        if rule := self.overrides.get(descriptor.kind):
            result = rule(class_of(descriptor), *operands)
        elif descriptor.is_leaf and not descriptor.is_jit:
            dtype = FLOAT64 if self.accepts == "f" else descriptor.dtype
            dtype = INT64 if dtype is BOOL and "b" not in self.accepts else dtype
            return self.compute(self.check(descriptor.with_dtype(dtype)), operands).item()
        else:
            if self.accepts == "f" and not any(map(holds_arrays, operands)):
                descriptor = descriptor.with_dtype(FLOAT64)
            result = class_of(descriptor).map(self, operands)
        is_number = isinstance(result, Algebra) and all(category(type(operand)) for operand in operands)
        return complex(*result.components) if is_number else result

    def _resolve(self, classes: Classes) -> Any:
        plain = tuple(cls if issubclass(cls, SymbolicScalar) else category(cls) or cls for cls in classes)
        if plain != classes:  # NumPy's numbers act as Python's
            call = self.table[plain]
            casts: list[Any] = [new is not old and new for new, old in zip(plain, classes, strict=True)]
            return lambda *xs: call(*[cast(x) if cast else x for cast, x in zip(casts, xs, strict=True)])
        promoted = promote_classes(classes, self.masks, self.product) if len(classes) == self.arity else None
        if promoted and promoted.kind in self.overrides and not self.masks:
            return super()._resolve(classes) or partial(self.overrides[promoted.kind], class_of(promoted))
        if not promoted:
            return self._find_dynamic_path(classes) or super()._resolve(classes)
        if not self._is_direct(promoted):
            return None
        arrays = [cls.descriptor for cls in classes if cls not in NUMBER_TYPES]
        if any(not x.is_leaf and (x.kind, x.shape) != (promoted.kind, promoted.shape) for x in arrays):
            return None
        result_class = class_of(promoted.with_dtype(self.gives(promoted.dtype)))
        if promoted.is_jit:
            formula = partial(self._trace_components, class_of(promoted))
            return Specialization(formula, classes, promoted.dtype, result_class, self.masks)
        is_uniform = all(x.dtype is promoted.dtype for x in arrays[self.masks :]) and len(promoted.shape) <= 1
        if is_uniform and (promoted.kind is VECTOR or len(arrays) == len(classes)):
            return make_eager_path(self.formula, self.general, classes, promoted, result_class)
        return None

    def _find_dynamic_path(self, classes: Classes) -> Implementation | None:
        """A loop over the components, for JIT vectors of dynamic length beside flat arrays."""
        is_vector = [issubclass(cls, Nested) and cls.descriptor.shape == (DYNAMIC,) for cls in classes]
        vectors = list(compress(classes, is_vector))
        if not vectors or not all(cls.descriptor.is_jit for cls in vectors):
            return None
        flat_classes = tuple(cls.value_type if cls in vectors else cls for cls in classes)
        found = self.table.find_specialization(flat_classes)
        if not found or not issubclass(found.result_class, Flat):
            return None
        if not found.dtype.is_float and any(cls in NUMBER_TYPES for cls in classes):
            return None
        # All components share a number's node.
        number_class = get_retyped_class(found.result_class, found.dtype)
        trace = self.table[tuple(number_class if cls in NUMBER_TYPES else cls for cls in flat_classes)]
        result_class = class_of(found.result_class.descriptor.with_shape((DYNAMIC,)))
        first_vector = is_vector.index(True)

        def call(*operands: Any) -> Any:
            length, columns = len(operands[first_vector].components), []
            for operand, cls in zip(operands, flat_classes, strict=True):
                if not isinstance(operand, Nested):
                    columns.append([number_class(operand) if cls in NUMBER_TYPES else operand] * length)
                elif list(map(type, operand.components)) == [cls] * length:
                    columns.append(operand.components)
                else:
                    return self.general(*operands)
            return result_class.of(list(map(trace, *columns)))

        return call

    def _trace_components(self, cls: Any, *operands: Any) -> Any:
        """The formula of a specialization whose operands promote to `cls`."""
        dtype = cls.descriptor.dtype
        if issubclass(cls, Flat):
            is_static = isinstance(self.trace, Op) or (
                self.trace is not self.formula and not dtype.is_low_precision
            )
            return self.trace(*operands) if is_static else defer_call(self.formula, dtype, *operands)
        if issubclass(cls, Algebra):
            masks, values = operands[: self.masks], operands[self.masks :]
            operands = (*masks, *(broadcast_nodes(cls, x) for x in values))
        return [
            self._trace_components(cls.value_type, *[x[i] if type(x) is list else x for x in operands])
            for i in range(cls.descriptor.shape[0])
        ]

    def _is_direct(self, descriptor: Descriptor) -> bool:
        """Whether the formula applies as it is to each element of arrays of this descriptor."""
        applies = descriptor.kind is VECTOR or self.componentwise
        return applies and descriptor.kind not in self.overrides and descriptor.dtype.kind in self.accepts

    def check(self, descriptor: Descriptor) -> DType:
        """The dtype of the promoted operands, if this function takes it."""
        dtype = descriptor.dtype if self.masks else lattice.require_computable(descriptor.dtype)
        if dtype.kind not in self.accepts:
            raise OperandError(f"This operation does not take {_KIND_NAMES[dtype.kind]}. {self.hint}")
        return dtype

    def compute(self, dtype: DType, operands: Sequence[Any]) -> Any:
        """The NumPy result for numbers or lists of numbers."""
        dtypes = [BOOL] * self.masks + [dtype] * (self.arity - self.masks)
        return compute(self.formula, list(map(to_host_array, operands, dtypes)), dtypes)


@extends(Flat)
class _FlatMapping:
    @classmethod
    def map(cls: Any, function: Elementwise, operands: Sequence[Any]) -> Any:
        """Apply `function` to operands that promote to this class."""
        result = get_retyped_class(cls, function.gives(function.check(cls.descriptor)))
        operands, mask = unwrap_selections(operands) or (operands, None)
        nodes = [
            make_flat_node(get_retyped_class(cls, BOOL), operand) for operand in operands[: function.masks]
        ]
        nodes += [make_flat_node(cls, operand) for operand in operands[function.masks :]]
        array = result.of(function.trace(*nodes))
        return array if mask is None else select_lanes(array, mask)


def zip_components(operands: Sequence[Any], length: int = DYNAMIC) -> list[tuple[Any, ...]]:
    """The operands for each element of the result. Those with one element or no such axis are repeated."""
    rows = [operand.components if isinstance(operand, Nested) else [operand] for operand in operands]
    lengths = set(map(len, rows))
    if length == DYNAMIC:
        length = max(lengths - {1}, default=1)
    if not lengths <= {1, length}:
        sizes = " and ".join(map(str, sorted({*lengths, length} - {1})))
        raise OperandError(f"Incompatible arguments. Their sizes ({sizes}) do not broadcast.")
    return list(zip(*[row if len(row) == length else row * length for row in rows], strict=True))


def as_operand(cls: Any, value: Any) -> Any:
    """`value` in a form whose elements line up with those of the nested class `cls`."""
    if isinstance(value, Nested):
        return value
    own = holds_arrays(value)
    is_single = own.is_leaf if own else category(type(value)) or np.ndim(value) == 0
    if is_single and not issubclass(cls, Algebra):
        return get_leaf_class(cls)(value) if cls.descriptor.is_jit else value
    return class_of(cls.descriptor.with_shape(own.shape))(value) if own and not is_single else cls(value)


def _apply_to_component(cls: Any, function: Elementwise, operands: Sequence[Any]) -> Any:
    classes = tuple(map(type, operands))
    is_uniform = classes.count(cls) == len(classes) and cls.descriptor.kind not in function.overrides
    return function.table[classes](*operands) if is_uniform else cls.map(function, operands)


@extends(Nested)
class _NestedMapping:
    @classmethod
    def map(cls: Any, function: Elementwise, operands: Sequence[Any]) -> Any:
        """Apply `function` to operands that promote to this class."""
        descriptor = cls.descriptor
        if descriptor.kind is not VECTOR and not function.componentwise:
            raise OperandError(f"This operation is not defined for {descriptor.name}.")
        result = get_retyped_class(cls, function.gives(function.check(descriptor)))
        aligned = [
            as_operand(get_retyped_class(cls, BOOL), operand) for operand in operands[: function.masks]
        ]
        aligned += [as_operand(cls, operand) for operand in operands[function.masks :]]
        each = zip_components(aligned, descriptor.shape[0])
        if issubclass(cls.value_type, ArrayBase):
            return result.of(
                [_apply_to_component(cls.value_type, function, components) for components in each]
            )
        values = [operand.components if isinstance(operand, Nested) else operand for operand in aligned]
        return result.of(np.broadcast_to(function.compute(descriptor.dtype, values), len(each)).tolist())
