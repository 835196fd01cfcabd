"""The layers that show a recording as it grows."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from time import perf_counter
from typing import TYPE_CHECKING

from napari_chucky._controller import stage
from napari_chucky._controller.channels import Channel, channels_of
from napari_chucky._controller.feed import Feed, Update
from napari_chucky._controller.loader import Loader
from napari_chucky._controller.looks import channel_looks
from napari_chucky._controller.marks import dropped_caption
from napari_chucky._controller.output import title_of
from napari_chucky._controller.tiles import Snapshot
from napari_chucky._store.levels import ReadError
from napari_chucky._writer.sinks.places import Place

if TYPE_CHECKING:
    from napari.components import ViewerModel
    from napari.layers import Layer

    from napari_chucky._writer.layout import Layout
    from napari_chucky._writer.stats import Stats

STEP_SECONDS = 0.003
WAITING = "Preview: waiting…"


class Preview:
    """One recording in the viewer: a layer for each channel, beside the `live` layer if any.

    They are black until the first commit. Adding one holds napari up for a long moment, and
    letting it grow does not. `wake` is called, from any thread, when the next `poll` should not
    wait for its turn.
    """

    def __init__(
        self,
        viewer: ViewerModel,
        layout: Layout,
        live: Layer | None = None,
        wake: Callable[[], None] = lambda: None,
    ) -> None:
        self._viewer, self.layout, self._wake = viewer, layout, wake
        self._shown = Snapshot.blank(layout)
        # With one axis more than the live layer, the newest frame has a slider to itself.
        self._least_ndim = 1 + (2 if live is None else int(live.ndim))
        self._channels = channels_of(self._shown, self._least_ndim)
        layers = stage.take_layers(viewer, channel_looks(self._channels, WAITING), live)
        self._layers = dict(zip(self._channels, layers, strict=True))
        self._loader = Loader(viewer, wake)
        self._feed: Feed | None = None
        self._steps: Iterator[None] | None = None
        viewer.fit_to_view()
        for layer in layers:
            layer.visible = True

    @property
    def busy(self) -> bool:
        reading = (self._feed is not None and self._feed.busy) or self._loader.busy
        return bool((reading or self._steps) and self._present())

    @property
    def problem(self) -> str:
        return self._feed.problem if self._feed else ""

    @property
    def caption(self) -> str:
        """Says so if the frame on screen was dropped, which is why it is black."""
        shown = {channel: layer for channel, layer in self._present().items() if layer.visible}
        if not (self._feed and self._feed.dropped and shown):
            return ""
        place = {axis: self._index(axis) for axis in self._channels[0].stored_axes}
        return dropped_caption(self.layout, list(shown), place, self._feed.dropped)

    def poll(self, path: Place, stats: Stats, running: bool, due: bool = True) -> bool:
        """Show what has been read. If one is `due`, begin the next read, and return True."""
        if not self._present():
            return False
        self._feed = feed = self._feed or Feed(path, self._channels)
        try:
            self._loader.poll()
            if self._steps is None and (update := feed.finished_update()):
                self._steps = self._show(update, f"Preview: {title_of(path)}", running)
            self._step()
            if not running:
                self._loader.release()
        except ReadError as error:  # of a tile that was not read ahead
            feed.report(error)
        if running and not self._shown.is_blank:
            dims = self._viewer.dims
            # With all frames on screen, napari would read them all at each commit.
            due &= dims.ndim + self._slider(self._shown.growth.axis) not in dims.displayed
        else:
            due = True
        return due and self._steps is None and feed.read(stats, running)

    def retire(self) -> None:
        """No frame ever came."""
        for layer in self._present().values():
            layer.visible, layer.name = False, stage.UNUSED

    def close(self) -> None:
        """The layers stay, and napari reads their tiles as it does any layer's."""
        self._loader.release()

    def _present(self) -> dict[Channel, Layer]:
        return {c: layer for c, layer in self._layers.items() if layer in self._viewer.layers}

    def _show(self, update: Update, title: str, running: bool) -> Iterator[None]:
        """In steps, because napari takes a while over each change to each layer."""
        before, self._shown = self._shown, update.snapshot
        follow = before.is_blank or all(self._index(a) == n for a, n in before.newest().items())
        left_at = {axis: self._index(axis) for axis in before.newest()}
        for channel, layer in self._layers.items():
            channel.snapshot = update.snapshot
            if running and before.is_blank:
                self._loader.serve(layer, channel)
        for layer in self._present().values():
            # The slider move or the refresh below uploads the slice to the canvas, once.
            with layer.events.set_data.blocker():
                stage.reload_data(layer)
            yield
        # One event is sufficient: the viewer recomputes its slider ranges from all layers.
        next(iter(self._present().values())).events.scale()
        yield
        point, shape = self._viewer.dims.point, update.snapshot.shapes[0]
        if follow and all(self._index(a) == min(n, shape[a] - 1) for a, n in left_at.items()):
            self._go_to(update.snapshot.newest())
        for layer in self._present().values() if self._viewer.dims.point == point else ():
            yield
            layer.refresh(extent=False)
        for channel, limits in update.contrast.items():
            yield
            stage.set_contrast(self._layers[channel], limits)
        looks = channel_looks(self._channels, title) if before.is_blank else ()
        for layer, look in zip(self._layers.values(), looks, strict=False):
            yield
            stage.restyle(layer, look, "colormap", "name")

    def _step(self) -> None:
        steps, self._steps = self._steps, None
        began = perf_counter()
        for _ in steps or ():
            if perf_counter() - began > STEP_SECONDS:
                self._steps = steps
                self._wake()
                return

    def _slider(self, axis: int) -> int:
        """That of a stored axis, counted from the end as napari aligns layers."""
        axes = self._channels[0].stored_axes
        return axes.index(axis) - len(axes)

    def _index(self, axis: int) -> int:
        n, layer = self._slider(axis), next(iter(self._present().values()))
        position = stage.from_world(self._viewer, layer, n, self._viewer.dims.point[n])
        return round(float((position - layer.translate[n]) / layer.scale[n]))

    def _go_to(self, place: dict[int, int]) -> None:
        """Not along a slider that the live layer has too."""
        layer, own = next(iter(self._present().values())), {}
        for axis, index in place.items():
            if -(n := self._slider(axis)) >= self._least_ndim:
                position = layer.translate[n] + index * layer.scale[n]
                own[n] = stage.to_world(self._viewer, layer, n, position)
        self._viewer.dims.set_point(list(own), list(own.values()))
