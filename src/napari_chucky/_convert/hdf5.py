"""Load h5py."""

from pathlib import Path
from typing import Any

from napari_chucky._extras import library
from napari_chucky._writer.sinks.locking import supports_flock


def hdf5() -> Any:
    """h5py, with the extra filters registered."""
    library("hdf5plugin", "convert")
    return library("h5py", "convert")


def get_locking_options(path: Path) -> dict[str, bool]:
    """Return the arguments with which HDF5 can open the input `path`, even without `flock`."""
    return {} if supports_flock(path) else {"locking": False}
