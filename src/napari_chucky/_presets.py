"""Settings as people type them, and as TOML files."""

from __future__ import annotations

import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from napari_chucky._limits import (
    MAX_DEPTH,
    LimitError,
    check_expanded_size,
    create_depth_error,
    read_limited,
)
from napari_chucky._paths import expanded
from napari_chucky._writer.axes import Axis
from napari_chucky._writer.settings import Settings

MAX_PRESET_BYTES = 1 << 20
# tomllib needs quadratic time and memory in the number of parts of a dotted key.
_DEEP_KEY = re.compile(
    r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+)""" + f"{{{MAX_DEPTH}}}"
)

_BYTE_UNITS: dict[str, int] = {
    "": 1,
    **{letter: 1000**power for power, letter in enumerate("kmgt", 1)},
    **{f"{letter}i": 1024**power for power, letter in enumerate("kmgt", 1)},
}


def named_sizes(text: str) -> dict[str, int | None]:
    """`t,y=512,x=512` as `{"t": None, "y": 512, "x": 512}`."""
    sizes: dict[str, int | None] = {}
    for part in text.split(","):
        match = re.fullmatch(r"\s*([^=\s]+)\s*(?:=\s*(\d+)\s*)?", part)
        if not match or match[1] in sizes:
            raise ValueError(f"Cannot read {text!r}. Name each axis once, like y=512,x=512.")
        sizes[match[1]] = int(match[2]) if match[2] else None
    return sizes


def parsed_axes(given: Sequence[Axis | str]) -> tuple[Axis, ...]:
    """From `t,z=10,y,x`, `TZYX`, or a list of such parts or of axes."""
    if isinstance(given, str):
        given = [",".join(given.strip()) if given.strip().isalpha() else given]
    axes: list[Axis] = []
    for part in given:
        if isinstance(part, str):
            sizes = named_sizes(part).items()
            axes += (Axis(name.lower() if len(name) == 1 else name, size) for name, size in sizes)
        else:
            axes.append(part)
    return tuple(axes)


def named_counts(text: str) -> dict[str, int | None]:
    """Like `named_sizes`, where each axis needs its number."""
    if None in (counts := named_sizes(text)).values():
        raise ValueError(f"Cannot read {text!r}. Give each axis a number, like y=512,x=512.")
    return counts


def parse_names(text: str) -> list[str]:
    """`zyx` is short for `z,y,x`. Any other word is the name of one axis."""
    if re.fullmatch("[ptczyx]+", text.strip()):
        return list(text.strip())
    return [] if text in ("", "none") else [name.strip() for name in text.split(",")]


def parse_bytes(text: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([kmgt]i?|)b?", text.strip().lower())
    if not match:
        raise ValueError(f"{text!r} is not a size. Write it like 65536, 256KiB or 2GB.")
    return round(float(match[1]) * _BYTE_UNITS[match[2]])


def parse_region(text: str) -> dict[str, slice]:
    region = {}
    for part in text.split(","):
        match = re.fullmatch(r"(\w+)=(\d*):(\d*)", part.replace(" ", ""))
        if not match or match[1] in region:
            raise ValueError(f"Cannot read the region {text!r}. Write it like y=0:512,x=100:612.")
        region[match[1]] = slice(*(int(end) if end else None for end in match.groups()[1:]))
    return region


def as_text(value: object) -> str:
    """A value of `Settings.as_dict`, as it would be typed."""
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, Mapping):
        return ",".join(f"{name}={count}" for name, count in value.items())
    if isinstance(value, list | tuple):
        return ",".join(value) or "none"
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def changed_values(settings: Settings) -> dict[str, Any]:
    """Those of `as_dict` that are not the default."""
    defaults = {field.name: field.default for field in fields(Settings)}
    return {name: value for name, value in settings.as_dict().items() if value != defaults[name]}


def as_flags(settings: Settings) -> list[str]:
    """The command-line arguments that give these settings."""
    words = []
    for name, value in changed_values(settings).items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            words.append(f"--{flag}" if value else f"--no-{flag}")
        else:
            words += [f"--{flag}", as_text(value)]
    return words


def read_values(file: Path) -> dict[str, Any]:
    try:
        text = read_limited(expanded(file), MAX_PRESET_BYTES).decode("utf-8-sig")
        if _DEEP_KEY.search(text):
            raise create_depth_error(file)
        values = tomllib.loads(text)
    except LimitError:
        raise
    except RecursionError:
        raise create_depth_error(file) from None
    except OSError as error:
        raise OSError(f"Cannot read {file}: {error.strerror}. Check the path.") from None
    except ValueError as error:
        raise ValueError(
            f'{file} is not TOML in UTF-8: {error}. Write lines like codec = "blosc-lz4".'
        ) from None
    check_expanded_size(file, values)
    return values


def settings_from(file: Path, values: Mapping[str, Any]) -> Settings:
    """An error names the `file` that the values came from."""
    try:
        return Settings.from_dict(values)
    except (TypeError, ValueError) as error:
        raise ValueError(f"With the settings in {file}: {error}") from None


def write_preset(file: Path, settings: Settings) -> None:
    import tomli_w

    file = expanded(file)
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(tomli_w.dumps(settings.as_dict()), encoding="utf-8")
    except OSError as error:
        raise OSError(f"Cannot write {file}: {error.strerror}. Choose another place.") from None
