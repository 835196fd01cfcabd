"""CuPy's names on a hostile device.

Work on a stream runs only when something waits for it, or at random during other calls. Fresh
and freed memory is poisoned. Whatever CUDA leaves undefined is a fault that fails all later calls.
"""

import ctypes
import random
import re
import threading
from collections import deque
from contextlib import nullcontext
from functools import partial, wraps
from importlib.machinery import ModuleSpec
from itertools import count
from types import ModuleType, SimpleNamespace
from weakref import WeakValueDictionary

import numpy as np

KERNEL_FAULTS = [
    *(None, "illegal address", "misaligned address", "bad shift", "bad index", "x / 0"),
    "divergent barrier",
]


class CudaError(RuntimeError):
    def __init__(self, message, status=719):
        super().__init__(message)
        self.status = status


class Card:
    """The device's state, and the functions of `cupy.cuda.runtime`."""

    memcpyDefault, memoryTypeHost, CUDARuntimeError = 4, 1, CudaError

    def __init__(self, native, seed=0):
        self.native, self.random, self.lock = native, random.Random(seed), threading.RLock()
        self.streams, self.handles = WeakValueDictionary(), count(1)
        self.memory, self.pinned = {}, {}
        self.capacity = self.pinned_capacity = 8 << 30
        self.fault = None
        self.calls_until_fault = None
        self.peak_bytes = self.peak_pinned_bytes = self.pageable_bytes = 0
        self.uploaded_bytes = self.downloaded_bytes = 0
        self.spoil = lambda kernel, args: None
        """Called after each kernel, for a test to damage its output."""
        self.after_upload = lambda address, size: None
        self._enqueue = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(self._nvcomp_job)
        ctypes.c_void_p.in_dll(native.library, "enqueue").value = ctypes.cast(
            self._enqueue, ctypes.c_void_p
        ).value
        self.nvcomp_status = ctypes.c_int.in_dll(native.library, "failing_status")
        self.nvcomp_status.value = 0

    def require(self, condition, fault):
        if not condition:
            self.fault = self.fault or fault

    def call(method):
        @wraps(method)
        def guarded(self, *args):
            card = getattr(self, "card", self)
            with card.lock:
                if card.calls_until_fault is not None:
                    card.calls_until_fault -= 1
                    card.require(card.calls_until_fault > 0, "cudaErrorLaunchFailure")
                if card.streams and card.random.random() < 0.2:
                    stream = card.random.choice(list(card.streams.values()))
                    stream.run_until(stream.done + card.random.randint(0, len(stream.queue)))
                result = None if card.fault else method(self, *args)
                if card.fault:
                    raise CudaError(card.fault)
                return result

        return guarded

    def _nvcomp_job(self, handle, job):
        with self.lock:
            self.streams[handle].queue.append(
                lambda: self.require(self.native.library.run_job(job), "nvCOMP was misused")
            )

    def getDeviceCount(self):
        return 1

    def getDeviceProperties(self, device):
        return {"name": b"Stand-in"}

    def driverGetVersion(self):
        return 13010

    @property
    def used_bytes(self):
        return sum(map(len, self.memory.values()))

    @call
    def memGetInfo(self):
        return self.capacity - self.used_bytes, self.capacity

    @call
    def malloc(self, size):
        if self.used_bytes + size > self.capacity:
            raise CudaError("cudaErrorMemoryAllocation: out of memory")
        block = np.empty(size + 512, np.uint8)
        block = block[-block.ctypes.data % 256 :][:size]
        block[: 8 << 20] = 0xA5
        self.memory[address := block.ctypes.data] = block
        self.native.library.add_memory(address, size)
        self.peak_bytes = max(self.peak_bytes, self.used_bytes)
        return address

    def free(self, address):
        with self.lock:
            self.native.library.remove_memory(address)
            self.memory.pop(address)[: 8 << 20] = 0x5A

    @call
    def hostRegister(self, address, size, flags):
        if sum(self.pinned.values()) + size > self.pinned_capacity:
            raise CudaError("cudaErrorMemoryAllocation: out of memory", 2)
        self.pinned[address] = size
        self.native.library.add_memory(address, size)
        self.peak_pinned_bytes = max(self.peak_pinned_bytes, sum(self.pinned.values()))

    def hostUnregister(self, address):
        with self.lock:
            del self.pinned[address]
            self.native.library.remove_memory(address)

    def get_pinned_bytes_after(self, address):
        """Return the distance from `address` to the end of its pinned range, or 0."""
        ends = (start + n for start, n in self.pinned.items() if 0 <= address - start < n)
        return next(ends, address) - address

    @call
    def pointerGetAttributes(self, address):
        is_pinned = self.get_pinned_bytes_after(address) > 0
        return SimpleNamespace(type=int(is_pinned), devicePointer=address * is_pinned)

    @call
    def memcpyAsync(self, target, source, size, kind, stream):
        if any(0 < self.get_pinned_bytes_after(address) < size for address in (source, target)):
            raise CudaError("cudaErrorInvalidValue: invalid argument", 1)

        def copy():
            down, up = (
                self.native.library.is_device_memory(address, size)
                and not self.get_pinned_bytes_after(address)
                for address in (source, target)
            )
            self.require(up or down, "a copy outside device memory")
            if up != down:
                self.uploaded_bytes += up * size
                self.downloaded_bytes += down * size
                is_pinned = self.get_pinned_bytes_after(source if up else target)
                self.pageable_bytes += 0 if is_pinned else size
            if not self.fault:
                ctypes.memmove(target, source, size)
                if up and not down:
                    self.after_upload(target, size)

        self.streams[stream].queue.append(copy)


def cupy_on(card):
    """A module that looks like CuPy."""
    current = threading.local()

    class Stream:
        def __init__(self, non_blocking=False):
            self.card, self.queue, self.done = card, deque(), 0
            with card.lock:
                self.ptr = next(card.handles)
                card.streams[self.ptr] = self

        def run_until(self, done):
            while self.done < done and not card.fault:
                self.queue.popleft()()
                self.done += 1

        @Card.call
        def synchronize(self):
            self.run_until(self.done + len(self.queue))

        @Card.call
        def wait_event(self, event):
            self.queue.append(partial(event.stream.run_until, event.place))

        def __enter__(self):
            current.streams = [*getattr(current, "streams", ()), self]
            return self

        def __exit__(self, *_):
            current.streams.pop()

    default_stream = Stream()

    def get_current_stream():
        return [default_stream, *getattr(current, "streams", ())][-1]

    class Event:
        def __init__(self, block=False):
            self.card = card

        @Card.call
        def record(self, stream):
            self.stream, self.place = stream, stream.done + len(stream.queue)

        @Card.call
        def synchronize(self):
            self.stream.run_until(self.place)

    def get_elapsed_time(start_event, end_event):
        if any(event.stream.done < event.place for event in (start_event, end_event)):
            raise CudaError("cudaErrorNotReady")
        return float(end_event.place - start_event.place)

    class Kernel:
        def __init__(self, library, code, name):
            self.card, self.name, self.function = card, name, getattr(library, name)
            self.parameters = re.search(rf"(?s)KERNEL {name}\((.*?)\)", code)[1].split(",")
            self.shared_memory = ctypes.addressof(
                ctypes.c_void_p.in_dll(library, "shared_memory_bounds")
            )

        @Card.call
        def __call__(self, grid, block, args):
            assert all(re.search(r"i64|\*", each) for each in self.parameters), "not 64 bits"
            assert [type(arg) for arg in args] == [int] * len(self.parameters), self.name
            assert all(-(1 << 63) <= arg < 1 << 63 for arg in args), self.name
            assert grid[0] > 0
            values = (ctypes.c_uint64 * 32)(*args)
            # The kernels promise the same result on any grid.
            block_count, seed = min(grid[0], card.random.randint(1, 5)), card.random.getrandbits(32)

            def run():
                fault = card.native.library.run_kernel(
                    self.function, self.shared_memory, block_count, block[0], seed, values
                )
                card.require(not fault, f"{KERNEL_FAULTS[fault]} in {self.name}")
                names = (each.split()[-1] for each in self.parameters)
                card.spoil(self.name, dict(zip(names, args, strict=True)))

            get_current_stream().queue.append(run)

    class RawModule:
        def __init__(self, code, options):
            self.code = code

        def compile(self):
            self.library = card.native.kernels(self.code)

        def get_function(self, name):
            return Kernel(self.library, self.code, name)

    class ndarray:
        device = nullcontext()

        def __init__(self, view):
            self.view, self.data = view, SimpleNamespace(ptr=view.ctypes.data)

        def __getattr__(self, name):
            if name in ("shape", "dtype", "ndim", "size", "nbytes"):
                return getattr(self.view, name)
            raise AttributeError(name)

        def __len__(self):
            return len(self.view)

        def __getitem__(self, index):
            return ndarray(self.view[index])

        def __array__(self, *args, **kwargs):
            raise TypeError("Implicit conversion to a NumPy array is not allowed.")

        def __dlpack_device__(self):
            return 2, 0

        def __dlpack__(self, **options):
            return self

        def set(self, values):
            with card.lock:
                get_current_stream().queue.append(lambda: np.copyto(self.view, values))

        def get(self):
            get_current_stream().synchronize()
            return self.view.copy()

    def empty(shape, dtype):
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        return ndarray(card.memory[card.malloc(size)].view(dtype).reshape(shape))

    def ascontiguousarray(array):
        if array.view.flags.c_contiguous:
            return array
        (dense := empty(array.shape, array.dtype)).set(array.view)
        return dense

    cupy = ModuleType("cupy")
    cupy.__spec__, cupy.__version__ = ModuleSpec("cupy", None), "0"
    cupy.RawModule, cupy.ndarray, cupy.empty = RawModule, ndarray, empty
    cupy.ascontiguousarray, cupy.from_dlpack = ascontiguousarray, lambda array: array.__dlpack__()
    cupy.cuda = SimpleNamespace(
        runtime=card,
        Device=nullcontext,
        Stream=Stream,
        Event=Event,
        get_current_stream=get_current_stream,
        get_elapsed_time=get_elapsed_time,
    )
    return cupy
