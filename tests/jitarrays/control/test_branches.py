import cProfile

import numpy as np
import pytest

import jitarrays as dr


@pytest.mark.parametrize("mode", ["symbolic", "evaluated"])
def test_each_lane_takes_its_arm(on, mode):
    x = on.Float(1, -2, 3)
    result = dr.if_stmt((x,), x > 0, lambda x: {"y": x * 2, "k": 1}, lambda x: {"k": 2, "y": 0}, mode=mode)
    assert (list(result["y"]), list(result["k"])) == ([2, 0, 6], [1, 2, 1])


def test_a_python_condition_calls_one_arm():
    assert dr.if_stmt((3,), False, lambda x: 1 / 0, lambda x: x + 1) == 4


def test_changes_in_place_reach_only_the_lanes_of_the_arm(on):
    v, box = on.Array2f([1, 2], [3, 4]), [on.Float(0)]

    def taken(v, box):
        v.x += 10
        box[0] = v.x

    def other(v, box):
        v *= 2

    dr.if_stmt((v, box), on.Bool(True, False), taken, other)
    assert (v.numpy().tolist(), list(box[0])) == ([[11, 4], [3, 8]], [11, 0])


def test_memory_accesses_obey_the_mask(on):
    table, i = on.Float(5, 6), on.UInt32(0, 9, 1)

    def inside(table):
        dr.scatter_add(table, 1, i)
        return dr.gather(on.Float, table, i)

    assert list(dr.if_stmt((table,), i < 2, inside, lambda table: -1)) == [6, -1, 7]
    assert list(table) == [6, 7]


def test_an_exception_in_the_second_arm_undoes_the_first(on):
    x, target = on.Float(1, 2), on.Float(0, 0)

    def first(x):
        x += 1
        dr.scatter(target, 1, on.UInt32(0, 1))

    with pytest.raises(ZeroDivisionError):
        dr.if_stmt((x,), x > 1, first, lambda x: 1 / 0)
    assert (list(x), list(target)) == ([1, 2], [0, 0])


def test_arms_that_disagree_are_named(on):
    with pytest.raises(RuntimeError, match=r'if_stmt\(\): "y" is of type \S+Float after one .*Int after'):
        dr.if_stmt((), on.Bool(True, False), lambda: (on.Float(1),), lambda: (on.Int(1),), rv_labels=["y"])
    with pytest.raises(RuntimeError, match="flat mask"):
        dr.if_stmt((), on.Float(1, 2), lambda: 1, lambda: 2)


def test_switch(on, launches):
    targets = [lambda x, active: x + 1, lambda x, active: x * 3, lambda x, active: 7]
    result = dr.switch(
        on.UInt32(0, 1, 2, 99), targets, on.Float(1, 2, 3, 4), on.Bool(True, True, True, False)
    )
    assert list(result) == [2, 6, 7, 0]
    assert launches.kernels == 1
    assert dr.switch(1, targets, 2, True) == 6
    with pytest.raises(IndexError, match=r"switch\(\).*index 3 is out of range for size 3"):
        dr.switch(on.UInt32(0, 3), targets, on.Float(1, 2), active=True).numpy()


def test_arrays_of_two_backends_cannot_share_a_branch(gpu):
    with pytest.raises(RuntimeError, match="another backend"):
        dr.if_stmt(
            (), dr.cuda.Bool(True, False), lambda: dr.llvm.Float(1, 2), lambda: dr.llvm.Float(0)
        ).numpy()


@pytest.mark.parametrize("index", [-1, 2])
def test_a_python_index_of_switch_is_checked_too(index):
    with pytest.raises(IndexError, match=f"index {index} is out of range for 2 targets"):
        dr.switch(index, [lambda: 1, lambda: 2])


@pytest.mark.parametrize("index", [1, dr.llvm.UInt32(1)])
def test_the_options_of_switch_do_not_reach_the_targets(index):
    targets = [lambda x: x, lambda x: x * 3]
    assert list(dr.switch(index, targets, dr.llvm.Float(2), mode="evaluated", label="name")) == [6]
    with pytest.raises(RuntimeError, match="The mode must be"):
        dr.switch(index, targets, 2, mode="scalar")


def test_switch_makes_calls_in_proportion_to_its_arms():
    def count_calls(arm_count):
        targets = [lambda x, k=k: (x * k, k) for k in range(arm_count)]
        with cProfile.Profile() as profile:
            dr.switch(dr.llvm.UInt32(0, 1), targets, dr.llvm.Float(1, 2))
        return sum(element.callcount for element in profile.getstats())

    count_calls(2)
    assert count_calls(1000) < 11 * count_calls(100)


def test_a_tensor_condition_gives_its_shape_to_the_result(on):
    condition = on.TensorXf([[1, 3], [5, 7]]) < 4
    results = dr.if_stmt((), condition, lambda: (on.TensorXf(1), 1), lambda: (on.TensorXf(2), 2))
    assert [result.numpy().tolist() for result in results] == [[[1, 1], [2, 2]]] * 2


def test_a_tensor_of_another_shape_than_the_condition_is_refused():
    condition, x = dr.llvm.TensorXf([[1], [5]]) < 4, dr.llvm.TensorXf([1, 2])
    with pytest.raises(RuntimeError, match=r"shape \(2, 1\), but it changes a tensor of shape \(2,\)"):
        dr.if_stmt((x,), condition, lambda x: x * 2, lambda x: x)


@pytest.mark.parametrize("arm_count", [17, 256, 257])
def test_a_long_switch_selects_through_groups(arm_count):
    cases = np.arange(1000) % arm_count
    x, is_active = dr.llvm.ad.Float(np.arange(1000)), np.arange(1000) % 7 > 0
    dr.enable_grad(x)
    targets = [lambda x, active, k=k: x * k if k else 5 for k in range(arm_count)]
    result = dr.switch(dr.llvm.ad.UInt32(cases), targets, x, dr.llvm.ad.Bool(is_active))
    dr.backward(result)
    np.testing.assert_array_equal(result.numpy(), np.where(cases, np.arange(1000) * cases, 5) * is_active)
    np.testing.assert_array_equal(x.grad.numpy(), cases * is_active)
