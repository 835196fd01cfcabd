"""Paths as people type them, and the location of the user's configuration."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path


def expanded(path: str | os.PathLike[str]) -> Path:
    """With `~` as a shell reads it. `Path.expanduser` refuses a name like `~old.tif`."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def get_config_directory() -> Path:
    import platformdirs  # The command line starts faster without it.

    override = os.environ.get("NAPARI_CHUCKY_CONFIG")
    return Path(override or platformdirs.user_config_dir("napari-chucky", appauthor=False))


def check_apart(target: Path, inputs: Iterable[Path]) -> None:
    """Refuse to write where that would change or delete an input."""
    real = target.resolve()
    for source in map(Path.resolve, inputs):
        same = real.exists() and source.exists() and real.samefile(source)
        if same or source in real.parents or real in source.parents:
            raise ValueError(
                f"Writing {target} would change the input {source}. Choose a path outside it."
            )
