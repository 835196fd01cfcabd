"""Kernels with which several threads share one memory copy, coordinated without the GIL.

The threads share a control block of int64 fields. The owner publishes a copy there, and every
thread claims slices of it until none is left. So the copy completes even if no helper runs.
"""

from __future__ import annotations

import platform
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from napari_chucky._writer.backends.cpu.jit import CACHE_LINE_BYTES, copy_bytes, kernel
from napari_chucky._writer.pieces import Ints

SLICE_BYTES = 128 << 10
IDLE_POLL_COUNT = 8192  # A few hundred microseconds, which spans the gap between two frames.

# The two counters are in cache lines of their own.
UNCLAIMED, UNFINISHED = 0, 16
SOURCE, TARGET, SIZE, ROW_BYTES, ROW_STRIDE, BYPASS_CACHE = range(32, 38)
CONTROL_FIELD_COUNT = 38

_define_intrinsic: Callable[[Any], Callable[..., Any]] = intrinsic


def _get_field_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    fields = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.gep(fields, [arguments[1]])


@_define_intrinsic
def _load_atomic(_: Any, control: Any, field: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _get_field_pointer(context, builder, signature, arguments)
        return builder.load_atomic(pointer, "acquire", 8)

    return numba.int64(control, numba.intp), emit


@_define_intrinsic
def _update_atomic(_: Any, control: Any, field: Any, expected: Any, value: Any) -> Any:
    """Compare and swap. The fence first makes this thread's non-temporal stores visible."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _get_field_pointer(context, builder, signature, arguments)
        builder.fence("seq_cst")
        return builder.extract_value(builder.cmpxchg(pointer, *arguments[2:], "seq_cst"), 1)

    return numba.boolean(control, numba.intp, numba.int64, numba.int64), emit


@_define_intrinsic
def _pause_processor(_: Any) -> Any:
    """Leave the core's execution units to its other hardware thread, while polling."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        if platform.machine().lower() in ("x86_64", "amd64"):
            kind = ir.FunctionType(ir.VoidType(), [])
            pause = cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.sse2.pause")
            builder.call(pause, [])

    return numba.void(), emit


@_define_intrinsic
def _stream_cache_line(_: Any, source: Any, target: Any) -> Any:
    """Copy one cache line to the aligned address `target`, with a non-temporal store."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer_type = ir.VectorType(ir.IntType(64), CACHE_LINE_BYTES // 8).as_pointer()
        source_pointer, target_pointer = (builder.inttoptr(a, pointer_type) for a in arguments)
        line = builder.load(source_pointer, align=1)
        store = builder.store(line, target_pointer, align=CACHE_LINE_BYTES)
        store.set_metadata("nontemporal", builder.module.add_metadata([cgutils.int32_t(1)]))

    return numba.void(numba.intp, numba.intp), emit


@kernel
def _stream_bytes(source: int, target: int, size: int) -> None:
    """Copy without reading `target` into the cache, which saves a third of the memory traffic."""
    head = min(size, -target % CACHE_LINE_BYTES)
    tail = size - (size - head) % CACHE_LINE_BYTES
    copy_bytes(source, target, head)
    for offset in range(head, tail, CACHE_LINE_BYTES):
        _stream_cache_line(source + offset, target + offset)
    copy_bytes(source + tail, target + tail, size - tail)


@kernel
def _decrement_counter(control: Ints, field: int) -> int:
    """Return the previous value of the counter `field`, which never goes below 0."""
    while True:
        count: int = _load_atomic(control, field)
        if count == 0 or _update_atomic(control, field, count, count - 1):
            return count


@kernel
def _copy_next_slice(control: Ints) -> bool:
    """Return False if no slice is left. The other fields are constant while one is unfinished."""
    unclaimed_count = _decrement_counter(control, UNCLAIMED)
    if unclaimed_count == 0:
        return False
    stop = control[SIZE] - (unclaimed_count - 1) * SLICE_BYTES
    offset = max(stop - SLICE_BYTES, 0)
    while offset < stop:
        row, column = divmod(offset, control[ROW_BYTES])
        size = min(stop - offset, control[ROW_BYTES] - column)
        source = control[SOURCE] + row * control[ROW_STRIDE] + column
        if control[BYPASS_CACHE]:
            _stream_bytes(source, control[TARGET] + offset, size)
        else:
            copy_bytes(source, control[TARGET] + offset, size)
        offset += size
    _decrement_counter(control, UNFINISHED)
    return True


@kernel
def copy_rows(
    control: Ints, source: int, target: int, size: int, row_bytes: int, row_stride: int
) -> None:
    """Fill `size` bytes at `target` from rows of `row_bytes` that are `row_stride` apart."""
    control[SOURCE], control[TARGET], control[SIZE] = source, target, size
    control[ROW_BYTES], control[ROW_STRIDE] = row_bytes, row_stride
    control[UNFINISHED] = slice_count = -(-size // SLICE_BYTES)
    _update_atomic(control, UNCLAIMED, 0, slice_count)
    while _load_atomic(control, UNFINISHED):
        if not _copy_next_slice(control):
            _pause_processor()


@kernel
def help_until_idle(control: Ints) -> None:
    """Copy slices until none has been published for `IDLE_POLL_COUNT` polls."""
    poll_count = 0
    while poll_count < IDLE_POLL_COUNT:
        poll_count = 0 if _copy_next_slice(control) else poll_count + 1
        _pause_processor()
