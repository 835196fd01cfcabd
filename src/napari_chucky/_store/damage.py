"""One fault in a store."""

from __future__ import annotations

from dataclasses import dataclass

from napari_chucky._store.ranges import Ranges
from napari_chucky._writer.sinks.s3_client import S3Error

MISSING_CHUNK, MISSING_FILE = ABSENCES = "a chunk is missing", "the file is missing"


@dataclass(frozen=True)
class Damage:
    """One fault that `verify` found."""

    file: str
    """Within the store."""
    level: int | None
    """None for the per-frame table and the documents."""
    reason: str
    frame_ranges: Ranges
    """The frames behind what is damaged, as half-open `[start, stop]` pairs."""


def reason_for(error: BaseException) -> str:
    if isinstance(error, S3Error):  # no damage, but a server that we cannot ask
        raise error
    if isinstance(error, FileNotFoundError):
        return MISSING_FILE
    return f"it cannot be read ({error.strerror})" if isinstance(error, OSError) else str(error)
