"""One flag for each field of `Settings`, shared by the commands that take them."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from napari_chucky._cli.output import say
from napari_chucky._presets import (
    named_counts,
    parse_bytes,
    parse_names,
    read_values,
    settings_from,
)
from napari_chucky._writer.settings import (
    BACKENDS,
    CODECS,
    REDUCERS,
    SHUFFLES,
    TIME_REDUCERS,
    Settings,
)


@dataclass(frozen=True)
class _Flag:
    help: str
    metavar: str | None = None
    kind: type = str
    parse: Callable[[Any], object] | None = None


_FLAGS = {
    "codec": _Flag(f"{', '.join(CODECS)}.", "NAME"),
    "level": _Flag("The codec's level; higher is smaller and slower.", "N", int),
    "shuffle": _Flag(f"Blosc's shuffle: {', '.join(SHUFFLES)}.", "NAME"),
    "block_bytes": _Flag("Blosc's block size, like 256KiB.", "SIZE", parse=parse_bytes),
    "chunks": _Flag("Chunk sizes, like t=1,y=512,x=512.", "AXIS=N,...", parse=named_counts),
    "chunks_per_shard": _Flag("Chunks in a file, like t=64.", "AXIS=N,...", parse=named_counts),
    "chunk_bytes": _Flag("The chunk size to aim for, like 2MiB.", "SIZE", parse=parse_bytes),
    "chunk_proportions": _Flag(
        "A chunk's shape, like z=1,y=4,x=4.", "AXIS=N,...", parse=named_counts
    ),
    "levels": _Flag("Pyramid levels, full resolution included.", "N", int),
    "downsample": _Flag("The axes to halve, like z,y,x.", "AXIS,...", parse=parse_names),
    "reducer": _Flag(f"How pixels merge: {', '.join(REDUCERS)}.", "NAME"),
    "time_reducer": _Flag(f"How time points merge: {', '.join(TIME_REDUCERS)}.", "NAME"),
    "order": _Flag("The axes as stored, like t,c,z,y,x.", "AXIS,...", parse=parse_names),
    "backend": _Flag(f"{', '.join(BACKENDS)}.", "NAME"),
    "memory_bytes": _Flag(
        "The most that the writer may hold, like 2GB.", "SIZE", parse=parse_bytes
    ),
    "checksum": _Flag("A CRC-32C on each chunk.", kind=bool),
    "frame_rate": _Flag("The frame rate to plan chunks for.", "F", float),
    "max_error": _Flag("Lossy: round so that no pixel moves by more than this.", "N", int),
}


def with_settings_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's `settings` parameter with the flags. It gets None if none is given."""

    @wraps(command)
    def run(*, settings_file: Path | None, **arguments: Any) -> None:
        flags = {name: arguments.pop(name) for name in _FLAGS}
        command(**arguments, settings=_settings(settings_file, flags))

    options: dict[str, tuple[type, Any]] = {
        "settings_file": (
            Path,
            typer.Option("--settings", metavar="FILE", help="Settings in TOML. Flags win over it."),
        )
    }
    for field in fields(Settings):
        flag = _FLAGS[field.name]
        shown = "on" if field.default is True else field.default
        default = f" Default: {shown}." if isinstance(shown, str | int) else ""
        options[field.name] = (
            flag.kind,
            typer.Option(metavar=flag.metavar, help=flag.help + default),
        )
    own = inspect.signature(command, eval_str=True).parameters.values()
    parameters = [parameter for parameter in own if parameter.name != "settings"] + [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[kind | None, option],
        )
        for name, (kind, option) in options.items()
    ]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def _settings(file: Path | None, flags: dict[str, Any]) -> Settings | None:
    given: dict[str, Any] = {}
    for name, value in flags.items():
        if value is not None:
            parse = _FLAGS[name].parse
            try:
                given[name] = parse(value) if parse else value
            except ValueError as error:
                raise ValueError(f"--{name.replace('_', '-')}: {error}") from None
    if file is None:
        return Settings(**given) if given else None
    if not (stored := read_values(file)):
        say(f"{file} holds no settings, so the defaults apply.", err=True)
    return settings_from(file, stored | given)
