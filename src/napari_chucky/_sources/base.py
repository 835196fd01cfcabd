"""The small protocol that a camera implements."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import DTypeLike, NDArray

from napari_chucky._writer.axes import Axis

STOP_POLL_SECONDS = 0.05
ENTRY_BYTES = 512  # the bookkeeping for one frame, which outweighs the pixels of a tiny one


@dataclass(frozen=True)
class Description:
    """What a source will deliver."""

    name: str
    axes: Sequence[Axis]
    """In the order the data arrives, slowest first."""
    dtype: DTypeLike
    _: KW_ONLY
    frame_rate: float | None = None
    """Frames per second, if the source keeps a known pace."""
    can_wait: bool = False
    """True if nothing is lost while nobody takes a frame. False for a free-running camera."""
    frame_ndim: int | None = None
    """How many of the last axes one `Frame` spans: by default y, x and any colour after them."""
    default_frames: int | None = None
    """How many frames to record when the user sets no limit, such as one pass of a file."""
    under_way: bool = False
    """True if frames come already, so that they must be read while the writer opens."""
    scheduled: bool = False
    """True for a `ScheduledSource`."""
    categorical: bool = False
    """True if pixels are labels, which the pyramid must not average."""
    metadata: Mapping[str, object] = field(default_factory=dict, hash=False)
    """JSON for the store's metadata."""
    files: Sequence[Path] = ()
    """Those that it reads, which `overwrite` must not delete."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "files", tuple(map(Path, self.files)))
        object.__setattr__(self, "axes", tuple(self.axes))
        if len(self.frame_shape) < 2 or not all(self.frame_shape):
            raise ValueError(
                f"The axes of {self.name} must end with the sizes of one frame, like "
                f"[Axis('t'), Axis('y', 512), Axis('x', 512)], not {list(self.axes)}."
            )

    @property
    def frame_shape(self) -> tuple[int, ...]:
        in_color = bool(self.axes) and self.axes[-1].kind == "channel"
        ndim = self.frame_ndim or (3 if in_color else 2)
        return tuple(axis.size or 0 for axis in self.axes[-ndim:])

    @property
    def frame_bytes(self) -> int:
        return math.prod(self.frame_shape) * np.dtype(self.dtype).itemsize

    @property
    def frames_per_time_point(self) -> int:
        return math.prod(axis.size or 1 for axis in self.axes[1 : -len(self.frame_shape)])


@dataclass(slots=True)  # not frozen, which would triple the cost of making one
class Frame:
    """One image from a source, which may reuse `pixels` once it is asked for the next."""

    pixels: NDArray[Any]
    """An array that is read-only and owns its memory is kept as it is, which saves a copy."""
    time: float | None = None
    """Unix seconds. The time of arrival is stored if this is left out."""
    number: int | None = None
    """The camera's own count. A gap in it is stored as dropped frames."""
    values: Mapping[str, float] | None = None
    """More columns for the per-frame table, such as `stage_z`."""
    early: bool = False
    """True if it is from before the recording began, and so outside its limits."""


def frozen(pixels: NDArray[Any]) -> NDArray[Any]:
    """Mark an array that nothing else holds, so that it need not be copied."""
    pixels.flags.writeable = False
    return pixels


def is_frozen(pixels: NDArray[Any]) -> bool:
    return pixels.flags.owndata and not pixels.flags.writeable


def detached(frame: Frame) -> Frame:
    """The frame, safe from a source that reuses its array or its values."""
    pixels = frame.pixels if is_frozen(frame.pixels) else frozen(frame.pixels.copy())
    return Frame(pixels, frame.time, frame.number, frame.values and dict(frame.values), frame.early)


@dataclass(frozen=True, slots=True)
class Gap:
    """Places that stay blank: their frames were lost, or else never meant to be taken."""

    count: int
    dropped: bool


@dataclass(frozen=True)
class SourceWarning:
    """A problem that the user must know of, but that does not end the recording."""

    message: str
    is_loss: bool = False
    """True if frames are missing, so that the warning still applies after the next frame."""


def subscribe_warnings(source: object, warn: Callable[[SourceWarning], None]) -> Callable[[], None]:
    """Pass `warn` the warnings of `source`, if it has any. Return the function that ends this."""
    subscribe = getattr(source, "subscribe_warnings", None)
    return subscribe(warn) if subscribe else lambda: None


class SourceEnded(Exception):
    """Raised by a source, or passed to `fail`, for an end that is no error. It may say why."""


@runtime_checkable
class Source(Protocol):
    """A camera."""

    def describe(self) -> Description:
        """Say what will come, quickly and without starting the camera."""

    def frames(self, stop: threading.Event) -> Iterator[Frame]:
        """Start the camera and yield frames until `stop` is set, then those it still holds."""


@runtime_checkable
class PushSource(Source, Protocol):
    """A source whose frames arrive in callbacks, on the producer's thread.

    A subclass writes `describe` and `subscribe`. With `Description.can_wait`, a full backlog
    blocks that thread.
    """

    def subscribe(
        self, deliver: Callable[[Frame], None], fail: Callable[[Exception], None]
    ) -> Callable[[], None]:
        """Pass each frame to `deliver`, which copies it. Return the function that ends this."""

    def frames(self, stop: threading.Event) -> Iterator[Frame]:
        """For a caller that samples a few frames. A recorder subscribes, to bound its memory."""
        arrived: SimpleQueue[Frame | Exception] = SimpleQueue()

        def keep(frame: Frame) -> None:
            if not stop.is_set():
                arrived.put(detached(frame))

        unsubscribe = self.subscribe(keep, arrived.put)
        try:
            while not (stop.is_set() and arrived.empty()):
                with suppress(Empty):
                    item = arrived.get(timeout=STOP_POLL_SECONDS)
                    if isinstance(item, SourceEnded):
                        return
                    if isinstance(item, Exception):
                        raise item
                    yield item
        finally:
            unsubscribe()


@runtime_checkable
class ScheduledSource(Source, Protocol):
    """An acquisition in which each frame has its place, so that none may be left out or dropped.

    A subclass writes `describe`, `places` and `set_paused`.
    """

    def places(self, stop: threading.Event) -> Iterator[Frame | Gap]:
        """Like `frames`, with the places that have none. It may be kept waiting at any time."""

    def set_paused(self, paused: bool) -> None:
        """Hold the acquisition itself."""

    def frames(self, stop: threading.Event) -> Iterator[Frame]:
        return (item for item in self.places(stop) if isinstance(item, Frame))


def color_axis(size: int) -> Axis:
    """The last axis of an RGB or RGBA frame."""
    labels = ["red", "green", "blue", "alpha"][:size]
    return Axis("c", size, labels=labels, colors=["red", "green", "blue", "white"][:size])
