"""Record the demo camera for 100 frames, with progress, and read the result back."""

import zarr

from napari_chucky import Recorder

with Recorder("demo", "demo.ome.zarr", frames=100, fps=100, overwrite=True) as recorder:
    while not recorder.wait(timeout=0.5):
        print(f"{recorder.stats.frames_in} frames: {recorder.state}")

stats = recorder.stats
print(f"{stats.frames_committed} frames saved, {stats.frames_dropped} dropped")
print(f"{stats.bytes_in / 1e6:.0f} MB in, {stats.bytes_out / 1e6:.0f} MB out")
for level, array in sorted(zarr.open_group(recorder.path, mode="r").arrays()):
    print(f"level {level}: {array.shape}")
