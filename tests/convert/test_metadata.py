"""What is known about the pixels comes through a conversion, or its loss is named."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile
import xarray as xr
import zarr
from oracles import attributes, camera, read

from napari_chucky import Axis, Settings, Writer, WriterGroup, convert, info, verify

PICTURE = [Axis("y", 20), Axis("x", 30)]
COLUMNS = ("time", "status", "number", "focus")


def record(axes, count=11, **settings):
    """Frames 3 and 4 are dropped, and the last time point is unfinished."""
    frames = camera((count, 20, 30))
    with Writer(
        "in.zarr", [*axes, *PICTURE], "uint16", Settings(**settings), metadata={"µ": "<a>"}
    ) as w:
        for i, frame in enumerate(frames):
            w.skip() if i in (3, 4) else w.append(frame, time=i, number=i, values={"focus": i / 2})


def foreign_image(path, pixels, unit="micrometer", shift=(0, 0), **more):
    group = zarr.open_group(path, mode="w", zarr_format=2)
    group.create_array("0", data=pixels)
    steps = [{"type": "scale", "scale": [2, 2]}, {"type": "translation", "translation": shift}]
    axes = [{"name": name, "type": "space", "unit": unit} for name in "yx"]
    level = {"path": "0", "coordinateTransformations": steps}
    group.attrs.update({"multiscales": [{"axes": axes, "datasets": [level]}], **more})


@pytest.mark.parametrize(
    ("name", "options"), [("a.h5", {}), ("a.h5", {"sperr": "pwe=0.4"}), ("a.zarr", {"optimize": 1})]
)
def test_the_per_frame_table_comes_through_hdf5_and_exports(name, options):
    record([Axis("t"), Axis("z", 3), Axis("c", 2)])
    convert(convert("in.zarr", name, **options).path, "out.zarr")
    for node in ("0", *(f"frames/{column}" for column in COLUMNS)):
        np.testing.assert_array_equal(read("out.zarr", node), read("in.zarr", node))
    assert (info("out.zarr").frames, info("out.zarr").dropped_ranges) == (11, [[3, 5]])
    assert verify("out.zarr").ok


@pytest.mark.parametrize(("series", "kept"), [(0, [0, 1, 4, 5, 8, 9]), (1, [2, 3, 6, 7, 10])])
def test_one_position_keeps_its_frames_of_the_table_and_is_verified(series, kept):
    places = [{"x": 1.0}, {"x": 2.0}]
    record([Axis("t"), Axis("p", labels=["a", "b"], coordinates=places), Axis("z", 2)])
    convert("in.zarr", "out.zarr", series=series)
    np.testing.assert_array_equal(read("out.zarr"), read("in.zarr", f"{series}/0"))
    for node in (f"frames/{column}" for column in COLUMNS):
        np.testing.assert_array_equal(read("out.zarr", node), read("in.zarr", node)[kept])
    position = {"name": "ab"[series], "coordinates": places[series]}
    assert info("out.zarr").metadata == {"µ": "<a>", "position": position}
    assert (info("out.zarr").dropped, verify("out.zarr").ok) == (1, True)
    shutil.rmtree(f"in.zarr/{series}/0/c")
    with pytest.raises(ValueError, match="the file is missing"):
        convert("in.zarr", "other.zarr", dataset=str(series))


def test_recordings_that_share_a_store_are_not_taken_for_positions():
    alike = [Axis("t"), *PICTURE], "uint16"
    with WriterGroup("in.zarr", {"left": alike, "right": alike}) as group:
        group["left"].append(camera((2, 20, 30)))
        group["right"].append(camera((20, 30)))
        group["right"].skip()
    with pytest.raises(ValueError, match="--dataset from: left, right"):
        convert("in.zarr", "out.zarr")
    assert info(convert("in.zarr", "a.zarr", dataset="right").path).dropped == 1
    assert info(convert("in.zarr", "b.zarr", series=1).path).dropped == 1


def test_metadata_comes_through_ome_tiff_and_the_table_is_missed_aloud(caplog):
    record([Axis("t")])
    convert(convert("in.zarr", "a.ome.tif").path, "out.zarr")
    assert info("out.zarr").metadata == {"µ": "<a>"}
    assert "per-frame table, so 2 dropped frames" in caplog.text
    caplog.clear()
    convert("out.zarr", "b.ome.tif")
    assert not caplog.text  # that table holds nothing


def test_pixels_that_were_rounded_never_pass_for_exact():
    record([Axis("t")], max_error=2)
    convert(convert("in.zarr", "a.h5", sperr="pwe=3").path, "out.zarr")
    assert info("out.zarr").metadata["napari_chucky_lossy"] == ["max_error=2", "sperr pwe=3"]


def test_a_tiff_keeps_its_own_account_of_the_run():
    pixels, ramp = camera((2, 20, 30)), np.arange(256, dtype="uint8")
    tifffile.imwrite("in.ome.tif", pixels, metadata={"Plane": {"ExposureTime": [0.125, 0.25]}})
    assert 'ExposureTime="0.25"' in info(convert("in.ome.tif", "a.zarr").path).metadata["ome_xml"]
    tables = [np.stack([0 * ramp, 0 * ramp, ramp]), np.stack([ramp, 0 * ramp, 0 * ramp])]
    imagej = {"axes": "CYX", "Info": "Objective = 60x", "LUTs": tables}
    tifffile.imwrite("ij.tif", pixels, imagej=True, metadata=imagej)
    assert info(convert("ij.tif", "b.zarr").path).metadata["imagej"]["Info"] == "Objective = 60x"
    channels = attributes("b.zarr")["ome"]["omero"]["channels"]
    assert [channel["color"] for channel in channels] == ["0000FF", "FF0000"]
    Path("in").mkdir()
    for number, plane in enumerate(pixels):
        tifffile.imwrite(f"in/{number}.tif", plane, description="gain 4", metadata=None)
    assert info(convert("in", "c.zarr").path).metadata == {"tiff_description": "gain 4"}


def test_stage_positions_in_another_unit_stay_in_their_places():
    zarr.open_group("in.zarr", mode="w", zarr_format=2).attrs["bioformats2raw.layout"] = 3
    for number in range(2):
        foreign_image(f"in.zarr/{number}", camera((20, 30)), "nanometer", (500, 4000 * number + 8))
    convert("in.zarr", "out.zarr")
    level = attributes("out.zarr/1")["ome"]["multiscales"][0]["datasets"][0]
    assert level["coordinateTransformations"][1]["translation"] == pytest.approx([500, 4008])


def test_one_foreign_image_keeps_its_attributes_and_its_place():
    foreign_image("in.zarr", camera((20, 30)), shift=(5, 7), sample="HeLa")
    expected = {"sample": "HeLa", "position": {"coordinates": {"y": 5, "x": 7}}}
    assert info(convert("in.zarr", "out.zarr").path).metadata == expected


def test_labels_are_never_averaged_however_often_they_are_converted():
    labels = np.random.default_rng(0).choice([0, 10, 90], (20, 30)).astype("uint16")
    foreign_image("in.zarr", labels, **{"image-label": {}})
    convert("in.zarr", "a.zarr", Settings(levels=2))
    convert("a.zarr", "b.zarr", Settings(levels=2))
    assert {*read("a.zarr", 1).flat, *read("b.zarr", 1).flat} == {0, 10, 90}


def test_hdf5_keeps_its_groups_attributes_and_names_what_it_leaves_out(caplog):
    with h5py.File("in.h5", "w") as file:
        file["run/pixels"], file["run/times"] = camera((2, 20, 30)), [0.0, 1.0]
        file["run"].attrs["laser"] = 488
    assert info(convert("in.h5", "out.zarr").path).metadata == {"laser": 488}
    assert "left out: run/times" in caplog.text


def test_a_virtual_dataset_whose_file_is_lost_is_not_read_as_zeros():
    Path("data").mkdir()
    with h5py.File("data/part.h5", "w") as part, h5py.File("data/in.h5", "w") as file:
        part["pixels"], view = camera((20, 30)), h5py.VirtualLayout((20, 30), "uint16")
        view[...] = h5py.VirtualSource("part.h5", "pixels", (20, 30))
        file.create_virtual_dataset("all", view)
    np.testing.assert_array_equal(read(convert("data/in.h5", "a.zarr").path), camera((20, 30)))
    Path("data/part.h5").unlink()
    with pytest.raises(ValueError, match=r"from part\.h5, which is missing"):
        convert("data/in.h5", "b.zarr")


def test_a_packed_coordinate_gives_its_true_step():
    x = xr.Variable("x", np.arange(30) * 0.5, {"units": "um"})
    x.encoding = {"dtype": "int16", "scale_factor": 0.01, "_FillValue": -1}
    xr.Dataset({"a": (("y", "x"), camera((20, 30)))}, {"x": x}).to_netcdf("in.nc")
    convert("in.nc", "out.zarr", dataset="a")
    assert attributes("out.zarr")["napari_chucky"]["axes"][1]["scale"] == pytest.approx(0.5)
