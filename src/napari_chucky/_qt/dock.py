"""The widget that napari docks."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from html import escape
from typing import TYPE_CHECKING
from weakref import ref

from qtpy.QtCore import (  # type: ignore[attr-defined]
    QCoreApplication,
    QEvent,
    QObject,
    QSize,
    Qt,
    QTimer,
    Signal,
)
from qtpy.QtGui import QKeySequence, QShortcut  # type: ignore[attr-defined]
from qtpy.QtWidgets import QFrame, QScrollArea, QVBoxLayout, QWidget

from napari_chucky._controller import Controller
from napari_chucky._qt.chunks import AutoTune, Chunks
from napari_chucky._qt.destruction import when_destroyed
from napari_chucky._qt.experiment import Camera
from napari_chucky._qt.fold import Fold
from napari_chucky._qt.form import Form
from napari_chucky._qt.parts import Section, button, row
from napari_chucky._qt.pyramid import Pyramid
from napari_chucky._qt.settings import RARER_FIELDS, Axes, Fields, Limits, Presets
from napari_chucky._qt.throughput import Details, Outcome, Throughput

if TYPE_CHECKING:
    from napari import Viewer

POLL_MILLISECONDS = 100
WIDTH_PIXELS = 390
LEAST_WIDTH_PIXELS = 350
HEIGHT_PIXELS = 560
SHORTCUT = "Ctrl+Shift+R"


class RecorderDock(QWidget):
    """Hiding it lets a recording go on. Closing it, or napari, finishes the store."""

    woken = Signal()

    def __init__(self, napari_viewer: Viewer) -> None:
        self._timer: QTimer | None = None  # `event` is called from here on
        super().__init__()
        # napari's proxy is slow, is not thread-safe, and would wrap our own arrays.
        viewer = getattr(napari_viewer, "__wrapped__", napari_viewer)
        # Weakly, since `destroyed` holds the controller, and PySide would keep a closed dock alive.
        weakly = ref(self)
        controller = Controller(viewer, partial(_refresh, weakly), partial(_wake, weakly))
        self.controller = controller
        self._record = button("record", "Record", "", self._record_or_stop)
        self._record.setStyleSheet("#record { font-weight: bold; min-height: 26px; }")
        self._shortcut = QShortcut(QKeySequence(SHORTCUT), self)
        self._shortcut.setContext(Qt.ShortcutContext.WindowShortcut)
        self._shortcut.setAutoRepeat(False)
        self._shortcut.activated.connect(self._record.click)
        tip = "Leave frames out, or hold a sequence, and keep the store open."
        self._pause = button("pause", "Pause", tip, self._pause_or_continue)
        self._pause.setStyleSheet("#pause { min-height: 26px; }")
        self._axes, self._camera = Axes(controller), Camera(controller)
        form, outcome = Form(controller), Outcome(controller)
        scrolling: list[Section] = [Throughput(controller, viewer), *self._folds(viewer)]
        self._sections = [form, outcome, *scrolling]
        layout = QVBoxLayout(self)
        for widget in (form, row(self._record, self._pause), outcome):
            layout.addWidget(widget)
        layout.addWidget(_scroll_area(scrolling), 1)

        self._timer = QTimer(self)
        self._timer.timeout.connect(self._poll)
        self._timer.start(POLL_MILLISECONDS)
        # Queued even from this thread, where it would poll in the middle of a poll.
        self.woken.connect(self._poll, Qt.ConnectionType.QueuedConnection)
        when_destroyed(self, controller.close, partial(controller.close, wait=True))
        if (app := QCoreApplication.instance()) is not None:
            app.aboutToQuit.connect(self._close_and_wait)
        self.refresh()

    def _folds(self, viewer: Viewer) -> list[Fold]:
        """A new section is one more line here."""
        owner = self.controller
        limits, more = Limits(owner), Fields(owner, RARER_FIELDS)
        tuning = AutoTune(owner, viewer)
        return [
            Fold("details", "Details", "The figures, and the time in each stage.", Details(owner)),
            Fold("camera", "Live view and camera", "Exposure and pre-trigger too.", self._camera),
            Fold("limits", "Limits and region", "When to stop, and what to keep.", limits),
            Fold("axes", "Axes", "Their names, and the pixel size.", self._axes),
            Fold("chunks", "Chunks and codec", "See what each choice costs.", Chunks(owner)),
            Fold("tune", "Auto-tune", "Find the best for this disk.", tuning, grows=True),
            Fold("pyramid", "Pyramid", "Levels, and how pixels merge.", Pyramid(owner), grows=True),
            Fold("more", "More settings", "These rarely need a change.", more),
            Fold("presets", "Presets and scripts", "Keep and share settings.", Presets(owner)),
        ]

    def sizeHint(self) -> QSize:
        return QSize(WIDTH_PIXELS, HEIGHT_PIXELS)

    def event(self, event: QEvent | None) -> bool:
        if event is not None and self._timer is not None:
            # napari closes a dock by taking its widget out, and sends no close event.
            taken_out = event.type() == QEvent.Type.ParentChange and self.parent() is None
            if taken_out or event.type() == QEvent.Type.Close:
                self._close(wait=False)
            elif event.type() == QEvent.Type.Show and not self._timer.isActive():
                self.controller.connect()
                self._timer.start()
        return super().event(event)

    def eventFilter(self, watched: QObject | None, event: QEvent | None) -> bool:
        # The user may still cancel a spontaneous close. If they do not, `destroyed` follows.
        if event is not None and event.type() == QEvent.Type.Close and not event.spontaneous():
            self._close_and_wait()
        return False

    def _close_and_wait(self) -> None:
        self._close(wait=True)

    def _close(self, *, wait: bool) -> None:
        if self._timer is not None:
            self._timer.stop()
        self.controller.close(wait=wait)

    def _record_or_stop(self) -> None:
        if self.controller.recording:
            self.controller.stop()
            return
        self._axes.commit()
        self._camera.commit()
        self.controller.record()

    def _pause_or_continue(self) -> None:
        if self.controller.deck.take is not None:
            self.controller.deck.take.pause_or_continue()
        self.refresh()

    def _watch_window(self) -> None:
        window: QObject = self
        while (parent := window.parent()) is not None:
            window = parent
        if window is not self:
            window.installEventFilter(self)

    def _poll(self) -> None:
        if self._timer is not None and self._timer.isActive():
            self.controller.poll(paced=True)

    def refresh(self) -> None:
        controller = self.controller
        start = "Record (lossy)" if controller.setup.lossy else "Record"
        take, idle = controller.deck.take, "Disarm" if controller.deck.armed else start
        self._record.setText("Stop" if take else idle)
        self._pause.setVisible(take is not None)
        self._pause.setEnabled(take is not None and take.can_pause)
        self._pause.setText("Continue" if take and take.clock.paused else "Pause")
        if controller.recording or controller.live.on or controller.sources.connected:
            self._watch_window()
        self._record.setEnabled(controller.can_toggle)
        keys = self._shortcut.key().toString(QKeySequence.SequenceFormat.NativeText)
        refusal = "" if controller.recording else escape(controller.problem)
        self._record.setToolTip(f"<p>{refusal}</p>" if refusal else f"Record or stop ({keys})")
        for section in self._sections:
            section.refresh()


def _scroll_area(sections: list[Section]) -> QScrollArea:
    """So that Record and the status line stay in view on a small screen."""
    inside = QWidget()
    column = QVBoxLayout(inside)
    column.setContentsMargins(0, 0, 0, 0)
    column.setSpacing(3)
    for section in sections:
        column.addWidget(section)
    column.addStretch(1)
    area = QScrollArea()
    area.setObjectName("sections")
    area.setFrameShape(QFrame.Shape.NoFrame)
    area.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
    area.setWidgetResizable(True)
    area.setMinimumWidth(LEAST_WIDTH_PIXELS)
    area.setWidget(inside)
    return area


def _wake(reference: ref[RecorderDock]) -> None:
    if (dock := reference()) is not None:
        with suppress(RuntimeError):  # Qt has just deleted it
            dock.woken.emit()


def _refresh(reference: ref[RecorderDock]) -> None:
    if (dock := reference()) is not None:
        dock.refresh()
