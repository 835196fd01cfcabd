"""`WriterGroup`: several arrays in one store, within one memory budget."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, Self

from numpy.typing import DTypeLike

from napari_chucky._writer import checks, group, shutdown
from napari_chucky._writer.arguments import checked_dtype, checked_settings
from napari_chucky._writer.axes import Axis
from napari_chucky._writer.contradictions import check_agreement
from napari_chucky._writer.planner import NeedsMemory
from napari_chucky._writer.resuming import find_recording, get_resumed_settings
from napari_chucky._writer.settings import Settings
from napari_chucky._writer.sinks.claim import check_target, clear
from napari_chucky._writer.sinks.places import GivenPath, Place
from napari_chucky._writer.sizes import format_bytes
from napari_chucky._writer.upload_plan import plan
from napari_chucky._writer.writer import Writer

Array = tuple[Sequence[Axis], DTypeLike] | tuple[Sequence[Axis], DTypeLike, Settings]
_Planned = tuple[Sequence[Axis], DTypeLike, Settings]

_RESERVED = r"(?i)ome|frames|zarr\.json|(con|prn|aux|nul|com\d|lpt\d)(\..*)?"


class WriterGroup(Mapping[str, Writer]):
    """One `Writer` for each of `arrays`, which maps a name to `(axes, dtype[, settings])`.

    Each is a whole recording in a folder of `path`. They share the compression threads, and
    together hold at most `memory_bytes`.
    """

    def __init__(
        self,
        path: GivenPath,
        arrays: Mapping[str, Array],
        *,
        memory_bytes: int | None = None,
        overwrite: bool = False,
        resume: bool = False,
    ) -> None:
        checked = _checked(arrays)
        self.path = check_target(path, overwrite, resume)
        if resume and self.path.exists() and group.member_names(self.path) is None:
            raise ValueError(f"{self.path} is not a group of recordings. Resume it with a Writer.")
        # Every array is checked before any is opened, so that a refusal changes none.
        resolved = {
            name: _resolve_resumed(self.path / name, *array) if resume else array
            for name, array in checked.items()
        }
        planned = {
            name: (
                *checked[name][:2],
                replace(checked[name][2], memory_bytes=settings.memory_bytes),
            )
            for name, (_, _, settings) in _within(memory_bytes, resolved, self.path).items()
        }
        if not (resume and self.path.exists()):
            clear(self.path, overwrite)
            group.list_members(self.path)
        with ExitStack() as opened:
            self._writers = {
                name: opened.enter_context(Writer(self.path / name, *array, resume=resume))
                for name, array in planned.items()
            }
            self._opened = opened.pop_all()
        self._process_id = os.getpid()

    def __getitem__(self, name: str) -> Writer:
        return self._writers[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._writers)

    def __len__(self) -> int:
        return len(self._writers)

    def flush(self) -> None:
        for writer in self.values():
            writer.flush()

    def close(self) -> None:
        """Close every writer, even if one has failed."""
        shutdown.check_process(self._process_id, "WriterGroup", self.path)
        self._opened.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        self._opened.__exit__(*error)


def _checked(arrays: Mapping[str, Array]) -> dict[str, _Planned]:
    if not isinstance(arrays, Mapping) or not arrays:
        raise TypeError(f"arrays must be like {{'left': (axes, 'uint16')}}, not {arrays!r}.")
    checked: dict[str, _Planned] = {}
    for name, array in arrays.items():
        usable = isinstance(name, str) and re.fullmatch(r"(?!__)\w([\w .-]{0,98}\w)?", name)
        if not usable or re.fullmatch(_RESERVED, name) or name.lower() in map(str.lower, checked):
            raise ValueError(
                f"{name!r} cannot name an array, since it becomes a folder. Use letters, digits, "
                "spaces and dashes, like 'left camera', and no two that differ only in case."
            )
        if not isinstance(array, tuple | list) or len(array) not in (2, 3):
            raise TypeError(f"The array {name!r} must be (axes, dtype[, settings]), not {array!r}.")
        checked[name] = array[0], array[1], checked_settings((*array, None)[2])
    return checked


def _resolve_resumed(
    path: Place, axes: Sequence[Axis], dtype: DTypeLike, settings: Settings
) -> _Planned:
    """Return what a writer will use at `path`. Raise `ValueError` for a contradiction."""
    stored = find_recording(check_target(path, resume=True))
    if stored is None or stored.layout is None:
        return axes, dtype, settings
    check_agreement(path, stored.layout, axes, checked_dtype(dtype), settings)
    return stored.layout.axes, stored.layout.dtype, get_resumed_settings(stored.layout, settings)


def _within(
    memory_bytes: int | None, arrays: dict[str, _Planned], path: Place
) -> dict[str, _Planned]:
    """Each gets the least that it needs, and of the rest a share by what more it could use."""
    wanted = {name: plan(*array, path).memory_bytes for name, array in arrays.items()}
    if memory_bytes is None or checks.count("memory_bytes", memory_bytes) >= sum(wanted.values()):
        return arrays
    least = dict(wanted)
    for name, (axes, dtype, settings) in arrays.items():
        try:
            plan(axes, dtype, replace(settings, memory_bytes=1), path)
        except NeedsMemory as error:
            least[name] = error.least_bytes
    spare, asked = memory_bytes - sum(least.values()), sum(wanted.values()) - sum(least.values())
    if spare < 0:
        raise ValueError(
            f"These arrays need at least {format_bytes(sum(least.values()))} together, but "
            f"memory_bytes is {format_bytes(memory_bytes)}. Raise memory_bytes."
        )
    shares = {name: least[name] + spare * (wanted[name] - least[name]) // asked for name in arrays}
    return {
        name: (axes, dtype, replace(settings, memory_bytes=shares[name]))
        for name, (axes, dtype, settings) in arrays.items()
    }
