import logging
import sys
from dataclasses import dataclass
from json import loads

import numpy as np
import pytest
import tifffile

from napari_chucky._cli import main


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return loads(self.out)


@pytest.fixture
def chucky(monkeypatch, capsys, tmp_path):
    """Runs the command in this process, in `tmp_path`. A traceback fails the test."""
    monkeypatch.chdir(tmp_path)
    tiff_log = logging.getLogger("tifffile")
    level = tiff_log.level

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["napari-chucky", *map(str, arguments)])
        monkeypatch.setattr(logging.getLogger("napari_chucky"), "handlers", [])
        with pytest.raises(SystemExit) as ending:
            main()
        return Result(ending.value.code, *capsys.readouterr())

    yield run
    tiff_log.setLevel(level)


@pytest.fixture
def planes(tmp_path):
    """The planes of `in.tif`."""
    planes = np.random.default_rng(0).integers(1, 4096, (5, 64, 96), dtype="uint16")
    tifffile.imwrite(tmp_path / "in.tif", planes)
    return planes
