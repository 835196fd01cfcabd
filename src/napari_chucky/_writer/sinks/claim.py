"""Take a path for one writer, without ever destroying what is not ours to replace."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

from napari_chucky._writer.sinks import system
from napari_chucky._writer.sinks.base import LOCK_KEY, Sink, already_exists, being_written
from napari_chucky._writer.sinks.filesystem import PARTIAL_SUFFIX, FolderSink
from napari_chucky._writer.sinks.locking import check_unlocked, locked
from napari_chucky._writer.sinks.places import GivenPath, Place, is_taken, locate
from napari_chucky._writer.sinks.s3 import S3Sink
from napari_chucky._writer.sinks.s3_client import S3Error
from napari_chucky._writer.sinks.s3_path import S3Path

_ZARR_MARKERS = ("zarr.json", ".zgroup", ".zarray", LOCK_KEY)


def local_path(path: GivenPath) -> Path:
    if isinstance(place := locate(path), S3Path):
        raise ValueError(f"{place} is a URL. Give the path of a folder on this computer.")
    return place


def check_target(path: GivenPath, overwrite: bool = False, resume: bool = False) -> Place:
    """Raise what `claim` would about what is at `path`, and change nothing."""
    root = locate(path)
    if overwrite and resume:
        raise ValueError("overwrite and resume contradict each other. Choose one.")
    if not is_taken(root):
        return root
    if not (overwrite or resume):
        raise already_exists(root)
    if not root.is_dir() or not (
        any((root / name).is_file() for name in _ZARR_MARKERS) or _is_bare(root)
    ):
        raise FileExistsError(
            f"{root} exists and is not a Zarr store, so it is left alone. Choose another name."
        )
    if recording := next(filter(_is_recording, _ancestors(root)), None):
        raise FileExistsError(
            f"{root} is part of the recording {recording}. Choose a path outside it."
        )
    return root


def _ancestors(place: Place) -> Iterator[Place]:
    place = place.resolve() if isinstance(place, Path) else place
    while place.name:
        yield (place := place.parent)


def _is_recording(place: Place) -> bool:
    try:
        return ((place / LOCK_KEY).parent / "zarr.json").is_file()
    except (PermissionError, S3Error):  # we may reach only what lies below it
        return False


def _is_bare(root: Place) -> bool:
    """Whether it has no more than the folders on the way to the lock."""
    return isinstance(root, Path) and all(e in (root / LOCK_KEY).parents for e in root.rglob("*"))


def claim(path: GivenPath, overwrite: bool, resume: bool) -> Sink:
    """Create or lock the store. The sink holds the lock until it is closed."""
    root = check_target(path, overwrite, resume)
    if isinstance(root, S3Path):
        return S3Sink(root, overwrite, resume)
    for folder in reversed([folder for folder in root.parents if not folder.exists()]):
        folder.mkdir(exist_ok=True)
        with suppress(PermissionError):  # a parent that we may enter but not list
            system.sync_folder(folder.parent)
    try:
        root.mkdir(exist_ok=overwrite or resume)
    except FileExistsError:
        raise being_written(root) from None
    busy = str(being_written(root))
    if overwrite:  # a group that holds recordings goes with them, so each must be idle too
        check_unlocked(root.glob(f"*/**/{LOCK_KEY}"), busy)
    lock_path = root / LOCK_KEY
    lock_path.parent.mkdir(parents=True, exist_ok=True)
    lock = ExitStack()
    marker = lock.enter_context(locked(lock_path, busy))
    try:
        if overwrite:
            _empty(root, keep={lock_path, marker})
        for leftover in root.rglob(f"*{PARTIAL_SUFFIX}") if resume else ():
            leftover.unlink()
        return FolderSink(root, marker, lock.close)
    except BaseException:
        with suppress(OSError):
            lock.close()
        raise


def clear(path: GivenPath, overwrite: bool) -> None:
    """Like `claim`, but leaves an empty place with no lock, for a group."""
    root = locate(path)
    claim(root, overwrite, False).close()
    if isinstance(root, Path):
        shutil.rmtree(root / Path(LOCK_KEY).parts[0])
    else:
        (root / LOCK_KEY).unlink()


def _empty(folder: Path, keep: set[Path]) -> None:
    # Metadata first, so that a half-deleted store never reads as a recording full of zeros.
    for entry in sorted(folder.iterdir(), key=Path.is_dir):
        if entry.is_symlink() or entry.is_file():
            if entry not in keep:
                entry.unlink(missing_ok=True)
        elif any(entry in file.parents for file in keep):
            _empty(entry, keep)
        else:
            shutil.rmtree(entry)
