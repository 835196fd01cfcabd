"""How a recording is going, and what to do with it afterwards."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from qtpy.QtCore import QUrl
from qtpy.QtGui import QDesktopServices
from qtpy.QtWidgets import QLabel

from napari_chucky._controller import Controller
from napari_chucky._controller.report import Status, stage_times
from napari_chucky._qt.labels import ACCENT, TONES, Figures, PlainLabel, StatusLabel
from napari_chucky._qt.parts import Bar, Section, button, row
from napari_chucky._qt.plots import ThroughputPlot
from napari_chucky._writer.sizes import format_bytes

if TYPE_CHECKING:
    from napari.components import ViewerModel

_TIPS = {
    "Frames": "Dropped ones included.",
    "Dropped": "A dropped frame keeps its index, reads as zeros and is listed in the store.",
    "Rate": "Frames that the writer took, over the last 2 s.",
    "Ratio": "Pixel bytes over stored bytes, at full resolution.",
    "In": "Pixel bytes that the writer took.",
    "Out": "Compressed bytes of all levels.",
}


class Outcome(Section):
    """The status line, with a bounded recording's progress or a finished one's buttons."""

    def __init__(self, controller: Controller) -> None:
        super().__init__(controller)
        self._status = StatusLabel("status")
        self._progress = Bar("progress")
        self._time_left = PlainLabel("time_left")
        self._verify = button("verify", "Verify", "Read back and check every chunk.", self._check)
        self._show = button("show_in_folder", "Show in folder", "Open its folder.", self._reveal)
        self._buttons = row(
            button("open", "Open", "Add layers that the next recording leaves alone.", self._open),
            self._verify,
            self._show,
        )
        self._verdict = StatusLabel("verdict")
        self.add(self._status, self._progress, self._time_left, self._buttons, self._verdict)

    def refresh(self) -> None:
        completion, finished = self.controller.deck.completion, self.controller.deck.finished
        self._status.show_status(self.controller.status)
        self._progress.show_share(completion[0] if completion else None)
        self._time_left.setText(completion[1] if completion else "")
        self._time_left.setVisible(completion is not None)
        self._buttons.setVisible(finished is not None)
        self._show.setEnabled(finished is not None and isinstance(finished.path, Path))
        self._verify.setText("Cancel" if finished and finished.verifying else "Verify")
        self._verdict.show_status(finished.status if finished else Status(""))

    def _open(self) -> None:
        if self.controller.deck.finished is not None:
            self.controller.deck.finished.open()

    def _check(self) -> None:
        if self.controller.deck.finished is not None:
            self.controller.deck.finished.verify_or_cancel()
            self.refresh()

    def _reveal(self) -> None:
        if self.controller.deck.finished is not None:
            QDesktopServices.openUrl(
                QUrl.fromLocalFile(str(self.controller.deck.finished.path.parent))
            )


class Throughput(Section):
    """Hidden until there is something to plot."""

    def __init__(self, controller: Controller, viewer: ViewerModel) -> None:
        super().__init__(controller)
        self._viewer = viewer
        self._plot = ThroughputPlot()
        keys = (
            ("━━", ACCENT, "In"),
            ("╍╍", TONES["good"], "Out"),
            ("▆", TONES["warning"], "Buffer"),
        )
        self._values = [PlainLabel(f"plot_{caption.lower()}") for *_, caption in keys]
        marks = [QLabel(f'<span style="color:{color}">{mark}</span>') for mark, color, _ in keys]
        for mark in marks:
            mark.setFixedWidth(mark.sizeHint().width())
        legend = row(*(label for pair in zip(marks, self._values, strict=True) for label in pair))
        self.add(self._plot, legend)

    def refresh(self) -> None:
        moments = self.controller.deck.history.moments
        self.setVisible(self.controller.deck.take is not None or bool(moments))
        self._plot.show_moments(moments, self._viewer.theme)
        texts = ["In", "Out", "Buffer"]
        if moments and self.controller.deck.take is not None:
            now = moments[-1]
            texts[0] += f" {format_bytes(now.bytes_in_per_second)}/s"
            texts[1] += f" {format_bytes(now.bytes_out_per_second)}/s"
            texts[2] += f" {now.fill:.0%}"
        for label, text in zip(self._values, texts, strict=True):
            label.setText(text)


class Details(Section):
    def __init__(self, controller: Controller) -> None:
        super().__init__(controller)
        self._readings = Figures("reading_", columns=2, tips=_TIPS)
        self._stages = Figures("stage_")
        self._stages.setToolTip("The time in each stage, summed over its threads.")
        self._backend_reason = PlainLabel("backend_reason", wrap=True)
        self.add(self._readings, self._stages, self._backend_reason)

    def refresh(self) -> None:
        stats = self.controller.deck.stats
        self._readings.show_values(self.controller.deck.readings)
        self._stages.show_values(stage_times(stats))
        self._backend_reason.setText(stats.backend_reason)
        self._backend_reason.setVisible(bool(stats.backend_reason))
