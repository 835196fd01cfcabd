"""What the dock keeps between launches, and where its presets live."""

from __future__ import annotations

import json
import logging
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any
from uuid import uuid4

from pydantic import TypeAdapter

from napari_chucky._controller.background import Latest
from napari_chucky._controller.output import DEFAULT_OUTPUT
from napari_chucky._paths import get_config_directory
from napari_chucky._writer.settings import Settings

logger = logging.getLogger("napari_chucky")


@dataclass(frozen=True)
class Remembered:
    """Not an axis's size or scale: another objective may be in place by the next launch."""

    source: str = ""
    files: dict[str, str] = field(default_factory=dict)
    output: str = DEFAULT_OUTPUT
    settings: dict[str, Any] = field(default_factory=dict)
    unfolded: list[str] = field(default_factory=list)


def presets_folder() -> Path:
    return get_config_directory() / "presets"


def preset_files() -> list[Path]:
    return sorted(presets_folder().glob("*.toml"), key=lambda file: file.name.casefold())


class Memory:
    def __init__(self) -> None:
        self._file = get_config_directory() / "dock.json"
        self._saving = Latest[None]("remember")
        self.last = Remembered()
        try:
            found = TypeAdapter(Remembered).validate_json(self._file.read_bytes())
            Settings.from_dict(found.settings)
            self.last = found
        except FileNotFoundError:
            pass
        except (OSError, TypeError, ValueError) as error:
            logger.warning("Starting from the defaults: %s cannot be used. %s", self._file, error)

    def keep(self, state: Remembered) -> None:
        """In the background, if anything has changed."""
        if state != self.last:
            self.last = state
            self._saving.want(state, lambda _: self._write(state))
        self._saving.poll()

    def flush(self, state: Remembered) -> None:
        unsaved = state != self.last or self._saving.pending
        self._saving.clear()
        if self._saving.running is not None:
            self._saving.running.result()
        if unsaved:
            self.last = state
            self._write(state)

    def _write(self, state: Remembered) -> None:
        draft = self._file.with_suffix(f".{uuid4().hex}")  # another napari may be writing too
        try:
            self._file.parent.mkdir(parents=True, exist_ok=True)
            draft.write_text(json.dumps(asdict(state), indent=2), encoding="utf-8")
            draft.replace(self._file)
        except OSError as error:
            logger.warning("The dock's settings will not be remembered: %s", error)
