"""What real cameras share: their exposure, having one reader, and being released."""

from __future__ import annotations

import threading
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast

from napari_chucky._sources.pacing import positive

T = TypeVar("T")

_in_use: set[int] = set()
_in_use_lock = threading.Lock()


@contextmanager
def sole_reader(device: object, name: str) -> Iterator[None]:
    """Two readers of one camera would each get some of its frames."""
    with _in_use_lock:
        if id(device) in _in_use:
            raise OSError(f"{name} is busy with another recording or live view. Stop that first.")
        _in_use.add(id(device))
    try:
        yield
    finally:
        _in_use.discard(id(device))


def started(frames: Iterator[T | None]) -> Iterator[T]:
    """Run a generator to its `yield None`, so that a camera's start takes none of `seconds`."""
    next(frames)
    return cast(Iterator[T], frames)


@contextmanager
def stopped_after(frames: Iterator[T]) -> Iterator[Iterator[T]]:
    """A generator stops its camera when it is closed, which must not wait for the collector."""
    try:
        yield frames
    finally:
        if isinstance(frames, Generator):
            frames.close()


def exposure_of(source: object) -> float | None:
    """In milliseconds, or None for a source that has no exposure to set."""
    return getattr(source, "exposure_ms", None)


def set_exposure(source: Any, milliseconds: float) -> None:
    if exposure_of(source) is None:
        raise ValueError(f"The exposure of {source.describe().name} cannot be set. Leave it out.")
    source.exposure_ms = positive("The exposure in milliseconds", milliseconds)


def prepare_source(source: object) -> None:
    """Let a source do now what would otherwise hold up its first frame."""
    if (prepare := getattr(source, "prepare", None)) is not None:
        prepare()


def close_source(source: object) -> None:
    """Release the hardware of a source that holds any."""
    if (close := getattr(source, "close", None)) is not None:
        close()


def one_line(error: BaseException) -> str:
    """A driver's message, which may span lines, as part of a sentence."""
    return " ".join(str(error).split()).rstrip(".") or type(error).__name__
