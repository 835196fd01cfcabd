"""The dimensions table."""

from __future__ import annotations

from collections.abc import Callable

from qtpy.QtCore import QModelIndex, QSignalBlocker, Qt
from qtpy.QtGui import QBrush, QColor
from qtpy.QtWidgets import (
    QAbstractItemView,
    QHeaderView,
    QStyledItemDelegate,
    QStyleOptionViewItem,
    QTableWidget,
    QTableWidgetItem,
)

from napari_chucky._controller.dimensions import COLUMNS, Cell, Column

MAX_VISIBLE_ROWS = 6

_INVALID = QColor(224, 69, 58, 110)
_TIPS: dict[Column, str] = {
    "name": "t is time, c a channel, and z, y and x are space.",
    "size": "Give the first axis a size to stop by itself. The source sets the others.",
    "chunk": "The length of a chunk, the unit that is compressed and read.",
    "shard": "How many chunks share one file.",
    "scale": "The size of a step, with its unit: 0.325 µm, 2 s.",
}


class DimensionsTable(QTableWidget):
    """Values that the user typed are bold. The others come from the source or the plan."""

    def __init__(self, edit: Callable[[int, Column, str], None]) -> None:
        super().__init__(0, len(COLUMNS))
        self.setObjectName("dimensions")
        self._rows: list[list[Cell]] | None = None
        self._header = QHeaderView(Qt.Orientation.Horizontal)
        self._header.setSectionResizeMode(QHeaderView.ResizeMode.Stretch)
        self.setHorizontalHeader(self._header)
        self._row_height = self.fontMetrics().height() + 10
        self._side = QHeaderView(Qt.Orientation.Vertical)
        self._side.setDefaultSectionSize(self._row_height)
        self.setVerticalHeader(self._side)
        self._side.hide()
        for n, column in enumerate(COLUMNS):
            heading = QTableWidgetItem(column.capitalize())
            heading.setToolTip(f"{_TIPS[column]} Clear a cell to restore its default.")
            self.setHorizontalHeaderItem(n, heading)
        self.setItemDelegate(_UntilStop(self))
        self.setSelectionMode(QAbstractItemView.SelectionMode.NoSelection)
        self.setEditTriggers(QAbstractItemView.EditTrigger.AllEditTriggers)
        self._edit = edit
        self.itemChanged.connect(self._item_changed)

    def show_rows(self, rows: list[list[Cell]]) -> None:
        if rows == self._rows:
            return
        self._rows = rows
        with QSignalBlocker(self):
            self.setRowCount(len(rows))
            for row, cells in enumerate(rows):
                for column, cell in enumerate(cells):
                    self._show_cell(row, column, cell)
        body = min(len(rows), MAX_VISIBLE_ROWS) * self._side.defaultSectionSize()
        self._header.setFixedHeight(self._row_height)
        self.setFixedHeight(self._row_height + body + 2 * self.frameWidth())

    def _show_cell(self, row: int, column: int, cell: Cell) -> None:
        if (item := self.item(row, column)) is None:
            item = QTableWidgetItem()
            item.setTextAlignment(Qt.AlignmentFlag.AlignCenter)
            self.setItem(row, column, item)
        item.setText(cell.text)
        font = item.font()
        font.setBold(cell.typed)
        item.setFont(font)
        item.setBackground(QBrush(_INVALID) if cell.invalid else QBrush())
        flags = Qt.ItemFlag.ItemIsEnabled
        item.setFlags(flags | Qt.ItemFlag.ItemIsEditable if cell.editable else flags)

    def _item_changed(self, item: QTableWidgetItem) -> None:
        self._rows = None  # the cell no longer shows them, even if the edit changes nothing
        self._edit(item.row(), COLUMNS[item.column()], item.text())


class _UntilStop(QStyledItemDelegate):
    """Says what a blank first size means."""

    def initStyleOption(self, option: QStyleOptionViewItem | None, index: QModelIndex) -> None:
        super().initStyleOption(option, index)
        if option and not option.text and (index.row(), COLUMNS[index.column()]) == (0, "size"):
            option.text = "until Stop"
