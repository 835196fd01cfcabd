"""Lines over an image: the edges of chunks and shards, and of the region that is kept."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from napari.layers import Vectors
from numpy.typing import NDArray

from napari_chucky._controller.stage import overlays, to_world
from napari_chucky._writer.chunking import image_axes
from napari_chucky._writer.layout import Layout

if TYPE_CHECKING:
    from napari.components import ViewerModel

NAME = "Chunks (thin) and shards (thick)"
REGION_NAME = "Region to record"
LINE_SCREEN_PIXELS = 1.2
CHUNK_COLOR = (0.2, 0.8, 1.0, 0.9)
SHARD_COLOR = (1.0, 0.75, 0.1, 1.0)
REGION_COLOR = (1.0, 0.3, 0.9, 1.0)


@dataclass(frozen=True)
class Ruling:
    """Lines that lie `steps` apart over a box of `sizes`, and around it."""

    sizes: tuple[int, ...]
    steps: tuple[int, ...]
    color: tuple[float, ...]
    thick: bool = False

    def lines(self, width: float) -> NDArray[np.float64]:
        """A start and an extent for each line, which runs between pixels."""
        parts = []
        for shift in (-width, 0, width) if self.thick else (0,):
            for axis, (size, step) in enumerate(zip(self.sizes, self.steps, strict=True)):
                edges = np.append(np.arange(0, size, step), size)
                lines = np.zeros((len(edges), 2, 2))
                lines[:, 0] = -0.5
                lines[:, 0, axis] += edges + shift
                lines[:, 1, 1 - axis] = self.sizes[1 - axis]
                parts.append(lines)
        return np.concatenate(parts)


def chunks_and_shards(layout: Layout) -> list[Ruling]:
    level, image = layout.levels[0], image_axes(layout.stored_axes)
    sizes, chunks, shards = (
        tuple(values[n] or 1 for n in image) for values in (level.shape, level.chunks, level.shards)
    )
    return [Ruling(sizes, chunks, CHUNK_COLOR), Ruling(sizes, shards, SHARD_COLOR, thick=True)]


def outline(layout: Layout) -> list[Ruling]:
    sizes = chunks_and_shards(layout)[0].sizes
    return [Ruling(sizes, sizes, REGION_COLOR, thick=True)]


class Grid:
    """One vectors layer, which is hidden rather than removed. The user may do either to it."""

    def __init__(self, viewer: ViewerModel, name: str) -> None:
        self._viewer, self._name = viewer, name
        self._layer: Any = None
        self._shown: object = None
        self.enabled = True

    def show(self, rulings: list[Ruling], over: Any, corner: tuple[int, ...]) -> None:
        layers = self._viewer.layers
        if self._layer is not None and self._layer not in layers:
            self._layer, self._shown, self.enabled = None, None, False
        elif self._shown is not None and not self._layer.visible:
            self.enabled = False
        if not rulings or over is None or not self.enabled:
            self.hide()
            return
        place = {name: tuple(getattr(over, name)[-2:]) for name in ("units", "scale", "translate")}
        place["translate"] = tuple(place["translate"] + np.multiply(corner, place["scale"]))
        pixel = self._viewer.scene.camera.zoom * to_world(self._viewer, over, -1, over.scale[-1])
        # In steps, so that zooming does not redraw it all the time.
        width = 1.4 ** round(np.log(LINE_SCREEN_PIXELS / abs(pixel)) / np.log(1.4))
        if (wanted := (rulings, place, width, id(over))) == self._shown:
            return
        self._shown, lines = wanted, [ruling.lines(width) for ruling in rulings]
        if self._layer is None:
            selected = list(layers.selection)
            self._layer = Vectors(
                lines[0], name=self._name, vector_style="line", opacity=1, **place
            )
            overlays.add(self._layer)
            layers.append(self._layer)
            layers.selection = selected
        layer = self._layer
        colors = np.repeat([ruling.color for ruling in rulings], list(map(len, lines)), axis=0)
        self._draw(np.concatenate(lines), colors)
        layer.edge_width = width
        for name, value in place.items():
            if tuple(getattr(layer, name)) != value:
                setattr(layer, name, value)
        if layers.index(layer) < len(layers) - 1:
            layers.move(layers.index(layer), len(layers))

    def hide(self) -> None:
        if self._shown is not None:
            self._draw(np.zeros((1, 2, 2)), np.array([CHUNK_COLOR]))  # it would widen the view
            self._layer.visible, self._shown = False, None

    def _draw(self, lines: NDArray[np.float64], colors: NDArray[np.float64]) -> None:
        layer = self._layer
        # napari colours the lines that it last sliced, and does not slice a hidden layer.
        layer.visible = True
        with layer.events.edge_color.blocker():
            layer.data = lines
            layer.edge_color = colors
        layer.refresh()
