"""A napari image layer as a camera."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from time import monotonic, time
from typing import Any, NamedTuple

import numpy as np
from isal import isal_zlib
from numpy.typing import NDArray

from napari_chucky._sources.base import (
    Description,
    Frame,
    PushSource,
    SourceEnded,
    SourceWarning,
    color_axis,
)
from napari_chucky._sources.layer_events import (
    connect_event,
    connect_updates,
    find_layer_lists,
    is_being_assigned,
    unwrap_layer,
)
from napari_chucky._sources.pacing import checked_rate, frame_numbers, time_axis
from napari_chucky._writer.axes import Axis
from napari_chucky._writer.ome_axes import calibrated

REMOVED = "The layer was removed."

POLL_SECONDS = 0.5
REFRESH_TIMEOUT_SECONDS = 1.5  # from a write in place to the event that must follow it
MAX_POLLED_BYTES = 256 << 20

Digest = tuple[object, ...]


class _Subscriber(NamedTuple):
    deliver: Callable[[Frame], None]
    fail: Callable[[Exception], None]


class LayerSource(PushSource):
    """A napari image or labels layer, which gives a frame each time its producer updates it.

    An assignment to `layer.data` and a `push()` are a frame, even of equal pixels. A
    `layer.refresh()` is a frame if the pixels have changed. What is on display beforehand is not a
    frame: it may be a placeholder, or left from the last sample. A 3-D layer gives a volume each
    time, and a multiscale one its full resolution.

    Parameters
    ----------
    layer
        The layer to record.

    Raises
    ------
    TypeError
        If `layer` has no pixels.
    """

    def __init__(self, layer: Any) -> None:
        if not is_image_layer(layer):
            raise TypeError(f"{layer!r} is not a napari image layer. Choose a layer of pixels.")
        self._layer = unwrap_layer(layer)
        self._subscribers: list[_Subscriber] = []
        # Each has the value of `_frame_count` when it subscribed.
        self._warning_callbacks: dict[Callable[[SourceWarning], None], int] = {}
        self._connections = ExitStack()
        # A producer holds `_frame_lock` under backpressure, so unsubscribing must not need it.
        self._frame_lock, self._subscription_lock = threading.RLock(), threading.Lock()
        self._frame_count = 0
        # The layer's array and its pixels, as of its last frame or the first subscription.
        self._array: Any = None
        self._digest: Digest | None = None
        self._is_from_refresh = False

    def describe(self) -> Description:
        return replace(_described(self._layer, None), can_wait=True, under_way=True)

    def push(self) -> None:
        """Take the layer's pixels as a frame, unless the preceding `refresh()` has taken them."""
        self._handle_assignment(self._layer.data)

    def subscribe(
        self, deliver: Callable[[Frame], None], fail: Callable[[Exception], None]
    ) -> Callable[[], None]:
        subscriber = _Subscriber(deliver, fail)

        def unsubscribe() -> None:
            if self._subscribers == [subscriber]:
                self._report_unrecorded_pixels(was_hidden=not self._layer.visible)
            with self._subscription_lock:
                self._subscribers.remove(subscriber)
                if not self._subscribers:
                    self._connections.close()
                    self._array = None

        with self._subscription_lock:
            self._subscribers.append(subscriber)
            if len(self._subscribers) == 1:
                self._connect()
        return unsubscribe

    def subscribe_warnings(self, warn: Callable[[SourceWarning], None]) -> Callable[[], None]:
        """Pass `warn` each change of the pixels for which napari emitted no event."""
        stop = threading.Event()
        thread = threading.Thread(
            target=self._poll_pixels, args=[warn, stop], name="chucky-layer", daemon=True
        )

        def unsubscribe() -> None:
            stop.set()
            self._report_unrecorded_pixels(was_hidden=not self._layer.visible)
            del self._warning_callbacks[warn]

        self._warning_callbacks[warn] = self._frame_count
        thread.start()
        return unsubscribe

    def _connect(self) -> None:
        layer, lists = self._layer, find_layer_lists(self._layer)

        def check_removal() -> None:
            if any(layer not in layers for layers in lists):
                self._fail(SourceEnded(REMOVED))

        def check_unhidden_layer() -> None:
            if layer.visible and not was_visible[0]:
                self._report_unrecorded_pixels(was_hidden=True)
            was_visible[0] = layer.visible

        was_visible = [layer.visible]
        self._array, self._is_from_refresh = _full_resolution(layer), False
        self._digest = _compute_digest(self._array) if _can_poll(self._array) else None
        for layers in lists:
            connect_event(self._connections, layers.events.removed, check_removal)
        connect_event(self._connections, layer.events.visible, check_unhidden_layer)
        connect_updates(self._connections, layer, self._handle_assignment, self._handle_refresh)

    def _handle_assignment(self, data: Any) -> None:
        if not self._subscribers:
            return
        with self._updating():
            array = data[0] if self._layer.multiscale else data
            digest = _compute_digest(pixels := np.asarray(array))
            is_recorded = self._is_from_refresh and array is self._array and digest == self._digest
            self._is_from_refresh = False
            if array is _full_resolution(self._layer):  # another thread may have replaced it
                self._array, self._digest = array, digest
            if not is_recorded:
                self._deliver(pixels)

    def _handle_refresh(self) -> None:
        with self._updating():
            array = _full_resolution(self._layer)
            if array is not self._array and is_being_assigned(self._layer):
                return  # its `data` event has yet to arrive
            digest = _compute_digest(pixels := np.asarray(array))
            if digest != self._digest:
                self._array, self._digest, self._is_from_refresh = array, digest, True
                self._deliver(pixels)

    @contextmanager
    def _updating(self) -> Iterator[None]:
        """Serialize the producers, and keep exceptions out of their code."""
        with self._frame_lock:
            try:
                yield
            except Exception as error:
                self._fail(error)

    def _deliver(self, pixels: NDArray[Any]) -> None:
        timestamp = time()
        for subscriber in self._subscribers.copy():
            try:
                subscriber.deliver(Frame(pixels, timestamp))
            except Exception as error:
                subscriber.fail(error)
        self._frame_count += 1

    def _fail(self, error: Exception) -> None:
        for subscriber in self._subscribers.copy():
            subscriber.fail(error)

    def _poll_pixels(self, warn: Callable[[SourceWarning], None], stop: threading.Event) -> None:
        """Call `warn` when a change has had no event for `REFRESH_TIMEOUT_SECONDS`."""
        frame_count, in_sync_at = self._frame_count, monotonic()
        while not stop.wait(POLL_SECONDS):
            is_hidden, can_poll = not self._layer.visible, _can_poll(_full_resolution(self._layer))
            if frame_count != self._frame_count or not (
                self._has_unrecorded_pixels() if can_poll else is_hidden
            ):
                frame_count, in_sync_at = self._frame_count, monotonic()
            elif monotonic() - in_sync_at >= REFRESH_TIMEOUT_SECONDS and not stop.is_set():
                warn(self._describe_missing_event(is_hidden=is_hidden, is_changed=can_poll))

    def _report_unrecorded_pixels(self, *, was_hidden: bool) -> None:
        """Warn without a timeout. A visible layer that gives frames may just be in mid-update."""
        for warn, initial_frame_count in self._warning_callbacks.copy().items():
            is_empty = self._frame_count == initial_frame_count
            if (was_hidden or is_empty) and self._has_unrecorded_pixels():
                warn(self._describe_missing_event(is_hidden=was_hidden))

    def _has_unrecorded_pixels(self) -> bool:
        """Return False if that is unknown, as during an update or for a lazy array."""
        if not self._frame_lock.acquire(blocking=False):
            return False
        try:
            array = _full_resolution(self._layer)
            return (
                bool(self._subscribers)
                and _can_poll(array)
                and _compute_digest(array) != self._digest
                and not is_being_assigned(self._layer)
            )
        finally:
            self._frame_lock.release()

    def _describe_missing_event(self, *, is_hidden: bool, is_changed: bool = True) -> SourceWarning:
        name = f"Layer {self._layer.name!r}"
        if not is_hidden:
            problem = f"{name} changed in place with no event from napari, so that is not recorded."
            remedy = "Call layer.refresh() after each frame, or read the layer on a timer"
            return SourceWarning(f"{problem} {remedy} (fps, or Reads/s in the dock).")
        problem = (
            f"{name} changed in place while hidden, and those frames are not recorded"
            if is_changed
            else f"{name} is hidden, so frames that are written in place are not recorded"
        )
        return SourceWarning(
            f"{problem}: napari emits no event for them. "
            "Keep the layer visible, or assign each frame with layer.data = frame.",
            is_loss=is_changed,
        )


class TimedLayer:
    """Gives whatever a layer holds, `fps` times a second, whether or not it has changed."""

    def __init__(self, layer: Any, fps: float) -> None:
        self._layer, self._fps = layer, checked_rate(fps)

    def describe(self) -> Description:
        return _described(self._layer, self._fps)

    def frames(self, stop: threading.Event) -> Iterator[Frame]:
        layer = unwrap_layer(self._layer)
        lists = find_layer_lists(layer)
        for _ in frame_numbers(self._fps, stop):
            if any(layer not in layers for layers in lists):
                raise SourceEnded(REMOVED)
            yield Frame(np.asarray(_full_resolution(self._layer)), time())


def is_image_layer(candidate: object) -> bool:
    # By its attributes: plugins get proxies of layers, and importing napari takes seconds.
    return all(hasattr(candidate, name) for name in ("events", "data", "data_level", "scale"))


def _can_poll(array: Any) -> bool:
    """Return whether reading `array` is cheap. A lazy array would be computed or downloaded."""
    return isinstance(array, np.ndarray) and array.nbytes <= MAX_POLLED_BYTES


def _compute_digest(pixels: NDArray[Any]) -> Digest:
    """Use two checksums: with 32 bits, one change in 2³² would go unnoticed."""
    data = np.ascontiguousarray(pixels).reshape(-1).view(np.uint8).data
    return pixels.shape, pixels.dtype, isal_zlib.crc32(data), isal_zlib.adler32(data)


def _full_resolution(layer: Any) -> Any:
    return layer.data[0] if layer.multiscale else layer.data


def _described(layer: Any, fps: float | None) -> Description:
    data = _full_resolution(layer)
    in_color = bool(getattr(layer, "rgb", False))
    sizes = data.shape[:-1] if in_color else data.shape
    names = _axis_names(layer, len(sizes), in_color)
    axes = [
        calibrated(Axis(name, size), float(scale), str(unit))
        for name, size, scale, unit in zip(names, sizes, layer.scale, layer.units, strict=True)
    ]
    if in_color:
        axes.append(color_axis(data.shape[-1]))
    return Description(
        f"layer {layer.name!r}",
        [time_axis(fps), *axes],
        data.dtype,
        frame_rate=fps,
        frame_ndim=len(axes),
        categorical=hasattr(layer, "selected_label"),
    )


def _axis_names(layer: Any, ndim: int, in_color: bool) -> list[str]:
    """The layer's own labels where they say z or c, else the usual order."""
    outer = ndim - 2
    known = ["z"] if in_color else ["c", "z"]
    labels = [str(label).lower() for label in layer.axis_labels][:outer]
    labels = ["c" if label == "channel" else label for label in labels]
    if len(set(labels) & set(known)) < outer:
        labels = [*(f"dim{i}" for i in range(outer - len(known))), *known][-outer:]
    return [*labels, "y", "x"]
