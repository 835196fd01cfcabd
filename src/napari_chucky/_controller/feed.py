"""Turns the commits of one recording into updates that are ready to show."""

from __future__ import annotations

import logging
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial

from napari_chucky._controller.background import in_background
from napari_chucky._controller.channels import Channel
from napari_chucky._controller.looks import contrast_of
from napari_chucky._controller.tiles import Snapshot
from napari_chucky._store.info import info
from napari_chucky._store.levels import Levels
from napari_chucky._store.ranges import Ranges
from napari_chucky._writer.sinks.places import Place
from napari_chucky._writer.stats import Stats

logger = logging.getLogger("napari_chucky")

MAX_FAILURES = 3


@dataclass(frozen=True)
class Update:
    snapshot: Snapshot
    contrast: dict[Channel, tuple[float, float]]
    """For each channel that shows something for the first time."""
    dropped: Ranges


class Feed:
    """Reads the store on a background thread, one read at a time. It never waits."""

    def __init__(self, path: Place, channels: list[Channel]) -> None:
        self._path, self._channels = path, channels
        self._contrasted: set[Channel] = set()
        self._reading: Future[Update | None] | None = None
        self._read_for: object = 0
        self._failures = 0
        self.dropped: Ranges = []
        self.problem = ""

    @property
    def busy(self) -> bool:
        return self._reading is not None

    def read(self, stats: Stats, running: bool) -> bool:
        """Begin if there is anything new. A step that is still filling would read as zeros."""
        shown = self._channels[0].snapshot
        whole, rest = divmod(stats.frames_committed, shown.growth.frames_per_step)
        steps = whole + (rest > 0 and not running)
        # Closing the store completes the last windows of the coarser levels.
        version = steps and (steps, running)
        if self._reading is not None or version == self._read_for:
            return False
        work = partial(self._read, shown, steps, stats.frames_dropped)
        self._read_for, self._reading = version, in_background("preview", work)
        return True

    def finished_update(self) -> Update | None:
        if self._reading is None or not self._reading.done():
            return None
        reading, self._reading = self._reading, None
        try:
            update = reading.result()
        except (OSError, ValueError) as error:
            logger.warning("The preview could not read the store: %s", error)
            self._failures += 1
            if self._failures < MAX_FAILURES:
                self._read_for = None
            else:
                self.report(error)
            return None
        self._failures, self.problem = 0, ""
        if update is not None:
            self._contrasted.update(update.contrast)
            self.dropped = update.dropped
        return update

    def report(self, error: Exception) -> None:
        self.problem = f"The preview is out of date. {error}"

    def _read(self, shown: Snapshot, steps: int, frames_dropped: int) -> Update | None:
        snapshot = Snapshot(Levels.open(self._path), shown.growth, steps)
        if not snapshot.length:
            return None
        snapshot.take_over(shown)
        plane = snapshot.newest_plane()
        contrast = {
            channel: limits
            for channel in self._channels
            if channel not in self._contrasted
            and (limits := contrast_of(snapshot.read_ahead(channel.narrow(plane))))
        }
        known = frames_dropped == sum(stop - start for start, stop in self.dropped)
        dropped = self.dropped if known else info(self._path).dropped_ranges
        return Update(snapshot, contrast, dropped)
