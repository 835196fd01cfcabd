"""Put a finished file or folder on the disk."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from napari_chucky._store.threads import threaded
from napari_chucky._writer.sinks import system
from napari_chucky._writer.workers import batches

SYNC_THREADS = 16  # a drive serves syncs that wait together with one flush
PATHS_AT_ONCE = 4


def sync_tree(top: Path) -> None:
    """Its files must be writable, and none a link."""
    some = batches(_paths(top), PATHS_AT_ONCE)
    with threaded(_sync, some, SYNC_THREADS) as done:
        deque(done, 0)


def _paths(top: Path) -> Iterator[Path]:
    yield top
    for folder, folders, files in os.walk(top):
        yield from (Path(folder, name) for name in (*files, *folders))


def _sync(paths: list[Path]) -> None:
    for path in paths:
        if path.is_dir():
            system.sync_folder(path)
        else:
            with path.open("r+b", buffering=0) as file:
                system.sync(file.fileno())
