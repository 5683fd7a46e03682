"""The capability table's examples of the areas that are built from other operations, for float dtypes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from codegen.ir.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, DType
from jitarrays import nn, quad, solvers
from jitarrays.arrays.base import class_of
from jitarrays.dda import integrate
from jitarrays.filters.separable import convolve
from jitarrays.numpy.contraction import einsum
from jitarrays.numpy.linalg.solves import solve
from jitarrays.operations import reductions
from jitarrays.random.generator import rng
from jitarrays.tensors.tensor import get_tensor_class
from jitarrays.testing.catalogue import Example, Samples
from jitarrays.textures.texture import Texture
from jitarrays.transforms import checkpoint, scan, vmap

_LANE_COUNT = 75  # two whole warps and a partial one
_WIDE_FLOATS = FLOAT32, FLOAT64
_FLOATS = FLOAT16, *_WIDE_FLOATS

COMPOSITES: dict[str, tuple[Example, tuple[DType, ...]]] = {}  # each with the dtypes that are listed


def _register(name: str, *dtypes: DType) -> Callable[[Example], Example]:
    def register(example: Example) -> Example:
        COMPOSITES[name] = example, dtypes
        return example

    return register


def _make_array(samples: Samples, size: int, seed: int = 0) -> Any:
    return samples.array(np.random.default_rng([seed, size]).uniform(0, 1, size))


def _make_tensor(samples: Samples, *shape: int) -> Any:
    """Values of both signs, so that a sum depends on which elements it pairs."""
    values = samples.array(np.random.default_rng(shape).uniform(-1, 1, shape).ravel())
    return get_tensor_class(values.descriptor)(values, shape=shape)


def _make_points(samples: Samples, seed: int = 0) -> Any:
    components = [_make_array(samples, _LANE_COUNT, 2 * seed + i) for i in range(2)]
    return class_of(components[0].descriptor._replace(shape=(2,)))(*components)


@_register("vmap", *_FLOATS)
def _map_rows(samples: Samples) -> Any:
    return [vmap(lambda row: row * reductions.max(row))(_make_tensor(samples, 9, size)) for size in (3, 70)]


@_register("scan", *_FLOATS)
def _scan_rows(samples: Samples) -> Any:
    def advance(carry: Any, row: Any) -> Any:
        return row + carry / reductions.max(abs(carry)), carry

    return scan(advance, _make_tensor(samples, 70), _make_tensor(samples, 4, 70))


@_register("checkpoint", *_FLOATS)
def _checkpoint_product(samples: Samples) -> Any:
    return checkpoint(lambda x: x * x[::-1])(_make_tensor(samples, _LANE_COUNT))


@_register("einsum", BFLOAT16, *_FLOATS)
def _contract_matrices(samples: Samples) -> Any:
    """Rows of whole vector accesses in both orientations, and a depth that tensor cores split."""
    wide, deep = _make_tensor(samples, 136, 24), _make_tensor(samples, 520, 16)
    return einsum("ik,jk->ij", wide, -wide), einsum("ki,kj->ij", deep, deep[::-1])


@_register("linalg (up to 8 x 8)", *_WIDE_FLOATS)
def _solve_small_systems(samples: Samples) -> Any:
    matrices = _make_tensor(samples, 9, 3, 3)
    return solve(matrices + type(matrices)(4 * np.eye(3)), _make_tensor(samples, 9, 3, 1))


@_register("solvers", *_WIDE_FLOATS)
def _solve_iteratively(samples: Samples) -> Any:
    return solvers.cg(lambda x: 3 * x + x[::-1], _make_tensor(samples, 12))


@_register("Texture", *_FLOATS)
def _look_up_texture(samples: Samples) -> Any:
    tensor = _make_tensor(samples, 5, 7, 2)
    return Texture.specialize(2, samples.dtype, tensor.descriptor)(tensor).eval(_make_points(samples))


@_register("convolve", *_FLOATS)
def _convolve_image(samples: Samples) -> Any:
    return convolve(_make_tensor(samples, 9, 13), "linear", 2)


@_register("dda", *_WIDE_FLOATS)
def _integrate_rays(samples: Samples) -> Any:
    origins, directions, limit = _make_points(samples), _make_points(samples, 1), samples.cls()(9)
    vector = type(origins)
    return integrate(origins, directions, limit, vector(0), vector(1), _make_tensor(samples, 3, 4))


@_register("quad", *_FLOATS)
def _integrate_square(samples: Samples) -> Any:
    nodes, weights = quad.gauss_legendre(samples.cls(), 5)
    return reductions.sum(nodes * nodes * weights)


@_register("nn", BFLOAT16, *_FLOATS)
def _apply_layers(samples: Samples) -> Any:
    """The rows of the first matrix are whole vector accesses, and those of the second are not."""
    vector = nn.CoopVec(*(_make_array(samples, _LANE_COUNT, seed) for seed in range(20)))
    for shape in (19, 20), (3, 19):
        weights, bias = nn.view(_make_tensor(samples, *shape)), nn.view(_make_tensor(samples, shape[0]))
        vector = nn.matvec(weights, vector, bias)
    return list(vector)


@_register("hashgrid", *_FLOATS)
def _encode_points(samples: Samples) -> Any:
    grid = nn.HashGridEncoding(samples.cls(), 2, n_levels=2, hashmap_size=64, init_scale=1)
    return grid(_make_points(samples))


@_register("Generator", *_WIDE_FLOATS)
def _draw_samples(samples: Samples) -> Any:
    generator, cls = rng(seed=1), samples.cls()
    return generator.normal(cls, _LANE_COUNT), generator.gamma(cls, _LANE_COUNT, 2.5)
