"""Where frames come from: one file per kind of camera. `base.py` has the protocol."""

from napari_chucky._sources.base import Description, Frame, PushSource, Source
from napari_chucky._sources.demo import DemoCamera
from napari_chucky._sources.genicam import GenICamCamera
from napari_chucky._sources.hardware import close_source, exposure_of, prepare_source, set_exposure
from napari_chucky._sources.layer import LayerSource
from napari_chucky._sources.live import LiveView
from napari_chucky._sources.micromanager.camera import MicroManagerCamera
from napari_chucky._sources.micromanager.core import core_of_layer, running_core
from napari_chucky._sources.opencv import OpenCVCamera
from napari_chucky._sources.opening import Camera, list_cameras, open_source
from napari_chucky._sources.tiff import TiffReplay

__all__ = [
    "Camera",
    "DemoCamera",
    "Description",
    "Frame",
    "GenICamCamera",
    "LayerSource",
    "LiveView",
    "MicroManagerCamera",
    "OpenCVCamera",
    "PushSource",
    "Source",
    "TiffReplay",
    "close_source",
    "core_of_layer",
    "exposure_of",
    "list_cameras",
    "open_source",
    "prepare_source",
    "running_core",
    "set_exposure",
]
