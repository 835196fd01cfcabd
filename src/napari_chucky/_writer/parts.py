"""The parts of a recording: each resume begins one, with its own metadata and source."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from napari_chucky._writer import checks
from napari_chucky._writer.documents import Document


@dataclass(frozen=True)
class Part:
    """The description of the frames from `first_frame` up to the next part."""

    first_frame: int
    metadata: Mapping[str, Any]
    """What was given for these frames: the source's metadata, updated with the user's."""
    source: Mapping[str, Any] = field(default_factory=dict)
    """A recorder's source and its selection of frames and pixels. It is empty for a `Writer`."""


def encode_parts(parts: Sequence[Part], metadata: Mapping[str, Any]) -> list[Document]:
    """Omit each value that repeats the previous part's, since every commit rewrites the list.

    The first part is compared with the recording's `metadata`.
    """
    previous_parts = [Part(-1, metadata), *parts]
    return [
        {name: value for name, value in vars(part).items() if value != getattr(previous, name)}
        for previous, part in zip(previous_parts, parts, strict=False)
    ]


def decode_parts(
    entries: Sequence[Document] | None, metadata: Mapping[str, Any], frames: int
) -> list[Part]:
    """Invert `encode_parts`. A recording of `frames` frames with no `entries` is one part."""
    parts = [Part(-1, metadata)]
    for entry in entries or [{"first_frame": 0}]:
        previous = parts[-1]
        maximum = frames if previous.first_frame >= 0 else 0
        parts.append(
            Part(
                checks.count(
                    "first_frame", entry["first_frame"], previous.first_frame + 1, maximum
                ),
                {**entry.get("metadata", previous.metadata)},
                {**entry.get("source", previous.source)},
            )
        )
    return parts[1:]


def describe_parts(parts: Sequence[Part], frames: int) -> list[Document]:
    """Return each part that holds some of the `frames` frames, with its half-open range."""
    stops = [*(part.first_frame for part in parts[1:]), frames]
    return [
        {"frame_range": [part.first_frame, stop], "metadata": part.metadata, "source": part.source}
        for part, stop in zip(parts, stops, strict=False)
        if stop > part.first_frame
    ]
