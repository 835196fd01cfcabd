"""What the user typed, and the job that it amounts to."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

from napari_chucky._controller.dimensions import COLUMNS, Cell, Column, Dimensions, Place
from napari_chucky._controller.fields import ALL_FIELDS, FIELDS, LIMITS
from napari_chucky._presets import as_text, changed_values
from napari_chucky._recorder.job import Job, plan_job
from napari_chucky._recorder.selection import Selection
from napari_chucky._sources import Description
from napari_chucky._writer.settings import Settings
from napari_chucky._writer.sinks.s3_path import S3Path

Entry = str | Place
"""A field's name, or a cell of the dimensions table."""

_COUNTS: dict[str, Column] = {"chunks": "chunk", "chunks_per_shard": "shard"}
_OF_ONE_SOURCE = "region", "pretrigger", "timer"
_DEFAULTS = Settings().as_dict()


class Setup:
    """Holds `job`, or else the `errors` that there is none. Blank text restores a default."""

    def __init__(self) -> None:
        self.description: Description | None = None
        self._typed: dict[Entry, str] = {}
        self._bucket: S3Path | None = None
        self.job: Job | None = None
        self.settings = Settings()
        """The last valid ones, without a frame rate that only the source gave."""
        self.errors: dict[Entry | None, str] = {}
        """By the entry at fault, or under None if no one entry is."""

    @property
    def problem(self) -> str:
        for entry, message in self.errors.items():
            field = ALL_FIELDS[entry] if isinstance(entry, str) else None
            return f"{field.caption}: {message}" if field else message
        return ""

    @property
    def table_problem(self) -> str:
        return "\n".join(text for entry, text in self.errors.items() if isinstance(entry, tuple))

    @property
    def lossy(self) -> str:
        """A warning, if pixels will be changed."""
        if not (error := self.settings.max_error):
            return ""
        return (
            f"Lossy: pixels are rounded by up to {error:,}, for good. "
            "Clear Max error under More settings to keep them exact."
        )

    @property
    def rows(self) -> list[list[Cell]]:
        return self._table(self._typed).rows(self.job, self.errors)

    @property
    def lasting(self) -> Settings:
        """What is worth keeping for the next launch: also the chunks of other sources' axes."""
        counts: dict[str, Any] = {
            name: {
                entry[0]: int(text)
                for entry, text in self._typed.items()
                if isinstance(entry, tuple)
                and entry[1] == column
                and text.isdecimal()
                and int(text)
            }
            for name, column in _COUNTS.items()
        }
        return replace(self.settings, **counts)

    def text(self, name: str) -> str:
        return self._typed.get(name) or as_text(_DEFAULTS.get(name, ""))

    def value(self, name: str) -> Any:
        """None while the field is blank or unreadable."""
        with suppress(KeyError, ValueError):
            return ALL_FIELDS[name].parse(self._typed[name])
        return None

    @property
    def limits(self) -> dict[str, Any]:
        """Arguments for `Recorder`."""
        return {name: self.value(name) for name in LIMITS if name in self._typed}

    @property
    def limits_text(self) -> str:
        sound = (name for name in self.limits if name not in self.errors)
        return " ".join(f"{LIMITS[name].caption}: {self._typed[name]}." for name in sound)

    def planner(self) -> Callable[[Description], Job]:
        """Plans what is typed now, on any thread, for the source as it is by then."""
        frozen = copy(self)

        def plan(description: Description) -> Job:
            frozen.describe(description)
            if frozen.job is None:
                raise ValueError(frozen.problem)
            return frozen.job

        return plan

    def describe(self, description: Description | None) -> None:
        self.description = description
        self._plan()

    def aim_at(self, place: Path | S3Path | None) -> None:
        """A recording to S3 has a plan of its own."""
        before, self._bucket = self._bucket, place if isinstance(place, S3Path) else None
        if (before is None) != (self._bucket is None):
            self._plan()

    def forget_source(self) -> None:
        """Names, sizes and scales were those of one source. Chunks and shards suit the next."""
        self._typed = {
            entry: text
            for entry, text in self._typed.items()
            if (entry not in _OF_ONE_SOURCE if isinstance(entry, str) else _is_count(entry))
        }

    def type(self, texts: Mapping[Entry, str]) -> None:
        typed = self._typed | {entry: text.strip() for entry, text in texts.items()}
        self._typed = {entry: text for entry, text in typed.items() if text}
        self._plan()

    def place(self, row: int, column: Column) -> Place:
        assert self.description is not None
        return self.description.axes[row].name, column

    def apply(self, settings: Settings) -> list[str]:
        """Replace every setting. Return the axes that they name and the source lacks."""
        names = self._table(self._typed).names()
        own = {name: self.place(row, "name")[0] for row, name in enumerate(names)}
        texts: dict[Entry, str] = {
            entry: "" for entry in self._typed if entry in FIELDS or _is_count(entry)
        }
        for name, value in changed_values(settings).items():
            if name in _COUNTS:
                texts |= {(own.get(axis, axis), _COUNTS[name]): str(n) for axis, n in value.items()}
            else:
                texts[name] = as_text(value)
        self.settings = settings
        self.type(texts)
        return sorted({*settings.chunks, *settings.chunks_per_shard} - set(own)) if own else []

    def _table(self, typed: Mapping[Entry, str]) -> Dimensions:
        cells = {entry: text for entry, text in typed.items() if isinstance(entry, tuple)}
        if (source := self.description) is not None:
            with suppress(TypeError, ValueError):  # planning says what is wrong
                source = _selection(typed).applied_to(source)
        return Dimensions(source.axes if source else (), cells)

    def _plan(self) -> None:
        self.job, self.errors = None, {}
        try:
            self.settings, self.job = self._planned(self._typed)
        except (TypeError, ValueError) as error:
            self.errors = self._blame() or {None: str(error)}

    def _planned(self, typed: Mapping[Entry, str]) -> tuple[Settings, Job | None]:
        table = self._table(typed)
        values: dict[str, Any] = {name: table.counts(column) for name, column in _COUNTS.items()}
        given = _parsed(typed, *ALL_FIELDS)
        values |= {name: given[name] for name in FIELDS if name in given}
        settings, source = Settings(**values), self.description
        if not source:
            return settings, None
        ends: dict[str, Any] = {n: given.get(n) for n in ("frames", "seconds", "max_bytes")}
        axes, selection = table.axes(), _selection(typed)
        job = plan_job(source, settings, axes=axes, selection=selection, path=self._bucket, **ends)
        room = job.layout.frame_limit
        if room and (job.frames or 0) * job.images_per_frame > room:
            raise ValueError(
                f"The axes leave room for {room // job.images_per_frame:,} frames. "
                "Record fewer, or clear the size of the first axis."
            )
        return settings, job

    def _blame(self) -> dict[Entry | None, str]:
        """Add the entries one by one, and leave out each that breaks the plan."""
        cells = [entry for entry in self._typed if isinstance(entry, tuple)]
        cells.sort(key=lambda cell: COLUMNS.index(cell[1]))
        # Names only make sense together: z and c may be swapping places.
        names: list[Entry] = [cell for cell in cells if cell[1] == "name"]
        rest: list[Entry] = [
            *cells[len(names) :],
            *(name for name in ALL_FIELDS if name in self._typed),
        ]
        sound: dict[Entry, str] = {}
        errors: dict[Entry | None, str] = {}
        for group in ([], names, *([entry] for entry in rest)):
            trying = sound | {entry: self._typed[entry] for entry in group}
            try:
                self._planned(trying)
            except (TypeError, ValueError) as error:
                if not group:
                    return {}
                errors[group[-1]] = str(error)
            else:
                sound = trying
        return errors


def _is_count(entry: Entry) -> bool:
    return isinstance(entry, tuple) and entry[1] in _COUNTS.values()


def _parsed(typed: Mapping[Entry, str], *names: str) -> dict[str, Any]:
    return {name: ALL_FIELDS[name].parse(typed[name]) for name in names if name in typed}


def _selection(typed: Mapping[Entry, str]) -> Selection:
    return Selection(**_parsed(typed, "region", "every", "interval"))
