"""The two plots: throughput over time, and candidates as speed against ratio."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import pyqtgraph as pg
from napari.utils.theme import get_theme
from qtpy.QtCore import Qt, Signal  # type: ignore[attr-defined]
from qtpy.QtWidgets import QVBoxLayout, QWidget

from napari_chucky._controller.costs import candidate_costs
from napari_chucky._controller.pace import HISTORY_SECONDS, Moment
from napari_chucky._qt.labels import ACCENT, TONES
from napari_chucky._tuner.result import HEADROOM, Candidate, Tuning


class Plot(QWidget):
    """Fixed in height, deaf to dragging and the wheel, and in the colours of napari's theme."""

    def __init__(self, name: str, height: int) -> None:
        super().__init__()
        self.setObjectName(name)
        self.setFixedHeight(height)
        self.view = pg.PlotWidget(enableMenu=False)
        self.view.setStyleSheet("border: 0; padding: 0;")
        self.item = self.view.getPlotItem()
        self.item.setMouseEnabled(False, False)
        self.item.hideButtons()
        self.item.disableAutoRange()
        # pyqtgraph makes this menu with no parent, even when it is switched off.
        self.item.ctrlMenu.setParent(self, self.item.ctrlMenu.windowFlags())
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self.view)
        self._theme = ""
        self.ink = "white"

    def follow_theme(self, name: str) -> bool:
        """Return True if it has changed."""
        if name == self._theme:
            return False
        self._theme, theme = name, get_theme(name)
        self.ink = theme.text.as_hex()
        self.view.setBackground(theme.background.as_hex())
        for side in ("left", "bottom", "right"):
            self.item.getAxis(side).setPen(TONES["plain"])
            self.item.getAxis(side).setTextPen(self.ink)
        return True


class ThroughputPlot(Plot):
    def __init__(self) -> None:
        super().__init__("throughput_plot", 120)
        self.setToolTip(
            "The last 30 s. In: pixels from the source. Out: compressed bytes to the disk. "
            "Buffer: frames that wait in memory; at 100% they are dropped, or the source waits."
        )
        self._shown: list[Moment] | None = None
        self._top = 0.0
        amber = pg.mkColor(TONES["warning"])
        amber.setAlpha(90)
        dashes = pg.mkPen(TONES["good"], width=2, style=Qt.PenStyle.DashLine)
        self.fill = pg.PlotCurveItem(pen=TONES["warning"], fillLevel=0, brush=amber)
        self.rate_in = pg.PlotCurveItem(pen=pg.mkPen(ACCENT, width=2))
        self.rate_out = pg.PlotCurveItem(pen=dashes)
        for curve in (self.fill, self.rate_in, self.rate_out):
            self.item.addItem(curve)
        self.item.showAxis("right")
        self.item.getAxis("right").setWidth(self.fontMetrics().horizontalAdvance("100%") + 12)
        self.item.setXRange(-HISTORY_SECONDS, 0, padding=0.02)
        ticks = [(-20, "20 s ago"), (-10, "10 s ago"), (-1, "now")]
        self.item.getAxis("bottom").setTicks([ticks])
        self.item.getAxis("bottom").setStyle(tickLength=0)

    def show_moments(self, moments: Sequence[Moment], theme: str) -> None:
        self.follow_theme(theme)
        if (newest := list(moments)[-1:]) == self._shown:
            return
        self._shown = newest
        times = [each.seconds - newest[0].seconds for each in moments]
        rates_in = [each.bytes_in_per_second / 1e6 for each in moments]
        rates_out = [each.bytes_out_per_second / 1e6 for each in moments]
        if (
            top := _round_above(max([*rates_in, *rates_out, 0.01]) if moments else 100)
        ) != self._top:
            self._top = top
            self.item.setYRange(0, top, padding=0.1)
            labels = "0", f"{top / 2:g}", f"{top:g} MB/s"
            for side, texts in (("left", labels), ("right", ("0%", "50%", "100%"))):
                self.item.getAxis(side).setTicks([list(zip((0, top / 2, top), texts, strict=True))])
            self.item.getAxis("left").setWidth(self.fontMetrics().horizontalAdvance(labels[2]) + 12)
        self.rate_in.setData(times, rates_in)
        self.rate_out.setData(times, rates_out)
        self.fill.setData(times, [each.fill * top for each in moments])


class CandidatePlot(Plot):
    """Speed runs along a logarithmic axis: candidates differ by a factor of tens."""

    picked = Signal(object)

    def __init__(self) -> None:
        super().__init__("candidate_plot", 170)
        self._shown: tuple[Tuning | None, Candidate | None] = None, None
        self.item.getAxis("left").setStyle(maxTickLevel=0)
        self.points = pg.ScatterPlotItem(hoverable=True, hoverSize=18, tip=_tip)
        self.points.sigClicked.connect(self._clicked)
        self.camera = pg.InfiniteLine(
            angle=90, pen=pg.mkPen(TONES["error"], width=2), label="camera", labelOpts=_LABEL
        )
        dots = pg.mkPen(TONES["plain"], style=Qt.PenStyle.DotLine)
        self._headroom = pg.InfiniteLine(angle=90, pen=dots)
        for item in (self.camera, self._headroom, self.points):
            self.item.addItem(item)

    def show_tuning(self, tuning: Tuning, applied: Candidate | None, theme: str) -> None:
        same = self._shown[0] is tuning and self._shown[1] is applied
        if not self.follow_theme(theme) and same:
            return
        self._shown, best = (tuning, applied), tuning.recommended
        self.item.setLabel("bottom", "Speed, MB/s", color=self.ink)
        self.item.setLabel("left", "Times smaller", color=self.ink)
        self.camera.label.setColor(self.ink)
        # The last is drawn on top, and takes the click.
        ordered = sorted(tuning.candidates, key=lambda each: each is best)
        speeds = [math.log10(each.bytes_per_second / 1e6) for each in ordered]
        ratios = [each.compression_ratio for each in ordered]
        self.points.setData(
            [
                {
                    "pos": (speed, each.compression_ratio),
                    "data": each,
                    "symbol": "star" if each is best else "o",
                    "size": 20 if each is best else 11,
                    "brush": TONES["good"] if each is best else ACCENT,
                    "pen": pg.mkPen(self.ink, width=2) if each is applied else pg.mkPen(None),
                }
                for speed, each in zip(speeds, ordered, strict=True)
            ]
        )
        needed = tuning.needed_bytes_per_second
        for line, factor in ((self.camera, 1), (self._headroom, HEADROOM)):
            line.setVisible(bool(needed))
            if needed:
                line.setPos(math.log10(factor * needed / 1e6))
                speeds.append(line.value())
        low, high = min(speeds) - 0.15, max(speeds) + 0.15
        self.item.setRange(xRange=(low, high), padding=0)
        self.item.setRange(yRange=(min(ratios) * 0.9, max(ratios) * 1.05), padding=0.05)
        steps = (1, 2, 5) if high - low < 2.2 else (1,)
        marks = [n * 10.0**power for power in range(-3, 6) for n in steps]
        self.item.getAxis("bottom").setTicks([[(math.log10(n), f"{n:g}") for n in marks]])

    def _clicked(self, _item: object, points: Sequence[Any], *_: object) -> None:
        self.picked.emit(points[0].data())


_LABEL = {"position": 0.08, "anchors": [(0, 0.5), (0, 0.5)]}


def _tip(x: float, y: float, data: Candidate) -> str:
    return "\n".join(
        [data.name, *(f"{name}: {text}" for name, text in candidate_costs(data).items())]
    )


def _round_above(value: float) -> float:
    power = 10.0 ** math.floor(math.log10(value))
    return next(step * power for step in (1, 2, 5, 10) if step * power >= value)
