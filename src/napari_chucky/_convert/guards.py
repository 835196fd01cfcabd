"""Turn what goes wrong in reading an input into one error that names it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_chucky._convert.data import Box, Read
from napari_chucky._limits import LimitError, describe_memory_error


class InputError(ValueError):
    """The input cannot be converted, and the message says why."""


def damaged(store: Path, file: str, reason: str) -> InputError:
    return InputError(
        f"{store} is damaged at {file}: {reason}. Restore it from a copy, "
        "or take the pixels as they are by converting the folder of one level, such as 0."
    )


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """A damaged file trips its library in many different ways."""
    try:
        yield
    except (InputError, LimitError):
        raise
    except MemoryError as error:
        raise LimitError(describe_memory_error(path, error)) from error
    except PermissionError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from error
    except Exception as error:
        cause = str(error).rstrip(".")[:400] or type(error).__name__
        if "pip install" in cause:
            raise InputError(f"Cannot read {path}. {cause}") from error
        if "imagecodecs" in cause:
            remedy = 'Install its codec with: pip install "napari-chucky[convert]"'
            remedy += " (SPERR in Zarr also needs Python 3.12 or later)" * ("sperr" in cause)
        elif isinstance(error, LookupError) and "series" in cause:
            remedy = "Choose one by its number, with series= or --series."
        elif "lock" in cause.split():
            remedy = "Close it in the program that is writing it."
        else:
            remedy = "It may be truncated or damaged: copy it again from the original."
        raise InputError(f"Cannot read {path}: {cause}. {remedy}") from error


def guarded(path: Path, read: Callable[[Box], Any]) -> Read:
    """Gives arrays in this machine's byte order, and errors that name the file."""

    def guarded_read(box: Box) -> NDArray[Any]:
        with reading(path):
            values = np.asarray(read(box))
        return values.astype(native(values.dtype), copy=False)

    return guarded_read


def native(dtype: Any) -> np.dtype[Any]:
    found: np.dtype[Any] = np.dtype(dtype)
    return found if found.isnative else found.newbyteorder("=")
