"""Oversized inputs start at once or are refused at once, in a process with limited memory."""

import json
import re
import subprocess
import sys

import h5netcdf
import h5py
import numpy as np
import pytest
import tifffile
import zarr

from napari_chucky import convert, info

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS")

TIMEOUT_SECONDS = 2

# Runs each command in turn, once the libraries are loaded, with 1 GiB of address space to spare.
# It measures processor time, which a busy machine does not inflate.
RUNNER = """
import json, resource, sys, time
import h5py, psutil, xarray, zarr
from napari_chucky import MicroManagerCamera, Recorder, convert, open_source
from napari_chucky._cli import app

camera = MicroManagerCamera("demo")
camera.core.setProperty("Camera", "OnCameraCCDXSize", 16)
camera.core.setProperty("Camera", "OnCameraCCDYSize", 16)
camera.core.setExposure(1)

def run_command(text):
    app(text.split(), standalone_mode=False)

def record_sequence(file):
    Recorder(camera, f"{file}.zarr", sequence=file, frames=6).start().wait()

record_sequence("short.yaml")
process = psutil.Process()
resource.setrlimit(resource.RLIMIT_AS, (process.memory_info().vms + (1 << 30),) * 2)
results = {}
for name, statement in json.loads(sys.argv[1]).items():
    start, peak, error = time.process_time(), resource.getrusage(0).ru_maxrss, ""
    try:
        exec(statement)
    except Exception as caught:
        error = f"{type(caught).__name__}: {caught}"
    growth = 1024 * (resource.getrusage(0).ru_maxrss - peak)
    results[name] = error, time.process_time() - start, growth
camera.close()
print(json.dumps(results))
"""


def create_aliases(template):
    lines = (f"  a{n}: &a{n} {template % ','.join([f'*a{n - 1}'] * 9)}" for n in range(1, 11))
    return "channels: [DAPI]\nmetadata:\n  a0: &a0 {x: 1}\n" + "\n".join(lines)


DAY = "time_plan: {interval: 0.01, duration: 86400}\n"
LONG_SEQUENCES = {
    "day.yaml": DAY,
    "channels.yaml": DAY + "channels: [DAPI, {config: FITC, acquire_every: 100}]",
    "time_inside.yaml": DAY + "axis_order: ct\nchannels: [DAPI]",
    "phases.yaml": "time_plan: [{interval: 0.01, loops: 9999999}, {interval: 1, loops: 9999999}]",
}
PLATE = "stage_positions: {a1_center_xy: [0, 0], %s}"
# Each has the text that names its limit.
OVERSIZED_SEQUENCES = {
    "aliases.yaml": (create_aliases("[%s]"), "1,000,000 values"),
    "merges.yaml": (create_aliases("{<<: [%s]}"), "1,000,000 values"),
    "text.yaml": (f"metadata: {{a: &a {'x' * 20000}, b: [{'*a,' * 1000}]}}", "16 MiB of text"),
    "cycle.yaml": ("metadata: &a {a: *a}", "32 levels"),
    "deep.yaml": ("metadata: " + "[" * 100_000, "32 levels"),
    "deep.json": ("[" * 100_000, "32 levels"),
    "nested.json": ('{"metadata":' * 40 + "1" + "}" * 40, "32 levels"),
    "large.json": (" " * (17 << 20), "16 MiB"),
    "loops.yaml": ("time_plan: {interval: 1, loops: 1000000000000}", "10,000,000,000"),
    "burst.yaml": ("time_plan: {interval: 0, loops: 8640000}", "interval 0.*1,000,000"),
    "slices.yaml": ("z_plan: {range: 1000, step: 1e-9}", "z slices.*1,000,000"),
    "tiles.yaml": ("grid_plan: {rows: 100000, columns: 100000}", "100,000"),
    "edges.yaml": ("grid_plan: {top: 1e9, left: 0, bottom: 0, right: 1e9}", "100,000"),
    "points.yaml": ("grid_plan: {num_points: 1000000000}", "100,000"),
    "wells.yaml": (
        PLATE % "plate: {rows: 100000, columns: 100000, well_spacing: 1, well_size: 1}",
        "100,000",
    ),
    "fields.yaml": (
        PLATE % "plate: 96-well, selected_wells: [0, 0], well_points_plan: "
        "{rows: 9999, columns: 9999, fov_width: 1, fov_height: 1}",
        "100,000",
    ),
    "product.yaml": ("grid_plan: {rows: 99, columns: 99}\nz_plan: {range: 999, step: 1}", "events"),
    "period.yaml": (DAY + "channels: [{config: DAPI, acquire_every: 999999}]", "1,000,000"),
}
OVERSIZED_PRESETS = {
    "arrays.toml": ("a = " + "[" * 100_000, "32 levels"),
    "tables.toml": ("a = " + "{a = " * 40 + "1" + "}" * 40, "32 levels"),
    "keys.toml": ("a" + '.a."a"' * 50_000 + " = 1", "32 levels"),
    "large.toml": ("#" * (2 << 20), "1 MiB"),
}
RATIO = "1,000,000 times its size"
OVERSIZED_HEADERS = {
    "page.tif": RATIO,
    "planes.tif": "planes, and the limit.*1,000,000",
    "padded.tif": "limit of the available memory",
    "array.h5": RATIO,
    "array.zarr": RATIO,
    "coordinate.nc": RATIO,
    "coordinate.zarr": RATIO,
}
REFUSALS = {
    **{name: (f"record_sequence({name!r})", v[1]) for name, v in OVERSIZED_SEQUENCES.items()},
    **{
        f"preset {name}": (f"run_command('plan demo --settings {name}')", limit)
        for name, (_, limit) in OVERSIZED_PRESETS.items()
    },
    **{
        f"convert {name}": (f"convert({name!r}, 'out.zarr')", limit)
        for name, limit in OVERSIZED_HEADERS.items()
    },
    **{
        f"replay {name}": (f"open_source({name!r})", limit)
        for name, limit in OVERSIZED_HEADERS.items()
        if name.endswith(".tif")
    },
    "channels": ("run_command('record demo c.zarr --axes t,c=100000000,y,x')", "100,000\\."),
}


def write_headers(directory):
    pixels = np.ones((8, 8), "uint16")
    for name, side in (("page.tif", 10**6), ("padded.tif", 30_000)):
        tifffile.imwrite(directory / name, pixels, metadata=None, compression="zlib")
        with tifffile.TiffFile(directory / name, mode="r+b") as tiff:
            for tag in ("ImageWidth", "ImageLength"):
                tiff.pages.first.tags[tag].overwrite(side)
    tifffile.imwrite(file := directory / "planes.tif", pixels, ome=True)
    xml = tifffile.tiffcomment(file).replace('SizeT="1"', 'SizeT="1000000000"')
    tifffile.tiffcomment(file, xml)
    array = {"shape": (10**9, 64, 64), "dtype": "uint16", "chunks": (1, 64, 64)}
    with h5py.File(directory / "array.h5", "w") as file:
        file.create_dataset("data", **array)
    zarr.create_array(directory / "array.zarr", **array)
    with h5netcdf.File(directory / "coordinate.nc", "w") as file:
        file.dimensions = {"t": 10**11}
        file.create_variable("t", ("t",), "f8", chunks=(1000,))
    zarr.create_group(directory / "coordinate.zarr").create_array(
        "t", shape=(10**11,), dtype="f8", chunks=(1000,), dimension_names=["t"]
    )


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("limits")


@pytest.fixture(scope="module")
def results(directory):
    texts = {name: text for name, (text, _) in (OVERSIZED_SEQUENCES | OVERSIZED_PRESETS).items()}
    texts |= LONG_SEQUENCES | {"short.yaml": "time_plan: {interval: 0.01, loops: 9}"}
    for name, text in texts.items():
        (directory / name).write_text(text)
    write_headers(directory)
    statements = {name: f"record_sequence({name!r})" for name in LONG_SEQUENCES}
    statements |= {name: statement for name, (statement, _) in REFUSALS.items()}
    command = [sys.executable, "-c", RUNNER, json.dumps(statements)]
    finished = subprocess.run(command, cwd=directory, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    return json.loads(finished.stdout.splitlines()[-1])


@pytest.mark.parametrize("name", LONG_SEQUENCES)
def test_long_time_plan_starts_at_once(results, directory, name):
    error, seconds, growth_bytes = results[name]
    assert error == ""
    assert seconds < TIMEOUT_SECONDS
    assert growth_bytes < 50 << 20  # a float for each time point would take 69 MB
    stored = info(directory / f"{name}.zarr")
    assert (stored.frames, stored.dropped, stored.complete) == (6, 0, True)


@pytest.mark.parametrize("name", REFUSALS)
def test_oversized_input_is_refused_with_its_limit(results, name):
    error, seconds, _ = results[name]
    assert re.match(rf"(Limit|Value)Error: .*{REFUSALS[name][1]}", error), error
    assert "limit" in error.replace("limits", "")  # the directory has that name
    assert seconds < TIMEOUT_SECONDS


def test_chunks_behind_symlink_count_towards_size_on_disk(tmp_path, monkeypatch):
    monkeypatch.setattr("napari_chucky._limits.UNCHECKED_ARRAY_BYTES", 0)
    monkeypatch.setattr("napari_chucky._limits.MAX_EXPANSION_RATIO", 2)
    pixels = np.random.default_rng(0).integers(0, 256, (4, 64, 64), "uint8")
    zarr.create_array(tmp_path / "in.zarr", data=pixels)
    (tmp_path / "in.zarr/c").rename(tmp_path / "chunks")
    (tmp_path / "in.zarr/c").symlink_to(tmp_path / "chunks")
    convert(tmp_path / "in.zarr", tmp_path / "out.tif")
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "out.tif"), pixels)
