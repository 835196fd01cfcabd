"""One dimension of a recording."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from numbers import Real
from typing import Literal, get_args

from napari_chucky._writer.checks import count, one_of

Kind = Literal["position", "time", "channel", "other", "space"]
KINDS: tuple[Kind, ...] = get_args(Kind)  # in the order that OME-Zarr stores them

_KIND_OF_NAME: dict[str, Kind] = {
    "p": "position",
    "t": "time",
    "c": "channel",
    "z": "space",
    "y": "space",
    "x": "space",
}
_PREFIXES = {"p": "pico", "n": "nano", "u": "micro", "µ": "micro", "μ": "micro", "m": "milli"}
_UNIT_NAMES = {
    **{f"{short}m": f"{long}meter" for short, long in _PREFIXES.items()},
    **{f"{short}s": f"{long}second" for short, long in _PREFIXES.items()},
    **dict.fromkeys(["s", "sec"], "second"),
    **dict.fromkeys(["h", "hr"], "hour"),
    **dict.fromkeys(["å", "ångström"], "angstrom"),
    "m": "meter",
    "cm": "centimeter",
    "km": "kilometer",
    "in": "inch",
    "inches": "inch",
    "micron": "micrometer",
    "msec": "millisecond",
    "min": "minute",
    "d": "day",
}
_METRIC = (
    "",
    *("yocto", "zepto", "atto", "femto", "pico", "nano", "micro", "milli", "centi", "deci"),
    *("hecto", "kilo", "mega", "giga", "tera", "peta", "exa", "zetta", "yotta"),
)
_OME_UNITS = {
    "space": {f"{prefix}meter" for prefix in _METRIC}
    | {"angstrom", "inch", "foot", "yard", "mile", "parsec"},
    "time": {f"{prefix}second" for prefix in _METRIC} | {"minute", "hour", "day"},
}
_MICROMETERS = {"picometer": 1e-6, "angstrom": 1e-4, "nanometer": 1e-3, "micrometer": 1.0}
_MICROMETERS |= {"millimeter": 1e3, "centimeter": 1e4, "inch": 25400.0, "meter": 1e6}
_COLORS = {
    "red": "FF0000",
    "green": "00FF00",
    "blue": "0000FF",
    "cyan": "00FFFF",
    "magenta": "FF00FF",
    "yellow": "FFFF00",
    "orange": "FF8000",
    **dict.fromkeys(["white", "gray", "grey"], "FFFFFF"),
}


@dataclass(frozen=True)
class Axis:
    """One dimension. Only the first axis may go without a size, and it then grows until close.

    `kind` follows from the names `t c z y x p`. `labels` name the channels and give the size;
    `colors` are names or `RRGGBB`. Units such as `um` and `ms` become their OME-Zarr names.

    For stage positions, `labels` name them, `coordinates` are like `{"x": 10.5, "y": -3}` in
    micrometres, and `wells` like `"B7"` make the store a plate.
    """

    name: str
    size: int | None = None
    _: KW_ONLY
    kind: Kind | None = None
    scale: float | None = None
    unit: str | None = None
    labels: Sequence[str] | None = None
    colors: Sequence[str] | None = None
    coordinates: Sequence[Mapping[str, float]] | None = field(default=None, hash=False)
    wells: Sequence[str] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise TypeError(f"An axis needs a name such as 't' or 'x', not {self.name!r}.")
        kind = self.kind or _KIND_OF_NAME.get(self.name.lower(), "other")
        self._set("kind", one_of(f"The kind of axis {self.name!r}", kind, KINDS))
        if self.size is not None:
            self._set("size", count(f"The size of axis {self.name!r}", self.size))
        if self.scale is not None:
            self._set("scale", self._checked_scale(self.scale))
        self._set("unit", self._unit_name(self.unit) if self.unit else None)
        if self.labels is not None:
            self._set("labels", tuple(map(str, self._one_per_index("labels", self.labels))))
        if self.colors is not None:
            colors = self._one_per_index("colors", self.colors)
            self._set("colors", tuple(_hex_color(str(color)) for color in colors))
        for name, checked in (("coordinates", _stage_position), ("wells", _well_name)):
            if (values := getattr(self, name)) is not None:
                if self.kind != "position":
                    raise ValueError(f"Only stage positions have {name}. Name the axis 'p'.")
                self._set(name, tuple(map(checked, self._one_per_index(name, values))))

    def _set(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)

    def _checked_scale(self, scale: object) -> float:
        if not isinstance(scale, Real):
            raise TypeError(f"The scale of axis {self.name!r} must be a number, not {scale!r}.")
        if not 0 < float(scale) < math.inf:
            raise ValueError(
                f"The scale of axis {self.name!r} must be above 0 and finite, not {scale}. "
                "Leave it out if it is not known."
            )
        return float(scale)

    def _unit_name(self, unit: str) -> str | None:
        if self.kind not in _OME_UNITS:
            return str(unit)
        # Case matters in "Mm" and "Ms", which are refused rather than read as milli.
        text = str(unit).strip().replace("metre", "meter")
        word = text if text in ("Mm", "Ms") else text.lower()
        if word in ("px", "pixel", "pixels", "frame", "frames"):
            return None
        for spelling in (word, word.removesuffix("s") if len(word) > 3 else word):
            name = _UNIT_NAMES.get(spelling, spelling)
            if name in _OME_UNITS[self.kind]:
                return name
        example = "'micrometer' or 'nm'" if self.kind == "space" else "'second' or 'ms'"
        raise ValueError(
            f"Axis {self.name!r} has the unit {unit!r}, which is not a unit of {self.kind} "
            f"in OME-Zarr. Use one such as {example}, or leave it out."
        )

    def _one_per_index(self, what: str, values: object) -> tuple[object, ...]:
        if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
            raise TypeError(f"The {what} of axis {self.name!r} must be a list, not {values!r}.")
        listed = tuple(values)
        if self.size is None:
            self._set("size", count(f"The number of {what} of axis {self.name!r}", len(listed)))
        if len(listed) != self.size:
            raise ValueError(
                f"Axis {self.name!r} has size {self.size} but {len(listed)} {what}. "
                "Give one for each index."
            )
        return listed


def micrometers(axis: Axis) -> float | None:
    """The length of the axis's unit, if it is a common one."""
    return _MICROMETERS.get(axis.unit or "")


def well_place(well: str) -> tuple[str, int]:
    """The row and the column of a well."""
    row = well.rstrip("0123456789")
    return row, int(well[len(row) :])


def _hex_color(color: str) -> str:
    digits = _COLORS.get(color.lower(), color.removeprefix("#").upper())
    if not re.fullmatch("[0-9A-F]{6}", digits):
        raise ValueError(f"{color!r} is not a colour. Use RRGGBB or one of {', '.join(_COLORS)}.")
    return digits


def _stage_position(place: object) -> dict[str, float]:
    """A coordinate that is None is not known, and left out."""
    if isinstance(place, Mapping) and set(place) <= set("xyz"):
        known = {name: value for name, value in place.items() if value is not None}
        if all(isinstance(value, Real) and math.isfinite(value) for value in known.values()):
            return {name: float(value) for name, value in known.items()}
    raise ValueError(
        f"{place!r} is not a stage position. Use micrometres, like {{'x': 1.5, 'y': 8}}."
    )


def _well_name(name: object) -> str:
    """`b07` is `B7`."""
    if not (match := re.fullmatch(r"([A-Z]{1,2})[ /]?0*([1-9][0-9]?)", str(name).strip().upper())):
        raise ValueError(f"{name!r} is not a well. Give its row and column, like 'B7'.")
    return match[1] + match[2]
