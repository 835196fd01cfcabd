"""The entries of the source box."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from napari_chucky._controller.output import typed_path


@dataclass(frozen=True)
class Choice:
    label: str
    layer: Any = None
    prefix: str = ""
    """How its name for `open_source` begins. That is all of it, unless it `asks` for the rest."""
    asks: str = ""
    files: str = ""
    """A file dialog's filter, if it asks for a file."""
    hardware: bool = False
    """It is opened, and takes frames, only when the user says so."""

    def name(self, typed: str) -> str:
        if not self.asks:
            return self.prefix
        typed = typed.strip()
        if not typed or not (self.files or typed.isdecimal()):
            raise ValueError(f"{self.asks}.")
        return self.prefix + (str(typed_path(typed)) if self.files else typed)


DEMO = Choice("Demo camera", prefix="demo")
CORE = Choice("Running Micro-Manager", hardware=True)
FILE = Choice("TIFF file", asks="Choose the TIFF file to replay", files="TIFF (*.tif *.tiff)")
VIDEO = Choice(
    "Video file",
    prefix="opencv:",
    asks="Choose the video file to replay",
    files="Video (*.avi *.mkv *.mov *.mp4 *.webm)",
)
MM_CONFIG = Choice(
    "Micro-Manager configuration",
    prefix="mm:",
    asks="Choose the microscope's configuration file",
    files="Configuration (*.cfg)",
    hardware=True,
)
MM_DEMO = Choice("Micro-Manager demo", prefix="mm:demo", hardware=True)
GENICAM = Choice(
    "GenICam producer",
    prefix="genicam:",
    asks="Choose the .cti file of the camera maker's software",
    files="GenTL producer (*.cti)",
    hardware=True,
)
WEBCAM = Choice(
    "Webcam", prefix="opencv:", asks="Give the webcam's number: 0 is the first", hardware=True
)
STANDING = FILE, VIDEO, MM_CONFIG, MM_DEMO, GENICAM, WEBCAM
"""Those on offer whatever is installed. Picking one says what it lacks."""
