"""Record a camera or a live napari layer to compressed, sharded, multiscale OME-Zarr."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from napari_chucky._convert.conversion import convert
    from napari_chucky._convert.result import Conversion
    from napari_chucky._convert.sperr import Sperr
    from napari_chucky._recorder.arming import Armed
    from napari_chucky._recorder.recorder import Recorder
    from napari_chucky._sources.base import Description, Frame, PushSource, Source
    from napari_chucky._sources.demo import DemoCamera
    from napari_chucky._sources.genicam import GenICamCamera
    from napari_chucky._sources.layer import LayerSource
    from napari_chucky._sources.live import LiveView
    from napari_chucky._sources.micromanager.camera import MicroManagerCamera
    from napari_chucky._sources.opencv import OpenCVCamera
    from napari_chucky._sources.opening import list_cameras, open_source
    from napari_chucky._sources.tiff import TiffReplay
    from napari_chucky._store.damage import Damage
    from napari_chucky._store.info import Info, info
    from napari_chucky._store.verify import Verification, verify
    from napari_chucky._tuner.result import Candidate, Tuning
    from napari_chucky._tuner.tuning import tune
    from napari_chucky._writer.axes import Axis
    from napari_chucky._writer.errors import WriteError
    from napari_chucky._writer.layout import Layout
    from napari_chucky._writer.settings import Settings
    from napari_chucky._writer.sinks.s3_path import S3Path
    from napari_chucky._writer.stats import Stats
    from napari_chucky._writer.upload_plan import plan
    from napari_chucky._writer.writer import Writer
    from napari_chucky._writer.writer_group import WriterGroup

__all__ = [
    "Armed",
    "Axis",
    "Candidate",
    "Conversion",
    "Damage",
    "DemoCamera",
    "Description",
    "Frame",
    "GenICamCamera",
    "Info",
    "LayerSource",
    "Layout",
    "LiveView",
    "MicroManagerCamera",
    "OpenCVCamera",
    "PushSource",
    "Recorder",
    "S3Path",
    "Settings",
    "Source",
    "Sperr",
    "Stats",
    "TiffReplay",
    "Tuning",
    "Verification",
    "WriteError",
    "Writer",
    "WriterGroup",
    "convert",
    "info",
    "list_cameras",
    "open_source",
    "plan",
    "tune",
    "verify",
]

# Loaded on first use, so that `napari-chucky --help` and napari's plugin scan stay quick.
_HOMES = {
    "Armed": "_recorder.arming",
    "Axis": "_writer.axes",
    "Candidate": "_tuner.result",
    "Conversion": "_convert.result",
    "Damage": "_store.damage",
    "DemoCamera": "_sources.demo",
    "Description": "_sources.base",
    "Frame": "_sources.base",
    "GenICamCamera": "_sources.genicam",
    "Info": "_store.info",
    "LayerSource": "_sources.layer",
    "Layout": "_writer.layout",
    "LiveView": "_sources.live",
    "MicroManagerCamera": "_sources.micromanager.camera",
    "OpenCVCamera": "_sources.opencv",
    "PushSource": "_sources.base",
    "Recorder": "_recorder.recorder",
    "S3Path": "_writer.sinks.s3_path",
    "Settings": "_writer.settings",
    "Source": "_sources.base",
    "Sperr": "_convert.sperr",
    "Stats": "_writer.stats",
    "TiffReplay": "_sources.tiff",
    "Tuning": "_tuner.result",
    "Verification": "_store.verify",
    "WriteError": "_writer.errors",
    "Writer": "_writer.writer",
    "WriterGroup": "_writer.writer_group",
    "convert": "_convert.conversion",
    "info": "_store.info",
    "list_cameras": "_sources.opening",
    "open_source": "_sources.opening",
    "plan": "_writer.upload_plan",
    "tune": "_tuner.tuning",
    "verify": "_store.verify",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
