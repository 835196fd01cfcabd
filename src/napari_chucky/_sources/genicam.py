"""GenICam cameras (GigE Vision, USB3 Vision, CoaXPress), through harvesters."""

from __future__ import annotations

import os
import re
import threading
import weakref
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from time import time
from typing import Any

import numpy as np

from napari_chucky._extras import library
from napari_chucky._paths import expanded
from napari_chucky._sources.base import STOP_POLL_SECONDS, Description, Frame, color_axis, frozen
from napari_chucky._sources.hardware import one_line, sole_reader, started
from napari_chucky._sources.pacing import checked_rate, time_axis
from napari_chucky._writer.axes import Axis

BUFFER_BYTES = 256 << 20
FEWEST_BUFFERS, MOST_BUFFERS = 8, 64
DRAIN_SECONDS = 0.002

_PIXEL_FORMAT = re.compile(r"(Mono|Bayer[RGB]{2}|RGBa?|BGRa?)(8|10|12|14|16)(p|Packed)?")
_COLOR_ORDER = {"RGB": slice(0, 3), "BGR": slice(2, None, -1)}


class GenICamCamera:
    """The first camera of a GenTL producer (a `.cti` file), or the one with this `serial`.

    It holds the camera until `close`. `features` is the camera's GenApi node map.
    """

    def __init__(
        self,
        producer: str | os.PathLike[str],
        serial: str | None = None,
        *,
        fps: float | None = None,
    ) -> None:
        self._fps = checked_rate(fps)
        self._name, self._acquirer = _producer(expanded(producer).resolve()).open(serial)
        self._release = weakref.finalize(self, _destroy_acquirer, self._acquirer, os.getpid())
        self.features = self._acquirer.remote_device.node_map
        try:
            if self._fps is not None:
                with suppress(ValueError):  # most cameras have no such switch
                    self._set("AcquisitionFrameRateEnable", True)
                self._set("AcquisitionFrameRate", self._fps)
        except ValueError:
            self.close()
            raise

    def close(self) -> None:
        self._release()

    @property
    def exposure_ms(self) -> float | None:
        feature = self._exposure_feature()
        return None if feature is None else float(getattr(self.features, feature).value) / 1000

    @exposure_ms.setter
    def exposure_ms(self, milliseconds: float) -> None:
        with suppress(ValueError):
            self._set("ExposureAuto", "Off")
        self._set(self._exposure_feature() or "ExposureTime", 1000 * milliseconds)

    def describe(self) -> Description:
        self._check_open()
        pixel_format = self.features.PixelFormat.value
        if not (known := _PIXEL_FORMAT.fullmatch(pixel_format)):
            raise ValueError(
                f"{self._name} delivers {pixel_format} pixels, which cannot be stored. "
                "Set its PixelFormat to a Mono, Bayer, RGB or BGR format."
            )
        y, x = Axis("y", self.features.Height.value), Axis("x", self.features.Width.value)
        color = [color_axis(3)] if pixel_format[:3] in _COLOR_ORDER else []
        facts = {
            "camera": self._name,
            "pixel_format": pixel_format,
            "exposure_ms": self.exposure_ms,
        }
        return Description(
            self._name,
            [time_axis(self._fps), y, x, *color],
            np.dtype("uint8" if known[2] == "8" else "uint16"),
            frame_rate=self._fps,
            metadata={"genicam": facts},
        )

    def frames(self, stop: threading.Event) -> Iterator[Frame]:
        return started(self._stream(stop))

    def _stream(self, stop: threading.Event) -> Iterator[Frame | None]:
        with sole_reader(self, self._name), self._streaming() as buffers:
            yield None
            while not stop.is_set():
                if (frame := self._fetch(STOP_POLL_SECONDS)) is not None:
                    yield frame
            for _ in range(buffers):
                if (frame := self._fetch(DRAIN_SECONDS)) is None:
                    return
                yield frame

    @contextmanager
    def _streaming(self) -> Iterator[int]:
        described, acquirer = self.describe(), self._acquirer
        fitting = BUFFER_BYTES // described.frame_bytes
        acquirer.num_buffers = max(
            min(fitting, MOST_BUFFERS), FEWEST_BUFFERS, acquirer.min_num_buffers
        )
        with suppress(ValueError):  # some cameras have no other mode
            self._set("AcquisitionMode", "Continuous")
        try:
            acquirer.start()  # with fresh buffers
            yield acquirer.num_buffers
        finally:
            acquirer.stop()

    def _fetch(self, timeout: float) -> Frame | None:
        """None too for a frame that arrived in part, which then shows as a gap in the numbers."""
        if (buffer := self._acquirer.try_fetch(timeout=timeout)) is None:
            return None
        with buffer:
            image, number = buffer.payload.components[0], None
            with suppress(library("genicam.gentl", "cameras", "A GenICam camera").GenericException):
                number = buffer.module.frame_id
            depth = int(image.num_components_per_pixel)
            # Rows may end in padding.
            pixels = image.data.reshape(image.height, -1)[:, : image.width * depth]
            if order := _COLOR_ORDER.get(image.data_format[:3]):
                pixels = pixels.reshape(image.height, image.width, depth)[..., order]
            return Frame(frozen(pixels.copy()), time(), number)

    def _exposure_feature(self) -> str | None:
        self._check_open()
        names = ("ExposureTime", "ExposureTimeAbs")
        return next((name for name in names if hasattr(self.features, name)), None)

    def _set(self, feature: str, value: object) -> None:
        try:
            getattr(self.features, feature).value = value
        except Exception as error:  # GenApi's exceptions share no more specific base
            raise ValueError(
                f"{self._name} refused {feature} = {value}: {one_line(error)}. "
                "Choose another value, or leave it out."
            ) from error

    def _check_open(self) -> None:
        if not self._release.alive:
            raise ValueError(f"{self._name} is closed. Open it again.")


class _Producer:
    """A process can load a producer only once, so its cameras share this."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._harvester = library("harvesters.core", "cameras", "A GenICam camera").Harvester()
        self._lock = threading.RLock()
        if not path.is_file():
            raise FileNotFoundError(
                f"There is no file {path}. Give the .cti file from the camera maker's software."
            )
        try:
            self._harvester.add_file(str(path), check_validity=True)
        except OSError as error:
            raise ValueError(
                f"Cannot load {path}: {one_line(error)}. Give the camera maker's .cti file for "
                "this operating system and processor."
            ) from error

    def cameras(self) -> list[tuple[str, str]]:
        """The name and serial number of each."""
        with self._lock:
            # Searching again would close the cameras that are open.
            if not any(acquirer.is_valid() for acquirer in self._harvester._ias):
                self._harvester.update()
            found = self._harvester.device_info_list
            return [(f"{info.model} {info.serial_number}", info.serial_number) for info in found]

    def open(self, serial: str | None) -> tuple[str, Any]:
        with self._lock:
            cameras = self.cameras()
            matches = [i for i, camera in enumerate(cameras) if serial in (None, camera[1])]
            if not matches:
                others = ", ".join(camera[1] for camera in cameras)
                raise OSError(
                    f"{self._path.name} has no camera {serial}. Choose one of {others}."
                    if cameras
                    else f"{self._path.name} finds no camera. Check the camera's cable and power."
                )
            name = cameras[matches[0]][0]
            try:
                # On the main thread, harvesters would make Ctrl-C close the camera under us.
                with ThreadPoolExecutor(1) as thread:
                    return name, thread.submit(self._harvester.create, matches[0]).result()
            except Exception as error:
                raise OSError(
                    f"Cannot open {name}: {one_line(error)}. Close whatever else is using it."
                ) from error


_producer = cache(_Producer)


def _destroy_acquirer(acquirer: Any, owner_process_id: int) -> None:
    if owner_process_id == os.getpid():  # A forked child must not stop its parent's camera.
        acquirer.destroy()


def installed_cameras() -> Iterator[tuple[str, Path, str]]:
    """The name, producer and serial number of each camera that the makers' installers expose."""
    for folder in filter(None, os.environ.get("GENICAM_GENTL64_PATH", "").split(os.pathsep)):
        for path in sorted(Path(folder).glob("*.cti")):
            with suppress(Exception):  # one maker's broken producer must not hide the others
                for name, serial in _producer(path.resolve()).cameras():
                    yield name, path, serial
