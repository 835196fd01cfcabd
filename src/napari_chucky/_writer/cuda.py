"""Whether this computer has a GPU to try. Nothing here allocates on it."""

from __future__ import annotations

import ctypes
import sys
from functools import cache
from importlib import import_module
from importlib.util import find_spec

from napari_chucky._unwritable_home import preload_cupy

DRIVER = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
INSTALL = 'pip install "napari-chucky[cuda13]", or [cuda12] for a driver older than 580'

device_faults: list[str] = []
"""The wrong results that the GPU has given in this process, after which `auto` avoids it."""


@cache
def why_no_gpu() -> str | None:
    try:  # at once, where importing CuPy takes a second
        ctypes.CDLL(DRIVER)
    except OSError:
        return "no CUDA device was found"
    if find_spec("cupy") is None:
        return f"CuPy is not installed. Run {INSTALL}"
    try:
        preload_cupy()
        if not import_module("cupy").cuda.runtime.getDeviceCount():
            return "no CUDA device was found"
        get_device_name()
    except Exception as error:  # a broken CUDA installation raises all sorts
        return f"CuPy cannot use the GPU ({first_line(error)})"
    if find_spec("nvidia") is None or find_spec("nvidia.libnvcomp") is None:
        return f"nvCOMP is not installed. Run {INSTALL}"
    return None


@cache
def get_device_name() -> str:
    """Return the name of the first GPU. Call it only if `why_no_gpu` returns None."""
    return str(import_module("cupy").cuda.runtime.getDeviceProperties(0)["name"].decode())


def first_line(error: BaseException) -> str:
    lines = (line.strip() for line in str(error).splitlines() if any(map(str.isalpha, line)))
    return next(lines, type(error).__name__)
