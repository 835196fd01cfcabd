"""Libraries that come with an optional extra."""

from __future__ import annotations

from importlib import import_module
from typing import Any


class MissingExtraError(ImportError, RuntimeError):
    """An optional library is not installed, or does not load."""


def library(module: str, extra: str, needed_by: str = "This") -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"{needed_by} needs {module}, which did not load ({error}). "
            f'Install it with: pip install "napari-chucky[{extra}]"'
        ) from error
