"""The pyramid: its levels, the one on show, and the reducers side by side."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from qtpy.QtCore import QSize, Qt
from qtpy.QtGui import QIcon, QImage, QPixmap
from qtpy.QtWidgets import QGridLayout, QToolButton, QWidget

from napari_chucky._controller import Controller
from napari_chucky._controller.costs import ASK_FOR_FRAMES
from napari_chucky._controller.scene import level_names
from napari_chucky._qt.experiment import TakeSample
from napari_chucky._qt.labels import ACCENT, PlainLabel
from napari_chucky._qt.parts import Combo, FieldRow, Section, caption, row
from napari_chucky._writer.settings import REDUCERS

CROP_SIZE = QSize(98, 98)


class Crop(QToolButton):
    """A picture of what one reducer does. A click picks it."""

    def __init__(self, controller: Controller, reducer: str) -> None:
        super().__init__()
        self._controller, self._reducer = controller, reducer
        self.setObjectName(f"reducer_{reducer}")
        self.setText(reducer.replace("_suppressed", " suppr."))
        self.setToolTip(f"Use {reducer}.")
        self.setCheckable(True)
        self.setIconSize(CROP_SIZE)
        self.setToolButtonStyle(Qt.ToolButtonStyle.ToolButtonTextUnderIcon)
        self.setStyleSheet(
            "QToolButton { border: 2px solid transparent; padding: 0; }"
            f"QToolButton:checked {{ border-color: {ACCENT}; }}"
        )
        self.clicked.connect(self._pick)

    def show_pixels(self, pixels: NDArray[np.uint8]) -> None:
        (height, width), data = pixels.shape, pixels.tobytes()
        image = QImage(data, width, height, width, QImage.Format.Format_Grayscale8).copy()
        large = image.scaled(CROP_SIZE, Qt.AspectRatioMode.KeepAspectRatio)
        self.setIcon(QIcon(QPixmap.fromImage(large)))

    def _pick(self) -> None:
        self._controller.set_field("reducer", self._reducer)


class Pyramid(Section):
    def __init__(self, controller: Controller) -> None:
        super().__init__(controller)
        names = "levels", "downsample", "time_reducer", "reducer"
        self._fields = [FieldRow(controller, name) for name in names]
        tip = "Pin the preview to one level, whatever the zoom."
        self._pin = Combo("pinned_level", tip)
        self._pin.currentIndexChanged.connect(self._pinned)
        self._note = PlainLabel("reducers_note", wrap=True)
        self._crops = {name: Crop(controller, name) for name in map(str, REDUCERS)}
        self._shown: object = None
        self._gallery = QWidget()
        grid = QGridLayout(self._gallery)
        grid.setContentsMargins(0, 0, 0, 0)
        grid.setSpacing(2)
        for n, crop in enumerate(self._crops.values()):
            grid.addWidget(crop, *divmod(n, 3))
        self.add(row(caption("Show level", tip), self._pin), *self._fields)
        self._sample = TakeSample(controller, "sample_pyramid")
        self.add(self._note, self._sample, self._gallery)

    def refresh(self) -> None:
        controller, scene, bench = self.controller, self.controller.scene, self.controller.bench
        job, pinned = controller.setup.job, scene.pinned
        for field in self._fields:
            field.refresh()
        names = ["as the zoom needs", *level_names(job.layout if job else None)]
        self._pin.show_items(names, 0 if pinned is None else min(pinned + 1, len(names) - 1))
        pyramids = bench.pyramids.result or {}
        ready = len(pyramids) == len(self._crops)
        if ready and (wanted := (pyramids, scene.compared_level)) != self._shown:
            self._shown = wanted
            for name, pixels in scene.reducer_crops().items():
                self._crops[name].show_pixels(pixels)
        for name, crop in self._crops.items():
            crop.setChecked(name == controller.setup.text("reducer"))
        if error := bench.sample.error or bench.pyramids.error:
            self._note.setText(f"The reducers cannot be compared. {error}")
        elif bench.needs_asking:
            self._note.setText(f"There is no frame to compare the reducers on. {ASK_FOR_FRAMES}")
        elif ready:
            self._note.setText(f"Your frame at level {scene.compared_level}, with each reducer:")
        else:
            self._note.setText("Reducing your frame…" if bench.busy else "")
        self._sample.refresh()
        self._gallery.setVisible(ready)
        self._gallery.setEnabled(not controller.recording)

    def _pinned(self, index: int) -> None:
        self.controller.scene.pin(index - 1 if index > 0 else None)
