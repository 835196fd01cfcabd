"""Labels that show names and paths as the text that they are."""

from __future__ import annotations

from collections.abc import Mapping

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QGridLayout, QLabel, QSizePolicy, QWidget

from napari_chucky._controller.report import Status, Tone

# Mid-tones, which stand out in the dark theme and the light one.
TONES: dict[Tone, str] = {
    "plain": "#868e93",
    "good": "#2e9e5b",
    "warning": "#d9930d",
    "error": "#e0453a",
}
ACCENT = "#3b97e3"


class PlainLabel(QLabel):
    """Never reads its text as markup, and never widens the dock."""

    def __init__(self, name: str, *, wrap: bool = False) -> None:
        super().__init__()
        self.setObjectName(name)
        self.setTextFormat(Qt.TextFormat.PlainText)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        self.setWordWrap(wrap)


class StatusLabel(PlainLabel):
    """Takes no room while it has nothing to say."""

    def __init__(self, name: str) -> None:
        super().__init__(name, wrap=True)
        self.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.hide()

    def show_status(self, status: Status) -> None:
        self.setText(status.text)
        self.setVisible(bool(status.text))
        edge = f"border-left: 4px solid {TONES[status.tone]}; border-radius: 0; padding: 3px;"
        if (style := f"#{self.objectName()} {{ {edge} }}") != self.styleSheet():
            self.setStyleSheet(style)


class Figures(QWidget):
    """Values beside their captions. Each value's object name is `prefix` and its caption."""

    def __init__(self, prefix: str = "", columns: int = 1, tips: Mapping[str, str] = {}) -> None:
        super().__init__()
        self._prefix, self._columns, self._tips = prefix, columns, tips
        self._rows: dict[str, tuple[QLabel, PlainLabel]] = {}
        self._grid = QGridLayout(self)
        self._grid.setContentsMargins(0, 0, 0, 0)
        self._grid.setVerticalSpacing(2)

    def show_values(self, values: Mapping[str, str]) -> None:
        for caption, text in values.items():
            if caption not in self._rows:
                self._add(caption)
            self._rows[caption][1].setText(text)
        for caption, labels in self._rows.items():
            for label in labels:
                label.setVisible(caption in values)

    def _add(self, caption: str) -> None:
        row, side = divmod(len(self._rows), self._columns)
        name = self._prefix + caption.lower().replace(" ", "_").replace("-", "_")
        self._rows[caption] = QLabel(caption), PlainLabel(name)
        for column, label in enumerate(self._rows[caption], 2 * side):
            label.setToolTip(self._tips.get(caption, ""))
            self._grid.addWidget(label, row, column)
        self._grid.setColumnStretch(2 * side + 1, 1)
