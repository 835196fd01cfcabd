"""An output takes its name only once it is whole and on disk."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from napari_chucky._paths import check_apart
from napari_chucky._store.syncing import sync_tree
from napari_chucky._writer.shutdown import defer_signals
from napari_chucky._writer.sinks import system
from napari_chucky._writer.sinks.base import LOCK_KEY
from napari_chucky._writer.sinks.claim import check_target
from napari_chucky._writer.sinks.locking import check_lock_is_held, check_unlocked, locked


def check_output(target: Path, inputs: Iterable[Path], folder: bool, overwrite: bool) -> None:
    check_apart(target, inputs)
    if not os.path.lexists(target):
        return
    if not overwrite:
        raise FileExistsError(
            f"{target} already exists. Choose another name, or ask to overwrite it."
        )
    if folder:
        check_target(target, overwrite=True)
        check_unlocked(target.glob(f"**/{LOCK_KEY}"), _busy(target))
    elif not target.is_file():
        raise FileExistsError(f"{target} is not a file, so it is left alone. Choose another name.")


@contextmanager
def staged(target: Path, folder: bool, overwrite: bool) -> Iterator[Path]:
    """Yield the path to write. Its folder is hidden, and takes any scratch files too."""
    stage = target.with_name(f".{target.name}.converting")
    stage.mkdir(parents=True, exist_ok=True)
    work, held = stage / "work", ExitStack()
    marker = held.enter_context(locked(stage / "lock", _busy(target)))
    try:
        shutil.rmtree(work, ignore_errors=True)  # what a killed conversion left
        work.mkdir()
        yield work / "output"
        sync_tree(work / "output")
        check_output(target, (), folder, overwrite)
        check_lock_is_held(marker)
        with defer_signals():
            _swap(work / "output", target, work / "replaced" if folder else None)
    finally:
        with defer_signals():
            with held:
                if is_held := marker.exists():  # otherwise the directory is another conversion's
                    shutil.rmtree(work, ignore_errors=True)
            if is_held:
                shutil.rmtree(stage, ignore_errors=True)


def _swap(output: Path, target: Path, aside: Path | None) -> None:
    """No rename replaces a folder, so an old one steps `aside`, and comes back on a failure."""
    with ExitStack() as undo:
        if aside and os.path.lexists(target):
            undo.callback(target.rename(aside).rename, target)
        system.replace(output, target)
        undo.pop_all()
    with suppress(PermissionError):  # a parent that we may enter but not list
        system.sync_folder(target.parent)


def file_sizes(path: Path) -> list[int]:
    inside = (Path(folder, name) for folder, _, names in os.walk(path) for name in names)
    return [file.stat().st_size for file in ([path] if path.is_file() else inside)]


def _busy(target: Path) -> str:
    return f"{target} is being written. Wait for that to end, or choose another name."
