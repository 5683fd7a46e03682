"""Cooperative vectors: the activations of a network, with a vector for each lane."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from types import GenericAlias
from typing import Any

import jitarrays
from codegen.ir.node import TRACKED, Node
from codegen.ir.ops import broadcast
from jitarrays.arrays import containers, operators
from jitarrays.arrays.access import to_operand_node
from jitarrays.arrays.base import Flat, get_leaf_class, is_array_class
from jitarrays.arrays.dispatch import operation
from jitarrays.arrays.elementwise import Elementwise
from jitarrays.arrays.errors import OperandError, get_type_name
from jitarrays.arrays.promotion import category
from jitarrays.nn.operators import Formula, Operator
from jitarrays.nn.storage import Components, Storage
from jitarrays.tracing import tape

MAX_WIDTH = 1 << 16


def _make_binary_operator(
    function: Elementwise, reflected: bool = False
) -> Callable[[CoopVec, Any], CoopVec]:
    return (lambda x, y: function(y, x)) if reflected else (lambda x, y: function(x, y))


class CoopVec:
    """A vector for each lane, which `matvec` and the layers of a network take and return.

    The arguments are arrays, Python numbers and containers of them, flattened into components of one scalar
    type. Iterate over the vector, or pass it to an array class, to get the components back.
    """

    __class_getitem__ = classmethod(GenericAlias)  # type: ignore[var-annotated]
    __array_ufunc__ = None  # NumPy's numbers defer to the reflected operators

    type: Any  # the flat array class of the components
    # A list of handles once the vector has been used as a container, as callers may rebind them.
    _contents: Storage | list[Flat]

    def __init__(self, *args: Any) -> None:
        leaves = containers.flatten(args)[0]
        for leaf in leaves:
            if not isinstance(leaf, Flat) and category(type(leaf)) not in (bool, int, float):
                raise OperandError(
                    f"CoopVec(): expected arrays and numbers, not a {get_type_name(type(leaf))}."
                )
        classes = list(dict.fromkeys(type(leaf) for leaf in leaves if isinstance(leaf, Flat)))
        if not classes:
            raise OperandError("CoopVec(): at least one argument must be a JIT array.")
        self.type = join_classes(classes)
        self._hold(Components([get_admitted_node(self.type, leaf) for leaf in leaves]))
        check_width("CoopVec", len(leaves))

    @classmethod
    def of(cls, component_class: Any, storage: Storage) -> CoopVec:
        """The vector that holds `storage`."""
        self = object.__new__(cls)
        self.type = component_class
        self._hold(storage)
        return self

    def _hold(self, storage: Storage) -> None:
        self._contents = storage
        if storage.flags & TRACKED:
            tape.packed_arrays.add(self)

    @property
    def storage(self) -> Storage:
        """The nodes of the components."""
        contents = self._contents
        return Components([x.node for x in contents]) if isinstance(contents, list) else contents

    def unpack(self) -> list[Flat]:
        """The handles of the components, which the vector keeps from then on."""
        if not isinstance(self._contents, list):
            self._contents = list(self)
        return self._contents

    def __len__(self) -> int:
        return self.storage.width

    def __iter__(self) -> Iterator[Any]:
        storage = self.storage
        return iter([self.type.of(broadcast(x, storage.size)) for x in storage.components])

    def __repr__(self) -> str:
        return f"jitarrays.nn.CoopVec[{get_type_name(self.type)}, shape=({len(self)}, {self.storage.size})]"

    def __reduce__(self) -> tuple[Any, ...]:
        return CoopVec, tuple(self)

    def __neg__(self) -> CoopVec:
        return operators.negative(self)

    def __abs__(self) -> CoopVec:
        return operators.absolute(self)

    __add__, __radd__ = _make_binary_operator(operators.add), _make_binary_operator(operators.add, True)
    __sub__, __rsub__ = (
        _make_binary_operator(operators.subtract),
        _make_binary_operator(operators.subtract, True),
    )
    __mul__, __rmul__ = (
        _make_binary_operator(operators.multiply),
        _make_binary_operator(operators.multiply, True),
    )
    __truediv__, __rtruediv__ = (
        _make_binary_operator(operators.divide),
        _make_binary_operator(operators.divide, True),
    )


def check_width(name: str, width: int) -> None:
    """Refuse a vector that is empty, or too long for a local array."""
    if not 0 < width <= MAX_WIDTH:
        raise OperandError(f"{name}(): a vector must have 1 to {MAX_WIDTH} components, not {width}.")


def join_classes(classes: Sequence[Any]) -> Any:
    """The class for operands of these flat classes, which may differ only in whether they track gradients."""
    first = classes[0]
    for cls in classes:
        if cls.dtype is not first.dtype or cls.descriptor.backend != first.descriptor.backend:
            raise OperandError(
                "The operands must have one backend and one scalar type, but found "
                f"{get_type_name(first)} and {get_type_name(cls)}. Convert one, as with nn.cast() or nn.Cast."
            )
    return max(classes, key=lambda cls: cls.descriptor.ad)


def get_admitted_node(cls: Any, value: Any) -> Node:
    """The node of `value` as an operand of class `cls`, detached where gradients are suspended."""
    node = to_operand_node(cls, value)
    return cls.of(node).node if node.flags & TRACKED and not tape.is_unrestricted() else node


def apply_operator(
    operator: Operator,
    cls: Any,
    vectors: Sequence[CoopVec],
    values: Sequence[Node] = (),
    tables: Sequence[Node] = (),
) -> CoopVec:
    """The result of `operator`, with components of `cls`."""
    storages = [vector.storage for vector in vectors]
    if not cls.descriptor.ad or (tape.is_suspended() and not tape.is_selective()):
        storages = [storage.detach() for storage in storages]
    return CoopVec.of(cls, operator.apply(storages, values, tables))


def _identity(x: Node) -> Node:
    return x


@operation
def cast(vector: CoopVec, dtype: type, /) -> CoopVec:
    """`vector` with components of the array class `dtype`."""
    if not isinstance(vector, CoopVec) or not is_array_class(dtype):
        raise OperandError(f"Expected a CoopVec and an array class, not {type(vector)} and {dtype!r}.")
    cls = get_leaf_class(dtype)
    if not issubclass(cls, Flat) or cls.descriptor.backend != vector.type.descriptor.backend:
        raise OperandError(
            f"Cannot cast {get_type_name(vector.type)} to {get_type_name(dtype)}, on another backend."
        )
    if cls is vector.type:
        return vector
    return apply_operator(Formula(cls.dtype, len(vector), 1, _identity, (0,)), cls, [vector])


def _apply_function(function: Elementwise, *operands: Any) -> CoopVec:
    """`function` of each component. An operand that is a flat array or a number applies to all of them."""
    vectors = [x for x in operands if type(x) is CoopVec]
    forms: Any = tuple([(x.type, x.storage.width) if type(x) is CoopVec else (type(x), 0) for x in operands])
    operator, cls = _get_formula(function, forms)
    values = [get_admitted_node(cls, x) for x in operands if type(x) is not CoopVec]
    return apply_operator(operator, cls, vectors, values)


@lru_cache(1024)
def _get_formula(function: Elementwise, forms: tuple[tuple[Any, int], ...]) -> tuple[Formula, Any]:
    """The operator and the result class for operands of these (class, width), with width 0 for no vector."""
    widths = tuple(dict.fromkeys(width for _, width in forms if width))
    if len(widths) > 1:
        raise OperandError(f"The vectors have different widths, {widths}.")
    cls = join_classes([own for own, _ in forms if issubclass(own, Flat)])
    dtype = function.check(cls.descriptor)
    if function.masks or function.gives(dtype) is not dtype:
        raise OperandError("This operation does not take a CoopVec. Apply it to the components.")
    number_types = (bool, int, float) if dtype.is_float else (bool, int)
    for own, _ in forms:
        if not issubclass(own, Flat) and category(own) not in number_types:
            raise OperandError(f"Cannot combine a CoopVec of {dtype} with a {get_type_name(own)}.")
    vectors_first = sorted(range(len(forms)), key=lambda i: not forms[i][1])
    order = tuple(map(vectors_first.index, range(len(forms))))
    return Formula(dtype, widths[0], 1, function.formula, order), cls


def _find_implementation(function: Elementwise, classes: Sequence[type]) -> Any:
    return partial(_apply_function, function) if CoopVec in classes else None


def _accept_vectors(function: Elementwise) -> Elementwise:
    function.add_rule(function.arity, partial(_find_implementation, function))
    return function


def make_elementwise_function(name: str, formula: Callable[..., Node]) -> Elementwise:
    """The function that applies `formula` to vectors, tensors and arrays of floats."""
    return _accept_vectors(Elementwise(name, "", formula, "f"))


for _function in {
    x for x in (*vars(jitarrays).values(), *vars(operators).values()) if isinstance(x, Elementwise)
}:
    _accept_vectors(_function)


def _join_vector(cls: Any, key: None, items: list[Any]) -> CoopVec:
    vector = CoopVec(*items)
    if all(type(item) is vector.type for item in items):
        vector._contents = items
    return vector


containers.register(
    CoopVec, containers.Layout(lambda x: (x.unpack(), None), _join_vector, lambda _, i: f"[{i}]")
)
