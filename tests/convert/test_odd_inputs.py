"""Inputs that their own library reads without complaint, but wrongly or in part."""

import json
import os
from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile
import xarray as xr
import zarr
from numcodecs import Blosc
from oracles import attributes, camera, noise, read
from zarr.codecs import BloscCodec

from napari_chucky import Axis, Writer, convert

PIXELS = camera((5, 20, 30))


def axes_of(source, **options):
    path = convert(source, "out.zarr", overwrite=True, **options).path
    return {a["name"]: Axis(**a) for a in attributes(path)["napari_chucky"]["axes"]}


def folder_of(names, **options):
    Path("in").mkdir(exist_ok=True)
    for name, plane in zip(names, PIXELS, strict=False):
        tifffile.imwrite(f"in/{name}", plane, **options)


@pytest.mark.parametrize("given", ["zyx", "ZYX", "z,y,x", "Z, Y, X", "z=5,x,y"])
def test_naming_the_axes_keeps_the_pixel_size(given):
    tifffile.imwrite("in.tif", PIXELS, imagej=True, resolution=(4, 4), metadata={"unit": "um"})
    scales = {name: axis.scale for name, axis in axes_of("in.tif", axes=given).items()}
    assert scales == {"z": None, "y": 0.25, "x": 0.25}


@pytest.mark.parametrize(("letters", "back"), [("YXC", (2, 0, 1)), ("XYZ", (2, 1, 0))])
def test_a_tiff_that_declares_another_order(letters, back):
    tifffile.imwrite("in.tif", PIXELS, metadata={"axes": letters}, photometric="minisblack")
    assert set(axes_of("in.tif")) == set(letters.lower())
    np.testing.assert_array_equal(read("out.zarr"), PIXELS.transpose(back))


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        ({"Channel": {"Name": ["Cy5", "RFP"]}}, "channels"),
        ({"axes": "TZYX", "Channel": {}}, "axes"),
        ({"TimeIncrement": 5}, "intervals"),
        ({"TimeIncrement": 1.01}, None),
    ],
)
def test_only_images_of_one_run_are_positions(other, cause):
    first = {"axes": "TCYX", "TimeIncrement": 1, "Channel": {"Name": ["DAPI", "GFP"]}}
    with tifffile.TiffWriter("in.ome.tif") as tiff:
        for metadata in (first, first | other):
            tiff.write(camera((3, 2, 20, 30)), metadata=json.loads(json.dumps(metadata)))
    if cause:
        with pytest.raises(ValueError, match=f"different {cause}.*--series"):
            convert("in.ome.tif", "out.zarr")
    else:
        assert axes_of("in.ome.tif")["p"].size == 2


def test_pixels_too_small_for_a_resolution_tag():
    axes = [
        Axis("t"),
        *(Axis(name, scale=1, unit="pm", size=n) for name, n in [("y", 20), ("x", 30)]),
    ]
    convert(zarr_of(axes), "out.tif")
    assert axes_of("out.tif")["x"].scale == pytest.approx(1e-6)


def zarr_of(axes, pixels=PIXELS):
    with Writer("in.zarr", axes, "uint16") as writer:
        writer.append(pixels)
    return "in.zarr"


@pytest.mark.parametrize(
    "names",
    [
        ["t0.1s.tif", "t0.25s.tif", "t0.5s.tif", "t2s.tif"],
        ["z-2.tif", "z-0.5.tif", "z0.tif", "z1.tif"],
        ["v1.7.tif", "v1.8.tif", "v1.10.tif"],
        ["1.tif", "2.ome.btf"],
    ],
)
def test_files_in_uneven_steps_keep_their_order(names):
    folder_of(names, ome=False)
    np.testing.assert_array_equal(read(convert("in", "out.zarr").path), PIXELS[: len(names)])


def test_a_folder_of_two_objectives_is_refused():
    for name, resolution in (("1.tif", 2), ("2.tif", 10)):
        folder_of([name], imagej=True, resolution=(resolution,) * 2, metadata={"unit": "um"})
    with pytest.raises(ValueError, match=r"2\.tif .* at 0\.1 micrometer .* at 0\.5 micrometer"):
        convert("in", "out.zarr")


def test_a_file_saved_twice_does_not_stand_in_for_a_missing_one():
    folder_of(["t1_c1.tif", "t1_c2.tif", "t2_c1.tif", "t02_c1.tif"])
    with pytest.raises(ValueError, match="the same numbers"):
        convert("in", "out.zarr")


def test_what_a_folder_would_lose_is_named(caplog):
    Path("in/Pos1").mkdir(parents=True)
    folder_of(["1.tif", "2.tif", "Pos1/1.tif"])
    convert("in", "out.zarr")
    assert "Pos1 are left out" in caplog.text
    Path("in/3.tif").symlink_to("gone.tif")
    with pytest.raises(ValueError, match=r"3\.tif"):
        convert("in", "other.zarr")


@pytest.mark.parametrize(
    ("given", "names"),
    [
        ({"axes": "z,y,x"}, "zyx"),
        ({"axistags": "mine", "element_size_um": "half a micron"}, "tyx"),
        ({"MATLAB_class": np.bytes_("uint16")}, "txy"),
    ],
)
def test_hdf5_attributes_as_other_programs_write_them(given, names):
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("a", data=PIXELS).attrs.update(given)
    assert list(axes_of("in.h5")) == list(names)


@pytest.mark.parametrize("way", ["virtual", "link", "raw"])
def test_the_files_behind_an_hdf5_dataset_are_inputs_too(way, caplog):
    with h5py.File("in.h5", "w") as file:
        if way == "raw":
            file.create_dataset("a", data=PIXELS, external=[("part.h5", 0, PIXELS.nbytes)])
        else:
            with h5py.File("part.h5", "w") as part:
                part["b"] = PIXELS
        if way == "link":
            file["a"] = h5py.ExternalLink("part.h5", "b")
        elif way == "virtual":
            layout = h5py.VirtualLayout(PIXELS.shape, PIXELS.dtype)
            layout[...] = h5py.VirtualSource("part.h5", "b", PIXELS.shape)
            file.create_virtual_dataset("a", layout)
    np.testing.assert_array_equal(read(convert("in.h5", "out.zarr").path), PIXELS)
    with pytest.raises(ValueError, match="would change the input"):
        convert("in.h5", "part.h5", overwrite=True)
    h5py.File("part.h5", "w").close()
    with pytest.raises(ValueError, match=r"is missing|no array") as refusal:
        convert("in.h5", "other.zarr")
    assert "part.h5" in f"{refusal.value}{caplog.text}"


def test_edits_to_our_own_hdf5_count(stack):
    convert("in.ome.tif", "in.h5")
    with h5py.File("in.h5", "r+") as file:
        file["data"].attrs["element_size_um"] = [1.5, 0.1, 0.1]
    assert [axis.scale for axis in axes_of("in.h5").values()] == [5, None, 1.5, 0.1, 0.1]
    with h5py.File("in.h5", "r+") as file:
        del file["data"]
        file["data"] = longer = camera((7, 2, 3, 40, 56)) / 3
    np.testing.assert_array_equal(read(convert("in.h5", "edited.zarr").path), longer)


def test_edits_to_a_recording_count(caplog):
    axes = [Axis("t"), Axis("c", 5), Axis("y", 20), Axis("x", 30, scale=2, unit="um")]
    root = zarr.open_group(zarr_of(axes), mode="r+")
    ome = root.attrs["ome"]
    ome["multiscales"][0]["datasets"][0]["coordinateTransformations"][0]["scale"][-1] = 0.3
    ome["omero"]["channels"][0]["label"] = "DAPI"
    root.attrs.update(ome=ome, note="mine")
    root.create_group("labels")
    found = axes_of("in.zarr")
    assert (found["x"].scale, found["c"].labels[0], found["c"].colors) == (0.3, "DAPI", None)
    assert attributes("out.zarr")["napari_chucky"]["metadata"] == {"note": "mine"}
    assert "label images" in caplog.text


def test_a_coarser_level_has_its_own_pixel_size():
    picture = [Axis(name, 600, scale=0.5, unit="um") for name in "yx"]
    x = axes_of(zarr_of([Axis("t"), *picture], camera((600, 600))), dataset="1")["x"]
    assert (x.size, x.scale) == (300, 1)


def test_an_array_that_grew_after_its_metadata_was_consolidated():
    array = zarr.open_group("in.zarr", zarr_format=2).create_array("a", data=PIXELS[:2])
    zarr.consolidate_metadata("in.zarr")
    array.append(PIXELS[2:])
    np.testing.assert_array_equal(read(convert("in.zarr", "out.zarr").path), PIXELS)


@pytest.mark.parametrize("of_xarray", [False, True])
@pytest.mark.parametrize(
    ("options", "key", "size"),
    [
        ({"zarr_format": 2, "compressors": Blosc()}, "0.0", 5000),
        ({"compressors": BloscCodec()}, "c/0/0", 5000),
        ({"shards": (64, 64)}, "c/0/0", 0),
    ],
)
def test_a_zarr_file_that_was_cut_short_is_refused(options, key, size, of_xarray):
    pixels, options = noise((64, 64)), dict(options)
    if of_xarray:
        version = options.pop("zarr_format", 3)
        xr.Dataset({"a": (("y", "x"), pixels)}).to_zarr(
            "in.zarr",
            zarr_format=version,
            encoding={"a": options | {"chunks": (64, 64)}},
            consolidated=False,
        )
    else:
        zarr.create_array("in.zarr", name="a", data=pixels, chunks=(64, 64), **options)
    os.truncate(f"in.zarr/a/{key}", size)
    with pytest.raises(ValueError, match=f"a/{key} is cut short"):
        convert("in.zarr", "out.zarr")
