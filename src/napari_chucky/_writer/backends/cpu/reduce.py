"""Make the frames of one pyramid level from those of the level before.

The samples behind each output line are first lined up, one row per place in the window. Every
reducer is then a few plain loops over those rows, which compile to vector code.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_chucky._writer.backends.cpu.jit import copy_bytes, kernel, same_type
from napari_chucky._writer.buffers import Bytes
from napari_chucky._writer.pieces import Ints
from napari_chucky._writer.pyramid import Halving, Ranking
from napari_chucky._writer.tiers import Tier

STRETCH_ITEMS = 1024  # short lines are reduced several at a time, up to this
MOVE_BYTES = 16

Array = NDArray[Any]
Job = tuple[Array, Array, Ints, Ints, int, int, int, Array]
"""Source frames, target items, windows, a `Halving`'s four fields, and room for the samples."""


class Reduction:
    """Reduces frames into those of `tier`. Any number of threads may call it."""

    def __init__(self, tier: Tier, halving: Halving) -> None:
        self._halving = halving
        self._window = 2 ** sum(tier.halved)
        kind, size = tier.dtype.kind, tier.dtype.itemsize
        self._items: np.dtype[Any] = np.dtype(f"u{size}")
        ranking = Ranking.of(tier)
        bits = np.array([ranking.sign, ranking.infinity, 256**size - 1], self._items)
        self._kernel: Callable[..., None]
        self._extra: tuple[object, ...]
        self._state: np.dtype[Any] = np.dtype("f8")
        if tier.reducer != "mean":
            self._kernel, self._extra, self._state = _select, (bits, ranking.rank), self._items
        elif kind != "f":
            self._kernel, self._extra = _mean_of_integers, (bits,)
            self._state = np.dtype(f"u{min(2 * size, 8)}")
        elif size == 2:
            halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)
            self._kernel, self._extra = _mean_of_floats, (halves,)
        else:
            self._kernel, self._extra, self._items = _mean_of_floats, (None,), tier.dtype

    @property
    def lines_per_frame(self) -> int:
        return len(self._halving.lines)

    def __call__(self, source: Bytes, windows: Ints, target: Bytes, start: int, stop: int) -> None:
        """Fill lines `start` to `stop` of `target`, whose frame `i` comes from `windows[i]`.

        Both have one row per frame.
        """
        halving, items = self._halving, max(self._halving.out_items, STRETCH_ITEMS)
        job = (
            source.view(self._items),
            target.view(self._items).ravel(),
            windows,
            *(halving.lines, halving.width, halving.depth, halving.step),
            np.empty((self._window, items), self._items),
        )
        state = np.empty((max(2, self._window // 2), items), self._state)
        self._kernel(job, start, stop, state, *self._extra)


@kernel
def _line_up(job: Job, part: int, stop: int) -> tuple[int, Array, int]:
    """Collect the samples of output line `part // 2`, or for an odd `part` of its odd last column.

    Like lines after it, up to `stop`, come along while there is room. Returns how many samples
    each output has, the outputs, and the next part. Without samples, the outputs are set to zero.
    """
    source, target, windows, lines, width, depth, step, samples = job
    line, edge, whole = part // 2, part % 2, width // step
    frame, row, odd_edge = line // len(lines), line % len(lines), width % step
    items, rows = depth if edge else whole * depth, 1
    most = min(stop - line, len(lines) - row, samples.shape[1] // max(items, 1))
    while not odd_edge and rows < most and _same_gaps(lines[row], lines[row + rows]):
        rows += 1
    at = line * (whole + odd_edge) * depth + edge * whole * depth
    out, count, pairs = target[at : at + rows * items], 0, step == 2 and not edge
    for i in range(windows.shape[1] if items else 0):
        for j in range(lines.shape[1]):
            if windows[frame, i] < 0 or lines[row, j] < 0:
                continue
            for r in range(rows):
                at = (lines[row + r, j] * width + edge * whole * step) * depth
                pixels, even = source[windows[frame, i]][at:], samples[count][r * items :]
                odd = samples[count + pairs][r * items :]
                if not pairs:
                    for x in range(items):
                        even[x] = pixels[x]
                elif depth == 1:
                    for x in range(whole):
                        even[x], odd[x] = pixels[2 * x], pixels[2 * x + 1]
                else:
                    _every_other(pixels, even, depth, whole)
                    _every_other(pixels[depth:], odd, depth, whole)
            count += 1 + pairs
    if count == 0:
        for x in range(len(out)):
            out[x] = 0
    return count, out, part + (1 if odd_edge else 2 * rows)


@kernel
def _every_other(pixels: Array, out: Array, depth: int, count: int) -> None:
    """Copy every other pixel, each of `depth` items, until `out` has `count`."""
    source, target = np.int64(pixels.ctypes.data), np.int64(out.ctypes.data)
    size = depth * pixels.itemsize
    # One move of a fixed size is quickest. The next overwrites what it copies too much.
    quick = max(0, count - MOVE_BYTES // size) if size <= MOVE_BYTES else 0
    for x in range(quick):
        copy_bytes(source + 2 * x * size, target + x * size, MOVE_BYTES)
    for x in range(quick, count):
        copy_bytes(source + 2 * x * size, target + x * size, size)


@kernel
def _same_gaps(one: Ints, other: Ints) -> bool:
    same = True
    for j in range(len(one)):
        same &= (one[j] < 0) == (other[j] < 0)
    return same


@kernel
def _mean_of_integers(job: Job, start: int, stop: int, state: Array, bits: Array) -> None:
    """Flipping the sign bit adds an even offset, so one rounding serves both signs."""
    samples, low, high, sign, part = job[-1], state[0], state[1], bits[0], 2 * start
    long = samples.itemsize == 8
    half_bits, half_mask = np.uint64(32), np.uint64(0xFFFFFFFF)
    while part < 2 * stop:
        count, out, part = _line_up(job, part, stop)
        if count == 0:
            continue
        n = np.uint64(count)
        for x in range(len(out)):
            low[x] = 0
        if long:  # sum the halves apart, so that nothing overflows
            for x in range(len(out)):
                high[x] = 0
            for i in range(count):
                row = samples[i]
                for x in range(len(out)):
                    high[x] += np.uint64(row[x] ^ sign) >> half_bits
                    low[x] += np.uint64(row[x]) & half_mask
            for x in range(len(out)):
                high[x], rest = divmod(np.uint64(high[x]), n)
                low[x] += rest << half_bits
        else:
            for i in range(count):
                row = samples[i]
                for x in range(len(out)):
                    low[x] += row[x] ^ sign
        _divide_to_nearest_even(low[: len(out)], count)
        if long:
            for x in range(len(out)):
                low[x] += np.uint64(high[x]) << half_bits
        for x in range(len(out)):
            out[x] = low[x] ^ sign


@kernel
def _divide_to_nearest_even(sums: Array, count: int) -> None:
    n, one = np.uint64(count), np.uint64(1)
    if count & (count - 1):
        for x in range(len(sums)):
            quotient, rest = divmod(np.uint64(sums[x]), n)
            sums[x] = quotient + np.uint64(rest + rest + (quotient & one) > n)
    elif count > 1:
        # The mask and `same_type` show the compiler that it need not widen to 64 bits.
        shift, nearly_half = np.uint64(np.log2(count) + 0.5) & np.uint64(7), (n >> one) - one
        for x in range(len(sums)):
            odd = same_type(sums, sums[x] >> shift) & one
            sums[x] = same_type(sums, sums[x] + nearly_half + odd) >> shift


@kernel
def _mean_of_floats(job: Job, start: int, stop: int, state: Array, halves: Array | None) -> None:
    """numba has no float16, so those come as their bits, with the value of each in `halves`."""
    samples, total, part = job[-1], state[0], 2 * start
    while part < 2 * stop:
        count, out, part = _line_up(job, part, stop)
        if count == 0:
            continue
        for x in range(len(out)):
            total[x] = -0.0
        for i in range(count):
            row = samples[i]
            for x in range(len(out)):
                total[x] += row[x] if halves is None else halves[np.uint16(row[x])]
        for x in range(len(out)):
            out[x] = total[x] / count if halves is None else _half_bits(total[x] / count)
        for x in range(len(out) if samples.itemsize == 8 else 0):
            if not np.isfinite(total[x]):  # the sum may have overflowed where the mean does not
                out[x] = 0
                for i in range(count):
                    out[x] += samples[i, x] / 1024
                out[x] = out[x] / count * 1024
        for x in range(len(out)):  # one NaN for all, since hardware differs on which it keeps
            out[x] = np.nan if out[x] != out[x] else out[x]


@kernel
def _half_bits(value: float) -> int:
    """The nearest float16. Adding a large power of two makes the hardware do the rounding."""
    bits: Any = np.float64(value).view(np.int64)
    exponent = max((bits >> 52) & 0x7FF, 1023 - 14)
    large: Any = np.int64((exponent + 42) << 52)
    mantissa = np.float64(abs(value) + large.view(np.float64)).view(np.int64) - large
    half = ((exponent - (1023 - 14)) << 10) + mantissa
    if value != value:
        return 0x7E00
    return int((0x7C00 if exponent == 0x7FF else half) | ((bits >> 48) & 0x8000))


@kernel
def _select(job: Job, start: int, stop: int, top: Array, bits: Array, rank: int) -> None:
    """Pick by `Ranking`: turn the samples into keys, and keep the highest few of each column."""
    samples, sign, infinity, ones = job[-1], bits[0], bits[1], bits[2]
    zero = ones ^ ones
    flip = ones ^ zero if rank < 0 else zero
    negative = ones ^ zero if infinity else sign ^ zero
    nan_key = zero if rank < -1 else ones ^ zero
    part = 2 * start
    while part < 2 * stop:
        count, out, part = _line_up(job, part, stop)
        if count == 0:
            continue
        kept = min(abs(rank), count) if rank else count - count // 2
        for i in range(count):
            keys = samples[i]
            if infinity:
                for x in range(len(out)):
                    key = keys[x] ^ (negative if keys[x] & sign else sign) ^ flip
                    keys[x] = nan_key if keys[x] & (ones ^ sign) > infinity else key
            else:
                for x in range(len(out)):
                    keys[x] ^= sign ^ flip
            for place in range(min(i, kept)):
                best = top[place]
                for x in range(len(out)):
                    best[x], keys[x] = max(best[x], keys[x]), min(best[x], keys[x])
            if i < kept:
                best = top[i]
                for x in range(len(out)):
                    best[x] = keys[x]
        best = top[kept - 1]
        for x in range(len(out)):
            key = best[x] ^ flip
            out[x] = key ^ (sign if key & sign else negative)
