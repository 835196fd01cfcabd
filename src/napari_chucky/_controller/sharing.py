"""Settings on their way in and out of the dock: presets, and text for the clipboard."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from napari_chucky._controller.report import Status
from napari_chucky._controller.setup import Setup
from napari_chucky._controller.snippets import as_command, as_python
from napari_chucky._controller.sources import SourcePicker
from napari_chucky._presets import read_values, settings_from, write_preset
from napari_chucky._writer.settings import Settings


class Sharing:
    """`status` tells how the last action went."""

    def __init__(self, sources: SourcePicker, setup: Setup) -> None:
        self._sources, self._setup = sources, setup
        self.status = Status("")

    def load(self, file: Path) -> None:
        """A file with a mistake in it changes nothing."""

        def load() -> Status:
            values = read_values(file)
            if lacking := self._setup.apply(settings_from(file, values)):
                text = f"This source has no axis {', '.join(lacking)}, so those chunks are unused."
                return Status(f"Loaded {file.name}. {text}", "warning")
            if not values:
                return Status(f"{file.name} holds no settings, so the defaults apply.", "warning")
            return Status(f"Loaded {file.name}.", "good")

        self._attempt(load)

    def save(self, file: Path) -> None:
        def save() -> Status:
            self._check_valid()
            write_preset(file, self._setup.settings)
            return Status(f"Saved {file}, which --settings reads too.", "good")

        self._attempt(save)

    def reset(self) -> None:
        self._setup.apply(Settings())
        self.status = Status("The defaults are back.")

    def snippet(self, kind: str, output: str) -> str:
        """`kind` is "python" or "command". Empty if there is none."""
        text = ""

        def write() -> Status:
            nonlocal text
            self._check_valid()
            if (job := self._setup.job) is None:
                raise ValueError(self._sources.problem)
            form = as_python if kind == "python" else as_command
            text = form(self._sources, output, job, self._setup)
            held = " Disconnect the camera before you run it." * self._sources.connected
            return Status(f"Copied to the clipboard.{held}", "good")

        self._attempt(write)
        return text

    def _check_valid(self) -> None:
        if self._setup.problem:
            raise ValueError(f"Correct this first. {self._setup.problem}")

    def _attempt(self, action: Callable[[], Status]) -> None:
        try:
            self.status = action()
        except (OSError, ValueError) as error:
            self.status = Status(str(error), "error")
