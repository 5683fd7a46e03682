"""Half-precision products and layers on tensor cores. Small integers make every order of summation exact."""

import itertools
import os
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import jitarrays as dr
from codegen.cuda import tensor_cores
from codegen.cuda.backend import GPU
from codegen.cuda.device import get_device as get_device
from codegen.ir.dtypes import BFLOAT16, FLOAT16, FLOAT32
from codegen.ir.ops import cast
from codegen.library.matmul import Matmul, MatmulShape
from codegen.passes.simplify import simplify
from codegen.runtime.evaluate import clear_plans
from jitarrays import nn
from jitarrays.cuda.ad import BFloat16, Float, Float16, TensorXf, TensorXf16, UInt32
from tests import mock_cuda
from tests.codegen.support import assert_matches_reference, draw_integers, evaluate_node, make_array

TRANSPOSITIONS = list(itertools.product([False, True], repeat=2))


@pytest.fixture(autouse=True)
def _enable_tensor_cores(gpu, monkeypatch):
    if get_device().capability < tensor_cores.MIN_CAPABILITY:
        pytest.skip("this GPU has no tensor cores of shape m16n8k16")
    monkeypatch.setattr(GPU, "rule", tensor_cores.simplify_for_tensor_cores)


def count_tensor_core_launches(launches):
    return sum(
        "mma.sync" in x.executable.source if x.executable else type(x.work) is tensor_cores.HalfMatmul
        for x in launches
    )


def create_integers(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).integers(-3, 4, shape).astype(np.float32)


def create_product(shape, transpositions=(False, False), dtypes=(FLOAT16, FLOAT16)):
    batch, rows, k_size, columns = shape
    a = draw_integers(batch * rows * k_size, 50, dtypes[0])
    b = draw_integers(batch * k_size * columns, 50, dtypes[1], seed=1)
    return Matmul(*transpositions).make_node(cast(a, FLOAT32), cast(b, FLOAT32), MatmulShape(*shape))


@pytest.mark.parametrize("transpositions", TRANSPOSITIONS, ids=str)
@pytest.mark.parametrize(
    "shape", [(2, 136, 40, 144), (1, 131, 35, 77), (2, 9, 600, 16), (9, 3, 5, 2)], ids=str
)
def test_products_aligned_ragged_split_and_tiny(shape, transpositions, launches):
    assert_matches_reference(create_product(shape, transpositions))
    assert count_tensor_core_launches(launches) == len(launches) == 1


def test_bfloat16_products(launches):
    assert_matches_reference(create_product((1, 24, 40, 17), dtypes=(BFLOAT16, BFLOAT16)))
    assert count_tensor_core_launches(launches) == 1


@pytest.mark.parametrize("other", [FLOAT32, BFLOAT16], ids=str)
def test_operands_of_different_types_are_not_narrowed(other, launches):
    assert_matches_reference(create_product((1, 24, 40, 17), dtypes=(FLOAT16, other)))
    assert count_tensor_core_launches(launches) == 0


def test_an_infinity_stays_in_its_row_and_column():
    a, b = np.ones((20, 17), np.float16), np.ones((17, 20), np.float16)
    a[19, 16] = b[16, 19] = np.inf
    assert_matches_reference(
        Matmul().make_node(make_array(a.ravel()), make_array(b.ravel()), MatmulShape(1, 20, 17, 20))
    )


@pytest.mark.parametrize("dtype", [FLOAT16, FLOAT32], ids=str)
@pytest.mark.parametrize("shape", [(2, 9, 21, 12), (1, 1, 5, 3), (1, 700, 2, 1)], ids=str)
def test_a_weight_gradient_skips_the_lanes_whose_cotangent_is_zero(shape, dtype):
    batch, rows, k_size, columns = shape
    a, b = create_integers(batch, rows, k_size), create_integers(batch, columns, k_size)
    a[-1, :, 1] = 0
    expected = a @ b.mT
    b[-1, :, 1] = np.nan
    operands = (cast(make_array(x.ravel(), dtype), FLOAT32) for x in (a, b))
    result = Matmul(False, True, skips_zero_lanes=True).make_node(*operands, MatmulShape(*shape))
    assert np.array_equal(evaluate_node(result), expected.ravel())


def test_a_product_and_its_gradients_use_tensor_cores(launches):
    a, b, cotangent = create_integers(20, 24), create_integers(24, 30), create_integers(20, 30)
    tensors = TensorXf16(a), TensorXf16(b)
    dr.enable_grad(tensors)
    product = tensors[0] @ tensors[1]
    assert np.array_equal(product.numpy(), a @ b)
    dr.backward(dr.sum(product * TensorXf16(cotangent), axis=None))
    dr.eval(gradients := dr.grad(tensors))
    assert np.array_equal(gradients[0].numpy(), cotangent @ b.T)
    assert np.array_equal(gradients[1].numpy(), a.T @ cotangent)
    assert count_tensor_core_launches(launches) == 3


def test_the_rule_is_part_of_a_plans_key(launches, monkeypatch):
    for rule in [simplify, tensor_cores.simplify_for_tensor_cores] * 2:
        monkeypatch.setattr(GPU, "rule", rule)
        launches.clear()
        assert_matches_reference(create_product((1, 24, 40, 17)))
        assert count_tensor_core_launches(launches) == (rule is not simplify)


def apply_layer(weights, x, bias=None, cls=Float16, weight_class=None, transpose=False):
    tensor = dr.tensor_t(weight_class or cls)
    matrix = nn.view(tensor(weights.T.copy() if transpose else weights))
    vector = nn.CoopVec(*map(cls, x))
    result = nn.matvec(matrix, vector, None if bias is None else nn.view(tensor(bias)), transpose=transpose)
    dr.eval(components := [Float(component) for component in result])
    return np.array([component.numpy() for component in components])


def test_older_gpus_take_the_plain_form(mock_driver, launches, monkeypatch):
    monkeypatch.setattr(get_device(), "capability", (7, 5))
    mock_driver.capability = (7, 5)
    clear_plans()
    assert_matches_reference(create_product((1, 24, 40, 17)))
    weights, x = create_integers(5, 7), create_integers(7, 40)
    assert np.array_equal(apply_layer(weights, x), weights @ x)
    clear_plans()
    assert count_tensor_core_launches(launches) == 0


@pytest.mark.parametrize(
    ("width", "input_width", "cls", "transpose"),
    [(16, 32, Float16, False), (11, 21, Float16, False), (3, 20, Float16, True), (9, 4, BFloat16, False)],
)
def test_a_layer_in_whole_and_partial_warps(width, input_width, cls, transpose, launches):
    weights, x = create_integers(width, input_width), create_integers(input_width, 75, seed=1)
    bias = create_integers(width)
    assert np.array_equal(
        apply_layer(weights, x, bias, cls, transpose=transpose), weights @ x + bias[:, None]
    )
    assert count_tensor_core_launches(launches) == 1


@pytest.mark.parametrize("cls", [Float16, BFloat16])
def test_a_layer_rounds_once_and_keeps_a_nan_in_its_lane(cls):
    weights, x = create_integers(8, 5) * 37, create_integers(5, 40, seed=1) * 11
    x[4, [3, 39]] = np.nan
    expected = (weights @ x).astype(np.float16 if cls is Float16 else ml_dtypes.bfloat16)
    np.testing.assert_array_equal(apply_layer(weights, x, cls=cls), expected.astype(np.float32))


def test_float32_weights_keep_their_precision(launches):
    weights, x = np.float32([[1 + 2**-12, -1]]), np.ones((2, 32))
    assert set(apply_layer(weights, x, weight_class=Float).flat) == {2**-12}
    assert count_tensor_core_launches(launches) == 0


def test_a_layer_in_a_divergent_loop(launches):
    weights = np.eye(4, dtype=np.float32)[[1, 2, 3, 0]] * [1, -1, 2, 1]
    x, counts = create_integers(4, 64), np.arange(64) % 3 + 1
    matrix = nn.view(TensorXf16(weights))
    state = UInt32(counts), nn.CoopVec(*map(Float16, x))
    _, vector = dr.while_loop(state, lambda count, _: count > 0, lambda count, x: (count - 1, matrix @ x))
    dr.eval(components := list(vector))
    expected = [np.linalg.matrix_power(weights, count) @ x[:, lane] for lane, count in enumerate(counts)]
    assert np.array_equal([component.numpy() for component in components], np.transpose(expected))
    assert count_tensor_core_launches(launches) == 1


def create_network(width):
    layers = [nn.Linear(-1, width), nn.ReLU(), nn.Linear(-1, width), nn.ReLU(), nn.Linear(-1, 8)]
    return nn.pack(nn.Sequential(*layers).alloc(TensorXf16, 8), layout="training")


def test_a_network_is_one_kernel_and_trains_with_products(launches, monkeypatch):
    def run_network():
        network, x = create_network(16), nn.CoopVec(*map(Float16, create_integers(8, 70)))
        dr.eval(network["weights"])
        launches.clear()
        dr.eval(output := Float(sum(network(x))))
        counts = [len(launches), count_tensor_core_launches(launches)]
        dr.enable_grad(network)
        dr.backward(dr.sum(Float(sum(network(x)))))
        gradient = network["weights"].grad.numpy()
        return output.numpy(), gradient, [*counts, count_tensor_core_launches(launches)]

    *results, counts = run_network()
    assert counts[:2] == [1, 1] and counts[2] >= 6
    monkeypatch.setattr(GPU, "rule", simplify)
    for result, expected in zip(results, run_network(), strict=False):
        np.testing.assert_allclose(result, expected, atol=4e-3 * abs(expected).max())


def test_the_kernels_do_not_spill():
    network = create_network(64)
    dr.eval(network["weights"])
    sources = dr.kernel_source(sum(network(nn.CoopVec([dr.arange(Float16, 9)] * 8))), language="ptx")
    assert "mma.sync" in sources[-1]
    operands = (tensor_cores.Operand(name, name == "a", True) for name in "ab")
    try:
        assembly = mock_cuda.assemble(
            mock_cuda.merge_modules([*sources, tensor_cores.render_product(FLOAT16, *operands)])
        )
    except mock_cuda.Unavailable as reason:
        pytest.skip(str(reason))
    assert assembly.spill_bytes == 0


def test_a_frozen_product_is_part_of_a_graph(gpu):
    frozen = dr.freeze(lambda x: TensorXf(x @ x.T @ x))
    for seed in range(5):
        data = np.sign(create_integers(12, 20, seed=seed))
        assert np.array_equal(frozen(TensorXf16(data)).numpy(), data @ data.T @ data)
    assert not gpu or gpu.calls["cuGraphLaunch"] >= 2


@pytest.mark.parametrize(
    ("setting", "expected"), [("", "simplify\n"), ("1", "_tensor_cores\n"), ("no", "0 or 1")]
)
def test_the_environment_variable_selects_the_rule(setting, expected):
    command = [sys.executable, "-c", "from codegen.cuda.backend import GPU; print(GPU.rule.__name__)"]
    environment = os.environ | {"JITARRAYS_TENSOR_CORES": setting}
    result = subprocess.run(
        command, capture_output=True, text=True, env=environment, cwd=Path(__file__).parents[3]
    )
    assert expected in result.stdout + result.stderr
