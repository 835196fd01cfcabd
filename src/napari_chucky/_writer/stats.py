"""How a recording is going."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from time import perf_counter

RATE_WINDOW_SECONDS = 2.0


@dataclass(frozen=True)
class Stats:
    """A snapshot. Rates cover about the last 2 s, and the whole run once it has closed."""

    frames_in: int = 0
    """Frames so far, skipped and dropped ones included."""
    frames_committed: int = 0
    """How many of those a crash could no longer lose."""
    frames_dropped: int = 0
    frames_skipped: int = 0
    bytes_in: int = 0
    bytes_out: int = 0
    """Bytes of chunks written, at all levels."""
    seconds: float = 0.0
    """Since the first frame."""
    frames_per_second: float = 0.0
    bytes_in_per_second: float = 0.0
    bytes_out_per_second: float = 0.0
    compression_ratio: float = 0.0
    """Pixel bytes over stored bytes at full resolution; 0 until a chunk is encoded."""
    buffer_fill: float = 0.0
    """The share of the writer's buffer in use. At 1, `append` waits."""
    backlog_fill: float = 0.0
    """The share of a recorder's backlog in use. At 1, `when_full` applies."""
    stage_seconds: Mapping[str, float] = field(default_factory=dict)
    """Time spent in each stage, summed over its threads."""
    slowest_stage: str = ""
    """The stage that limits the rate."""
    backend: str = ""
    backend_reason: str = ""
    """One sentence on why this back end is in use."""


class StageClock:
    """Adds up the time that any number of threads spend in each stage."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._seconds: dict[str, float] = {}

    def add(self, stage: str, seconds: float) -> None:
        with self._lock:
            self._seconds[stage] = self._seconds.get(stage, 0.0) + seconds

    @contextmanager
    def timing(self, stage: str) -> Iterator[None]:
        start = perf_counter()
        yield
        self.add(stage, perf_counter() - start)

    def totals(self) -> dict[str, float]:
        with self._lock:
            return dict(self._seconds)


class RecentRates:
    """Turns counters that start at zero into rates over the last few seconds."""

    def __init__(self, counters: int) -> None:
        self._lock = threading.Lock()
        self._samples: deque[tuple[float, ...]] = deque([(0.0,) * (counters + 1)])

    def update(self, seconds: float, *counts: float) -> tuple[float, ...]:
        with self._lock:
            samples = self._samples
            if seconds - samples[-1][0] >= RATE_WINDOW_SECONDS / 20:
                samples.append((seconds, *counts))
            while len(samples) > 1 and seconds - samples[1][0] >= RATE_WINDOW_SECONDS:
                samples.popleft()
            then, *before = samples[0]
        span = seconds - then
        return tuple(
            (n - m) / span if span > 0 else 0.0 for n, m in zip(counts, before, strict=True)
        )
