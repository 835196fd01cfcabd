"""Numbers an output's name, so that one recording never hits the last."""

from __future__ import annotations

import re
import threading
from itertools import chain, count
from weakref import WeakValueDictionary

from napari_chucky._writer.sinks.places import Place, is_taken

# A store appears only once its writer has opened, which may be after the next one is named.
_promised: WeakValueDictionary[Place, object] = WeakValueDictionary()
_lock = threading.Lock()


def numbered_path(path: Place, owner: object) -> Place:
    """`path`, or the first of `name_002.ome.zarr`, `name_003.ome.zarr`, ... that is free."""
    stem = re.sub(r"(\.ome)?\.zarr$", "", path.name)
    others = (path.with_name(f"{stem}_{n:03}{path.name.removeprefix(stem)}") for n in count(2))
    with _lock:
        free = next(p for p in chain([path], others) if not (p in _promised or is_taken(p)))
        _promised[free] = owner
    return free
