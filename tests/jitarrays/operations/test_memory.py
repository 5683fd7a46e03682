"""Gathers, scatters and atomics."""

import inspect

import numpy as np
import pytest

import jitarrays as dr
from jitarrays import scalar


def test_gather(on):
    x = on.Float(10, 20, 30)
    for index in ([2, 0], np.uint8([2, 0]), on.UInt32(2, 0), on.Int64(2, 0)):
        assert dr.gather(on.Float, x, index).tolist() == [30, 10]
    assert dr.gather(on.Float, x, on.Int(1, -5), on.Bool(True, False)).tolist() == [20, 0]
    assert dr.gather(on.Float, x, 7, False).tolist() == [0] and len(dr.gather(on.Float, x, on.UInt32())) == 0
    assert dr.gather(scalar.ArrayXf, scalar.ArrayXf(x), [2, 9], [True, False]).tolist() == [30, 0]


def test_a_source_of_one_element_broadcasts_but_a_target_does_not(on):
    v, index = on.Array2f([1, 2, 3], 7), on.UInt32(2, 1)
    assert dr.gather(on.Array2f, v, index).tolist() == [[3, 2], [7, 7]]
    dr.scatter(v, 0, index)
    with pytest.raises(IndexError, match="for size 1"):
        v.y.numpy()


def test_records_in_a_flat_array(on):
    flat = dr.arange(on.Float, 6)
    assert dr.gather(on.Array2f, flat, on.UInt32(2, 0)).tolist() == [[4, 0], [5, 1]]
    assert dr.gather(on.ArrayXf, flat, 1, shape=(3, 1)).tolist() == [[3], [4], [5]]
    assert dr.gather(on.Array2f, flat, on.Array2u(5, 0)).tolist() == [[5], [0]]
    assert dr.gather(scalar.Array2f, scalar.ArrayXf(flat), 1).tolist() == [2, 3]
    dr.scatter_add(flat, on.Array3f(10, 20, 30), on.UInt32(1, 1))
    assert flat.tolist() == [0, 1, 2, 23, 44, 65]
    with pytest.raises(IndexError):  # twice this index would wrap round to 0
        dr.gather(on.Array2f, flat, on.UInt32(2**31, 0)).numpy()


@pytest.mark.parametrize("bad", [3, -1, 2**32])
def test_out_of_range_spoils_only_what_depends_on_it(on, bad):
    x, index = on.Float(1, 2, 3), on.Int64(0, bad)
    line = inspect.currentframe().f_lineno + 1
    spoiled = dr.gather(on.Float, x, index)
    target, healthy = on.Float(x), on.Float(index) * 0 + 1
    dr.scatter(target, 0, index)
    with pytest.raises(IndexError, match=rf"gather\(\) at .*test_memory.py:{line}: index {bad} .* size 3"):
        dr.eval(spoiled, healthy)
        dr.sync_thread()
    for dependent in (spoiled + 1, target, dr.sum(target)):
        with pytest.raises(IndexError):
            dependent.numpy()
    assert healthy.tolist() == [1, 1] and x.tolist() == [1, 2, 3]


def test_writes_take_effect_in_program_order(on):
    x, index = dr.zeros(on.Float, 3), on.UInt32(0, 2)
    dr.scatter(x, 5, index)
    before = dr.gather(on.Float, x, index)
    dr.scatter_add(x, 1, on.UInt32(0, 0, 1))
    snapshot = on.Float(x)
    dr.scatter(x, -x[::-1], dr.arange(on.UInt32, 3), x > 1)
    assert [a.tolist() for a in (x, snapshot, before)] == [[-5, 1, -7], [7, 1, 5], [5, 5]]


def test_a_target_may_be_its_own_value_and_index(on):
    v = on.Array2u([1, 0], [2, 3])
    dr.scatter(v, v.yx, v.x)
    assert v.tolist() == [[3, 2], [0, 1]]


@pytest.mark.parametrize(
    "name, ufunc",
    [
        ("Add", np.add),
        ("Mul", np.multiply),
        ("Min", np.minimum),
        ("Max", np.maximum),
        ("And", np.bitwise_and),
        ("Or", np.bitwise_or),
    ],
)
def test_scatter_reduce(on, name, ufunc):
    index, values, expected = [0, 2, 0, 2, 2], [3, -5, 6, 12, 7], np.array([7, 7, 7])
    ufunc.at(expected, index, values)
    for cls in (on.Int, scalar.ArrayXi):
        target = cls(7, 7, 7)
        dr.scatter_reduce(dr.ReduceOp[name], target, cls(values), cls(index))
        assert target.tolist() == expected.tolist()


def test_scatter_inc_hands_out_each_slot_once(on):
    counter, active = dr.zeros(on.UInt32), dr.arange(on.UInt32, 40) % 4 == 0
    slots = dr.scatter_inc(counter, 0, active)
    assert counter[0] == 10 and sorted(slots[active]) == list(range(10))


def test_exchanges(on):
    target, index = on.UInt32(1, 2, 3), on.UInt32(2, 0)
    found, wrote = dr.scatter_cas(target, on.UInt32(3, 5), 9, index)
    assert [a.tolist() for a in (found, wrote, target)] == [[3, 1], [True, False], [1, 2, 9]]
    assert dr.scatter_exch(target, 4, index).tolist() == [9, 1] and target.tolist() == [4, 2, 4]
    assert not dr.scatter_cas(target, 0, 1, 0, False)[1]


def test_compensated_sums(on):
    total, errors = on.Float(2**24, 0), dr.zeros(on.Float, 2)
    dr.scatter_add_kahan(total, errors, dr.full(on.Float, 0.5, 20), 0)
    assert total[0] + errors[0] == 2**24 + 10


def test_bad_requests(on):
    x = on.Float(1, 2)
    for attempt, words in [
        (lambda: dr.gather(on.Float, x, x), r"gather\(\): An index must be an integer"),
        (lambda: dr.gather(on.Float, x, 0, x), "A mask must hold bools"),
        (lambda: dr.gather(x, x, 0), "class of the result"),
        (lambda: dr.gather(on.Float, [1, 2], 0), "must be an array"),
        (lambda: dr.gather(on.Float, on.Array2f(x), 0), "Cannot gather"),
        (lambda: dr.scatter(np.zeros(2), 1, 0), "must be an array"),
        (lambda: dr.scatter([0, 0], [1, 1], 0), "must be an array"),
        (lambda: dr.scatter(x, [1, 2, 3], [0, 1]), "incompatible sizes"),
        (lambda: dr.scatter_reduce(dr.ReduceOp.Or, x, 1, 0), "does not take"),
        (lambda: dr.scatter([on.TensorXf([1, 2])], [1], 0), r"\.array"),
        (lambda: dr.scatter_inc(x, 0), "integers"),
    ]:
        with pytest.raises(RuntimeError, match=words):
            attempt()
    assert x.tolist() == [1, 2]


def test_each_line_is_named_though_its_checks_share_a_site(on):
    source = on.Float(1, 2)
    first = [dr.gather(on.Float, source, on.UInt32(0, i)) for i in (1, 7)]
    second = dr.gather(on.Float, source, on.UInt32(0, 9))
    line = inspect.currentframe().f_lineno
    for array, message in ((first[1], f":{line - 2}: index 7"), (second, f":{line - 1}: index 9")):
        with pytest.raises(IndexError, match=message):
            array.numpy()
    assert list(first[0]) == [1, 2]
