"""The settings that are worth a trial, the most ordinary first."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from napari_chucky._writer.chunking import image_axes
from napari_chucky._writer.layout import Layout
from napari_chucky._writer.settings import Codec, Settings, Shuffle

# Not plain lz4, which only zarr-python reads.
CODECS: tuple[tuple[Codec, int, Shuffle], ...] = (
    ("blosc-lz4", 1, "byte"),
    ("blosc-zstd", 1, "byte"),
    ("blosc-zstd", 1, "bit"),
    ("blosc-lz4", 1, "bit"),
    ("none", 1, "byte"),
    ("zstd", 1, "byte"),
)
HIGHER_LEVELS = (3, 5)
SHAPES = ((256, 1), (1024, 1), (128, 16))  # the edge of a chunk, and its depth in z or else t
USUAL_COUNT = len(CODECS) + len(SHAPES) + 1  # one higher level, and a start that is in CODECS


def codec_variants(start: Settings) -> Iterator[Settings]:
    yield start
    for codec, level, shuffle in CODECS:
        yield replace(start, codec=codec, level=level, shuffle=shuffle)


def chunk_variants(settings: Settings, layout: Layout) -> Iterator[Settings]:
    """A chunk length that the user gave stays, and so does a size or a shape to aim for."""
    if settings.chunk_bytes or settings.chunk_proportions:
        return
    axes = layout.stored_axes
    image = image_axes(axes)
    deep = [a.name for n, a in enumerate(axes) if n not in image and a.kind in ("time", "space")]
    for edge, depth in SHAPES:
        chunks = {axes[n].name: edge for n in image}
        if deep and depth > 1:
            chunks[deep[-1]] = depth
        yield replace(settings, chunks={**chunks, **settings.chunks})


def level_variants(settings: Settings) -> Iterator[Settings]:
    """Each is several times slower than the last, so they come when all else has been tried."""
    for level in HIGHER_LEVELS:
        shuffle = settings.shuffle if settings.codec == "blosc-zstd" else "byte"
        yield replace(settings, codec="blosc-zstd", level=level, shuffle=shuffle)
