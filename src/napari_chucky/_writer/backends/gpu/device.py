"""All calls that the backend makes to CuPy. Device memory is identified by its address."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from importlib import import_module
from typing import Any, TypeAlias

from napari_chucky._writer.backends.gpu import kernels
from napari_chucky._writer.buffers import Bytes, aligned
from napari_chucky._writer.cuda import first_line
from napari_chucky._writer.errors import DeviceError
from napari_chucky._writer.workers import Stopped

MAX_BLOCKS = 1 << 16
_HOST_REGISTER_PORTABLE_AND_MAPPED = 3
_CUDA_ERROR_INVALID_VALUE = 1

Stream: TypeAlias = Any
Event: TypeAlias = Any


@contextmanager
def on_device() -> Iterator[Any]:
    """Yield CuPy, with the first GPU current on this thread. Its errors become `DeviceError`."""
    try:
        cupy = import_module("cupy")
        with cupy.cuda.Device(0):
            yield cupy
    except (DeviceError, Stopped):
        raise
    except Exception as error:  # The runtime, the driver and NVRTC share no base class.
        raise DeviceError(f"the GPU reported {first_line(error)}") from error


def get_versions() -> tuple[str, str]:
    """Return the versions of the driver and of CuPy."""
    with on_device() as cupy:
        driver = cupy.cuda.runtime.driverGetVersion()
        return f"CUDA {driver // 1000}.{driver % 1000 // 10}", cupy.__version__


def get_free_bytes() -> int:
    with on_device() as cupy:
        return int(cupy.cuda.runtime.memGetInfo()[0])


class _PinnedUsage:
    """The bytes that this process has pinned, now and at most."""

    def __init__(self) -> None:
        self._lock = threading.RLock()  # The collector can close a writer inside it.
        self.current_bytes = self.peak_bytes = 0

    def add_bytes(self, size: int) -> None:
        with self._lock:
            self.current_bytes += size
            self.peak_bytes = max(self.peak_bytes, self.current_bytes)


_pinned_usage = _PinnedUsage()


def can_pin(size: int) -> bool:
    """WSL and containers limit pinned memory. Trying is slow, so only a new peak is tried."""
    if _pinned_usage.current_bytes + size <= _pinned_usage.peak_bytes:
        return True
    with suppress(DeviceError, OSError), allocate_pinned(size):
        return True
    return False


@contextmanager
def allocate_pinned(size: int) -> Iterator[Bytes]:
    """Yield `size` page-aligned, pinned bytes. On exit they become ordinary memory."""
    memory = aligned(size)
    with on_device() as cupy:
        runtime = cupy.cuda.runtime
        runtime.hostRegister(memory.ctypes.data, size, _HOST_REGISTER_PORTABLE_AND_MAPPED)
    _pinned_usage.add_bytes(size)
    try:
        yield memory
    finally:
        _pinned_usage.add_bytes(-size)
        _call_ignoring_faults(runtime.hostUnregister, memory.ctypes.data)


def _call_ignoring_faults(function: Callable[..., object], *arguments: object) -> None:
    """After a device fault any cleanup call can fail, and the others must still be made."""
    with suppress(DeviceError), on_device():
        function(*arguments)


@cache
def _get_kernel(name: str, item_bytes: int) -> Any:
    return _compile_module(item_bytes).get_function(name)


@cache
def _compile_module(item_bytes: int) -> Any:
    module = import_module("cupy").RawModule(
        code=kernels.build_source(item_bytes), options=kernels.OPTIONS
    )
    module.compile()
    return module


class Device:
    """Owns the GPU resources of one recording until `close`.

    Any thread may use it, inside `on_device`. The caller enters that once for a whole job, which
    keeps the cost out of the individual calls.
    """

    def __init__(self, item_bytes: int) -> None:
        self._item_bytes = item_bytes
        self._allocations = ExitStack()
        self._streams: list[Stream] = []
        with on_device() as cupy:
            self._cupy, self._runtime = cupy, cupy.cuda.runtime
            _compile_module(item_bytes)

    def allocate(self, size: int) -> int:
        """Allocate from the driver, because CuPy's pool would keep the memory after `close`."""
        if not size:
            return 0
        address: int = self._runtime.malloc(size)
        self._allocations.callback(_call_ignoring_faults, self._runtime.free, address)
        return address

    def allocate_pinned(self, size: int) -> Bytes:
        return self._allocations.enter_context(allocate_pinned(size))

    def get_mapped_address(self, pinned_address: int) -> int:
        """Return the address at which kernels access the host memory at `pinned_address`."""
        return int(self._runtime.pointerGetAttributes(pinned_address).devicePointer)

    def create_stream(self) -> Stream:
        self._streams.append(self._cupy.cuda.Stream(non_blocking=True))
        return self._streams[-1]

    def start_copy(self, target: int, source: int, size: int, stream: Stream) -> None:
        """Copy in any direction. Host memory must not change until `stream` has done so."""
        self._runtime.memcpyAsync(target, source, size, self._runtime.memcpyDefault, stream.ptr)

    def copy(self, target: int, source: int, size: int, stream: Stream) -> None:
        self.start_copy(target, source, size, stream)
        stream.synchronize()

    def copy_if_pinned(self, target: int, source: int, size: int, stream: Stream) -> bool:
        """Copy from the host address `source` if it is pinned, and return whether it was."""
        if self._runtime.pointerGetAttributes(source).type != self._runtime.memoryTypeHost:
            return False
        try:
            self.copy(target, source, size, stream)
        except self._runtime.CUDARuntimeError as error:
            if error.status != _CUDA_ERROR_INVALID_VALUE:
                raise
            return False  # The range extends past the end of its pinned allocation.
        return True

    def copy_array(self, target: int, array: Any) -> None:
        """Copy a CuPy array, on the calling thread's current stream for that array's device."""
        with array.device:
            dense = self._cupy.ascontiguousarray(array)
            self.copy(target, dense.data.ptr, dense.nbytes, self._cupy.cuda.get_current_stream())

    def launch(self, name: str, block_count: int, *arguments: int) -> None:
        """Launch on the current stream. `arguments` are Python integers that fit an int64."""
        grid = (min(block_count, MAX_BLOCKS),)
        _get_kernel(name, self._item_bytes)(grid, (kernels.THREAD_COUNT,), arguments)

    def record_event(self, stream: Stream, *, blocking: bool = False) -> Event:
        """Return an event after all work so far. A thread spins on one that is not `blocking`."""
        event = self._cupy.cuda.Event(block=blocking)
        event.record(stream)
        return event

    def get_elapsed_seconds(self, start: Event, end: Event) -> float:
        return float(self._cupy.cuda.get_elapsed_time(start, end)) / 1000

    def close(self) -> None:
        while self._streams:
            _call_ignoring_faults(self._streams.pop().synchronize)
        self._allocations.close()
