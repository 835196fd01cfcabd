"""The dock's fields, and how each is named and read. Chunks and shards are in a table."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from napari_chucky._presets import named_sizes, parse_bytes, parse_names, parse_region
from napari_chucky._sources.pacing import positive
from napari_chucky._writer import settings

T = TypeVar("T")


@dataclass(frozen=True)
class Field:
    caption: str
    tip: str
    parse: Callable[[str], object] = str
    choices: Sequence[str] = ()
    blank: str = ""
    """What it means to leave it empty."""


def _number(kind: Callable[[str], T], expected: str) -> Callable[[str], T]:
    def parse(text: str) -> T:
        try:
            return kind(text)
        except ValueError:
            raise ValueError(f"{text!r} is not {expected}.") from None

    return parse


_whole = _number(int, "a whole number")
_real = _number(float, "a number. Write it like 30 or 0.5")

_UNIT_SECONDS = {"ms": 0.001, "s": 1, "": 1, "min": 60, "h": 3600}


def _duration(text: str) -> float:
    if not (match := re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*(ms|s|min|h|)", text.lower())):
        raise ValueError(f"{text!r} is not a duration. Write it like 30 s, 5 min or 1.5 h.")
    return float(match[1]) * _UNIT_SECONDS[match[2]]


# A field comes after those that decide what it may be.
FIELDS = {
    "codec": Field(
        "Codec",
        "All are lossless. Plain lz4 opens in zarr-python, but not in tensorstore.",
        choices=settings.CODECS,
    ),
    "level": Field("Level", "The codec's effort: higher is smaller and slower.", _whole),
    "levels": Field(
        "Levels",
        "Levels of the pyramid, full resolution included. auto halves until one chunk is left.",
        _whole,
        [str(n) for n in range(1, settings.MAX_LEVELS + 1)],
        blank="auto",
    ),
    "reducer": Field(
        "Reducer",
        "How pixels merge. mean is smooth, max keeps small bright spots, and max_suppressed "
        "keeps them but not a lone hot pixel.",
        choices=settings.REDUCERS,
    ),
    "downsample": Field(
        "Downsample", "The axes that each level halves, like z,y,x.", parse_names, blank="auto"
    ),
    "time_reducer": Field(
        "Time reducer",
        "How time points merge, if time is downsampled.",
        choices=settings.TIME_REDUCERS,
    ),
    "shuffle": Field(
        "Shuffle", "How Blosc regroups a pixel's bytes or bits.", choices=settings.SHUFFLES
    ),
    "block_bytes": Field(
        "Block size", "What Blosc compresses at once, like 256KiB.", parse_bytes, blank="auto"
    ),
    "chunk_bytes": Field(
        "Chunk size",
        "The size to aim for, like 2MiB, along axes whose chunk you have not set.",
        parse_bytes,
        blank="auto",
    ),
    "chunk_proportions": Field(
        "Chunk shape", "Its proportions, like z=1,y=4,x=4.", named_sizes, blank="auto"
    ),
    "order": Field(
        "Stored order", "All the axes, like t,c,z,y,x.", parse_names, blank="OME-Zarr order"
    ),
    "backend": Field(
        "Back end", "auto uses an NVIDIA GPU if there is one.", choices=settings.BACKENDS
    ),
    "memory_bytes": Field(
        "Memory", "The most that the writer may hold, like 2GB.", parse_bytes, blank="auto"
    ),
    "checksum": Field(
        "Checksum",
        "A CRC-32C on each chunk, so that Verify finds any damage.",
        lambda text: {"on": True, "off": False}.get(text, text),
        ("on", "off"),
    ),
    "max_error": Field(
        "Max error",
        "Lossy: rounds each pixel by up to this many counts, for smaller files. It cannot be "
        "undone. Keep it under the camera's noise.",
        _whole,
        blank="none: lossless",
    ),
    "frame_rate": Field(
        "Frames/s",
        "The rate to plan and tune for. It does not change the source's own pace.",
        _real,
        blank="the source's",
    ),
}
"""Those of `Settings`."""

LIMITS = {
    "frames": Field(
        "Max frames",
        "Stop after keeping this many. The first limit to be reached ends the recording.",
        _whole,
        blank="no limit",
    ),
    "seconds": Field(
        "Max time",
        "Stop after this long, like 30 s or 2 h. A pause does not count.",
        _duration,
        blank="no limit",
    ),
    "max_bytes": Field(
        "Max size", "Stop before the store outgrows this, like 20GB.", parse_bytes, blank="no limit"
    ),
    "every": Field(
        "Keep 1 in", "5 keeps one time point in five, with its channels.", _whole, blank="1: all"
    ),
    "interval": Field(
        "Interval",
        "Keep one time point in each interval, like 10 s. The camera runs in between.",
        _duration,
        blank="none",
    ),
    "region": Field(
        "Region",
        "Crop to these pixels, like y=0:512,x=100:612. The ends are left out.",
        parse_region,
        blank="the whole frame",
    ),
}
"""Named as `Recorder` takes them."""

OPTIONS = {
    "exposure_ms": Field(
        "Exposure",
        "In milliseconds. It is set on the camera when you press Enter or leave the field.",
        lambda text: _real(text.removesuffix("ms").strip()),
    ),
    "pretrigger": Field(
        "Pre-trigger",
        "While live view is on, Record also saves this much from before the click, like 5 s.",
        _duration,
        blank="none",
    ),
    "timer": Field(
        "Reads/s",
        "Read the layer on a timer, for a producer that writes in place and never calls "
        "refresh(). A timer can repeat a frame, miss one or catch one half written.",
        lambda text: positive("The rate", _real(text)),
        blank="at each update",
    ),
}
"""For the source."""

ALL_FIELDS = LIMITS | OPTIONS | FIELDS
