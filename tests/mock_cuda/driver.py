"""The CUDA driver API, for one small device. Unless `background` is set, work is done at once."""

import ctypes
import itertools
import math
import os
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from ctypes import c_char_p, c_float, c_int, c_uint, c_uint8, c_uint16, c_uint64

import numpy as np

from .device import ATTRIBUTES, ERROR_NAMES, ERROR_TEXTS, ERRORS, MAX_BLOCK, MAX_GRID, MAX_SHARED
from .errors import PtxError
from .interpreter import JUMP_LIMIT, Module
from .memory import JUNK, Space

SYNCHRONISING = (
    *("cuCtxSynchronize", "cuStreamSynchronize", "cuEventSynchronize", "cuMemFree", "cuMemFreeHost"),
    *("cuMemcpy", "cuMemcpyHtoD", "cuMemcpyDtoH"),
)
# With `background`, all other calls wait for the launches first.
NOT_WAITING = (
    *("cuLaunchKernel", "cuStreamQuery", "cuMemAllocFromPoolAsync"),
    *("cuCtxSetCurrent", "cuCtxPushCurrent", "cuCtxPopCurrent"),
    *("cuGraphLaunch", "cuGraphExecKernelNodeSetParams"),
    *("cuEventCreate", "cuEventRecord", "cuEventQuery"),
)
CONTEXT, POOL = 0x100, 0x200  # the handles of the primary context and the default pool
DEFAULT_STREAMS = (0, 1, 2)
NOTHING, INITIALISED, CURRENT = range(3)  # what a call needs: cuInit, and then a current context
C_TYPES = {"i": c_int, "u": c_uint, "q": c_uint64, "s": c_char_p, "b": c_uint8, "h": c_uint16}
SIGNATURES = {}


class KernelNodeParameters(ctypes.Structure):
    """The leading fields of CUDA_KERNEL_NODE_PARAMS."""

    _fields_ = (
        *(("function", c_uint64), ("grid", c_uint * 3), ("block", c_uint * 3), ("shared_bytes", c_uint)),
        *(("pointers", c_uint64), ("extra", c_uint64)),
    )


class Failure(Exception):
    """Makes a driver call return the error that it names."""


def require(condition, error="INVALID_VALUE"):
    if not condition:
        raise Failure(error)


def api(signature, needs=CURRENT):
    """Export a method. Letters are keys of C_TYPES; "q" stands for pointers, handles and sizes."""

    def export(method):
        SIGNATURES[method.__name__] = [C_TYPES[letter] for letter in signature], needs
        return method

    return export


def store_value(address, value, type=c_uint64):
    require(address)
    type.from_address(address).value = value


def view_host_bytes(address, size):
    require(address)
    return np.frombuffer((c_uint8 * size).from_address(address), np.uint8)


class Driver:
    """The state of the mock driver, and the settings and counters for tests (see the package's docstring)."""

    def __init__(self):
        self.memory = Space("global")
        self.allocated = {}  # size by address
        self.objects = {}  # (kind, state) by handle
        self.handles = itertools.count(0x1000, 16)
        self.thread = threading.local()
        self.lock = threading.RLock()
        self.pid = None  # of the process that called cuInit
        self.pool = {}
        self.calls = Counter()
        self.pinned_copies = []  # each finishes a queued copy to or from pinned memory
        self.worker, self.launches = ThreadPoolExecutor(1), []
        self.reset()

    def reset(self):
        """Clear the error, the records and the settings. Memory, modules and contexts stay valid."""
        self.finish_launches()
        self.background = False
        self.capability = (9, 0)
        self.version = 13000
        self.attributes = dict(ATTRIBUTES)
        self.memory_limit = 1 << 30
        self.jump_limit = JUMP_LIMIT
        self.has_device = True
        self.load_error = None
        self.fault = self.sticky = None
        self.sources = []
        self.calls.clear()

    @property
    def memory_used(self):
        return sum(list(self.allocated.values()))

    @property
    def synchronisations(self):
        """How many calls have made the host wait for the device."""
        return sum(self.calls[name] for name in SYNCHRONISING)

    def finish_launches(self):
        while self.launches:
            self.launches.pop(0).result()

    def check(self):
        """Raise the exception behind the latest failed call, if there was one."""
        if self.fault:
            raise self.fault

    def call(self, name, *arguments):
        """Run one API function, and return its error code. No exception can cross the C boundary."""
        self.calls[name] += 1
        needs = SIGNATURES[name][1]
        try:
            if needs == NOTHING:
                getattr(self, name)(*arguments)
                return 0
            require(self.pid == os.getpid(), "NOT_INITIALIZED")
            if name not in NOT_WAITING:
                self.finish_launches()
            if needs == CURRENT:
                require(self.contexts, "INVALID_CONTEXT")
                require(not self.sticky, self.sticky)
            with self.lock:
                getattr(self, name)(*arguments)
                while self.pinned_copies and (name in SYNCHRONISING or name.endswith("Query")):
                    self.pinned_copies.pop(0)()
        except Failure as failure:
            return ERRORS[failure.args[0]]
        except PtxError as ptx_error:  # a copy or fill outside an allocation
            self.fault = ptx_error
            return ERRORS["INVALID_VALUE"]
        except BaseException as exception:
            self.fault, self.sticky = exception, "UNKNOWN"
            return ERRORS["UNKNOWN"]
        return 0

    @property
    def contexts(self):
        """This thread's stack of contexts."""
        return vars(self.thread).setdefault("contexts", [])

    def create(self, out, kind, state=None):
        handle = next(self.handles)
        store_value(out, handle)
        self.objects[handle] = kind, state

    def get(self, handle, kind):
        if kind == "stream" and handle in DEFAULT_STREAMS:
            return None
        found, state = self.objects.get(handle, (None, None))
        require(found == kind, "INVALID_HANDLE")
        return state

    def destroy(self, handle, kind):
        self.get(handle, kind)
        require(self.objects.pop(handle, None), "INVALID_HANDLE")

    # The device and its context

    @api("u", NOTHING)
    def cuInit(self, flags):
        require(flags == 0)
        require(self.has_device, "NO_DEVICE")
        require(self.pid in (None, os.getpid()), "NOT_INITIALIZED")
        self.pid = os.getpid()

    @api("q", NOTHING)
    def cuDriverGetVersion(self, out):
        store_value(out, self.version, c_int)

    @api("iq", NOTHING)
    def cuGetErrorName(self, code, out, texts=ERROR_NAMES):
        require(code in texts)
        store_value(out, ctypes.cast(texts[code], ctypes.c_void_p).value)

    @api("iq", NOTHING)
    def cuGetErrorString(self, code, out):
        self.cuGetErrorName(code, out, ERROR_TEXTS)

    def describe(self, device, out, value, type=c_uint64):
        require(device == 0 and self.has_device, "INVALID_DEVICE")
        require(value is not None)
        store_value(out, value, type)

    @api("q", INITIALISED)
    def cuDeviceGetCount(self, out):
        store_value(out, self.has_device, c_int)

    @api("qi", INITIALISED)
    def cuDeviceGet(self, out, ordinal):
        self.describe(ordinal, out, 0, c_int)

    @api("qii", INITIALISED)
    def cuDeviceGetName(self, out, size, device):
        self.describe(device, out, b"Mock GPU"[: size - 1], ctypes.c_char * size)

    @api("qi", INITIALISED)
    def cuDeviceTotalMem(self, out, device):
        self.describe(device, out, self.memory_limit)

    @api("qii", INITIALISED)
    def cuDeviceGetAttribute(self, out, attribute, device):
        known = dict(enumerate(self.capability, 75)) | self.attributes
        self.describe(device, out, known.get(attribute), c_int)

    @api("qi", INITIALISED)
    def cuDevicePrimaryCtxRetain(self, out, device):
        self.describe(device, out, CONTEXT)

    @api("i", INITIALISED)
    def cuDevicePrimaryCtxRelease(self, device):
        require(device == 0, "INVALID_DEVICE")

    @api("q", INITIALISED)
    def cuCtxSetCurrent(self, context):
        require(context in (0, CONTEXT), "INVALID_CONTEXT")
        self.contexts[-1:] = [context] if context else []

    @api("q", INITIALISED)
    def cuCtxGetCurrent(self, out):
        store_value(out, CONTEXT if self.contexts else 0)

    @api("q", INITIALISED)
    def cuCtxPushCurrent(self, context):
        require(context == CONTEXT, "INVALID_CONTEXT")
        self.contexts.append(context)

    @api("q", INITIALISED)
    def cuCtxPopCurrent(self, out):
        require(self.contexts, "INVALID_CONTEXT")
        store_value(out, self.contexts.pop())

    @api("")
    def cuCtxSynchronize(self):
        """Everything has run already; only a sticky error is left to report."""

    # Streams and events

    @api("qu")
    def cuStreamCreate(self, out, flags):
        self.create(out, "stream")

    @api("q")
    def cuStreamDestroy(self, stream):
        self.destroy(stream, "stream")

    @api("q")
    def cuStreamSynchronize(self, stream):
        self.get(stream, "stream")

    @api("q")
    def cuStreamQuery(self, stream):
        self.get(stream, "stream")
        require(all(launch.done() for launch in self.launches), "NOT_READY")

    @api("qqu")
    def cuStreamWaitEvent(self, stream, event, flags):
        self.get(stream, "stream")
        self.get(event, "event")

    @api("qu")
    def cuEventCreate(self, out, flags):
        self.create(out, "event", {"timed": not flags & 2, "time": None, "after": []})

    @api("q")
    def cuEventDestroy(self, event):
        self.destroy(event, "event")

    @api("qq")
    def cuEventRecord(self, event, stream):
        self.get(stream, "stream")
        self.get(event, "event").update(time=time.perf_counter(), after=self.launches[-1:])

    @api("q")
    def cuEventSynchronize(self, event):
        self.get(event, "event")

    @api("q")
    def cuEventQuery(self, event):
        require(all(launch.done() for launch in self.get(event, "event")["after"]), "NOT_READY")

    @api("qqq")
    def cuEventElapsedTime(self, out, start, end):
        start, end = self.get(start, "event"), self.get(end, "event")
        require(all(event["timed"] and event["time"] for event in (start, end)), "INVALID_HANDLE")
        store_value(out, 1000 * (end["time"] - start["time"]), c_float)

    # Memory

    def require_pool(self, pool=POOL):
        require(self.attributes[115], "NOT_SUPPORTED")
        require(pool == POOL)

    @api("qi", INITIALISED)
    def cuDeviceGetDefaultMemPool(self, out, device):
        self.require_pool()
        self.describe(device, out, POOL)

    @api("qi", INITIALISED)
    def cuDeviceGetMemPool(self, out, device):
        self.cuDeviceGetDefaultMemPool(out, device)

    @api("qq", INITIALISED)
    def cuMemPoolCreate(self, out, properties):
        allocation_type, _, location_type, ordinal = (c_int * 4).from_address(properties)
        require(allocation_type == location_type == 1)  # PINNED, on a DEVICE
        self.cuDeviceGetDefaultMemPool(out, ordinal)  # all pools are one

    @api("q", INITIALISED)
    def cuMemPoolDestroy(self, pool):
        self.require_pool(pool)

    @api("qiq", INITIALISED)
    def cuMemPoolSetAttribute(self, pool, attribute, value):
        self.require_pool(pool)
        self.pool[attribute] = (c_int if attribute < 4 else c_uint64).from_address(value).value

    @api("qiq", INITIALISED)
    def cuMemPoolGetAttribute(self, pool, attribute, out):
        self.require_pool(pool)
        value = self.memory_used if attribute > 4 else self.pool.get(attribute, 0)
        store_value(out, value, c_int if attribute < 4 else c_uint64)

    @api("qq", INITIALISED)
    def cuMemPoolTrimTo(self, pool, size):
        self.require_pool(pool)

    @api("qq")
    def cuMemGetInfo(self, free, total):
        store_value(free, max(self.memory_limit - self.memory_used, 0))
        store_value(total, self.memory_limit)

    @api("qq")
    def cuMemAlloc(self, out, size):
        require(size)
        require(size <= min(self.memory_limit - self.memory_used, 2**31), "OUT_OF_MEMORY")
        address = self.memory.allocate(size).base
        self.allocated[address] = size
        store_value(out, address)

    @api("qqq")
    def cuMemAllocAsync(self, out, size, stream):
        self.cuMemAllocFromPoolAsync(out, size, POOL, stream)

    @api("qqqq")
    def cuMemAllocFromPoolAsync(self, out, size, pool, stream):
        self.require_pool(pool)
        self.get(stream, "stream")
        self.cuMemAlloc(out, size) if size else store_value(out, 0)

    @api("q")
    def cuMemFree(self, address):
        if address:
            require(self.allocated.pop(address, None))
            self.memory.free(self.memory.find(address))

    @api("qq")
    def cuMemFreeAsync(self, address, stream):
        self.get(stream, "stream")
        self.cuMemFree(address)

    @api("qqu")
    def cuMemHostAlloc(self, out, size, flags):
        require(size <= 2**31, "OUT_OF_MEMORY")
        store_value(out, self.memory.allocate_pinned(size).base)

    @api("qq")
    def cuMemAllocHost(self, out, size):
        self.cuMemHostAlloc(out, size, 0)

    @api("q")
    def cuMemFreeHost(self, address):
        require(self.memory.pinned.pop(address, None))

    @api("qqu")
    def cuMemHostGetDevicePointer(self, out, address, flags):
        allocation = self.memory.find(address)
        require(allocation and allocation.base in self.memory.pinned and not flags)
        store_value(out, address)

    @api("qiq", INITIALISED)
    def cuPointerGetAttribute(self, out, attribute, address):
        allocation = self.memory.find(address)
        require(allocation and 0 <= address - allocation.base < allocation.size)
        pinned = allocation.base in self.memory.pinned
        answers = {
            1: (CONTEXT, c_uint64),  # CONTEXT
            2: (1 if pinned else 2, c_uint),  # MEMORY_TYPE
            3: (address, c_uint64),  # DEVICE_POINTER
            4: (address, c_uint64) if pinned else None,  # HOST_POINTER
            8: (0, c_uint8),  # IS_MANAGED
            9: (0, c_int),  # DEVICE_ORDINAL
            11: (allocation.base, c_uint64),  # RANGE_START_ADDR
            12: (allocation.size, c_uint64),  # RANGE_SIZE
        }
        require(answers.get(attribute))
        store_value(out, *answers[attribute])

    def view(self, side, address, size):
        """The bytes at a host ("H"), device ("D") or unified ("") address."""
        on_device = address >> 48
        require(not (on_device and side == "H"))
        checked = on_device or side == "D" or self.memory.find(address)
        return self.memory.bytes(address, size) if checked else view_host_bytes(address, size)

    # Modules and launches

    @api("qs")
    def cuModuleLoadData(self, out, image):
        self.cuModuleLoadDataEx(out, image, 0, 0, 0)

    @api("qsuqq")
    def cuModuleLoadDataEx(self, out, image, count, keys, values):
        ptx = image.decode(errors="replace")
        try:
            if self.load_error:
                raise PtxError(self.load_error)
            module = Module(ptx, self.memory)
            if divmod(int(module.source.settings["target"][3:].rstrip("a")), 10) > tuple(self.capability):
                raise PtxError(f".target is above the device's compute capability, {self.capability}")
        except PtxError as ptx_error:
            self.fault = None if self.load_error else ptx_error
            options = dict(
                zip((c_int * count).from_address(keys), (c_uint64 * count).from_address(values), strict=True)
            )
            if options.get(5) and (size := options.get(6, 0) & 0xFFFFFFFF):  # ERROR_LOG_BUFFER and its size
                store_value(options[5], str(ptx_error).encode()[: size - 1], ctypes.c_char * size)
            raise Failure("INVALID_PTX") from None
        self.sources.append(ptx)
        self.create(out, "module", module)

    @api("q")
    def cuModuleUnload(self, module):
        graphs = [state for kind, state in self.objects.values() if kind == "graph"]
        if any(launch[0] is self.get(module, "module") for nodes in graphs for launch in nodes.values()):
            raise PtxError("a module is unloaded while a graph still has its kernel")
        self.get(module, "module").unload()
        self.destroy(module, "module")

    @api("qqs")
    def cuModuleGetFunction(self, out, module, name):
        require(name.decode() in self.get(module, "module").kernels, "NOT_FOUND")
        self.create(out, "function", (module, name.decode()))

    def kernel(self, function):
        handle, name = self.get(function, "function")
        module = self.get(handle, "module")
        return module, module.kernels[name]

    @api("qiq")
    def cuFuncGetAttribute(self, out, attribute, function):
        _, kernel = self.kernel(function)
        shared, architecture = kernel.static_size("shared"), 10 * self.capability[0] + self.capability[1]
        # In the order of CUfunction_attribute. Only an assembler knows the registers, so they are nominal.
        answers = [kernel.max_threads, shared, 0, kernel.static_size("local"), 32, architecture, architecture]
        answers += [0, MAX_SHARED - shared]
        require(0 <= attribute < len(answers))
        store_value(out, answers[attribute], c_int)

    @api("qqiq")
    def cuOccupancyMaxActiveBlocksPerMultiprocessor(self, out, function, threads, dynamic_shared):
        require(threads > 0)
        shared = self.kernel(function)[1].static_size("shared") + dynamic_shared
        store_value(
            out,
            min(self.attributes[39] // threads, MAX_SHARED // max(shared, 1), self.attributes[106]),
            c_int,
        )

    @api("qqqqqi")
    def cuOccupancyMaxPotentialBlockSize(self, blocks, threads, function, shared_for, dynamic_shared, limit):
        size = min(self.kernel(function)[1].max_threads, limit or 1024)
        store_value(threads, size, c_int)
        store_value(blocks, self.attributes[16] * max(self.attributes[39] // size, 1), c_int)

    @api("quuuuuuuqqq")
    def cuLaunchKernel(self, function, gx, gy, gz, bx, by, bz, shared, stream, pointers, extra):
        self.get(stream, "stream")
        self.submit(self.parse_launch(function, (gx, gy, gz), (bx, by, bz), shared, pointers, extra))

    def parse_launch(self, function, grid, block, shared, pointers, extra):
        """Validate a launch and copy its parameters."""
        module, kernel = self.kernel(function)
        entry = kernel.entry
        require(not extra, "NOT_SUPPORTED")
        require(all(0 < n <= most for n, most in zip(grid + block, MAX_GRID + MAX_BLOCK, strict=True)))
        require(math.prod(block) <= min(kernel.max_threads, 1024))
        require(block == (*entry.tuning.get("reqntid", block), 1, 1)[:3])
        require(shared + kernel.static_size("shared") <= MAX_SHARED and kernel.param_size <= 4096)
        require(pointers or not entry.params)
        addresses = (c_uint64 * len(entry.params)).from_address(pointers)
        params = [ctypes.string_at(a, param.size) for a, param in zip(addresses, entry.params, strict=True)]
        return module, entry.name, grid, block, params, shared

    def submit(self, launch):
        self.launches.append(self.worker.submit(self.run, *launch)) if self.background else self.run(*launch)

    def run(self, module, *launch):
        try:
            module.launch(*launch, self.jump_limit)
        except PtxError as ptx_error:  # as on a GPU, the launch succeeds and later calls report the fault
            self.fault, self.sticky = ptx_error, ptx_error.code

    # Graphs of kernel nodes. An executable graph is a snapshot of its nodes' launches.

    def parse_kernel_node(self, address):
        node = KernelNodeParameters.from_address(address)
        launch = tuple(node.grid), tuple(node.block), node.shared_bytes, node.pointers, node.extra
        return self.parse_launch(node.function, *launch)

    @api("qu")
    def cuGraphCreate(self, out, flags):
        self.create(out, "graph", {})

    @api("qqqqq")
    def cuGraphAddKernelNode(self, out, graph, dependencies, dependency_count, parameters):
        nodes = self.get(graph, "graph")
        listed = list((c_uint64 * dependency_count).from_address(dependencies)) if dependency_count else []
        require(listed == list(nodes)[-1:], "NOT_SUPPORTED")  # only chains, as nodes run in order here
        store_value(out, handle := next(self.handles))
        nodes[handle] = self.parse_kernel_node(parameters)

    @api("qqq")
    def cuGraphInstantiateWithFlags(self, out, graph, flags):
        self.create(out, "executable graph", (graph, dict(self.get(graph, "graph"))))

    @api("qqq")
    def cuGraphExecKernelNodeSetParams(self, executable, node, parameters):
        graph, nodes = self.get(executable, "executable graph")
        require(node in self.get(graph, "graph"))
        nodes[node] = self.parse_kernel_node(parameters)

    @api("qq")
    def cuGraphLaunch(self, executable, stream):
        self.get(stream, "stream")
        for launch in self.get(executable, "executable graph")[1].values():
            self.submit(launch)

    @api("q")
    def cuGraphExecDestroy(self, executable):
        self.destroy(executable, "executable graph")

    @api("q")
    def cuGraphDestroy(self, graph):
        self.destroy(graph, "graph")


def copy(source_side, target_side):
    def method(self, target, source, size, stream=0):
        self.get(stream, "stream")
        if not size:
            return
        destination, origin = self.view(target_side, target, size), self.view(source_side, source, size)
        destination[:] = data = origin.copy()

        def deliver():
            destination[:] = data

        def check_source():
            if not np.array_equal(origin, data):
                raise PtxError("the host changed pinned memory before a queued copy had read it")

        if stream and target_side == "H" and self.memory.find(target):  # the host must wait for the bytes
            destination[:] = JUNK
            self.pinned_copies.append(deliver)
        elif stream and source_side == "H" and self.memory.find(source):
            self.pinned_copies.append(check_source)

    return method


def fill(size):
    def method(self, address, value, count, stream=0):
        self.get(stream, "stream")
        require(address % size == 0)
        if count:
            self.memory.bytes(address, size * count).view(f"u{size}")[:] = value

    return method


def export_with_async(name, signature, method):
    for suffix, stream in (("", ""), ("Async", "q")):
        SIGNATURES[name + suffix] = [C_TYPES[letter] for letter in signature + stream], CURRENT
        setattr(Driver, name + suffix, method)


export_with_async("cuMemcpy", "qqq", copy("", ""))
export_with_async("cuMemcpyHtoD", "qqq", copy("H", "D"))
export_with_async("cuMemcpyDtoH", "qqq", copy("D", "H"))
export_with_async("cuMemcpyDtoD", "qqq", copy("D", "D"))
export_with_async("cuMemsetD8", "qbq", fill(1))
export_with_async("cuMemsetD16", "qhq", fill(2))
export_with_async("cuMemsetD32", "quq", fill(4))
