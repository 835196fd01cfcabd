"""What tuning found."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from napari_chucky._tuner.reading import OPEN_LENGTH, ReadCost
from napari_chucky._writer.layout import Layout
from napari_chucky._writer.settings import Settings
from napari_chucky._writer.sizes import format_bytes, format_shape

HEADROOM = 1.5
SAME_SIZE = 1.02  # a smaller gain is not worth less ordinary settings


@dataclass(frozen=True)
class Candidate:
    settings: Settings
    layout: Layout = field(repr=False)
    bytes_per_second: float
    """The predicted rate of a recording, in bytes of pixels."""
    frames_per_second: float
    compression_ratio: float
    """At full resolution, as in `Stats`."""
    limit: str
    """`processor` or `disk`."""
    read_costs: dict[str, ReadCost]
    """For a `plane`, and for a `z-column` and a `time trace` where there are such axes."""

    @property
    def codec(self) -> str:
        """Such as `blosc-zstd 1 bit`."""
        settings = self.settings
        level = f" {settings.level}" if settings.codec != "none" else ""
        return f"{settings.codec}{level}{f' {settings.shuffle}' if settings.blosc else ''}"

    @property
    def chunks(self) -> str:
        return format_shape(self.layout.levels[0].chunks)

    @property
    def name(self) -> str:
        lossy = ", lossy" if self.settings.max_error else ""
        return f"{self.codec}, {self.chunks} chunks{lossy}"

    def as_dict(self) -> dict[str, Any]:
        return {
            "settings": self.settings.as_dict(),
            "chunks": self.layout.levels[0].chunks,
            "bytes_per_second": self.bytes_per_second,
            "frames_per_second": self.frames_per_second,
            "compression_ratio": self.compression_ratio,
            "limit": self.limit,
            "read_costs": {name: asdict(cost) for name, cost in self.read_costs.items()},
        }


@dataclass(frozen=True, repr=False)
class Tuning:
    candidates: Sequence[Candidate]
    """The first has the settings that tuning started from."""
    needed_bytes_per_second: float | None
    """What the camera delivers, if its rate is known."""
    disk_bytes_per_second: float

    @property
    def recommended(self) -> Candidate:
        """The smallest files that keep up with headroom, or else the fastest."""
        needed = self.needed_bytes_per_second
        least = needed * HEADROOM if needed else self.candidates[0].bytes_per_second / HEADROOM
        fast = [each for each in self.candidates if each.bytes_per_second >= least]
        if not fast:
            return self.fastest
        best = max(each.compression_ratio for each in fast)
        return next(each for each in fast if each.compression_ratio * SAME_SIZE >= best)

    @property
    def fastest(self) -> Candidate:
        return max(self.candidates, key=lambda each: each.bytes_per_second)

    @property
    def settings(self) -> Settings:
        """The recommended ones."""
        return self.recommended.settings

    @property
    def keeps_up(self) -> bool | None:
        """Whether the recommendation has its headroom. None if the camera's rate is unknown."""
        needed = self.needed_bytes_per_second
        return self.recommended.bytes_per_second >= needed * HEADROOM if needed else None

    @property
    def advice(self) -> str:
        best, needed = self.recommended, self.needed_bytes_per_second
        name = best.name
        if not needed:
            return (
                f"Recommended: {name}. It gives the smallest files without much loss of speed. "
                "Give the frame rate to check it against the camera."
            )
        times = f"{best.bytes_per_second / needed:,.2f}× the camera's {format_bytes(needed)}/s"
        if self.keeps_up:
            return f"Recommended: {name}. It gives the smallest files that keep up, at {times}."
        verdict = "has headroom" if best.bytes_per_second >= needed else "keeps up"
        faster = "disk" if best.limit == "disk" else "processor or a GPU"
        return (
            f"Nothing {verdict}. The fastest is {name}, at {times}. "
            f"Lower the frame rate or the region, or use a faster {faster}."
        )

    def as_dict(self) -> dict[str, Any]:
        return {
            "recommended": self.recommended.as_dict(),
            "keeps_up": self.keeps_up,
            "advice": self.advice,
            "needed_bytes_per_second": self.needed_bytes_per_second,
            "disk_bytes_per_second": self.disk_bytes_per_second,
            "candidates": [each.as_dict() for each in self.candidates],
        }

    def __repr__(self) -> str:
        best = self.recommended
        rows = [["", "codec", "chunk", "MB/s", "frames/s", "ratio", "limit", *best.read_costs]] + [
            [
                *("*" if each is best else "", each.codec, each.chunks),
                *(f"{each.bytes_per_second / 1e6:,.0f}", f"{each.frames_per_second:,.0f}"),
                *(f"{each.compression_ratio:,.2f}", each.limit),
                *(format_bytes(cost.bytes) for cost in each.read_costs.values()),
            ]
            for each in self.candidates
        ]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        grows = best.layout.frame_limit is None
        return "\n".join(
            [
                *("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows),
                "The last columns are the bytes decompressed to read one of each"
                + (f", with {OPEN_LENGTH:,} steps along the first axis." if grows else "."),
                f"The disk takes {format_bytes(self.disk_bytes_per_second)}/s.",
                self.advice,
            ]
        )
