"""The real cuda.bindings on the mock driver."""

import ctypes.util
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests import mock_cuda
from tests.mock_cuda.device import ERRORS

cu = pytest.importorskip("cuda.bindings.driver")
DOUBLE = b""".version 8.0
.target sm_70
.address_size 64
.visible .entry twice(.param .u64 data) {
    .reg .b64 %at; .reg .b32 %i; .reg .f32 %x;
    ld.param.u64 %at, [data]; mov.u32 %i, %tid.x; mad.wide.u32 %at, %i, 4, %at;
    ld.global.f32 %x, [%at];
    add.rn.f32 %x, %x, %x; st.global.f32 [%at], %x;
}"""


def ok(result):
    assert not result[0], result[0]
    return result[1] if len(result) == 2 else result[1:]


def error(result):
    return ok(cu.cuGetErrorName(result[0])).decode().removeprefix("CUDA_ERROR_")


@pytest.fixture(scope="module")
def installed():
    if ctypes.util.find_library("cuda"):
        pytest.skip("the mock driver would hide this machine's CUDA driver from later tests")
    try:
        return mock_cuda.install()
    except mock_cuda.Unavailable as reason:
        pytest.skip(str(reason))


@pytest.fixture
def driver(installed):
    installed.reset()
    ok(cu.cuInit(0))
    ok(cu.cuCtxSetCurrent(ok(cu.cuDevicePrimaryCtxRetain(0))))
    yield installed
    installed.reset()


def double(address, count, stream=0):
    function = ok(cu.cuModuleGetFunction(ok(cu.cuModuleLoadData(DOUBLE)), b"twice"))
    return cu.cuLaunchKernel(function, 1, 1, 1, count, 1, 1, 0, stream, ((address,), (ctypes.c_void_p,)), 0)


def test_error_codes_are_the_real_ones():
    assert {name: int(getattr(cu.CUresult, f"CUDA_ERROR_{name}")) for name in ERRORS} == ERRORS


def test_round_trip(driver):
    stream, data = ok(cu.cuStreamCreate(1)), np.arange(8, dtype="f4")
    first, second = (int(ok(cu.cuMemAllocAsync(32, stream))) for _ in range(2))
    ok(cu.cuMemcpyHtoDAsync(first, data, 32, stream))
    ok(double(first, 8, stream))
    ok(cu.cuMemcpyDtoDAsync(second, first, 24, stream))
    ok(cu.cuMemsetD32Async(second + 24, 0x3F800000, 1, stream))
    assert driver.synchronisations == 0
    ok(cu.cuMemcpyDtoH(data, second, 32))
    assert data[:7].tolist() == [0, 2, 4, 6, 8, 10, 1] and data[7:].tobytes() == b"\xcd" * 4
    assert (driver.synchronisations, driver.sources) == (1, [DOUBLE.decode()])
    assert error(cu.cuMemcpyDtoH(data, second + 4, 32)) == "INVALID_VALUE"


def test_mapped_host_memory(driver):
    host = int(ok(cu.cuMemHostAlloc(4, cu.CU_MEMHOSTALLOC_DEVICEMAP)))
    value = ctypes.c_float.from_address(host)
    value.value = 3
    ok(double(int(ok(cu.cuMemHostGetDevicePointer(host, 0))), 1))
    assert value.value == 6
    assert ok(cu.cuPointerGetAttribute(cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE, host)) == 1
    ok(cu.cuMemFreeHost(host))


def test_queries(driver):
    driver.capability = (8, 6)
    expected = {"COMPUTE_CAPABILITY_MINOR": 6, "MULTIPROCESSOR_COUNT": 2, "MAX_GRID_DIM_Y": 65535}
    for name, value in (expected | {"MEMORY_POOLS_SUPPORTED": 1}).items():
        assert (
            ok(cu.cuDeviceGetAttribute(getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"), 0))
            == value
        )
    assert ok(cu.cuDeviceGetName(64, 0)).startswith(b"Mock GPU\0")
    pool, threshold = (
        ok(cu.cuDeviceGetDefaultMemPool(0)),
        cu.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD,
    )
    ok(cu.cuMemPoolSetAttribute(pool, threshold, cu.cuuint64_t(2**40)))
    assert int(ok(cu.cuMemPoolGetAttribute(pool, threshold))) == 2**40
    function = ok(cu.cuModuleGetFunction(ok(cu.cuModuleLoadData(DOUBLE)), b"twice"))
    assert ok(cu.cuOccupancyMaxActiveBlocksPerMultiprocessor(function, 256, 0)) == 4
    assert (
        ok(cu.cuFuncGetAttribute(cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, function))
        == 1024
    )
    event = ok(cu.cuEventCreate(0))
    assert error(cu.cuEventElapsedTime(event, event)) == "INVALID_HANDLE"
    ok(cu.cuEventRecord(event, 0))
    assert ok(cu.cuEventElapsedTime(event, event)) == 0


def test_use_after_free_is_sticky_until_reset(driver):
    address = int(ok(cu.cuMemAlloc(4)))
    ok(cu.cuMemFree(address))
    ok(double(address, 1))
    assert error(cu.cuCtxSynchronize()) == error(cu.cuMemAlloc(4)) == "ILLEGAL_ADDRESS"
    with pytest.raises(mock_cuda.PtxError, match=r"line 7: .* freed"):
        driver.check()
    driver.reset()
    ok(cu.cuCtxSynchronize())


def test_failures_on_request(driver):
    assert error(double(0, 0)) == "INVALID_VALUE"
    driver.memory_limit = driver.memory_used + 100
    assert error(cu.cuMemAllocAsync(101, 0)) == "OUT_OF_MEMORY"
    driver.load_error, log = "no such luck", bytearray(64)
    options = [cu.CUjit_option.CU_JIT_ERROR_LOG_BUFFER, cu.CUjit_option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]
    assert error(cu.cuModuleLoadDataEx(DOUBLE, 2, options, [log, len(log)])) == "INVALID_PTX"
    assert log.startswith(b"no such luck\0")
    assert error(cu.cuModuleLoadData(DOUBLE)) == "INVALID_PTX"
    driver.has_device = False
    assert error(cu.cuInit(0)) == "NO_DEVICE"


def test_context_is_per_thread(driver):
    with ThreadPoolExecutor(1) as pool:
        assert error(pool.submit(cu.cuMemAlloc, 4).result()) == "INVALID_CONTEXT"


@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_child_is_not_initialised(driver):
    if (child := os.fork()) == 0:
        try:
            os._exit(int(cu.cuMemAlloc(4)[0]))
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == ERRORS["NOT_INITIALIZED"]


def test_copies_of_pinned_memory_finish_only_when_the_host_waits(driver):
    stream, device, pinned = ok(cu.cuStreamCreate(0)), ok(cu.cuMemAlloc(4)), int(ok(cu.cuMemAllocHost(4)))
    word = ctypes.c_uint32.from_address(pinned)
    ok(cu.cuMemsetD32Async(device, 7, 1, stream))
    ok(cu.cuMemcpyDtoHAsync(pinned, device, 4, stream))
    assert word.value != 7
    ok(cu.cuStreamSynchronize(stream))
    assert word.value == 7
    ok(cu.cuMemcpyHtoDAsync(device, pinned, 4, stream))
    word.value = 8
    assert error(cu.cuStreamSynchronize(stream)) == "INVALID_VALUE"
    with pytest.raises(mock_cuda.PtxError, match="changed pinned memory"):
        driver.check()
    driver.reset()
