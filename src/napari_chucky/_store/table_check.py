"""Check the per-frame table against the counts that a store claims."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from napari_chucky._store.damage import MISSING_FILE, Damage, reason_for
from napari_chucky._writer import checks
from napari_chucky._writer.documents import document_key
from napari_chucky._writer.frame_table import (
    CHUNK_FRAMES,
    DROPPED,
    GROUP,
    SKIPPED,
    STANDARD_COLUMNS,
    WRITTEN,
    chunk_key,
    column_document,
    is_column_name,
)
from napari_chucky._writer.metadata import Progress
from napari_chucky._writer.sinks.places import Place
from napari_chucky._writer.sizes import ceil_div
from napari_chucky._writer.stored import (
    check_array_document,
    column_chunks,
    damage_in,
    read_column_chunk,
    read_document,
)

MAX_MISSING_TABLE_CHUNKS = 256


def table_damage(root: Place, claimed: Progress) -> Iterator[Damage]:
    own = _own_columns(root) if claimed.complete else []
    frames, columns = claimed.frames, column_chunks(root)
    count, stored = ceil_div(frames, CHUNK_FRAMES), {n for ns in columns.values() for n in ns}
    if count > len(stored) + MAX_MISSING_TABLE_CHUNKS:
        with damage_in(root / document_key("")):
            raise ValueError(f"it counts {frames:,} frames, far more than the store holds")
    names = sorted({*STANDARD_COLUMNS, *columns})
    tally, sound = Counter[int](), True
    for number in range(count):
        span = [number * CHUNK_FRAMES, min((number + 1) * CHUNK_FRAMES, frames)]
        values = {}
        for name in names:
            try:
                values[name] = read_column_chunk(root, name, number)[: span[1] - span[0]]
            except (ValueError, OSError) as error:
                yield Damage(
                    chunk_key(name, number), None, reason_for(error.__cause__ or error), [span]
                )
        sound &= "status" in values
        tally.update(dict(enumerate(np.bincount(values.get("status", [WRITTEN])).tolist())))
        has_written = sound and np.any(values["status"] == WRITTEN)
        if has_written and not (root / chunk_key("time", number)).exists():
            yield Damage(chunk_key("time", number), None, MISSING_FILE, [span])
    if sound and (tally[DROPPED], tally[SKIPPED]) != (claimed.dropped, claimed.skipped):
        reason = "it disagrees with zarr.json on how many frames were dropped and skipped"
        yield Damage(f"{GROUP}/status", None, reason, [[0, frames]])
    for name in own:
        if not columns.get(name):  # frames with no value need no chunk, but one frame had a value
            yield Damage(f"{GROUP}/{name}/c", None, "the values are missing", [[0, frames]])
    for name in names:
        if not _describes_column(root, name, claimed):
            key = document_key(f"{GROUP}/{name}")
            yield Damage(key, None, "it does not describe the column", [[0, frames]])


def _own_columns(root: Place) -> list[str]:
    """Those that the table lists beside the standard ones."""
    with suppress(ValueError), damage_in(root):  # a lost document is reported with the groups'
        listed = read_document(root, GROUP)["attributes"]["columns"]
        return [name for name in filter(is_column_name, listed) if name not in STANDARD_COLUMNS]
    return []


def _describes_column(root: Place, name: str, claimed: Progress) -> bool:
    node = f"{GROUP}/{name}"
    if not (claimed.complete or name in STANDARD_COLUMNS or (root / document_key(node)).exists()):
        return True  # the commit that would have added it was cut short
    try:
        with damage_in(root):
            document = read_document(root, node)
            length = checks.count("shape", document["shape"][0], claimed.frames)
            check_array_document(document, column_document(name, length))
            return True
    except ValueError:
        return False
