"""The second widget: convert a file."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from qtpy.QtCore import QEvent, QTimer
from qtpy.QtWidgets import (
    QCheckBox,
    QComboBox,
    QFileDialog,
    QFormLayout,
    QHBoxLayout,
    QLineEdit,
    QProgressBar,
    QPushButton,
    QWidget,
)

from napari_chucky._controller.converter import Converter
from napari_chucky._qt.destruction import when_destroyed
from napari_chucky._qt.labels import StatusLabel

POLL_MILLISECONDS = 100
_OUTPUTS = "OME-Zarr (*.zarr);;HDF5 (*.h5);;netCDF (*.nc);;OME-TIFF (*.tif)"
_CHUNKS = {
    "Default": None,
    "IPFS: as in the source (-O0)": 0,
    "IPFS: small blocks (-O1)": 1,
    "IPFS: large blocks (-O2)": 2,
}


class ConvertWidget(QWidget):
    """Closing it, or napari, cancels a conversion."""

    def __init__(self) -> None:
        self.converter = Converter()  # `event` is called from here on
        super().__init__()
        self._form = form = QFormLayout(self)
        self._source = self._text("Input", "input", "TIFF, HDF5, netCDF, Zarr or a folder")
        self._buttons({"File…": self._pick_file, "Folder…": self._pick_folder})
        self._target = self._text("Output", "output", ".ome.zarr, .h5, .nc or .ome.tif")
        self._buttons({"Save as…": self._pick_output})
        self._part = self._text("Image", "image", "name or number, if several")
        self._axes = self._text("Axes", "axes", "as in the file, or like z,y,x")
        self._sperr = self._text("SPERR", "sperr", "lossless, or like pwe=2")
        self._chunks = QComboBox()
        self._chunks.addItems(list(_CHUNKS))
        form.addRow("Chunks", self._chunks)
        self._overwrite, self._button = QCheckBox("Replace the output"), QPushButton()
        self._bar, self._status = QProgressBar(), StatusLabel("status")
        self._chunks.setObjectName("chunks")
        self._overwrite.setObjectName("overwrite")
        self._button.setObjectName("convert")
        for widget in (self._overwrite, self._button, self._bar, self._status):
            form.addRow(widget)
        self._suggested = ""
        self._source.textChanged.connect(self._suggest_output)
        self._button.clicked.connect(self._convert_or_cancel)
        self._timer = QTimer(self)
        self._timer.timeout.connect(self._refresh)
        when_destroyed(self, self.converter.cancel)
        self._refresh()

    def _text(self, label: str, name: str, hint: str) -> QLineEdit:
        field = QLineEdit()
        field.setObjectName(name)
        field.setPlaceholderText(hint)
        self._form.addRow(label, field)
        return field

    def _buttons(self, actions: dict[str, Callable[[], None]]) -> None:
        row = QHBoxLayout()
        for caption, action in actions.items():
            button = QPushButton(caption)
            button.clicked.connect(action)
            row.addWidget(button)
        self._form.addRow("", row)

    def event(self, event: QEvent | None) -> bool:
        # napari closes a dock by taking its widget out, and sends no close event.
        kind = event and event.type()
        if kind == QEvent.Type.Close or (kind == QEvent.Type.ParentChange and not self.parent()):
            self.converter.cancel()
        return super().event(event)

    def _pick_file(self) -> None:
        self._source.setText(QFileDialog.getOpenFileName(self, "Input")[0] or self._source.text())

    def _pick_folder(self) -> None:
        self._source.setText(QFileDialog.getExistingDirectory(self, "Input") or self._source.text())

    def _pick_output(self) -> None:
        path, _ = QFileDialog.getSaveFileName(
            self,
            "Output",
            self._target.text(),
            _OUTPUTS,
            options=QFileDialog.Option.DontConfirmOverwrite,
        )
        self._target.setText(path or self._target.text())

    def _suggest_output(self, text: str) -> None:
        source = Path(text.strip().strip('"'))
        if source.name and self._target.text() == self._suggested:
            stem = source.stem.removesuffix(".ome") + "-converted" * (source.suffix == ".zarr")
            self._suggested = str(source.parent / f"{stem}.ome.zarr")
            self._target.setText(self._suggested)

    def _convert_or_cancel(self) -> None:
        if self.converter.running:
            self.converter.cancel()
            return
        part, axes = self._part.text().strip(), self._axes.text().replace(",", " ").split()
        self.converter.start(
            self._source.text(),
            self._target.text(),
            series=int(part) if part.isdecimal() else None,
            dataset=part if part and not part.isdecimal() else None,
            axes=axes or None,
            sperr=self._sperr.text().strip() or None,
            optimize=_CHUNKS[self._chunks.currentText()],
            overwrite=self._overwrite.isChecked(),
        )
        self._timer.start(POLL_MILLISECONDS)
        self._refresh()

    def _refresh(self) -> None:
        if not (running := self.converter.running):
            self._timer.stop()
        self._button.setText("Cancel" if running else "Convert")
        self._bar.setVisible(running)
        self._bar.setValue(round(100 * self.converter.share))
        self._status.show_status(self.converter.status)
