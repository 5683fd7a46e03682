"""Chunks on Dask's threads, and on worker processes that listen on loopback only."""

import os
import signal
import time

import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster

import jitarrays as dr

ad = dr.llvm.ad
X = np.linspace(-1, 1, 1003, dtype=np.float32)
Y = np.sin(3 * X)


def fitting():
    """The loss is made here, so that it travels by value as a notebook's would."""

    def loss(parameters, x, y, *, weight):
        return (
            weight
            * (parameters["line"].x * x + parameters["line"].y + parameters["curve"][0] * x * x - y) ** 2
        )

    parameters = {"line": ad.Array2f(2, 0.5), "curve": ad.TensorXf([0.25, 7]), "name": "fit"}
    return dr.dask.value_and_grad(loss), parameters


def fitted(chunks=100):
    function, parameters = fitting()
    value, gradient = function(parameters, da.from_array(X, chunks), da.from_array(Y, 333), weight=0.5)
    assert (type(value), type(gradient["line"]), gradient["curve"].shape) == (ad.Float, ad.Array2f, (2,))
    return [value[0], *gradient["line"].numpy().ravel(), *gradient["curve"]]


def test_loss_and_gradients():
    x = X.astype(float)
    residual = 2 * x + 0.5 + 0.25 * x * x - Y
    expected = [residual @ residual / 2, residual @ x, residual.sum(), residual @ x**2, 0]
    for chunks in 100, ((1, 0, 1002),):
        np.testing.assert_allclose(fitted(chunks), expected, 1e-5)


def test_map_blocks(launches):
    x, image = da.from_array(X, 100), da.from_array(np.outer(X, [1, 2, 3, 4]), (400, 2))

    def function(x, image, scale):
        scale *= 2
        return {
            "flat": dr.sin(x) * scale > 0,
            "vector": ad.Array2f(x, 1),
            "rows": image - image.mean(1, keepdims=True),
        }

    found = dr.dask.map_blocks(function, x, image, scale=ad.Float(2))
    assert launches.kernels == 0
    expected = {
        "flat": np.sin(X) > 0,
        "vector": np.stack([X, X**0]),
        "rows": np.outer(X, [-1.5, -0.5, 0.5, 1.5]),
    }
    for name, array in found.items():
        assert (array.shape, array.dtype) == (expected[name].shape, expected[name].dtype)
        np.testing.assert_allclose(array.compute(), expected[name], atol=1e-12)


def test_errors():
    x = da.from_array(X, 100)
    for args in (X,), (x, x[1:]), (x[x > 0],):
        with pytest.raises(ValueError, match="one known length"):
            dr.dask.map_blocks(dr.sin, *args)
    with pytest.raises(ValueError, match="one result for each row"):
        dr.dask.map_blocks(dr.sum, x).compute()
    with pytest.raises(ValueError, match="no float array"):
        dr.dask.value_and_grad(dr.power)(2.0, x)


@pytest.mark.parametrize(
    "loss",
    [
        lambda p, x: dr.mean((p * x - 1) ** 2),
        lambda p, x: dr.sum((p * x) ** 2) + 0.01 * p * p,
        lambda p, x: dr.sqrt(dr.sum((p * x) ** 2)),
        lambda p, x: dr.max(p * x * x),
        lambda p, x: (p * x - dr.mean(x)) ** 2,
        lambda p, x: p * x * x / len(x),
        lambda p, x: p * dr.cumsum(x),
        lambda p, x: p * x * dr.arange(ad.Float, len(x)),
        lambda p, x: dr.mean(dr.maximum(0.1 - abs(p * x - 1), 0)),  # which is 0 on most rows
        lambda p, x: dr.mean((p - 2) * x * x),  # whose value is 0 on any rows
    ],
)
def test_loss_that_depends_on_the_chunks_is_rejected(loss):
    function = dr.dask.value_and_grad(loss)
    with pytest.raises(ValueError, match="would depend on the chunks"):
        function(ad.Float(2), da.from_array(X, 400))
    assert dr.allclose(
        function(ad.Float(2), da.from_array(X, -1))[0], dr.sum(loss(ad.Float(2), ad.Float(X))), 1e-3, 1e-3
    )


def test_exact_fit_is_not_mistaken_for_a_dependence_on_the_chunks():
    random = np.random.default_rng(0)
    function = dr.dask.value_and_grad(lambda w, x, y: ((x @ w).array - y) ** 2)
    for _ in range(10):
        features, weights = random.normal(size=(40, 33)).astype("f"), random.normal(size=33).astype("f")
        arrays = da.from_array(features, 20), da.from_array(features @ weights, 20)
        assert function(ad.TensorXf(weights), *arrays)[0][0] < 1e-8


def test_all_components_of_a_loss_are_summed():
    function = dr.dask.value_and_grad(lambda p, x: ad.Array2f(p * x, p))
    value, gradient = function(ad.Float(2), da.ones(10, chunks=4, dtype="f"))
    assert (value[0], gradient[0]) == (40, 20)


def add_noise(x, rng):
    """Draws per row in three forms, and one draw that all rows share, as large as one of the chunks."""
    row_count = len(x)
    offset = dr.sum(rng.normal(ad.Float, 4))
    per_row = rng.normal(ad.TensorXf, (row_count, 3)).sum(1).array + ad.PCG32(row_count).next_float32()
    return x + offset + per_row + rng.random(ad.Array2f, row_count).y


@pytest.mark.parametrize("chunks", [4, ((1, 2, 3, 4),)])
def test_noise_equals_that_of_the_whole_array(chunks):
    rng, expected_rng, x = dr.rng(3), dr.rng(3), da.zeros(10, chunks=chunks, dtype="f")
    expected = add_noise(dr.zeros(ad.Float, 10), expected_rng)
    np.testing.assert_allclose(dr.dask.map_blocks(add_noise, x, rng).compute(), expected, 1e-6)
    value, _ = dr.dask.value_and_grad(lambda p, x, rng: p * add_noise(x, rng) ** 2)(ad.Float(1), x, rng)
    assert dr.allclose(value, dr.sum(add_noise(dr.zeros(ad.Float, 10), expected_rng) ** 2))


def test_numpy_generator_gives_each_chunk_its_own_stream():
    noise = dr.dask.map_blocks(
        lambda x, rng: x + rng.random(len(x)), da.zeros(6, chunks=2), np.random.default_rng(0)
    )
    assert len(set(noise.compute())) == 6
    np.testing.assert_array_equal(noise.compute(), noise.compute())


def test_masked_chunk_is_rejected():
    with pytest.raises(ValueError, match="masked"):
        dr.dask.map_blocks(dr.sin, da.ma.masked_less(da.from_array(X, 400), 0)).compute()


@pytest.fixture(scope="module")
def client():
    options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    }
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            silence_logs=50,
            worker_dashboard_address="127.0.0.1:0",
            **options,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def on_cluster(client, function):
    import dask

    with dask.config.set(scheduler=client):
        return function()


def test_workers_compile_once_keep_to_their_cores_and_agree_with_one_process(client):
    def listen():
        from codegen.runtime import history

        history.records = records = []
        history.listeners.append(
            lambda launch: records.append((launch.compile_seconds is not None, dr.thread_count()))
        )

    def report():
        from codegen.runtime import history

        return history.records

    client.run(listen)
    mapped = dr.dask.map_blocks(lambda x: dr.exp(x) * 2, da.from_array(X, 50))
    np.testing.assert_array_equal(on_cluster(client, mapped.compute), dr.exp(ad.Float(X)) * 2)
    records = client.run(report).values()
    assert sum(map(len, records)) == 21
    for launches in filter(None, records):
        assert sum(compiled for compiled, _ in launches) == 1 and {threads for _, threads in launches} == {1}
    assert on_cluster(client, fitted) == fitted()


def test_the_answer_survives_the_death_of_a_worker(client, tmp_path):
    workers, marker = set(client.run(os.getpid).values()), tmp_path / "killed"

    def dying(block, block_id):
        """The worker that meets the middle chunk first is killed, with the results that it holds."""
        if block_id == (5,) and os.getpid() in workers and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
            time.sleep(10)
        return block

    function, parameters = fitting()
    x = da.from_array(X, 100).map_blocks(dying, meta=X[:0])
    value, gradient = on_cluster(client, lambda: function(parameters, x, da.from_array(Y, 333), weight=0.5))
    assert marker.exists()
    assert [value[0], *gradient["line"].numpy().ravel(), *gradient["curve"]] == fitted()
