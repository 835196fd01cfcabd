"""Before a GPU is trusted with frames, it must encode a small sample just as the CPU does."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_chucky._writer.axes import Axis
from napari_chucky._writer.backends.base import Backend
from napari_chucky._writer.backends.cpu.backend import CpuBackend
from napari_chucky._writer.backends.gpu.backend import GpuBackend
from napari_chucky._writer.cuda import first_line
from napari_chucky._writer.decoding import decode_chunk
from napari_chucky._writer.errors import DeviceError
from napari_chucky._writer.layout import Layout
from napari_chucky._writer.planner import plan_on
from napari_chucky._writer.pyramid import window_table
from napari_chucky._writer.settings import Settings
from napari_chucky._writer.stats import StageClock
from napari_chucky._writer.workers import Failure

SHAPE = (2, 301, 277)  # one batch, with odd edges and several blocks to a chunk
_TESTED = ("codec", "shuffle", "block_bytes", "reducer", "max_error")


def self_test(dtype: np.dtype[Any], settings: Settings) -> None:
    """Raise `DeviceError` unless the GPU gets this type, codec, shuffle and reducer right."""
    tested = {name: getattr(settings, name) for name in _TESTED}
    chunks = {"z": 1, "y": 192, "x": 256}
    _compare(dtype, Settings(**tested, chunks=chunks, levels=2, downsample="zyx"))


@cache  # passes only, since a full GPU may have room later
def _compare(dtype: np.dtype[Any], settings: Settings) -> None:
    frames = np.random.default_rng(0).integers(0, 256, (*SHAPE, dtype.itemsize), np.uint8)
    frames[0, :100] = 1  # a flat part and a quiet one, beside the noise
    frames[0, 100:] &= 3
    frames &= 1 if dtype.kind == "b" else 255
    axes = list(map(Axis, "zyx", SHAPE))
    expected = _round_trip(CpuBackend, plan_on("cpu", axes, dtype, settings), frames)
    if _round_trip(GpuBackend, plan_on("gpu", axes, dtype, settings), frames) != expected:
        raise DeviceError("the GPU failed its self-test: its pixels differ from the CPU's")


def _round_trip(
    build: Callable[[Layout, Failure, StageClock], Backend[Any]],
    layout: Layout,
    frames: NDArray[np.uint8],
) -> list[bytes]:
    """Every chunk of every level, encoded by the back end and decoded on the CPU."""
    failure, chunks = Failure(), []
    backend = build(layout, failure, StageClock())
    try:
        buffer = backend.take(layout.tiers[0])
        backend.host_frames(buffer)[:] = frames.view(layout.dtype)[..., 0]
        backend.load(buffer, 0, count := len(frames))
        for tier in layout.tiers:
            if tier.index:
                finer, buffer = buffer, backend.take(tier)
                backend.reduce(finer, windows := window_table((count,), tier.halved[:1]), buffer, 0)
                count = len(windows)
            pieces = np.arange(count * tier.row_pieces)
            runs = np.split(pieces, range(tier.run_pieces, len(pieces), tier.run_pieces))
            for future in backend.encode(buffer, count, runs):
                packed = future.result()
                for chunk in np.split(packed.memory, packed.ends)[:-1]:
                    chunks.append(decode_chunk(chunk.tobytes(), tier).tobytes())
                packed.release()
    except Exception as error:
        cause = failure.cause or error
        raise DeviceError(f"the GPU failed its self-test: {first_line(cause)}") from cause
    finally:
        backend.close()
    return chunks
