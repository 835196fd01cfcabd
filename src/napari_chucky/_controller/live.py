"""Live view: the source runs before Record, and its last seconds are kept."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any

from napari.layers import Image

from napari_chucky._controller import stage
from napari_chucky._controller.background import in_background
from napari_chucky._controller.choices import FILE, VIDEO
from napari_chucky._controller.fields import OPTIONS
from napari_chucky._controller.looks import NO_UNIT, contrast_of
from napari_chucky._controller.sources import SourcePicker
from napari_chucky._sources import Description, Frame, LiveView, set_exposure

if TYPE_CHECKING:
    from napari.components import ViewerModel

NAME = "Live view"
RATE_SECONDS = 1.0
GLIMPSE_SECONDS = 0.005


class Live:
    def __init__(self, viewer: ViewerModel, sources: SourcePicker) -> None:
        self._viewer, self._sources = viewer, sources
        self.pending: list[Future[Any]] = []
        self._layers: dict[object, Any] = {}
        self._shown: Frame | None = None
        self._rate_from: Frame | None = None
        self._contrasted_for: object = None
        self.on = False
        self.view: LiveView | None = None
        """None until whatever else was reading the source has let go of it."""
        self.layer: Any = None
        self.pretrigger: float | None = None
        self.frames_per_second: float | None = None
        """As last measured at the present exposure."""
        self.problem = ""
        self.refused_exposure = "", ""
        """What was typed, and what is wrong with it."""

    @property
    def possible(self) -> bool:
        sources = self._sources
        return sources.source is not None and sources.choice not in (FILE, VIDEO)

    @property
    def shown_on(self) -> Any:
        """The layer that shows the source as it runs, ours or someone else's, if there is one."""
        return self._sources.layer if self.layer is None else self.layer

    @property
    def problem_with_a_field(self) -> str:
        return next((f"{OPTIONS[name].caption}: {text}" for name, text in self.errors.items()), "")

    @property
    def busy(self) -> bool:
        return (self.on and self.view is None) or not all(f.done() for f in self.pending)

    @property
    def errors(self) -> dict[str, str]:
        """By the field at fault."""
        errors = {"exposure_ms": self.refused_exposure[1]}
        if self.pretrigger and self._sources.sequence:
            errors["pretrigger"] = "A sequence has no frames before its start. Clear this."
        elif self.pretrigger and self.view is None:
            errors["pretrigger"] = "It needs live view. Turn that on, or clear this."
        return {name: text for name, text in errors.items() if text}

    @property
    def summary(self) -> str:
        if self.view is None:
            return ""
        rate = f", at {self.frames_per_second:g} frames/s" if self.frames_per_second else ""
        held = self.view.held_seconds if self.pretrigger else 0
        return f"Live view is on{rate}." + (f" The last {held:,.1f} s are kept." if held else "")

    def set_exposure(self, text: str) -> None:
        """A blank leaves the camera's as it is."""
        self.refused_exposure = "", ""
        try:
            if text.strip():
                milliseconds: Any = OPTIONS["exposure_ms"].parse(text.strip())
                set_exposure(self._sources.source, milliseconds)
                self.frames_per_second = self._rate_from = None
        except Exception as error:  # a driver may raise anything
            self.refused_exposure = text, str(error)
        self._sources.look_again()

    def start(self, after: Sequence[Future[Any]]) -> None:
        self.on, self.problem = self.possible, ""
        self.pending = [*self.pending, *after]

    def stop(self) -> list[Future[Any]]:
        """Return what has yet to let go of the source."""
        view, self.view, self.on = self.view, None, False
        self.pending = [future for future in self.pending if not future.done()]
        if view is not None:
            self.pending.append(in_background("live-end", view.close))
        self._put_away()
        self._shown = self._rate_from = None
        return list(self.pending)

    def forget_source(self) -> list[Future[Any]]:
        self.frames_per_second, self.problem, self.refused_exposure = None, "", ("", "")
        return self.stop()

    def poll(self, recording: bool, due: bool = True) -> bool:
        """Show the newest frame if that is `due`, and return True if there was one."""
        source = self._sources.source
        if self.on and self.view is None and all(future.done() for future in self.pending):
            try:
                self.view = LiveView(source)
            except Exception as error:
                self._ended(error)
        if (view := self.view) is None:
            return False
        view.pretrigger = self.pretrigger or 0
        removed = self.layer is not None and self.layer not in self._viewer.layers
        if not view.running:
            self._ended(view.error)
        elif removed and not recording:  # the specimen must not be lit with nobody looking
            self.stop()
        elif (frame := view.latest) is not None and frame is not self._shown and not removed:
            self._measure(frame)
            if due and self._sources.choice.layer is None:
                self._shown = frame
                self._show(frame)
                return True
        return False

    def _ended(self, error: Exception | None) -> None:
        self.stop()
        self.problem = f"Live view stopped: {str(error).rstrip('.')}." if error else ""

    def _measure(self, frame: Frame) -> None:
        then = self._rate_from = self._rate_from or frame
        if (seconds := (frame.time or 0) - (then.time or 0)) >= RATE_SECONDS:
            rate = ((frame.number or 0) - (then.number or 0)) / seconds
            self.frames_per_second = float(f"{rate:.2g}") if rate > 0 else None
            self._rate_from = frame

    def _show(self, frame: Frame) -> None:
        if (described := self._sources.description) is None:
            return
        pixels, rgb = frame.pixels, described.axes[-1].kind == "channel"
        if (described.frame_shape, described.dtype) != (pixels.shape, pixels.dtype):
            self._sources.look_again()
            return
        layers, kind = self._viewer.layers, (rgb, pixels.ndim, pixels.dtype)
        if fresh := self.layer is None or self.layer is not self._layers.get(kind):
            self._put_away()
            if kind not in self._layers or self._layers[kind] not in layers:
                self._layers[kind] = Image(pixels, rgb=rgb, name=NAME)
                stage.live_views.add(self._layers[kind])
            self.layer, self._contrasted_for = self._layers[kind], None
            stage.overlays.discard(self.layer)
        layer = self._layers[kind]
        if fresh:
            layer.visible = True  # first, since napari does not measure a hidden layer again
        layer.data = pixels
        axes = described.axes[-pixels.ndim :][: layer.ndim]
        scale = tuple(axis.scale or 1.0 for axis in axes)
        if fresh or tuple(layer.scale) != scale:
            layer.units = [axis.unit or NO_UNIT for axis in axes]
            stage.share_units(self._viewer, layer)
            layer.scale, layer.translate = scale, [0] * layer.ndim
        wanted = [self._sources.exposure_ms]
        if self._contrasted_for != wanted and not rgb and (limits := contrast_of(pixels)):
            stage.set_contrast(layer, limits)
            self._contrasted_for = wanted
        if fresh:
            if layer in layers:
                layers.move(layers.index(layer), len(layers))
            else:
                layers.append(layer)
            self._viewer.fit_to_view()

    def _put_away(self) -> None:
        """Hidden and used again, because removing a layer can crash napari."""
        if (layer := self.layer) is not None:
            layer.data = layer.data[(slice(1),) * layer.ndim].copy()  # it would widen the view
            layer.visible, self.layer = False, None
            if layer.ndim == 2:
                stage.overlays.add(layer)


class Glimpse:
    """A live view's newest frames, as a source that leaves its pre-trigger alone."""

    def __init__(self, view: LiveView) -> None:
        self._view = view

    def describe(self) -> Description:
        return self._view.describe()

    def frames(self, stop: threading.Event) -> Iterator[Frame]:
        last = self._view.latest  # which may be from before a change of exposure
        while not stop.wait(GLIMPSE_SECONDS):
            if (frame := self._view.latest) is not None and frame is not last:
                last = frame
                yield frame
