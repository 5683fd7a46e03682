"""A `libcuda.so.1` whose functions are the methods of a `Driver`."""

import ctypes
import importlib.util
import shutil
import subprocess
import sys
import tempfile
from functools import cache, partial
from pathlib import Path

from .driver import SIGNATURES, Driver
from .errors import Unavailable

SONAME = "libcuda.so.1"
SHIM = """
void *(*mock_lookup)(const char *name);

int cuGetProcAddress_v2(const char *name, void **function, int version, long flags, int *status) {
    *function = mock_lookup(name);
    if (status) *status = *function ? 0 : 1;
    return 0;
}
"""


def load_shim():
    """Build and load the library. From then on, the dynamic loader answers requests for SONAME with it."""
    if sys.platform != "linux" or not importlib.util.find_spec("cuda"):
        raise Unavailable("the mock CUDA driver needs Linux and the cuda-bindings package")
    if not (compiler := shutil.which("cc") or shutil.which("gcc")):
        raise Unavailable("the mock CUDA driver needs a C compiler (cc or gcc)")
    if "/libcuda.so" in Path("/proc/self/maps").read_text():
        raise Unavailable("a CUDA driver is already loaded in this process")
    with tempfile.TemporaryDirectory() as directory:
        path = f"{directory}/{SONAME}"
        flags = ["-shared", "-fPIC", "-nostdlib", f"-Wl,-soname,{SONAME}", "-o", path, "-xc", "-"]
        subprocess.run([compiler, *flags], input=SHIM, text=True, check=True)
        return ctypes.CDLL(path)


def pin_callback(callback):
    """The address of a callback, which finalizers may call until the very end of the process."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(callback))
    return ctypes.cast(callback, ctypes.c_void_p).value


@cache
def install():
    """Make the mock driver this process's CUDA driver, for good, and return its `Driver`."""
    shim, driver = load_shim(), Driver()
    table = {
        name.encode(): pin_callback(ctypes.CFUNCTYPE(ctypes.c_int, *types)(partial(driver.call, name)))
        for name, (types, _) in SIGNATURES.items()
    }
    lookup = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)(table.get)
    ctypes.c_void_p.in_dll(shim, "mock_lookup").value = pin_callback(lookup)
    return driver
