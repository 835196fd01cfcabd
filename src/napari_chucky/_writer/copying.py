"""Copy large frames on several threads. One core copies far less than PCIe carries."""

from __future__ import annotations

import threading
from collections import deque
from queue import SimpleQueue
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_chucky._writer.layout import Layout
from napari_chucky._writer.workers import THREAD_PREFIX

MIN_PARALLEL_BYTES = 1 << 20
MIN_ROW_BYTES = 256


class FrameCopier:
    """Copies frames for a recording of `layout`. One thread at a time may call it.

    A copy is one call of a kernel, in which helper threads claim slices. The helpers poll briefly
    for the next frame before they sleep, so a fast stream involves them in no Python call.
    """

    def __init__(self, layout: Layout) -> None:
        self._helper_count = layout.budget.copy_threads - 1
        bypass_cache = layout.pinned_memory_bytes > 0  # Only the GPU will read the copy.
        self.uses_kernel = bypass_cache or self._helper_count > 0
        self._helpers: list[threading.Thread] = []
        self._helpers_lock = threading.Lock()
        self._sleeping: deque[None] = deque([None] * self._helper_count)
        self._wakeups: SimpleQueue[bool] = SimpleQueue()
        if self.uses_kernel:
            from napari_chucky._writer.backends.cpu import copy  # numba is slow to import.

            self._kernels = copy
            self._control = np.zeros(copy.CONTROL_FIELD_COUNT, np.int64)
            self._control[copy.BYPASS_CACHE] = bypass_cache
            copy.copy_rows(self._control, 0, 0, 0, 1, 0)  # Compile both before the first frame.
            copy.help_until_idle(self._control)

    def copy_frames(self, target: NDArray[Any], source: NDArray[Any]) -> None:
        """Fill the C-contiguous `target` from `source`, which has the same shape."""
        if (
            not self.uses_kernel
            or target.nbytes < MIN_PARALLEL_BYTES
            or source.dtype != target.dtype
        ):
            target[...] = source
        elif source.flags.c_contiguous:
            self._copy_rows(target, source, target.nbytes, 0)
        elif source[0].flags.c_contiguous and source[0].nbytes >= MIN_ROW_BYTES:
            self._copy_rows(target, source, source[0].nbytes, source.strides[0])
        elif source[0].nbytes >= MIN_PARALLEL_BYTES:
            for target_frame, source_frame in zip(target, source, strict=True):
                self.copy_frames(target_frame, source_frame)
        else:
            target[...] = source

    def _copy_rows(
        self, target: NDArray[Any], source: NDArray[Any], row_bytes: int, row_stride: int
    ) -> None:
        if len(self._helpers) < self._helper_count:
            self._start_helpers()
        while self._sleeping:
            self._sleeping.pop()
            self._wakeups.put(True)
        addresses = source.ctypes.data, target.ctypes.data
        self._kernels.copy_rows(self._control, *addresses, target.nbytes, row_bytes, row_stride)

    def _start_helpers(self) -> None:
        with self._helpers_lock:
            while len(self._helpers) < self._helper_count:
                name = THREAD_PREFIX + "copy"
                helper = threading.Thread(target=self._run_helper, name=name, daemon=True)
                helper.start()
                self._helpers.append(helper)

    def _run_helper(self) -> None:
        while self._wakeups.get():
            self._kernels.help_until_idle(self._control)
            self._sleeping.append(None)

    def close(self) -> None:
        """End the helper threads, from any thread. A later copy runs on its caller alone."""
        with self._helpers_lock:
            self._helper_count, helpers, self._helpers = 0, self._helpers, []
        for _ in helpers:
            self._wakeups.put(False)
        for helper in helpers:
            helper.join()
