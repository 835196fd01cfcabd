"""A Micro-Manager camera that streams."""

from __future__ import annotations

import math
import os
import threading
from collections.abc import Iterator
from datetime import datetime
from time import time
from typing import Any

import psutil

from napari_chucky._sources.base import Description, Frame, SourceEnded
from napari_chucky._sources.hardware import one_line, sole_reader, started
from napari_chucky._sources.micromanager.core import (
    Core,
    camera_name,
    core_facts,
    image_axes,
    is_core,
    load_core,
    pixel_type,
    typed,
    unload_core,
)
from napari_chucky._writer.axes import Axis

POLL_SECONDS = 0.002
# The core's buffer is all that covers a moment in which another thread keeps Python to itself.
BUFFER_FRAMES = 128
DEFAULT_BUFFER_MEGABYTES = 250


class MicroManagerCamera:
    """Streams the camera of a configuration file, of `"demo"`, or of a core that is running.

    A stream that someone else started is joined and left running, and their preview stays live.
    `close` unloads the devices of a configuration that was loaded here.
    """

    def __init__(self, config: Core | str | os.PathLike[str] = "demo") -> None:
        self._shared = is_core(config)
        self.core: Core = config if self._shared else load_core(config)

    def close(self) -> None:
        if not self._shared:
            unload_core(self.core)

    @property
    def exposure_ms(self) -> float:
        return float(self.core.getExposure())

    @exposure_ms.setter
    def exposure_ms(self, milliseconds: float) -> None:
        before, problem = self.exposure_ms, ""
        try:
            self.core.setExposure(milliseconds)
        except RuntimeError as error:
            problem = one_line(error)
        # Adapters round an exposure to their clock, and ignore or clip one that is out of range.
        if not (problem or math.isclose(self.exposure_ms, milliseconds, rel_tol=0.1, abs_tol=0.05)):
            problem = f"it took {self.exposure_ms:g} ms instead"
            self.core.setExposure(before)
        if problem:
            raise ValueError(
                f"{camera_name(self.core)} refused an exposure of {milliseconds:g} ms: {problem}. "
                "Choose one within its range."
            )

    def describe(self) -> Description:
        core = self.core
        name = camera_name(core)
        if core.getNumberOfCameraChannels() > 1:
            raise ValueError(
                f"{name} joins several cameras, whose streams are not in step. "
                "Select one of them, or record a sequence."
            )
        return Description(
            name,
            [Axis("t"), *image_axes(core)],
            pixel_type(core),
            under_way=bool(core.isSequenceRunning()),
            metadata={"micro_manager": core_facts(core)},
        )

    def prepare(self) -> None:
        """The core clears hundreds of megabytes for its first stream of each frame size."""
        if not (self.core.isSequenceRunning() or self.core.mda.is_running()):
            _widen_buffer(self.core)
            self.core.initializeCircularBuffer()

    def frames(self, stop: threading.Event) -> Iterator[Frame]:
        return started(self._stream(stop, _CircularBuffer(self.core, since=time())))

    def _stream(self, stop: threading.Event, buffer: _CircularBuffer) -> Iterator[Frame | None]:
        core = self.core
        with sole_reader(core, camera_name(core)):
            if core.mda.is_running():
                raise OSError(
                    "it is busy with a sequence. To record one, arm the recorder before it starts"
                )
            if ours := not core.isSequenceRunning():
                _widen_buffer(core)
                core.startContinuousSequenceAcquisition(0)
            try:
                yield None
                # A sequence takes the camera over, and its frames are not ours to pop.
                while not (stop.is_set() or core.mda.is_running()):
                    running = self._shared or core.isSequenceRunning()  # others may restart theirs
                    yield from buffer.take(leave_last=self._shared)
                    if not running:
                        raise OSError("the camera stopped by itself. Check its cable and power")
                    stop.wait(POLL_SECONDS)
            finally:
                if ours and not core.mda.is_running():
                    core.stopSequenceAcquisition()
            if not core.mda.is_running():
                yield from buffer.take(leave_last=not ours)
            if not stop.is_set():
                raise SourceEnded("A sequence took the camera over.")


def _widen_buffer(core: Core) -> None:
    """Only from Micro-Manager's default size: any other is someone's choice."""
    wanted = BUFFER_FRAMES * core.getImageBufferSize()
    megabytes = min(wanted, psutil.virtual_memory().available // 8) >> 20
    if core.getCircularBufferMemoryFootprint() == DEFAULT_BUFFER_MEGABYTES < megabytes:
        core.setCircularBufferMemoryFootprint(megabytes)


class _CircularBuffer:
    """Reads each image that reached the core after `since`, once and in order."""

    def __init__(self, core: Core, since: float) -> None:
        self._core, self._since, self._dtype = core, since, pixel_type(core)
        self._last: tuple[float | None, int | None] | None = None
        self._peeked = False

    def take(self, *, leave_last: bool) -> Iterator[Frame]:
        """Those that are there now. A preview shows the last image, so it may have to stay."""
        core = self._core
        try:
            for _ in range(core.getRemainingImageCount() - leave_last):
                self._peeked = False
                yield from self._if_new(*core.popNextImageAndMD())
            if leave_last and not self._peeked:
                newest = core.getLastImageAndMD()
                if core.getRemainingImageCount() == 1:  # else an older one has yet to be read
                    self._peeked = True
                    yield from self._if_new(*newest)
        except (IndexError, RuntimeError):
            # The buffer is empty, as after an overflow or a restart. The numbers tell of any loss.
            self._peeked = False

    def _if_new(self, image: Any, tags: Any) -> Iterator[Frame]:
        received, number = _unix_time(tags["TimeReceivedByCore"]), int(tags["ImageNumber"])
        if received >= self._since and (received, number) != self._last:
            self._last = received, number
            # Not `frozen`: if images were kept, pymmcore would touch fresh memory for each one
            # while it holds the GIL, and starve the writer.
            yield Frame(typed(image, self._dtype), received, number)


def _unix_time(local: str) -> float:
    """An hour of local time comes twice when the clocks go back."""
    moment, now = datetime.fromisoformat(local), time()
    return min((moment.replace(fold=n).timestamp() for n in (0, 1)), key=lambda t: abs(t - now))
