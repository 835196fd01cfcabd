"""The dimensions table: the source's axes and the plan's values, under what the user typed."""

from __future__ import annotations

import re
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, get_args

from napari_chucky._recorder.job import Job
from napari_chucky._writer.axes import Axis

Column = Literal["name", "size", "chunk", "shard", "scale"]
COLUMNS: tuple[Column, ...] = get_args(Column)

_SYMBOLS = {
    "nanometer": "nm",
    "micrometer": "µm",
    "millimeter": "mm",
    "microsecond": "µs",
    "millisecond": "ms",
    "second": "s",
    "minute": "min",
    "hour": "h",
}
_SCALE = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*([^\W\d]*)")


@dataclass(frozen=True)
class Cell:
    text: str
    typed: bool
    """False if the value comes from the source or the plan."""
    editable: bool
    invalid: bool


Place = tuple[str, Column]
"""A cell, by the source's own name for its axis."""


class Dimensions:
    """A row for each of a source's axes, under what was `typed`. Other axes' cells are ignored."""

    def __init__(self, given: Sequence[Axis], typed: Mapping[Place, str]) -> None:
        self._given = given
        self._typed: dict[tuple[int, Column], str] = {
            (row, column): typed[axis.name, column]
            for row, axis in enumerate(given)
            for column in COLUMNS
            if (axis.name, column) in typed
        }

    def names(self) -> list[str]:
        return [self._name(row) for row in range(len(self._given))]

    def axes(self) -> list[Axis]:
        return [self._axis(row) for row in range(len(self._given))]

    def counts(self, column: Column) -> dict[str, int]:
        """What was typed in the `chunk` or `shard` column, by axis name."""
        rows = (row for row, typed_in in self._typed if typed_in == column)
        return {self._name(row): self._whole(row, column) for row in rows}

    def rows(self, job: Job | None, invalid: Container[object]) -> list[list[Cell]]:
        """Without a `job`, because a value is invalid, the plan's cells are blank."""
        rows = []
        for row, axis in enumerate(self._given):
            values: dict[Column, object] = {
                "name": axis.name,
                "size": axis.size,
                "scale": _scale_text(axis),
            }
            if job is not None:
                stored = [a.name for a in job.layout.stored_axes].index(self._name(row))
                values["chunk"] = job.layout.levels[0].chunks[stored]
                values["shard"] = job.layout.levels[0].chunks_per_shard[stored]
                if row == 0 and job.frames:
                    values["size"] = job.frames // job.frames_per_time_point
            rows.append(
                [
                    Cell(
                        self._typed.get((row, column)) or str(values.get(column) or ""),
                        typed=(row, column) in self._typed,
                        editable=column != "size" or row == 0,
                        invalid=(axis.name, column) in invalid,
                    )
                    for column in COLUMNS
                ]
            )
        return rows

    def _name(self, row: int) -> str:
        return self._typed.get((row, "name"), self._given[row].name)

    def _axis(self, row: int) -> Axis:
        axis = self._given[row]
        renamed = Axis(self._name(row))
        if renamed.name != axis.name:
            # A name with a meaning changes the kind of axis, and seconds do not carry over to z.
            same = renamed.kind in ("other", axis.kind)
            axis = replace(axis, name=renamed.name) if same else replace(renamed, size=axis.size)
        if (row, "size") in self._typed:
            axis = replace(axis, size=self._whole(row, "size"))
        if text := self._typed.get((row, "scale")):
            if not (match := _SCALE.fullmatch(text)):
                raise ValueError(
                    f"The scale of axis {axis.name!r} must be a number with an optional unit, "
                    f"such as 0.5 µm or 2 s, not {text!r}."
                )
            axis = replace(axis, scale=float(match[1]), unit=match[2] or axis.unit)
        return axis

    def _whole(self, row: int, column: Column) -> int:
        text = self._typed[row, column]
        try:
            return int(text)
        except ValueError:
            raise ValueError(
                f"The {column} of axis {self._name(row)!r} must be a whole number, not {text!r}. "
                "Clear the cell to use the default."
            ) from None


def _scale_text(axis: Axis) -> str:
    if axis.scale is None:
        return ""
    unit = axis.unit or ""
    return f"{axis.scale:.4g} {_SYMBOLS.get(unit, unit)}".strip()
