"""Sliders for chunks, shards and the codec's level: shortcuts to what could be typed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import count
from math import log2

from napari_chucky._controller.dimensions import Column
from napari_chucky._controller.setup import Entry, Setup
from napari_chucky._writer.chunking import image_axes
from napari_chucky._writer.settings import CODECS, Codec, Settings
from napari_chucky._writer.sizes import ceil_div

LEAST_EDGE = 16
MOST_DEPTH = 1024
MOST_SHARD_LENGTH = 16384


@dataclass(frozen=True)
class Knob:
    stops: Sequence[int]
    value: int
    text: str
    entries: Sequence[Entry]
    """Where a stop is typed."""

    @property
    def position(self) -> int:
        """Of the nearest stop."""
        return min(range(len(self.stops)), key=lambda n: abs(log2(self.stops[n] / self.value)))


def knobs(setup: Setup) -> dict[str, Knob]:
    """Those that apply to the plan, of `chunk_edge`, `chunk_depth`, `shard_length` and `level`."""
    if setup.job is None:
        return {}
    layout, settings = setup.job.layout, setup.settings
    axes, level, image = layout.axes, layout.levels[0], image_axes(layout.axes)
    chunks = [level.chunks[layout.stored_axes.index(axis)] for axis in axes]
    shards = [level.chunks_per_shard[layout.stored_axes.index(axis)] for axis in axes]

    def cells(rows: Sequence[int], column: Column) -> list[Entry]:
        return [setup.place(row, column) for row in rows]

    found = {
        "chunk_edge": Knob(
            _doubling(LEAST_EDGE, max(axes[n].size or 1 for n in image)),
            max(chunks[n] for n in image),
            f"{'×'.join(str(chunks[n]) for n in image)} px",
            cells(image, "chunk"),
        )
    }
    deep = [n for n, axis in enumerate(axes) if n not in image and axis.kind in ("time", "space")]
    if deep:
        inner, outer = deep[-1], deep[0]
        found["chunk_depth"] = Knob(
            _doubling(1, min(axes[inner].size or MOST_DEPTH, MOST_DEPTH)),
            chunks[inner],
            f"{chunks[inner]:,} in {axes[inner].name}",
            cells([inner], "chunk"),
        )
        size = axes[outer].size
        found["shard_length"] = Knob(
            _doubling(1, ceil_div(size, chunks[outer]) if size else MOST_SHARD_LENGTH),
            shards[outer],
            f"{shards[outer] * chunks[outer]:,} in {axes[outer].name}",
            cells([outer], "shard"),
        )
    if settings.codec != "none":
        stops = range(1, top_level(settings.codec) + 1)
        found["level"] = Knob(stops, settings.level, f"{settings.level} of {stops[-1]}", ["level"])
    return found


class Sliders:
    """They can move back even from a position that made the plan invalid."""

    def __init__(self, setup: Setup) -> None:
        self._setup, self._description = setup, setup.description
        self._knobs: dict[str, Knob] = {}

    def turn(self, name: str, position: int) -> None:
        if self._description != self._setup.description:
            self._description, self._knobs = self._setup.description, {}
        self._knobs |= knobs(self._setup)
        if knob := self._knobs.get(name):
            stop = knob.stops[min(position, len(knob.stops) - 1)]
            self._setup.type(dict.fromkeys(knob.entries, str(stop)))


def with_level_in_range(setup: Setup, name: str, text: str) -> dict[Entry, str]:
    """What to type for a field. Another codec lowers a level that it lacks."""
    texts: dict[Entry, str] = {name: text}
    for codec in CODECS:
        if (name, text) == ("codec", codec) and setup.settings.level > top_level(codec):
            texts["level"] = str(top_level(codec))
    return texts


@cache
def top_level(codec: Codec) -> int:
    """The highest that `Settings` accepts."""
    for level in count(1):
        try:
            Settings(codec=codec, level=level + 1)
        except ValueError:
            break
    return level


def _doubling(least: int, most: int) -> list[int]:
    return [*(1 << n for n in range(most.bit_length()) if least <= 1 << n < most), most]
