"""A section under a heading that opens it."""

from __future__ import annotations

from qtpy.QtCore import QCoreApplication, QEvent, QTimer
from qtpy.QtGui import QResizeEvent
from qtpy.QtWidgets import QScrollArea

from napari_chucky._qt.parts import Section, button

LAYOUT_MILLISECONDS = 50
LAYOUT_DEPTH = 8
LAST_CLICKED = "last_clicked_fold"


class Fold(Section):
    """The heading's object name is `fold_` and its `name`."""

    def __init__(
        self, name: str, title: str, tip: str, section: Section, *, grows: bool = False
    ) -> None:
        """One that `grows` gets its results later, and scrolls to them."""
        super().__init__(section.controller)
        self._grows = grows
        self._name, self._title, self._section = name, title, section
        self._heading = button(f"fold_{name}", title, tip, self._toggle)
        self._heading.setStyleSheet(f"#fold_{name} {{ text-align: left; padding-left: 6px; }}")
        section.column.setContentsMargins(4, 2, 2, 6)
        self.add(self._heading, section)
        section.hide()
        self._opened = QTimer(self)  # by then the section has been laid out
        self._opened.setSingleShot(True)
        self._opened.timeout.connect(self._scroll_here)

    def refresh(self) -> None:
        unfolded = self._name in self.controller.unfolded
        self._heading.setText(f"{'▾' if unfolded else '▸'}  {self._title}")
        if unfolded or self.controller.deck.take is None:
            self._section.refresh()
        self._section.setVisible(unfolded)

    def _toggle(self) -> None:
        self.controller.unfold(self._name, self._name not in self.controller.unfolded)
        if (area := self._area()) is not None:
            area.setProperty(LAST_CLICKED, self._name)
        self._opened.start(LAYOUT_MILLISECONDS)

    def resizeEvent(self, event: QResizeEvent | None) -> None:
        longer = event is not None and event.size().height() > event.oldSize().height()
        if longer and self._grows and not self.visibleRegion().isEmpty():
            self._opened.start(LAYOUT_MILLISECONDS)

    def _area(self) -> QScrollArea | None:
        area = self.parent()
        while area is not None and not isinstance(area, QScrollArea):
            area = area.parent()
        return area

    def _scroll_here(self) -> None:
        area = self._area()
        if area is None or area.property(LAST_CLICKED) != self._name or self._section.isHidden():
            return
        for _ in range(LAYOUT_DEPTH):  # each layout asks the one around it only once it is done
            QCoreApplication.sendPostedEvents(None, QEvent.Type.LayoutRequest)
        for y in (self.geometry().bottom(), self.y()):  # the heading wins if both do not fit
            area.ensureVisible(0, y, 0, 0)
