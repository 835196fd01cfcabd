"""Webcams and video files, through OpenCV."""

from __future__ import annotations

import logging
import math
import os
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from time import time
from typing import Any

from napari_chucky._extras import library
from napari_chucky._paths import expanded
from napari_chucky._sources.base import Description, Frame, color_axis, frozen
from napari_chucky._sources.hardware import started
from napari_chucky._sources.pacing import checked_rate, frame_numbers, time_axis
from napari_chucky._writer.axes import Axis

log = logging.getLogger("napari_chucky")

VIDEO_SUFFIXES = (".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".webm", ".wmv")
MOST_WEBCAMS = 8
# FFmpeg's tags for gray of 8 and 16 bits, which OpenCV would turn into 8-bit colour.
_GRAY_FORMATS = (b"Y800", b"Y1\x00\x10")
# Its tags for the other formats of 9 to 16 bits, of which OpenCV keeps only 8.
_DEEP_FORMATS = re.compile(
    rb"(?s)[YG][1-4].[\x09-\x10]|[\x09-\x10].[1-4][YG]|(RGB|BGR)0|0(RGB|BGR)|[RB]..@|@..[RB]"
)


class OpenCVCamera:
    """A webcam by its index, or one pass of a video file. Colours come as red, green, blue.

    `fps` paces a file, and asks a webcam for that rate. A file's frames keep their own spacing in
    time. A webcam is open only while it is read, so its driver never holds a frame from earlier.
    """

    def __init__(
        self, device: int | str | os.PathLike[str] = 0, *, fps: float | None = None
    ) -> None:
        self._fps = checked_rate(fps)
        self._cv2 = _opencv()
        self._is_file = not isinstance(device, int)
        self._device: int | str
        if isinstance(device, int):
            self._device, self._name = device, f"webcam {device}"
        else:
            path = expanded(device).absolute()
            if not path.is_file():
                raise FileNotFoundError(
                    f"There is no file {path}. Give a video file, or a webcam like opencv:0."
                )
            self._device, self._name = str(path), path.name
        with self._open() as capture:
            got, first = capture.read()
            own_rate = capture.get(self._cv2.CAP_PROP_FPS)
        if not got:
            raise self._unreadable()
        color = [color_axis(3)] if first.ndim == 3 else []
        # A webcam slows down in dim light, so only the stored times tell its pace.
        t = time_axis(own_rate if self._is_file and 0 < own_rate < math.inf else None)
        self._description = Description(
            self._name,
            [t, Axis("y", first.shape[0]), Axis("x", first.shape[1]), *color],
            first.dtype,
            frame_rate=self._fps if self._is_file else None,
            can_wait=self._is_file,
            files=[path] if self._is_file else [],
        )

    def describe(self) -> Description:
        return self._description

    def frames(self, stop: threading.Event) -> Iterator[Frame]:
        return started(self._stream(stop))

    def _stream(self, stop: threading.Event) -> Iterator[Frame | None]:
        cv2, began = self._cv2, time()
        with self._open() as capture:
            yield None
            for number in frame_numbers(self._fps if self._is_file else None, stop):
                got, pixels = capture.read()
                if not got:
                    self._ended(number, capture.get(cv2.CAP_PROP_FRAME_COUNT))
                    return
                if pixels.ndim == 3:
                    pixels = cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)
                if self._is_file:
                    seconds = capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
                    yield Frame(frozen(pixels), began + seconds, number)
                else:
                    yield Frame(frozen(pixels), time())

    def _ended(self, frames: int, listed: float) -> None:
        if not self._is_file:
            raise OSError("it stopped sending frames. Check its cable")
        if frames < listed:  # only a warning, since many formats estimate the count
            log.warning(
                "%s lists %d frames, but only %d could be read.", self._name, listed, frames
            )

    @contextmanager
    def _open(self) -> Iterator[Any]:
        with _capture(self._cv2, self._device) as capture:
            if not capture.isOpened():
                raise self._unreadable()
            if self._fps and not self._is_file:
                capture.set(self._cv2.CAP_PROP_FPS, self._fps)
            if self._is_file:
                self._keep_every_bit(capture)
            yield capture

    def _keep_every_bit(self, capture: Any) -> None:
        tag = (int(capture.get(self._cv2.CAP_PROP_CODEC_PIXEL_FORMAT)) % 2**32).to_bytes(
            4, "little"
        )
        if tag in _GRAY_FORMATS:
            capture.set(self._cv2.CAP_PROP_CONVERT_RGB, 0)
        elif _DEEP_FORMATS.fullmatch(tag):
            raise ValueError(
                f"{self._name} has over 8 bits a sample, in a form that OpenCV would cut down. "
                "Convert it first: ffmpeg -i FILE -c:v ffv1 -pix_fmt gray16le new.mkv, or with "
                "-pix_fmt bgr0 for 8-bit colour."
            )

    def _unreadable(self) -> Exception:
        if self._is_file:
            return ValueError(
                f"Cannot read {self._device}. Check that it is a complete video file."
            )
        return OSError(
            f"Cannot read {self._name}. Check that it is plugged in, that no other program is "
            "using it, and that this program may use cameras."
        )


def webcam_indices() -> list[int]:
    """Linux lists its devices. Elsewhere each one must be opened to be found."""
    cv2, found = _opencv(), []
    if sys.platform == "linux":
        for node in Path("/sys/class/video4linux").glob("video*"):
            with suppress(OSError, ValueError):
                if int((node / "index").read_text()) == 0:  # a camera's other nodes hold metadata
                    found.append(int(node.name.removeprefix("video")))
        return sorted(found)
    for index in range(MOST_WEBCAMS):
        with _capture(cv2, index) as capture:
            if not capture.isOpened():
                break
        found.append(index)
    return found


def _opencv() -> Any:
    return library("cv2", "cameras", "A webcam or video file")


@contextmanager
def _capture(cv2: Any, device: int | str) -> Iterator[Any]:
    capture = cv2.VideoCapture(device)
    try:
        yield capture
    finally:
        capture.release()
