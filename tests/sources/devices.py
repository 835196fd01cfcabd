"""Real drivers with no hardware behind them."""

from contextlib import closing, contextmanager
from pathlib import Path

import cv2
import genicam

from napari_chucky import MicroManagerCamera

SIMULATOR = Path(genicam.__file__).with_name("viky.cti")


@contextmanager
def demo_core():
    """Micro-Manager's demo microscope, with small and quick frames."""
    with closing(MicroManagerCamera("demo")) as camera:
        core = camera.core
        core.setCircularBufferMemoryFootprint(8)
        core.setProperty("Camera", "OnCameraCCDXSize", 40)
        core.setProperty("Camera", "OnCameraCCDYSize", 24)
        core.setProperty("Camera", "Mode", "Noise")
        core.setProperty("XY", "Velocity", 1e4)
        core.setExposure(2)
        try:
            yield core
        finally:
            core.stopSequenceAcquisition()


def write_video(path, rgb_frames, fps=25):
    """Losslessly."""
    height, width, _ = rgb_frames[0].shape
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"FFV1"), fps, (width, height))
    for frame in rgb_frames:
        writer.write(frame[..., ::-1].copy())
    writer.release()
