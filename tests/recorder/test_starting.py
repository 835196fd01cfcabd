import subprocess
import sys
from pathlib import Path

PROGRAM = """
import sys
import numpy as np
from numba.core import event
from recorder.cameras import Pushing
from napari_chucky import LiveView, Recorder

def camera_of(dtype):
    camera = Pushing()
    described = camera.describe()
    camera.describe = lambda: type(described)("it", described.axes, dtype)
    return camera

live = LiveView(camera_of("uint8"), pretrigger=1)
makers = [
    lambda: Recorder(live, sys.argv[1] + "a"),
    lambda: Recorder(camera_of("uint16"), sys.argv[1] + "b"),
    lambda: Recorder(iter(np.ones((2, 8, 8), "float32")), sys.argv[1] + "c"),
]
for n, make in enumerate(makers):
    recorder = make() if n else None
    with event.install_recorder("numba:compiler_lock") as loads, recorder or make():
        pass
    print(len(loads.buffer))
"""


def test_no_kernel_loads_or_compiles_once_a_recording_has_begun(path):
    command = [sys.executable, "-c", PROGRAM, path]
    result = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert (result.stdout.split(), result.stderr) == (["0", "0", "0"], "")
