"""The small widgets that the dock is put together from."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from qtpy.QtCore import QSignalBlocker, Qt
from qtpy.QtGui import QWheelEvent
from qtpy.QtWidgets import (
    QComboBox,
    QGridLayout,
    QHBoxLayout,
    QLabel,
    QLineEdit,
    QProgressBar,
    QPushButton,
    QSlider,
    QVBoxLayout,
    QWidget,
)

from napari_chucky._controller import Controller
from napari_chucky._controller.fields import ALL_FIELDS
from napari_chucky._controller.report import Status
from napari_chucky._qt.labels import ACCENT, StatusLabel

CAPTION_PIXELS = 92


class Combo(QComboBox):
    """Never widens the dock, and leaves the wheel to scroll it."""

    def __init__(self, name: str, tip: str) -> None:
        super().__init__()
        self._items: Sequence[str] = ()
        self.setObjectName(name)
        self.setToolTip(tip)
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)

    def show_items(self, items: Sequence[str], current: int) -> None:
        with QSignalBlocker(self):
            if items != self._items:
                self._items = items
                self.clear()
                self.addItems(items)
            if current != self.currentIndex():
                self.setCurrentIndex(current)

    def wheelEvent(self, event: QWheelEvent | None) -> None:
        if event is not None:
            event.ignore()


class Slider(QSlider):
    def __init__(self, name: str, tip: str) -> None:
        super().__init__(Qt.Orientation.Horizontal)
        self.setObjectName(name)
        self.setToolTip(tip)
        self.setPageStep(1)
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)

    def wheelEvent(self, event: QWheelEvent | None) -> None:
        if event is not None:
            event.ignore()


class Line(QLineEdit):
    def __init__(self, name: str, tip: str) -> None:
        super().__init__()
        self.setObjectName(name)
        self.setToolTip(tip)

    def show_text(self, text: str) -> None:
        if text.strip() != self.text().strip():
            with QSignalBlocker(self):
                self.setText(text)


class Bar(QProgressBar):
    """Thin, and in a colour that shows in the light theme too."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.setObjectName(name)
        self.setRange(0, 1000)
        self.setTextVisible(False)
        self.setFixedHeight(8)
        self.setStyleSheet(f"QProgressBar::chunk {{ background: {ACCENT}; }}")

    def show_share(self, share: float | None) -> None:
        self.setVisible(share is not None)
        self.setValue(round(self.maximum() * min(share or 0, 1)))


def button(name: str, text: str, tip: str, action: Callable[[], None]) -> QPushButton:
    """`action` is a method of a widget and takes no argument."""
    made = QPushButton(text)
    made.setObjectName(name)
    made.setToolTip(tip)
    made.clicked.connect(action)
    return made


def row(*widgets: QWidget) -> QWidget:
    holder = QWidget()
    layout = QHBoxLayout(holder)
    layout.setContentsMargins(0, 0, 0, 0)
    for widget in widgets:
        layout.addWidget(widget)
    return holder


def caption(text: str, tip: str = "") -> QLabel:
    label = QLabel(text)
    label.setToolTip(tip)
    label.setFixedWidth(CAPTION_PIXELS)
    return label


class Section(QWidget):
    """Some widgets in a column, which `refresh` brings up to date with the controller."""

    def __init__(self, controller: Controller) -> None:
        super().__init__()
        self.controller = controller
        self.column = QVBoxLayout(self)
        self.column.setContentsMargins(0, 0, 0, 0)
        self.column.setSpacing(4)

    def add(self, *widgets: QWidget) -> None:
        for widget in widgets:
            self.column.addWidget(widget)

    def refresh(self) -> None:
        raise NotImplementedError


class FieldRow(QWidget):
    """A field, with what is wrong with it underneath. Its editor has the field's name."""

    def __init__(self, controller: Controller, name: str, *, on_enter: bool = False) -> None:
        """`on_enter` is for hardware, which must not be given half a number."""
        super().__init__()
        self._controller, self._name, field = controller, name, ALL_FIELDS[name]
        self._on_enter = on_enter
        self._choices = [*([field.blank] if field.blank else []), *field.choices]
        self._editor: Combo | Line
        if field.choices:
            self._editor = Combo(name, field.tip)
            self._editor.show_items(self._choices, 0)
            self._editor.currentTextChanged.connect(self._typed)
        else:
            self._editor = Line(name, field.tip)
            self._editor.setPlaceholderText(field.blank)
            if on_enter:
                self._editor.editingFinished.connect(self.commit)
            else:
                self._editor.textChanged.connect(self._typed)
        self._error = StatusLabel(f"{name}_error")
        grid = QGridLayout(self)
        grid.setContentsMargins(0, 0, 0, 0)
        grid.setVerticalSpacing(2)
        grid.addWidget(caption(field.caption, field.tip), 0, 0)
        grid.addWidget(self._editor, 0, 1)
        grid.addWidget(self._error, 1, 1)
        grid.setColumnStretch(1, 1)

    def refresh(self) -> None:
        text, error = self._controller.field(self._name)
        if isinstance(self._editor, Combo):
            at = self._choices.index(text) if text in self._choices else 0
            self._editor.show_items(self._choices, at)
        elif not (self._on_enter and self._editor.isModified()):
            self._editor.show_text(text)
        self._error.show_status(Status(error, "error"))
        self.setEnabled(not self._controller.recording)

    def commit(self) -> None:
        if self._on_enter and isinstance(self._editor, Line) and self._editor.isModified():
            self._editor.setModified(False)
            self._typed(self._editor.text())

    def _typed(self, text: str) -> None:
        blank = isinstance(self._editor, Combo) and text == ALL_FIELDS[self._name].blank
        self._controller.set_field(self._name, "" if blank else text)
