"""Which pixels and which time points of a source are recorded."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from napari_chucky._sources.base import Description
from napari_chucky._sources.pacing import positive
from napari_chucky._writer.axes import Axis
from napari_chucky._writer.checks import count

Region = Mapping[str, Sequence[int] | slice]
"""`{axis name: (start, stop)}` in pixels, half-open."""


@dataclass(frozen=True)
class Selection:
    """Keeps `region` of one time point in `every`, or of one per `interval` seconds."""

    region: Region | None = None
    every: int = 1
    interval: float | None = None

    def __post_init__(self) -> None:
        count("every", self.every)
        if self.interval is not None:
            positive("interval", self.interval)
            if self.every > 1:
                raise ValueError("every and interval both thin the frames out. Choose one.")
        if not isinstance(self.region, Mapping | None):
            raise TypeError(
                f"region must be like {{'y': (0, 512), 'x': (100, 612)}}, not {self.region!r}."
            )

    @property
    def thins(self) -> bool:
        return self.every > 1 or self.interval is not None

    def window(self, source: Description) -> dict[str, slice]:
        """For each axis of a frame."""
        axes = source.axes[-len(source.frame_shape) :]
        window = {axis.name: slice(0, axis.size) for axis in axes}
        croppable = [axis.name for axis in axes if axis.kind != "channel"]
        for name, span in (self.region or {}).items():
            if name not in croppable:
                raise ValueError(f"region names the axis {name!r}. Use {', '.join(croppable)}.")
            if isinstance(span, slice) and span.step in (None, 1):
                span = (span.start or 0, window[name].stop if span.stop is None else span.stop)
            if not isinstance(span, Sequence) or len(span) != 2:
                raise TypeError(f"The region along {name} must be (start, stop), not {span!r}.")
            size = window[name].stop
            start = count(f"The region's start along {name}", span[0], 0, size - 1)
            stop = count(f"The region's end along {name}", span[1], start + 1, size)
            window[name] = slice(start, stop)
        return window

    def applied_to(self, source: Description) -> Description:
        """What is left of the source."""
        if self.thins and source.scheduled:
            raise ValueError(
                "A sequence keeps every frame. Leave out every and interval, and set its time plan."
            )
        window = self.window(source)
        axes = [
            replace(axis, size=part.stop - part.start) if (part := window.get(axis.name)) else axis
            for axis in source.axes
        ]
        rate = source.frame_rate and source.frame_rate / self.every
        if self.interval is not None:
            most = source.frames_per_time_point / self.interval
            rate = rate and min(rate, most)
        if self.thins:
            axes[0] = self._thinned(axes[0])
        metadata = dict(source.metadata)
        if self.region:
            metadata["region"] = {
                name: [window[name].start, window[name].stop] for name in self.region
            }
        return replace(source, axes=axes, frame_rate=rate, metadata=metadata)

    def _thinned(self, time: Axis) -> Axis:
        if self.interval is None:
            return replace(time, scale=time.scale and time.scale * self.every)
        slower = time.unit == "second" and (time.scale or 0) > self.interval
        return (
            time
            if slower or time.kind != "time"
            else replace(time, scale=self.interval, unit="second")
        )


class Thinning:
    """Picks time points, as they begin."""

    def __init__(self, selection: Selection) -> None:
        self._every, self._interval = selection.every, selection.interval
        self._seen = 0
        self._due: float | None = None

    def pick(self, time_points: int, seconds: float | None) -> tuple[int, bool]:
        """How many of the next few are kept, and whether the last is. Lost ones have no time."""
        if self._interval is None:
            first, self._seen = self._seen, self._seen + time_points
            kept = len(range(-first % self._every, time_points, self._every))
            return kept, (self._seen - 1) % self._every == 0
        if seconds is None:
            return 0, False  # the next one that does arrive stands in
        # A little early, or rounding would decide the fate of a frame that comes just on time.
        due = seconds - min(self._interval / 100, 0.001) if self._due is None else self._due
        if seconds < due:
            return 0, False
        # On a fixed grid, so that lateness does not add up.
        self._due = due + self._interval * ((seconds - due) // self._interval + 1)
        return 1, True
