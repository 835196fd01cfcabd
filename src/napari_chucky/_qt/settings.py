"""The axes, the rarer settings, and presets."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from qtpy.QtWidgets import QApplication, QFileDialog

from napari_chucky._controller import Controller
from napari_chucky._controller.fields import LIMITS
from napari_chucky._controller.memory import preset_files, presets_folder
from napari_chucky._controller.report import Status
from napari_chucky._qt.labels import PlainLabel, StatusLabel
from napari_chucky._qt.parts import Combo, FieldRow, Section, button, row
from napari_chucky._qt.table import DimensionsTable

RARER_FIELDS = (
    "shuffle",
    "block_bytes",
    "chunk_bytes",
    "chunk_proportions",
    "order",
    "backend",
    "memory_bytes",
    "checksum",
    "max_error",
)
_NO_LIVE_IMAGE = "Turn on live view to see the region, or to zoom to one."
_OUT_OF_VIEW = "Bring a part of the live image into a 2-D view first."
_FILES = "Presets (*.toml);;All files (*)"


class Axes(Section):
    def __init__(self, controller: Controller) -> None:
        super().__init__(controller)
        self._table = DimensionsTable(controller.edit)
        self._error = StatusLabel("dimensions_error")
        self.add(self._table, self._error)

    def refresh(self) -> None:
        self._table.show_rows(self.controller.setup.rows)
        self._error.show_status(Status(self.controller.setup.table_problem, "error"))
        self.setEnabled(not self.controller.recording)

    def commit(self) -> None:
        """Take in a cell that is still being typed in: on macOS, a button does not take focus."""
        self._table.setCurrentCell(-1, -1)


class Fields(Section):
    def __init__(self, controller: Controller, names: Iterable[str]) -> None:
        super().__init__(controller)
        self._fields = [FieldRow(controller, name) for name in names]
        self.add(*self._fields)

    def refresh(self) -> None:
        for field in self._fields:
            field.refresh()


class Limits(Fields):
    def __init__(self, controller: Controller) -> None:
        super().__init__(controller, LIMITS)
        tip = "Zoom to what you want on the live image, and click. It is outlined there."
        self._crop = button("crop_to_view", "Crop to the view", tip, self._crop_to_view)
        self._hint = PlainLabel("region_hint", wrap=True)
        self._missed = False
        self.add(self._crop, self._hint)

    def refresh(self) -> None:
        super().refresh()
        live = self.controller.live
        self._crop.setEnabled(live.shown_on is not None and not self.controller.recording)
        unseen = live.shown_on is None and live.possible
        self._hint.setText(_NO_LIVE_IMAGE if unseen else _OUT_OF_VIEW)
        self._hint.setVisible(unseen or self._missed)

    def _crop_to_view(self) -> None:
        region = self.controller.region_in_view
        self._missed = region is None
        if region is not None:
            self.controller.set_field("region", region)
        self.refresh()


class Presets(Section):
    def __init__(self, controller: Controller) -> None:
        super().__init__(controller)
        self._files = preset_files()
        self._list = Combo("presets", f"The TOML files in {presets_folder()}.")
        self._list.currentIndexChanged.connect(self._picked)
        self._buttons = row(
            button("save_preset", "Save…", "Keep these settings under a name.", self._save),
            button("open_preset", "Open…", "Load a preset from anywhere.", self._open),
            button("defaults", "Defaults", "Put every setting back.", self._reset),
        )
        copying = row(
            button("copy_python", "Copy as Python", "A script for this recording.", self._python),
            button("copy_command", "Copy as command", "The same for a terminal.", self._command),
        )
        self._status = StatusLabel("preset_status")
        self.add(self._list, self._buttons, copying, self._status)

    def refresh(self) -> None:
        heading = "Load a preset…" if self._files else "No presets are saved yet"
        self._list.show_items([heading, *(file.stem for file in self._files)], 0)
        self._status.show_status(self.controller.sharing.status)
        for widget in (self._list, self._buttons):
            widget.setEnabled(not self.controller.recording)

    def _picked(self, index: int) -> None:
        if index > 0:
            self.controller.sharing.load(self._files[index - 1])
            self.controller.poll()

    def _open(self) -> None:
        if name := QFileDialog.getOpenFileName(self, "Preset", str(presets_folder()), _FILES)[0]:
            self.controller.sharing.load(Path(name))
            self.controller.poll()

    def _save(self) -> None:
        with suppress(OSError):  # the dialog then starts somewhere else
            presets_folder().mkdir(parents=True, exist_ok=True)
        dialog = QFileDialog(self, "Save preset", str(presets_folder()), _FILES)
        dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
        dialog.setDefaultSuffix("toml")
        if dialog.exec():
            self.controller.sharing.save(Path(dialog.selectedFiles()[0]))
            self._files = preset_files()
            self.refresh()
        dialog.deleteLater()

    def _reset(self) -> None:
        self.controller.sharing.reset()
        self.controller.poll()

    def _python(self) -> None:
        self._copy("python")

    def _command(self) -> None:
        self._copy("command")

    def _copy(self, kind: str) -> None:
        text = self.controller.sharing.snippet(kind, self.controller.output)
        if text and (clipboard := QApplication.clipboard()) is not None:
            clipboard.setText(text)
        self.refresh()
