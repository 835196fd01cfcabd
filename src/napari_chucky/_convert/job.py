"""What every writer of a conversion needs to know."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from napari_chucky._convert.inputs import Input
from napari_chucky._convert.quality import Quality
from napari_chucky._convert.sperr import Sperr
from napari_chucky._convert.workers import Workers
from napari_chucky._writer.settings import Settings

Report = Callable[[str, float], None]


class Meter:
    """Turns bytes done into calls of the user's `progress`."""

    def __init__(self, report: Report) -> None:
        self.show = report
        self._stage, self._done, self._total = "Opening", 0, 1

    def begin(self, stage: str, total: int) -> None:
        self._stage, self._done, self._total = stage, 0, max(total, 1)
        self.add()

    def add(self, count: int = 0) -> None:
        self._done += count
        self.show(self._stage, min(self._done / self._total, 1.0))


@dataclass(frozen=True)
class Job:
    source: Input
    output: Path
    """Where to write, beside any scratch files."""
    name: str
    settings: Settings
    sperr: Sperr | None
    optimize: int | None
    workers: Workers
    meter: Meter
    qualities: dict[str, Quality] = field(default_factory=dict)
    """Filled in for each array that SPERR compresses."""
