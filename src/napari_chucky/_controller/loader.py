"""Keeps zooming and sliding from reading the store on the GUI thread while it is recorded.

napari slices in the background only for all layers at once, by a preference that is the user's.
So a preview layer's slicing is wrapped: if a tile is not in memory, the layer keeps what it shows,
the tile is read on another thread, and the layer is then refreshed. napari has no public hook for
that. In one that lacks this private one, such tiles are read on the GUI thread, as for any layer.
"""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import TYPE_CHECKING, Any

from napari_chucky._controller.background import in_background
from napari_chucky._controller.channels import Channel
from napari_chucky._controller.tiles import NotReadYet, Region, without_waiting

if TYPE_CHECKING:
    from napari.components import ViewerModel

SLICER = "_slicing_state"


class Loader:
    def __init__(self, viewer: ViewerModel, wake: Callable[[], None]) -> None:
        self._dims, self._wake = viewer.dims, wake
        self._displayed: dict[Channel, object] = {}
        self._layers: dict[Channel, Any] = {}
        self._wanted: dict[Channel, Region] = {}
        self._reading: Future[None] | None = None

    @property
    def busy(self) -> bool:
        return self._reading is not None or bool(self._wanted)

    def serve(self, layer: Any, channel: Channel) -> None:
        slicer: Any = getattr(layer, SLICER, None)
        if hasattr(slicer, "set_view_slice"):
            self._layers[channel], self._displayed[channel] = layer, self._dims.displayed
            slicer.set_view_slice = partial(self._slice, slicer.set_view_slice, channel)

    def release(self) -> None:
        """Hand the slicing back to napari."""
        layers, self._layers = self._layers, {}
        wanted, self._wanted = self._wanted, {}
        for channel, layer in layers.items():
            del getattr(layer, SLICER).set_view_slice
            if channel in wanted:
                layer.refresh(extent=False)

    def poll(self) -> None:
        if self._reading is not None and self._reading.done():
            reading, self._reading = self._reading, None
            wanted, self._wanted = self._wanted, {}
            reading.result()
            for channel in wanted:
                self._layers[channel].refresh(extent=False)
        self._start()

    def _slice(self, slice_now: Callable[[], None], channel: Channel) -> None:
        self._wanted.pop(channel, None)
        if self._displayed[channel] != self._dims.displayed:
            self._displayed[channel] = self._dims.displayed
            slice_now()  # what is on screen is of other axes, and cannot stay
            return
        try:
            with without_waiting():
                slice_now()
        except NotReadYet as missing:
            self._wanted[channel] = missing.region
            self._start()

    def _start(self) -> None:
        if self._reading is None and self._wanted:
            self._reading = in_background("tiles", partial(_read, dict(self._wanted)))
            self._reading.add_done_callback(lambda _: self._wake())


def _read(wanted: dict[Channel, Region]) -> None:
    for channel, region in wanted.items():
        channel.snapshot.read_view(region, channel.index)
