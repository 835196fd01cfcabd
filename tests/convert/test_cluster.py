import socket
from pathlib import Path

import numpy as np
import psutil
import pytest
import tifffile
import xarray as xr
import zarr
from distributed import LocalCluster
from oracles import camera

from napari_chucky import Axis, Settings, Writer, convert, verify
from napari_chucky._convert import workers

LOOPBACK = {
    "host": "127.0.0.1",
    "dashboard_address": None,
    "threads_per_worker": 1,
    "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
}


def contents(path):
    """Documents and tables byte for byte, and the pixels: padding between chunks may differ."""
    root = zarr.open_group(path, mode="r")
    arrays = {k: v[...].tobytes() for k, v in root.members(None) if isinstance(v, zarr.Array)}
    files = [file for file in Path(path).rglob("*") if file.is_file()]
    return arrays, {
        file.relative_to(path): file.name == "zarr.json" and file.read_text() for file in files
    }


@pytest.fixture(scope="module")
def in_process():
    with LocalCluster(n_workers=2, processes=False, protocol="tcp", **LOOPBACK) as cluster:
        yield cluster.scheduler_address


def test_a_killed_worker_changes_nothing():
    tifffile.imwrite("in.tif", camera((23, 40, 56)))
    settings = Settings(chunks={"t": 1, "y": 16, "x": 16}, chunks_per_shard={"t": 2})
    killed = []
    with LocalCluster(n_workers=2, **LOOPBACK) as cluster:

        def kill_a_busy_worker(stage, share):
            busy = [w.name for w in list(cluster.scheduler.workers.values()) if w.processing]
            done = any(task.state == "memory" for task in list(cluster.scheduler.tasks.values()))
            if (share > 0 or done) and busy and not killed:
                killed.append(psutil.Process(cluster.workers[busy[0]].pid))
                killed[0].kill()

        address = cluster.scheduler_address
        convert("in.tif", "far/a.zarr", settings, scheduler=address, progress=kill_a_busy_worker)
    assert killed
    assert contents("far/a.zarr") == contents(convert("in.tif", "near/a.zarr", settings).path)
    assert verify("far/a.zarr").ok
    assert [file.name for file in Path("far").iterdir()] == ["a.zarr"]


@pytest.mark.parametrize(
    ("names", "downsample", "shards"),
    [
        ("tzyx", "tyx", {"t": 1}),
        ("czyx", "zyx", {"c": 1, "z": 1}),
        ("ptyx", "yx", {"t": 1}),
        ("tpyx", "yx", {"t": 1}),
    ],
)
def test_parts_meet_exactly(in_process, names, downsample, shards):
    pixels = camera((5, 11, 20, 24))
    with Writer("in.zarr", list(map(Axis, names, pixels.shape)), "uint16") as writer:
        writer.append(pixels)
    chunks = {name: 2 if name in "tz" else 1 for name in names[:2]}
    settings = Settings(chunks=chunks, chunks_per_shard=shards, downsample=downsample, levels=2)
    convert("in.zarr", "far/a.zarr", settings, scheduler=in_process)
    with Writer("direct.zarr", writer.layout.axes, "uint16", settings) as direct:
        direct.append(pixels)
    ours, theirs = (contents(path)[0] for path in ("far/a.zarr", "direct.zarr"))
    levels = [name for name in theirs if name[-1].isdecimal()]
    assert levels
    assert all(ours[name] == theirs[name] for name in levels)
    assert verify("far/a.zarr").ok


def test_variables_and_sperr_run_on_the_cluster(in_process, weather):
    convert("in.nc", "out.zarr", scheduler=in_process)
    xr.testing.assert_identical(xr.load_dataset("out.zarr"), weather)
    convert("in.nc", "out.nc", sperr="pwe=0.1", scheduler=in_process)
    np.testing.assert_allclose(
        xr.load_dataset("out.nc", engine="h5netcdf").air, weather.air, 0, 0.1
    )


def test_a_scheduler_that_does_not_answer(stack, monkeypatch):
    monkeypatch.setattr(workers, "CONNECT_SECONDS", 0.2)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        with pytest.raises(ConnectionError, match="No Dask scheduler answers"):
            convert("in.ome.tif", "o.zarr", scheduler=f"tcp://127.0.0.1:{silent.getsockname()[1]}")
    assert not Path("o.zarr").exists()
