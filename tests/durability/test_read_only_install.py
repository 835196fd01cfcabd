"""A container or a cluster, where neither the package nor the home directory is writable."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from oracles import read

import napari_chucky

RECORD = """
import os, sys
import numpy as np
import napari_chucky
assert napari_chucky.__file__.startswith(sys.argv[2])
with napari_chucky.Writer(sys.argv[1]) as writer:
    writer.append(np.full((256, 256), 7, "uint16"))
assert napari_chucky.verify(sys.argv[1]).ok
napari_chucky.convert(sys.argv[1], "run.ome.tif")  # zarr-python imports CuPy if it is installed
from napari_chucky._sources.micromanager.core import pymmcore_plus
pymmcore_plus()
assert not {"CUPY_CACHE_DIR", "PYMM_LOG_FILE"} & os.environ.keys()
"""


@pytest.mark.skipif(sys.platform == "win32", reason="Windows does not use HOME")
def test_recording_and_converting_need_no_writable_cache_or_home(path, tmp_path):
    """A file in place of each directory blocks writes even for root, unlike permissions."""
    install, home = tmp_path / "install", tmp_path / "home"
    package = Path(napari_chucky.__file__).parent
    shutil.copytree(package, install / package.name, ignore=shutil.ignore_patterns("__pycache__"))
    for module in list(install.rglob("__init__.py")):
        module.with_name("__pycache__").touch()
    home.touch()
    prefixes = "XDG_", "NUMBA_CACHE", "NAPARI_CHUCKY_", "CUPY_", "PYMM_", "PYTEST_"
    environment = {k: v for k, v in os.environ.items() if not k.startswith(prefixes)}
    environment |= {"HOME": str(home), "PYTHONPATH": str(install)}
    command = [sys.executable, "-c", RECORD, path, install]
    subprocess.run(command, env=environment, cwd=tmp_path, check=True)
    np.testing.assert_array_equal(read(path, 0), np.full((1, 256, 256), 7))
    assert np.all(tifffile.imread(tmp_path / "run.ome.tif") == 7)
