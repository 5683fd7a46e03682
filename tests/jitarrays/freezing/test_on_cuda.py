"""On CUDA a replay does not wait, so a bad index raises where a result that depends on it is read."""

import copy
import gc
import pickle
import threading

import numpy as np
import pytest

import jitarrays as dr
from codegen.cuda import status, tracker
from codegen.cuda.body import Body
from jitarrays.cuda.ad import Float, Int, TensorXf, UInt32

FAULT = r"test_on_cuda\.py.*index 7 is out of range for size 4"


@pytest.fixture(autouse=True)
def _loops_poll_often(gpu, monkeypatch):
    monkeypatch.setattr(Body, "poll_interval", 300)


@pytest.fixture
def hold(mock_driver):
    """Keeps the GPU from starting anything, until the function that it gives is called."""
    gate = threading.Event()

    def close():
        mock_driver.background = True
        mock_driver.worker.submit(gate.wait, 20)
        return gate.set

    yield close
    gate.set()


def table():
    return Float(10, 20, 30, 40)


@dr.freeze
def lookup(x, i):
    return dr.gather(Float, x, i)


def create_poisoned():
    """What a replay has gathered at a bad index. Nothing has waited since."""
    lookup(table(), UInt32(0, 1, 2))
    return lookup(table(), UInt32(3, 7, 0))


def count_up(x):
    """Never ends on a zero."""
    return dr.while_loop((x,), lambda x: x < 100, lambda x: (x * 2,))[0]


def walk(x, i):
    def step(k, total):
        return k + 1, total + dr.gather(Float, x, k)

    return dr.while_loop((UInt32(0), Float(0)), lambda k, total: k <= i, step)[1]


def scattered(x, i):
    result = dr.zeros(Float, dr.width(x))
    dr.scatter_add(result, 1, i)
    return result


def trained(function):
    opt = dr.opt.Adam(0.1, {"w": table()})

    def step(x, i):
        dr.backward(dr.mean(dr.square(function(opt["w"], i) - dr.gather(Float, x, i) / 2)))
        opt.step()
        return dr.detach(opt["w"])

    return step


def many_numbers(x, i):
    y = dr.cuda.Float64(dr.gather(Float, x, i))
    for k in range(520):
        y = y + k / 7
    return y


PROGRAMS = {
    "arithmetic": lambda: lambda x, i: dr.cumsum(x) * dr.sum(x) + Float(4, 3, 2, 1),
    "gather": lambda: lambda x, i: x[i],
    "scatter": lambda: scattered,
    "loop": lambda: lambda x, i: count_up(walk(x, i)),
    "optimiser": lambda: trained(lambda w, i: w[i]),
    "library_calls": lambda: trained(lambda w, i: dr.prefix_reduce(dr.ReduceOp.Mul, dr.sort(w) / 20)[i]),
    "parameters in memory": lambda: many_numbers,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_replay_makes_no_synchronising_call(mock_driver, name):
    plain, frozen, x, i = PROGRAMS[name](), dr.freeze(PROGRAMS[name]()), table(), UInt32(3, 0, 3)
    for _ in range(2):
        frozen(x, i)
    recordings = frozen.n_recordings
    mock_driver.calls.clear()
    found = [frozen(x, i) for _ in range(3)][-1]
    assert mock_driver.calls["cuLaunchKernel"] + mock_driver.calls["cuGraphLaunch"] >= 3
    assert frozen.n_recordings == recordings
    assert mock_driver.synchronisations == 0
    np.testing.assert_allclose(found.numpy(), [plain(x, i) for _ in range(5)][-1].numpy(), rtol=1e-6)


def test_nor_does_evaluating_its_arguments(mock_driver):
    x, good, bad = table(), UInt32(3, 2, 1), UInt32(3, 7, 1)
    lookup(x[good], good - 1)
    mock_driver.calls.clear()
    found = lookup(x[good], good - 1)
    assert mock_driver.synchronisations == 0 and found.tolist() == [20, 30, 40]
    found = lookup(x[bad], good - 1)
    with pytest.raises(IndexError, match=FAULT):
        found.numpy()


def test_a_size_that_depends_on_data_takes_one_wait(mock_driver):
    frozen, x = dr.freeze(lambda x: dr.compress(x > 25)), table()
    frozen(x)
    mock_driver.calls.clear()
    found = frozen(x)
    assert mock_driver.synchronisations == 1 and found.tolist() == [2, 3]


def written_with(y):
    target = dr.zeros(Float, 10_000)
    dr.eval(target)
    dr.scatter(target, y, UInt32(0, 1, 2))
    return target[9_999]


READS = {
    "numpy": lambda y: y.numpy(),
    "entry": lambda y: y[0],
    "str": str,
    "print": lambda y: dr.print("{}", y) or dr.eval(),
    "pickle": pickle.dumps,
    "copy": lambda y: copy.deepcopy(y).numpy(),
    "cpu": lambda y: dr.llvm.Float(y).numpy(),
    "dlpack": lambda y: y.__dlpack__(),
    "dlpack to the host": lambda y: y.__dlpack__(dl_device=(1, 0)),
    "array interface": lambda y: y.__cuda_array_interface__,
    "kernel": lambda y: (y + 1).numpy(),
    "reduction": lambda y: bool(dr.any(y > 0)),
    "as an index": lambda y: table()[UInt32(y) - 1].numpy(),
    "scan": lambda y: dr.cumsum(y).numpy(),
    "compress": lambda y: len(dr.compress(y > 0)),
    "sort": lambda y: dr.sort(y).numpy(),
    "product": lambda y: (TensorXf(y, (3, 1)) @ TensorXf(table(), (1, 4))).numpy(),
    "scattered": written_with,
    "scattered to": lambda y: dr.scatter(y, 5, UInt32(1)) or y[1],
    "replay": lambda y: lookup(y, UInt32(0, 0)).numpy(),
    "loop": lambda y: count_up(y).numpy(),
}


@pytest.mark.parametrize("route", READS)
def test_a_poisoned_array_cannot_be_read(route):
    y = create_poisoned()
    for _ in range(2):  # while its error is pending, and once the fault is known
        with pytest.raises(IndexError, match=FAULT):
            READS[route](y)
    assert lookup(table(), UInt32(3, 1, 0)).tolist() == [40, 20, 10]


def test_each_result_of_one_kernel_raises_only_for_its_own_fault(launches):
    frozen = dr.freeze(lambda x, i, j: (x[i], dr.gather(Float, x, j), dr.sum(x[i]), i + j))
    frozen(table(), UInt32(0, 1), Int(0, 1))
    assert launches.kernels <= 2
    first, second, total, innocent = frozen(table(), UInt32(7, 1), Int(2, 3))
    assert (second.tolist(), innocent.tolist()) == ([30, 40], [9, 4])
    later = first + 1, second + 1
    dr.eval(later)
    assert later[1].tolist() == [31, 41]
    other = frozen(table(), UInt32(7, 1), Int(-2, 3))[1]
    for array, fault in (first, FAULT), (total, FAULT), (later[0], FAULT), (other, "index -2 "):
        with pytest.raises(IndexError, match=fault):
            array.numpy()


def test_a_replay_that_reads_an_entry_raises_and_assigns_nothing():
    opt = dr.opt.SGD(1, {"w": table()})

    @dr.freeze
    def step(i):
        loss = dr.sum(opt["w"][i])
        loss[0]
        dr.backward(loss)
        opt.step()

    step(UInt32(0, 1))
    with pytest.raises(IndexError, match=FAULT):
        step(UInt32(0, 7))
    step(UInt32(0, 2))
    assert opt["w"].tolist() == [8, 19, 29, 40] and step.n_recordings == 1


def test_a_fault_in_a_loop_ends_it_and_names_the_first_bad_index():
    def descend(x, k):
        return dr.while_loop((k,), lambda k: dr.gather(Float, x, k) != 10, lambda k: (k - 2,))[0]

    frozen = dr.freeze(descend)
    assert frozen(table(), Int(2, 0)).tolist() == [0, 0]
    with pytest.raises(IndexError, match="index -1 is out of range for size 4"):
        frozen(table(), Int(2, 3)).numpy()


def test_a_queued_fault_calls_off_only_the_loops_that_depend_on_it(hold):
    both = dr.freeze(lambda a, b: (count_up(a), count_up(b / 2.0**100)))
    x, good, bad = table(), UInt32(3, 2, 0), UInt32(3, 7, 0)
    sound = lookup(x, good)
    both(lookup(x, good), sound)
    dr.sync_thread()
    release = hold()
    stuck, slow = both(lookup(x, bad), sound)
    release()
    assert slow.tolist() == [160, 120, 160]
    with pytest.raises(IndexError, match=FAULT):
        stuck.numpy()


def test_a_tape_is_waited_for_and_stops_growing_when_its_loop_is_poisoned(mock_driver):
    @dr.freeze
    def slope(x, i):
        w = Float(2, 3)
        dr.enable_grad(w)
        y = dr.while_loop((dr.gather(Float, x, i),), lambda y: y < 100, lambda y: (y * w[i & 1],))[0]
        dr.backward(y)
        return w.grad

    x, good = table(), UInt32(2, 3, 3)
    slope(x, good)
    mock_driver.calls.clear()
    found = slope(x, good)
    assert mock_driver.synchronisations == 1 and found.tolist() == [120, 80]
    with pytest.raises(IndexError, match=FAULT):
        slope(x, UInt32(2, 7, 3)).numpy()
    with pytest.raises(IndexError, match=FAULT):
        slope(create_poisoned(), UInt32(0, 1, 2)).numpy()
    assert slope(x, good).tolist() == [120, 80]


def test_a_fault_reaches_the_end_of_a_long_queue_and_spares_what_came_before(mock_driver, hold):
    step = dr.freeze(lambda total, x, i: total + x[i])
    x, good, bad, totals = table(), UInt32(0, 1), UInt32(0, 7), [Float(0, 0)]
    step(totals[0], x, good)
    release = hold()
    mock_driver.calls.clear()
    for k in range(100):
        totals.append(step(totals[-1], x, bad if k == 40 else good))
    assert mock_driver.synchronisations == 0 and mock_driver.calls["cuEventQuery"]
    release()
    with pytest.raises(IndexError, match=FAULT):
        totals[-1].numpy()
    assert totals[40].tolist() == [400, 800]


@pytest.mark.parametrize("function", [lambda x, i: x[i], walk], ids=["gather", "loop"])
def test_replays_that_are_never_read_take_bounded_memory(mock_driver, monkeypatch, function):
    monkeypatch.setattr(status, "SLOT_COUNT", 128)  # so that the ring wraps round
    step, x, i = dr.freeze(lambda total, x, i: total + function(x, i)), table(), UInt32(0, 0)
    total = step(step(Float(0, 0), x, i), x, i)
    total = step(total, x, i)
    used = mock_driver.memory_used
    mock_driver.calls.clear()
    for _ in range(297):
        total = step(total, x, i)
    assert mock_driver.synchronisations == 0 and mock_driver.memory_used == used
    assert sum(type(thing) is tracker.DeferredError for thing in gc.get_objects()) < 60
    assert mock_driver.calls["cuEventCreate"] <= 1 and total.tolist() == [3000, 3000]


def test_a_full_queue_behind_a_poisoned_loop_gets_going_again(hold, monkeypatch):
    monkeypatch.setattr(tracker, "_MAX_LAUNCHES_BEHIND_LOOP", 4)
    stick, step = dr.freeze(count_up), dr.freeze(lambda x: x + 1)
    x, bad = table(), UInt32(3, 7, 0)
    stick(lookup(x, UInt32(3, 2, 0)))
    total = step(x)
    dr.sync_thread()
    release = hold()
    stuck = stick(lookup(x, bad))
    release()
    for _ in range(9):
        total = step(total)
    assert total.tolist() == [20, 30, 40, 50]
    with pytest.raises(IndexError, match=FAULT):
        stuck.numpy()
