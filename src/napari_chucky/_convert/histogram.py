"""Block sizes as bars, for a terminal or a PNG."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from napari_chucky._extras import library

SMALLEST_BIN_BYTES = 1 << 10
BAR_COLUMNS = 50


def histogram(sizes: Iterable[int]) -> dict[int, int]:
    """How many are up to each power of two, and over the one before."""
    counts = Counter(max(SMALLEST_BIN_BYTES, 1 << (size - 1).bit_length()) for size in sizes)
    powers = range(min(counts).bit_length() - 1, max(counts).bit_length())
    return {1 << power: counts[1 << power] for power in powers}


def _label(size: int) -> str:
    return f"up to {size >> 20} MiB" if size >= 1 << 20 else f"up to {size >> 10} KiB"


def as_text(bins: dict[int, int]) -> str:
    most = max(bins.values())
    return "\n".join(
        f"{_label(size):>14} {count:>9,} {'#' * -(-count * BAR_COLUMNS // most)}".rstrip()
        for size, count in bins.items()
    )


def save_png(bins: dict[int, int], title: str, path: Path) -> None:
    row, left, width, top = 30, 150, 560, 60
    picture = library("PIL.Image", "convert").new(
        "RGB", (left + width + 90, top + row * len(bins) + 20), "white"
    )
    draw, font = (
        library("PIL.ImageDraw", "convert").Draw(picture),
        library("PIL.ImageFont", "convert").load_default(16),
    )
    draw.text((20, top // 2), title, "black", font, anchor="lm")
    for i, (size, count) in enumerate(bins.items()):
        middle, end = top + row * i + row // 2, left + width * count // max(bins.values())
        draw.text((left - 12, middle), _label(size), "black", font, anchor="rm")
        if count:
            draw.rectangle((left, middle - 11, end, middle + 11), "#3b75af")
        draw.text((end + 8, middle), f"{count:,}", "black", font, anchor="lm")
    picture.save(path, "PNG")
