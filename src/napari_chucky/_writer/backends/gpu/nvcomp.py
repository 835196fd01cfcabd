"""nvCOMP's batched C API, versions 5.3 to 6. Its Python API would build an object per stream."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from ctypes import POINTER, byref, c_size_t, c_void_p
from functools import cache
from importlib import import_module
from typing import Any

from napari_chucky._writer.backends.gpu.device import on_device
from napari_chucky._writer.cuda import INSTALL
from napari_chucky._writer.errors import DeviceError


class _Options(ctypes.Structure):
    """Passed by value. Zeros are the defaults of both codecs."""

    _fields_ = (("fields", ctypes.c_int * 16),)


@cache
def _library() -> Any:
    library = import_module("nvidia.libnvcomp").load_library()
    if library is None:
        raise DeviceError(f"nvCOMP did not load. Run {INSTALL}")
    library.nvcompGetStatusString.restype = ctypes.c_char_p
    return library


def version() -> str:
    return str(import_module("nvidia.libnvcomp").__version__)


def check(status: int) -> None:
    if status:
        text = _library().nvcompGetStatusString(status).decode() if status > 0 else "a bad size"
        raise DeviceError(f"nvCOMP reported {text}")


class Compressor:
    """`lz4` or `zstd`. Streams and their slots must lie on 16 bytes."""

    def __init__(self, codec: str) -> None:
        self._prefix = f"nvcompBatched{ {'lz4': 'LZ4', 'zstd': 'Zstd'}[codec] }Compress"

    def _call(self, name: str, *args: object) -> None:
        """Each argument is already a ctypes value, so its C type shows at the call."""
        with on_device():
            check(getattr(_library(), self._prefix + name)(*args))

    def slot_bytes(self, largest_stream: int) -> int:
        size = c_size_t()
        self._call("GetMaxOutputChunkSize", c_size_t(largest_stream), _Options(), byref(size))
        return size.value

    def alignment(self) -> int:
        needs = (c_size_t * 3)()
        self._call("GetRequiredAlignments", _Options(), ctypes.cast(needs, POINTER(c_size_t)))
        return int(max(needs[:2]))

    def scratch_bytes(self, streams: int, largest_stream: int) -> int:
        size, total = c_size_t(), c_size_t(streams * largest_stream)
        args = (c_size_t(streams), c_size_t(largest_stream), _Options(), byref(size), total)
        if hasattr(_library(), self._prefix + "GetTempSize"):
            self._call("GetTempSize", *args, c_void_p())
        else:  # its name in version 5
            self._call("GetTempSizeAsync", *args)
        return size.value

    def compress(
        self,
        columns: Sequence[int],
        streams: int,
        largest_stream: int,
        scratch: int,
        scratch_bytes: int,
        stream: int,
    ) -> None:
        """`columns` are the device addresses of the five arrays that are named below."""
        sources, source_sizes, targets, target_sizes, statuses = map(c_void_p, columns)
        self._call(
            "Async",
            *(sources, source_sizes, c_size_t(largest_stream), c_size_t(streams)),
            *(c_void_p(scratch), c_size_t(scratch_bytes), targets, target_sizes),
            *(_Options(), statuses, c_void_p(stream)),
        )
