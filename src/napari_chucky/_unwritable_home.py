"""Import the libraries that write to the home directory, where that is not writable."""

from __future__ import annotations

import atexit
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from napari_chucky._paths import expanded


def is_writable_directory(directory: Path) -> bool:
    """Return whether files can be created in `directory`, which need not exist yet."""
    directory = directory.absolute()
    existing = next(filter(os.path.lexists, [directory, *directory.parents]), directory)
    return os.path.isdir(existing) and os.access(existing, os.W_OK | os.X_OK)  # noqa: PTH112


@contextmanager
def _set_variable(name: str, value: str) -> Iterator[None]:
    os.environ[name] = value
    try:
        yield
    finally:
        os.environ.pop(name, None)


def preload_cupy() -> None:
    """Call this before importing CuPy, or zarr-python, which imports CuPy if it is installed.

    CuPy creates its kernel cache on import. If it could not, it gets a temporary one.
    """
    if "cupy" in sys.modules or "CUPY_CACHE_DIR" in os.environ:
        return
    if not is_writable_directory(expanded("~/.cupy/kernel_cache")) and find_spec("cupy"):
        cache_directory = tempfile.mkdtemp(prefix="chucky-cupy-")
        atexit.register(shutil.rmtree, cache_directory, ignore_errors=True)
        # A broken CUDA installation is reported by the import that needs it.
        with _set_variable("CUPY_CACHE_DIR", cache_directory), suppress(Exception):
            import_module("cupy")


@contextmanager
def redirect_pymmcore_log() -> Iterator[None]:
    """Import pymmcore-plus inside this. It opens a log file, which is discarded if it could not."""
    import platformdirs  # The command line starts faster without it.

    log_directory = platformdirs.user_data_path("pymmcore-plus") / "logs"
    is_decided = "pymmcore_plus" in sys.modules or "PYMM_LOG_FILE" in os.environ
    if is_decided or is_writable_directory(log_directory):
        yield
    else:
        with _set_variable("PYMM_LOG_FILE", os.devnull):
            yield
