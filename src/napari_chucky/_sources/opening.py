"""From what a user names to a `Source`."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import entry_points
from inspect import isgeneratorfunction
from pathlib import Path
from typing import Any

from napari_chucky._sources.base import Source
from napari_chucky._sources.demo import DemoCamera
from napari_chucky._sources.genicam import GenICamCamera, installed_cameras
from napari_chucky._sources.hardware import close_source, one_line
from napari_chucky._sources.iterable import IterableSource
from napari_chucky._sources.layer import LayerSource, TimedLayer, is_image_layer
from napari_chucky._sources.micromanager.camera import MicroManagerCamera
from napari_chucky._sources.micromanager.core import (
    core_of_layer,
    demo_config,
    is_core,
)
from napari_chucky._sources.micromanager.sequence import MicroManagerSequence
from napari_chucky._sources.opencv import VIDEO_SUFFIXES, OpenCVCamera, webcam_indices
from napari_chucky._sources.tiff import TiffReplay
from napari_chucky._writer.axes import Axis

log = logging.getLogger("napari_chucky")

ENTRY_POINT_GROUP = "napari_chucky.sources"
CHOICES = "'demo', a TIFF or video file, mm:CONFIG, opencv:INDEX or genicam:FILE.cti"
_PREFIXES = {".cfg": "mm", ".cti": "genicam"}


def open_source(
    spec: object,
    fps: float | None = None,
    *,
    sequence: object = None,
    axes: Sequence[Axis] | None = None,
) -> Source:
    """Open a name such as `"mm:demo"`, a file, a layer, a core, an iterable or a `Source`.

    `fps` sets the pace where that can be done. `sequence` runs on a Micro-Manager source.
    `axes` says what the items of an iterable are. A source that is opened from a name may hold
    hardware until `close_source`.
    """
    source, paced = _opened(spec, fps, axes)
    try:
        if fps is not None and not paced:
            raise ValueError(
                f"fps={fps} cannot change the pace of {source.describe().name}. Leave it out, and "
                "set the rate on the source itself, or keep one frame per interval."
            )
        if sequence is None:
            return source
        if not isinstance(source, MicroManagerCamera):
            raise ValueError(
                f"A sequence cannot run on {source.describe().name}. "
                "Give a Micro-Manager source, like mm:scope.cfg or mm:demo."
            )
        return MicroManagerSequence(source, sequence)
    except BaseException:
        if is_name(spec):
            close_source(source)
        raise


def is_name(spec: object) -> bool:
    """Whether `open_source` makes a source of its own from it, which its caller must close."""
    return isinstance(spec, str | os.PathLike)


def _opened(spec: Any, fps: float | None, axes: Sequence[Axis] | None) -> tuple[Source, bool]:
    """The source, and whether it took `fps`."""
    if isinstance(spec, str) and (named := _named(spec, fps)):
        return named
    if is_name(spec):
        suffix = Path(spec).suffix.lower()
        if suffix in VIDEO_SUFFIXES:
            return OpenCVCamera(Path(spec), fps=fps), True
        if suffix in _PREFIXES:
            raise ValueError(f"{spec} is no image. Name its camera as {_PREFIXES[suffix]}:{spec}.")
        return TiffReplay(spec, fps=fps), True
    if is_image_layer(spec):
        if (core := core_of_layer(spec)) is not None:
            return MicroManagerCamera(core), False
        return LayerSource(spec) if fps is None else TimedLayer(spec, fps), True
    if is_core(spec):
        return MicroManagerCamera(spec), False
    if isinstance(spec, type) or isgeneratorfunction(spec):
        raise TypeError(f"Call {spec.__name__}(...), and record what that returns.")
    if isinstance(spec, Source):
        return spec, False
    if isinstance(spec, Iterable) and not isinstance(spec, Mapping):
        return IterableSource(spec, fps=fps, axes=axes), True
    raise TypeError(
        f"An object of type {type(spec).__name__} cannot be recorded. Give {CHOICES}, a napari "
        "image layer, an iterable of arrays, or a Source with describe() and frames(stop)."
    )


def _named(spec: str, fps: float | None) -> tuple[Source, bool] | None:
    """None for what is meant as a file's path."""
    kind, colon, rest = spec.partition(":")
    if spec == "demo":
        return DemoCamera(fps=fps), True
    if os.path.lexists(spec):
        return None
    if kind in _PREFIXES.values() and not rest:
        raise ValueError(f"{spec!r} names no file. Give {CHOICES}.")
    if kind == "mm":
        return MicroManagerCamera(rest), False
    if kind == "opencv":
        return OpenCVCamera(int(rest or 0) if rest.isdecimal() or not rest else rest, fps=fps), True
    if kind == "genicam":
        file, serial = re.fullmatch(r"(?is)(.*?)(?:(?<=\.cti)#(.+))?", rest).groups()  # type: ignore[union-attr]
        return GenICamCamera(file, serial, fps=fps), True
    for plugin in entry_points(group=ENTRY_POINT_GROUP, name=kind):
        try:
            make = plugin.load()
        except Exception as error:
            raise RuntimeError(
                f"The source {kind!r} did not load from {plugin.value}: {one_line(error)}. "
                "Install its package again."
            ) from error
        source = make(rest) if rest else make()
        if not isinstance(source, Source):
            raise TypeError(f"{plugin.value} must return a Source, not {source!r}.")
        return source, False
    if colon and re.fullmatch(r"\w{2,}", kind):  # one letter is a drive
        others = "".join(f", or {point.name}" for point in entry_points(group=ENTRY_POINT_GROUP))
        raise ValueError(f"There is no kind of source called {kind!r}. Give {CHOICES}{others}.")
    return None


@dataclass(frozen=True)
class Camera:
    """One entry of `list_cameras`. `spec` is what `open_source` takes."""

    label: str
    spec: str


def list_cameras() -> list[Camera]:
    """The cameras that need no file to be chosen. Loading their drivers can take seconds."""
    cameras = [Camera("Demo camera", "demo")]
    finders: list[Callable[[], Iterator[Camera]]] = [_micro_manager, _genicam, _webcams, _plugins]
    for find in finders:
        try:
            cameras += find()
        except Exception as error:  # opening a camera of that kind says what is missing
            log.debug("%s", error)
    return cameras


def _micro_manager() -> Iterator[Camera]:
    if demo_config():
        yield Camera("Micro-Manager demo", "mm:demo")


def _genicam() -> Iterator[Camera]:
    for name, producer, serial in installed_cameras():
        yield Camera(f"{name} (GenICam)", f"genicam:{producer}#{serial}")


def _webcams() -> Iterator[Camera]:
    return (Camera(f"Webcam {index}", f"opencv:{index}") for index in webcam_indices())


def _plugins() -> Iterator[Camera]:
    return (Camera(point.name, point.name) for point in entry_points(group=ENTRY_POINT_GROUP))
