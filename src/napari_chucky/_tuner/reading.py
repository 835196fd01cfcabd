"""What a layout costs those who read it later."""

from __future__ import annotations

from dataclasses import dataclass
from math import prod

from napari_chucky._writer.chunking import image_axes
from napari_chucky._writer.layout import Layout
from napari_chucky._writer.sizes import ceil_div, format_bytes

OPEN_LENGTH = 1000  # stands for an axis that grows


@dataclass(frozen=True)
class ReadCost:
    chunks: int
    bytes: int
    """Decompressed, since a chunk is read whole however little of it is wanted."""

    def __str__(self) -> str:
        return f"{format_bytes(self.bytes)} in {self.chunks:,} chunk{'s' * (self.chunks != 1)}"


def read_costs(layout: Layout) -> dict[str, ReadCost]:
    """Of a plane, and of one pixel's z-column and time trace where there are such axes."""
    axes, chunks = layout.stored_axes, layout.levels[0].chunks
    image = image_axes(axes)
    others = [(n, axis) for n, axis in enumerate(axes) if n not in image]
    spans = {
        "plane": image,
        "z-column": [n for n, axis in others if axis.kind == "space"],
        "time trace": [n for n, axis in others if axis.kind == "time"],
    }
    counts = {
        name: prod(ceil_div(axes[n].size or OPEN_LENGTH, chunks[n]) for n in along)
        for name, along in spans.items()
        if along
    }
    return {name: ReadCost(count, count * layout.chunk_bytes) for name, count in counts.items()}
