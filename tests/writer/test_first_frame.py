import subprocess
import sys

PROGRAM = """
import sys
import numpy as np
from numba.core import event
from napari_chucky import Axis, Settings, Writer

stack = [Axis("t"), Axis("z", 2), Axis("y", 600), Axis("x", 600)]
cases = [
    ((8, 8), "uint16", {}),
    ((1500, 1100), "uint16", {}),
    ((1500, 1100), "uint8", {}),
    ((1500, 1100), ">i2", {}),
    ((1500, 1100), "float32", {"dtype": "float32"}),
    ((600, 600), "uint16", {"axes": stack, "settings": Settings(levels=2, max_error=3)}),
]
for n, (shape, dtype, given) in enumerate(cases):
    writer = Writer(f"{sys.argv[1]}{n}", **given)
    with event.install_recorder("numba:compiler_lock") as loads, writer:
        writer.append(np.ones(shape, dtype))
    print(len(loads.buffer), end=" ")
"""


def test_no_kernel_loads_or_compiles_once_a_writer_is_made(path):
    result = subprocess.run([sys.executable, "-c", PROGRAM, path], capture_output=True, text=True)
    assert (result.stdout.split(), result.stderr) == (["0"] * 6, "")
