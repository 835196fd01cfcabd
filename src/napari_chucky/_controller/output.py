"""Where a recording goes."""

from __future__ import annotations

from pathlib import Path

from napari_chucky._paths import expanded
from napari_chucky._recorder.naming import numbered_path
from napari_chucky._writer.sinks.places import Place, locate
from napari_chucky._writer.sinks.s3_path import S3_SCHEME

DEFAULT_NAME = "recording.ome.zarr"
DEFAULT_OUTPUT = str(Path("~", "Recordings", DEFAULT_NAME))

_SUFFIXES = (".ome.zarr", ".zarr")


def unused_path(output: str) -> Place:
    """`store_path`, numbered if that is in use."""
    path = store_path(place_of(output))
    return numbered_path(path, owner=set())  # an owner that lets go at once


def store_path(path: Place) -> Place:
    """An ordinary folder stands for a recording inside it."""
    return path / DEFAULT_NAME if _is_ordinary_folder(path) else path


def place_of(output: str) -> Place:
    """Touches no disk and no network. Raises `ValueError` for a URL that cannot be used."""
    return locate(output) if "://" in output or S3_SCHEME.match(output) else typed_path(output)


def output_problem(output: str) -> str:
    try:
        place_of(output)
    except ValueError as error:
        return str(error)
    return "" if output.strip() else "Choose where to save the recording."


def typed_path(output: str) -> Path:
    return expanded(output.strip()).absolute()


def in_folder(folder: str, output: str) -> str:
    """`output` with its name kept and its folder replaced."""
    path = Path(output.strip())
    if (name := path.name) and path.parent.name.endswith(_SUFFIXES):
        return str(Path(folder, path.parent.name, name))
    return str(Path(folder, name if name.endswith(_SUFFIXES) else DEFAULT_NAME))


def title_of(path: Place) -> str:
    """Such as `run`, or `run/left` for one of a store's several recordings."""
    store, joined = split_name(path.parent.name)
    return f"{store}/" * bool(joined) + split_name(path.name)[0]


def split_name(name: str) -> tuple[str, str]:
    suffix = next((suffix for suffix in _SUFFIXES if name.endswith(suffix)), "")
    return name.removesuffix(suffix), suffix


def _is_ordinary_folder(path: Place) -> bool:
    return (
        not path.name.endswith(_SUFFIXES)
        and path.is_dir()
        and not any((path / name).exists() for name in ("zarr.json", ".zgroup", ".zarray"))
    )
