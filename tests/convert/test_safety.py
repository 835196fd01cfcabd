import errno
import os
import subprocess
import sys
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile
import zarr
from oracles import camera, read

from napari_chucky import Settings, WriteError, Writer, convert, info

OUTPUTS = ["out.zarr", "out.h5", "out.ome.tif"]


def listing():
    return sorted(file.name for file in Path().iterdir())


def fail_while_writing(stage, share):
    if stage.startswith("Writing") and share > 0:
        raise KeyboardInterrupt


@pytest.mark.parametrize("name", OUTPUTS)
def test_an_interruption_leaves_nothing_and_keeps_the_old_output(stack, name):
    with pytest.raises(KeyboardInterrupt):
        convert("in.ome.tif", name, progress=fail_while_writing)
    assert listing() == ["in.ome.tif"]
    inode = convert("in.ome.tif", name).path.stat().st_ino
    with pytest.raises(FileExistsError, match="already exists"):
        convert("in.ome.tif", name)
    with pytest.raises(KeyboardInterrupt):
        convert("in.ome.tif", name, overwrite=True, progress=fail_while_writing)
    assert Path(name).stat().st_ino == inode
    assert convert("in.ome.tif", name, overwrite=True).path.stat().st_ino != inode
    assert listing() == ["in.ome.tif", name]


def test_the_old_output_comes_back_if_the_new_one_cannot_take_its_name(stack, monkeypatch):
    def replace(source, target):
        if target.name == "out.zarr":
            raise PermissionError(errno.EACCES, "held by a virus scanner")
        source.replace(target)

    inode = convert("in.ome.tif", "out.zarr").path.stat().st_ino
    monkeypatch.setattr("napari_chucky._writer.sinks.system.replace", replace)
    with pytest.raises(WriteError, match="Permission denied"):
        convert("in.ome.tif", "out.zarr", overwrite=True)
    assert (Path("out.zarr").stat().st_ino, listing()) == (inode, ["in.ome.tif", "out.zarr"])


def test_a_killed_conversion_has_no_output_and_the_next_one_clears_up(stack):
    die = "lambda stage, share: stage == 'Finishing' and os._exit(9)"
    code = f"import os, napari_chucky as c; c.convert('in.ome.tif', 'out.h5', progress={die})"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 9
    assert listing() == [".out.h5.converting", "in.ome.tif"]
    convert("in.ome.tif", "out.h5")
    assert listing() == ["in.ome.tif", "out.h5"]


def test_the_input_and_other_peoples_files_are_never_replaced(stack):
    convert("in.ome.tif", "a.zarr")
    os.link("in.ome.tif", "link.tif")
    pairs = [("in.ome.tif", "link.tif"), ("a.zarr", "a.zarr/b.zarr"), ("a.zarr/0", "a.zarr")]
    for source, target in pairs:
        with pytest.raises(ValueError, match="would change the input"):
            convert(source, target, overwrite=True)
    Path("notes.zarr").mkdir()
    Path("notes.zarr/thesis.txt").touch()
    with pytest.raises(FileExistsError, match="not a Zarr store"):
        convert("in.ome.tif", "notes.zarr", overwrite=True)
    with Writer("live.zarr"), pytest.raises(FileExistsError, match="being written"):
        convert("in.ome.tif", "live.zarr", overwrite=True)
    assert info("a.zarr").complete


@pytest.mark.parametrize("kept", [0.5, 0.999])
@pytest.mark.parametrize("name", ["plain.tif", "zlib.tif", "in.ome.tif", "in.h5", "in.nc", "3.nc"])
def test_a_truncated_file_is_refused(stack, weather, name, kept):
    tifffile.imwrite("plain.tif", stack[:, 0, 0])
    tifffile.imwrite("zlib.tif", stack[:, 0, 0], compression="zlib", metadata=None)
    weather.to_netcdf("3.nc", format="NETCDF3_CLASSIC")
    with h5py.File("in.h5", "w") as file:
        file["a"] = stack
    os.truncate(name, min(int((size := Path(name).stat().st_size) * kept), size - 40))
    with pytest.raises(ValueError, match=f"{name}.*(truncated|cut short)"):
        convert(name, "out.zarr")
    assert not Path("out.zarr").exists()


@pytest.mark.parametrize(
    ("source", "target", "options", "message"),
    [
        ("text.tif", "o.zarr", {}, "unknown format"),
        ("empty.h5", "o.zarr", {}, "is empty"),
        ("folder", "o.zarr", {}, "holds no TIFF"),
        ("in.ome.tif", "o.png", {}, "which format"),
        ("in.ome.tif", "o.h5", {"optimize": 1}, "chunks of Zarr"),
        ("in.ome.tif", "o.tif", {"sperr": "pwe=1"}, "neither SPERR"),
        ("in.ome.tif", "o.h5", {"settings": Settings(levels=3)}, "levels does not go with HDF5"),
        ("in.ome.tif", "o.h5", {"settings": Settings(chunks={"q": 1})}, "no axis 'q'"),
        ("in.ome.tif", "o.zarr", {"axes": "yx"}, "do not fit"),
    ],
)
def test_a_bad_request_names_its_cause(stack, source, target, options, message):
    Path("text.tif").write_text("not an image")
    Path("empty.h5").touch()
    Path("folder").mkdir()
    with pytest.raises(ValueError, match=message):
        convert(source, target, **options)
    assert not Path(target).exists()


def test_a_missing_extra_gives_the_command(stack, monkeypatch):
    monkeypatch.setitem(sys.modules, "hdf5plugin", None)
    with pytest.raises(RuntimeError, match=r'pip install "napari-chucky\[convert\]"'):
        convert("in.ome.tif", "out.h5")


def test_memory_does_not_follow_the_size_of_the_input(monkeypatch):
    monkeypatch.setattr("napari_chucky._convert.blocks.BLOCK_BYTES", 1 << 20)
    source = zarr.create_array("in.zarr", shape=(128, 512, 512), dtype="u2", chunks=(1, 512, 512))
    source[-1] = last = camera((512, 512))
    settings = Settings(memory_bytes=24 << 20, backend="cpu")
    convert("in.zarr", "warm.zarr", settings)
    tracemalloc.start()
    try:
        convert("in.zarr", "out.zarr", settings)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < source.nbytes / 2
    np.testing.assert_array_equal(read("out.zarr")[-1], last)
