"""The other files that an HDF5 dataset takes its pixels from."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from napari_chucky._convert.guards import InputError
from napari_chucky._convert.hdf5 import get_locking_options, hdf5


def source_files(path: Path, array: Any) -> list[Path]:
    """HDF5 reads what it cannot find in them as blank, with no error, so they are checked."""
    home = Path(array.file.filename)
    files, left = [home], array.nbytes
    for name, offset, size in array.external or ():
        files.append(raw := Path(name))
        if left > 0 and (raw.stat().st_size if raw.is_file() else 0) < offset + min(size, left):
            raise _missing(path, name, "missing or cut short")
        left -= size
    sources = array.virtual_sources() if array.is_virtual else ()
    for name, dataset in sorted({(source.file_name, source.dset_name) for source in sources}):
        if "%" in name + dataset:  # a pattern, for as many as there are
            continue
        places = home.parent / name, Path(name), home.parent / Path(name).name
        found = [home] if name == "." else list(filter(Path.is_file, places))
        if not found:
            raise _missing(path, name, "missing")
        with hdf5().File(found[0], "r", **get_locking_options(found[0])) as file:
            if file.get(dataset) is None:
                raise _missing(path, f"{dataset} in {found[0]}", "missing")
        files += found
    return files


def _missing(path: Path, source: str, problem: str) -> InputError:
    return InputError(
        f"{path} takes its pixels from {source}, which is {problem}. Put the whole file beside it."
    )
