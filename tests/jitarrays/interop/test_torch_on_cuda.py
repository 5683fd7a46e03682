"""Exchanging device memory with PyTorch. These tests need a real GPU."""

import pytest

import jitarrays as dr

SIZE = 1 << 18


@pytest.fixture
def torch(gpu):
    if gpu:
        pytest.skip("PyTorch cannot run on the mock driver")
    module = pytest.importorskip("torch")
    return module if module.cuda.is_available() else pytest.skip("this build of PyTorch has no CUDA")


@pytest.mark.parametrize("copy", [False, True])
@pytest.mark.parametrize("is_capsule", [False, True])
def test_an_import_waits_for_the_queued_work_of_its_producer(torch, is_capsule, copy):
    tensor = torch.zeros(SIZE, device="cuda")
    for count in 1, 2:  # the first round loads kernels, which may hide a missing wait
        torch.cuda._sleep(200_000_000)
        tensor += 1
        source = torch.utils.dlpack.to_dlpack(tensor) if is_capsule else tensor
        assert dr.sum(dr.from_dlpack(source, copy=copy).array)[0] == count * SIZE


def test_writes_through_the_array_interface_change_neither_the_array_nor_later_exports(torch):
    x = dr.cuda.Float(3, 4)
    exported = torch.as_tensor(x, device="cuda")
    exported += 1
    assert exported.tolist() == [4, 5]
    assert x.tolist() == torch.as_tensor(x, device="cuda").tolist() == [3, 4]
