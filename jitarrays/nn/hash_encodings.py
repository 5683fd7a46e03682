"""Multiresolution hash encodings: trainable features on lattices, interpolated at a position."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable
from functools import reduce
from typing import Any, ClassVar, NamedTuple

from codegen.ir.dtypes import FLOAT32, FLOAT64, UINT32
from codegen.ir.node import MAX_SIZE
from jitarrays.arrays import containers
from jitarrays.arrays.access import to_mask_node, to_operand_node
from jitarrays.arrays.base import ArrayBase, Flat, class_of, get_retyped_class, is_array_class
from jitarrays.arrays.descriptor import DYNAMIC, VECTOR
from jitarrays.arrays.errors import OperandError, get_type_name
from jitarrays.nn.lattices import CubicLattice, Lattice, Level, SimplexLattice
from jitarrays.nn.layers import apply_to_columns
from jitarrays.nn.modules import Module
from jitarrays.nn.storage import get_index
from jitarrays.nn.vectors import CoopVec, apply_operator, get_admitted_node
from jitarrays.nn.views import view
from jitarrays.random.generator import Generator
from jitarrays.random.generator import rng as make_generator


class HashEncoding:
    """`n_levels` lattices over the unit cube, with `n_features_per_level` trainable features at each vertex.

    Level `i` has `base_resolution * per_level_scale**i` vertices along each axis. If that is more than
    `hashmap_size` in all, vertices share features by a hash. `align_corners` puts the outermost vertices on
    the border of the cube, except in a grid with `torchngp_compat`. `smooth_weight_gradients` adds
    `smooth_weight_lambda` times the slope of a cosine ramp to the slope of each interpolation weight.
    Features start uniform in [-init_scale, init_scale].
    """

    lattice_class: ClassVar[type[Lattice]]
    max_dimension: ClassVar[int]

    def __init__(
        self,
        dtype: Any,
        dimension: int,
        *,
        n_levels: int = 16,
        n_features_per_level: int = 2,
        hashmap_size: int = 1 << 19,
        base_resolution: int = 16,
        per_level_scale: float = 2,
        align_corners: bool = False,
        torchngp_compat: bool = False,
        smooth_weight_gradients: bool = False,
        smooth_weight_lambda: float = 1.0,
        init_scale: float = 1e-4,
        rng: Generator | None = None,
    ) -> None:
        name = type(self).__name__
        if not is_array_class(dtype) or not dtype.descriptor.is_jit or not dtype.dtype.is_float:
            raise OperandError(f"{name}(): dtype must be a JIT array class of floats, not {dtype!r}.")
        for parameter, value, limit in (
            ("dimension", dimension, self.max_dimension),
            ("n_levels", n_levels, 256),
            ("n_features_per_level", n_features_per_level, 256),
            ("hashmap_size", hashmap_size, 2**31),
            ("base_resolution", base_resolution, 2**31),
        ):
            if not 1 <= operator.index(value) <= limit:
                raise OperandError(f"{name}(): {parameter} must be from 1 to {limit}, not {value}.")
        if not 0 < per_level_scale < math.inf or (n_levels - 1) * math.log2(per_level_scale) > 64:
            raise OperandError(
                f"{name}(): per_level_scale={per_level_scale} must be positive, and its power for the "
                f"last of {n_levels} levels at most 2**64."
            )
        dimension, hashmap_size, n_features_per_level = map(
            int, (dimension, hashmap_size, n_features_per_level)
        )
        levels, offset = [], 0
        for level_index in range(n_levels):
            scale = 2 ** (level_index * math.log2(per_level_scale)) * base_resolution - 1
            resolution = math.ceil(scale) + 1
            size = min(
                -(-(resolution**dimension) // n_features_per_level) * n_features_per_level, hashmap_size
            )
            levels.append(Level(scale, resolution, offset, size))
            offset += size
        if offset * n_features_per_level > min(MAX_SIZE, 2**31):
            raise OperandError(
                f"{name}(): {offset * n_features_per_level} parameters exceed the limit of 2**31."
            )
        self._options = _Options(
            class_of(dtype.descriptor._replace(kind=VECTOR, shape=())),
            dimension,
            hashmap_size,
            int(n_levels),
            n_features_per_level,
            int(base_resolution),
            float(per_level_scale),
            bool(align_corners),
            bool(torchngp_compat),
            bool(smooth_weight_gradients),
            float(smooth_weight_lambda),
            float(init_scale),
            tuple(levels),
        )
        generator = make_generator(seed=0) if rng is None else rng
        self.data = generator.uniform(self.dtype, self.n_params, -init_scale, init_scale)

    def __getattr__(self, name: str) -> Any:
        if name not in _Options._fields:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return getattr(self._options, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _Options._fields:
            raise AttributeError(f"{name!r} is fixed when a {type(self).__name__} is constructed.")
        super().__setattr__(name, value)

    @property
    def params(self) -> Any:
        """The features of all vertices, as a flat array."""
        return self.data

    @property
    def n_params(self) -> int:
        """The length of `params`."""
        return self.level_offset(self.n_levels) * self.n_features_per_level

    @property
    def n_output_features(self) -> int:
        """The number of components of a result."""
        return self.n_levels * self.n_features_per_level

    def level_offset(self, level_i: int) -> int:
        """The number of vertices stored for the levels below `level_i`."""
        if not 0 <= level_i <= self.n_levels:
            raise IndexError(f"level_i must be from 0 to {self.n_levels}, not {level_i}.")
        return sum(level.size for level in self.levels[:level_i])

    def set_params(self, values: Any) -> None:
        """Assign `values`, converted to `dtype`, to `params`."""
        self.data.assign(self._check_table(self.dtype(values)))

    def _check_table(self, table: Any) -> Any:
        if not isinstance(table, Flat) or table.shape != (self.n_params,):
            found = f"{get_type_name(type(table))} of shape {getattr(table, 'shape', None)}"
            raise OperandError(
                f"The parameters must be a flat array of shape ({self.n_params},), not a {found}."
            )
        return table

    def hash(self, key: Iterable[Any]) -> Any:
        """The 32-bit hash of the integer coordinates of a vertex."""
        cls, lattice = get_retyped_class(self.dtype, UINT32), self.lattice_class
        pairs = zip(key, lattice.get_multipliers(self.dimension), strict=False)
        return cls.of(
            reduce(lattice.combine_hashes, [to_operand_node(cls, x) * get_index(m) for x, m in pairs])
        )

    def __call__(self, p: Iterable[Any], active: Any = True) -> Any:
        """The features of all levels at the position `p`, and 0 where `active` is false."""
        features = self.encode(p, active)
        return class_of(features.type.descriptor.with_shape((DYNAMIC,))).of(list(features))

    def encode(self, p: Iterable[Any], active: Any = True) -> CoopVec:
        """As calling the encoding, but the result is a `CoopVec`."""
        options, table = self._options, self._check_table(self.data)
        coordinates = [p] if isinstance(p, Flat) else list(p)
        if len(coordinates) != options.dimension:
            raise OperandError(
                f"{type(self).__name__}: expected a position of shape ({options.dimension},), "
                f"not ({len(coordinates)},)."
            )
        arrays = [x for x in (table, *coordinates) if isinstance(x, ArrayBase)]
        descriptor = table.descriptor._replace(ad=any(x.descriptor.ad for x in arrays))
        dtype = FLOAT64 if any(x.dtype is FLOAT64 for x in arrays) else FLOAT32
        coordinate_class = class_of(descriptor.with_dtype(dtype))
        is_aligned = options.align_corners and not (
            options.torchngp_compat and isinstance(self, HashGridEncoding)
        )
        lattice = self.lattice_class(
            table.dtype,
            self.n_output_features,
            options.n_features_per_level,
            options.levels,
            options.hashmap_size,
            0.0 if is_aligned else 0.5,
            options.smooth_weight_lambda if options.smooth_weight_gradients else 0.0,
        )
        values = [*(get_admitted_node(coordinate_class, x) for x in coordinates), to_mask_node(table, active)]
        return apply_operator(lattice, class_of(descriptor), (), values, [view(table).get_table()])

    def __repr__(self) -> str:
        options = "".join(f"\n    {name}={getattr(self, name)!r}," for name in _Options._fields[:-1])
        return f"{type(self).__name__}({options}\n)"


class _Options(NamedTuple):
    dtype: Any
    dimension: int
    hashmap_size: int
    n_levels: int
    n_features_per_level: int
    base_resolution: int
    per_level_scale: float
    align_corners: bool
    torchngp_compat: bool
    smooth_weight_gradients: bool
    smooth_weight_lambda: float
    init_scale: float
    levels: tuple[Level, ...]


def _join_encoding(cls: Any, options: _Options, children: list[Any]) -> HashEncoding:
    encoding = object.__new__(cls)
    encoding._options, (encoding.data,) = options, children
    return encoding


containers.register(
    HashEncoding, containers.Layout(lambda x: ([x.data], x._options), _join_encoding, lambda *_: ".data")
)


class HashGridEncoding(HashEncoding):
    """A `HashEncoding` that interpolates multilinearly between the 2**dimension corners of a cell."""

    lattice_class, max_dimension = CubicLattice, len(CubicLattice.PRIMES)


class PermutoEncoding(HashEncoding):
    """A `HashEncoding` that interpolates between the `dimension + 1` vertices of a simplex."""

    lattice_class, max_dimension = SimplexLattice, 32


class HashEncodingLayer(Module):
    """A `HashEncoding` as a layer. Its parameters are neither packed nor among the keys of a network."""

    def __init__(self, encoding: HashEncoding) -> None:
        if not isinstance(encoding, HashEncoding):
            raise OperandError(f"HashEncodingLayer(): expected a HashEncoding, not {encoding!r}.")
        self.encoding = encoding

    @property
    def data(self) -> Any:
        """The parameters of the encoding."""
        return self.encoding.data

    def _alloc(self, dtype: Any, size: int, rng: Generator, /) -> tuple[Module, int]:
        if size not in (-1, self.encoding.dimension):
            raise OperandError(
                f"The encoding takes shape ({self.encoding.dimension},), but the input has shape ({size},)."
            )
        return self, self.encoding.n_output_features

    def _map_parameters(self, function: Any) -> HashEncodingLayer:
        return self

    def __call__(self, arg: Any, /) -> Any:
        return apply_to_columns(self, self.encoding.encode, arg)

    def __repr__(self) -> str:
        return repr(self.encoding)
