"""How fast things are going: a live layer's rate, and a recording's last half minute."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from time import monotonic
from typing import Any

from napari_chucky._sources.layer_events import connect_updates
from napari_chucky._writer.stats import RecentRates, Stats

HISTORY_SECONDS = 30.0
STEP_SECONDS = 0.25
TREND_SECONDS = 3.0
LAYER_TICKS = 32
STEADY = 1.2  # a layer's rate has to change by this factor before the figures follow


@dataclass(frozen=True)
class Moment:
    seconds: float
    frames_per_second: float
    """From the source, whether or not the writer has taken them."""
    bytes_in_per_second: float
    bytes_out_per_second: float
    fill: float
    stage_seconds: Mapping[str, float]


class History:
    def __init__(self, image_bytes: int = 0) -> None:
        self._image_bytes = image_bytes
        self._rates = RecentRates(1)
        self._began: float | None = None
        self._frames_before = 0
        self.moments: deque[Moment] = deque(maxlen=round(HISTORY_SECONDS / STEP_SECONDS))

    def add(self, stats: Stats, now: float) -> None:
        if self._began is None or not stats.frames_in:
            self._began, self._frames_before = now, stats.frames_in
            return
        seconds = now - self._began
        (rate,) = self._rates.update(seconds, stats.frames_in - self._frames_before)
        if seconds - (self.moments[-1].seconds if self.moments else 0) >= STEP_SECONDS:
            rates = rate, rate * self._image_bytes, stats.bytes_out_per_second
            self.moments.append(Moment(seconds, *rates, stats.backlog_fill, stats.stage_seconds))

    @property
    def seconds_until_full(self) -> float | None:
        """None unless the buffer is filling."""
        if len(self.moments) < 2:
            return None
        then, now = self._trend()
        if now.fill <= then.fill:
            return None
        return (1 - now.fill) * (now.seconds - then.seconds) / (now.fill - then.fill)

    @property
    def stage_shares(self) -> dict[str, float]:
        """How many threads each stage has kept busy lately."""
        if len(self.moments) < 2:
            return {}
        then, now = self._trend()
        return {
            stage: (seconds - then.stage_seconds.get(stage, 0)) / (now.seconds - then.seconds)
            for stage, seconds in now.stage_seconds.items()
        }

    def _trend(self) -> tuple[Moment, Moment]:
        *before, now = self.moments
        recent = (each for each in before if now.seconds - each.seconds <= TREND_SECONDS)
        return next(recent, before[-1]), now


class LayerRate:
    """How often a layer's producer updates it."""

    def __init__(self) -> None:
        self._layer: Any = None
        self._connections = ExitStack()
        self._times: deque[float] = deque(maxlen=LAYER_TICKS)
        self._rate: float | None = None
        self._follows_assignment = False
        self.ticks = 0

    def watch(self, layer: Any) -> None:
        if layer is not self._layer:
            self._connections.close()
            self._layer, self._rate = layer, None
            self._times.clear()
            if layer is not None:
                connect_updates(
                    self._connections, layer, self._count_assignment, self._count_refresh
                )

    @property
    def frames_per_second(self) -> float | None:
        times = list(self._times)
        if len(times) >= 3 and times[-1] > times[0]:
            rate = (len(times) - 1) / (times[-1] - times[0])
            if self._rate is None or not 1 / STEADY < rate / self._rate < STEADY:
                self._rate = float(f"{rate:.2g}")
        return self._rate

    def _count_assignment(self, _data: object) -> None:
        self._follows_assignment = True
        self._tick()

    def _count_refresh(self) -> None:
        """An assignment and the `refresh()` that follows it are one update."""
        if not self._follows_assignment:
            self._tick()
        self._follows_assignment = False

    def _tick(self) -> None:
        self._times.append(monotonic())
        self.ticks += 1
