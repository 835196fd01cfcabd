import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile
import zarr
from oracles import attributes, camera, halve, noise, read
from yaozarrs import validate_zarr_store

from napari_chucky import Axis, Settings, Writer, convert, info, verify

TILED = Settings(chunks={"y": 16, "x": 16})


def scales(path):
    multiscale = attributes(path)["ome"]["multiscales"][0]
    values = multiscale["datasets"][0]["coordinateTransformations"][0]["scale"]
    return {a["name"]: (v, a.get("unit")) for a, v in zip(multiscale["axes"], values, strict=True)}


@pytest.mark.parametrize("by_way_of", [None, "a.h5", "a.ome.tif", "a.zarr"])
def test_pixels_axes_and_calibration_carry_over(stack, by_way_of):
    before = Path("in.ome.tif").read_bytes()
    source = convert("in.ome.tif", by_way_of).path if by_way_of else "in.ome.tif"
    convert(source, "out.ome.zarr", TILED)
    expected = stack.transpose(0, 2, 1, 3, 4)
    np.testing.assert_array_equal(read("out.ome.zarr"), expected)
    np.testing.assert_array_equal(read("out.ome.zarr", 1), halve(expected, (3, 4))[0])
    assert scales("out.ome.zarr") == {
        "t": (5, "second"),
        "c": (1, None),
        "z": (1.5, "micrometer"),
        "y": (0.25, "micrometer"),
        "x": (0.25, "micrometer"),
    }
    channels = attributes("out.ome.zarr")["ome"]["omero"]["channels"]
    assert [channel["label"] for channel in channels] == ["DAPI <&>", "GFP µ"]
    assert verify("out.ome.zarr").ok
    assert info("out.ome.zarr").complete
    validate_zarr_store(str(Path("out.ome.zarr").absolute()))
    assert Path("in.ome.tif").read_bytes() == before


def test_stock_readers_open_hdf5_and_tiff(stack):
    expected = stack.transpose(0, 2, 1, 3, 4)
    with h5py.File(convert("in.ome.tif", "out.h5", TILED).path) as file:
        np.testing.assert_array_equal(file["data"], expected)
        assert file["data"].attrs["element_size_um"].tolist() == [1.5, 0.25, 0.25]
    with tifffile.TiffFile(convert("in.ome.tif", "out.ome.tif").path) as tiff:
        assert tiff.series[0].axes == "TCZYX"
        np.testing.assert_array_equal(tiff.asarray(), expected)


@pytest.mark.parametrize("by_way_of", ["a.h5", "a.ome.tif", "a.zarr"])
def test_positions_keep_their_names_and_places(by_way_of):
    pixels, places = camera((3, 2, 20, 24)), [{"x": 10.0, "y": -3.5}, {"x": 200.0, "y": 4.0}]
    p = Axis("p", labels=["left", "right"], coordinates=places)
    with Writer("in.zarr", [Axis("t"), p, Axis("y", 20), Axis("x", 24)], "uint16") as writer:
        writer.append(pixels)
    convert(convert("in.zarr", by_way_of).path, "out.zarr")
    ours = attributes("out.zarr")["napari_chucky"]
    assert p in [Axis(**fields) for fields in ours["axes"]]
    for number, image in enumerate(ours["images"]):
        np.testing.assert_array_equal(read("out.zarr", f"{image}/0"), pixels[:, number])
    assert verify("out.zarr").ok


def test_colour_stays_colour():
    tifffile.imwrite("in.tif", pixels := noise((2, 20, 30, 3), "uint8"), photometric="rgb")
    np.testing.assert_array_equal(read(convert("in.tif", "a.zarr").path), np.moveaxis(pixels, 3, 1))
    with tifffile.TiffFile(convert("a.zarr", "out.tif").path) as tiff:
        assert tiff.pages[0].photometric == tifffile.PHOTOMETRIC.RGB
        np.testing.assert_array_equal(tiff.asarray(), pixels)


def test_a_folder_goes_in_natural_order_whatever_the_case():
    pixels = camera((12, 20, 30))
    Path("in").mkdir()
    for number, plane in enumerate(pixels, 1):
        tifffile.imwrite(f"in/img{number}{['.tif', '.TIF', '.Tiff'][number % 3]}", plane)
    Path("in/._img1.tif").write_text("a resource fork")
    Path("in/notes.txt").write_text("not an image")
    np.testing.assert_array_equal(read(convert("in", "out.zarr").path), pixels)
    tifffile.imwrite("in/img13.tif", pixels[0, 1:])
    with pytest.raises(ValueError, match=r"img13\.tif is 19×30"):
        convert("in", "other.zarr")


def test_the_names_in_a_folder_give_its_axes():
    pixels = camera((2, 3, 20, 30))
    Path("in").mkdir()
    for c, t in np.ndindex(2, 3):
        tifffile.imwrite(f"in/img_channel{c:03}_position000_time{t:09}_z000.tif", pixels[c, t])
    np.testing.assert_array_equal(read(convert("in", "out.zarr").path), pixels.swapaxes(0, 1))
    Path("in/img_channel001_position000_time000000001_z000.tif").unlink()
    with pytest.raises(ValueError, match="there are 5 files"):
        convert("in", "other.zarr")


@pytest.mark.parametrize(
    ("names", "axes"),
    [
        ([f"z_{z:g}um" for z in np.arange(-0.5, 0.8, 0.25)], {"t": 6}),
        ([f"z{z:g}" for z in np.arange(0, 1.3, 0.25)], {"t": 6}),
        ([f"img-{n}" for n in range(8, 14)], {"t": 6}),
        ([f"v1.{n}" for n in range(7, 13)], {"t": 6}),
        ([f"e_w{w}_t{t}" for w in ("1GFP 488", "2DAPI") for t in (1, 2, 3)], {"c": 2, "t": 3}),
        ([f"{well}_w{c}" for well in ("A01", "A02", "B01") for c in (1, 2)], {"t": 3, "c": 2}),
        ([f"r1c{n}-ch{c}sk1" for n in (1, 2, 3) for c in (1, 2)], {"t": 3, "c": 2}),
    ],
)
def test_names_as_microscopes_write_them_keep_their_order_and_channels(names, axes):
    pixels = camera((6, 20, 30))
    Path("in").mkdir()
    for name, plane in zip(names, pixels, strict=True):
        tifffile.imwrite(f"in/{name}.tif", plane)
    expected = pixels.reshape(*axes.values(), 20, 30)
    if list(axes) == ["c", "t"]:
        expected = expected.swapaxes(0, 1)
    np.testing.assert_array_equal(read(convert("in", "out.zarr").path), expected)
    if "DAPI" in names[-1]:
        channels = attributes("out.zarr")["ome"]["omero"]["channels"]
        assert [channel["label"] for channel in channels] == ["GFP 488", "DAPI"]


@pytest.mark.parametrize("by_way_of", ["a.zarr", "a.h5"])
def test_axes_split_a_plain_stack(by_way_of):
    pixels, picture = camera((12, 20, 30)), ["y", "x"]
    tifffile.imwrite("in.tif", pixels, imagej=True, metadata={"axes": "TYX", "finterval": 0.5})
    convert("in.tif", by_way_of, axes=["t", Axis("z", 3), Axis("c", 2), *picture])
    convert(by_way_of, "out.zarr")
    np.testing.assert_array_equal(read("out.zarr"), pixels.reshape(2, 3, 2, 20, 30).swapaxes(1, 2))
    assert scales("out.zarr")["t"] == (3, "second")
    with pytest.raises(ValueError, match="sizes that divide it"):
        convert("in.tif", "other.zarr", axes=["t", Axis("z", 5), *picture])


def test_a_time_lapse_in_parts_is_joined():
    pixels = camera((11, 20, 30))
    Path("in").mkdir()
    for number, part in enumerate([pixels[:5], pixels[5:10], pixels[10]]):
        tifffile.imwrite(f"in/run_{number}.tif", part)
    np.testing.assert_array_equal(read(convert("in", "out.zarr").path), pixels)


def test_an_hdf5_file_of_several_images_needs_a_choice():
    with h5py.File("in.h5", "w") as file:
        file["raw/a"], file["b"] = camera((5, 20, 30)).astype(">u2"), np.zeros((4, 4))
        file["raw/a"].attrs.update(element_size_um=[2, 0.5, 0.5], note=b"kept", gain=np.nan)
    with pytest.raises(ValueError, match=r"--dataset from: b \(4×4\), raw/a"):
        convert("in.h5", "out.zarr")
    convert("in.h5", "out.zarr", dataset="/raw/a")
    np.testing.assert_array_equal(read("out.zarr"), camera((5, 20, 30)))
    assert scales("out.zarr")["z"] == (2, "micrometer")
    assert info("out.zarr").metadata["note"] == "kept"


@pytest.mark.parametrize("version", [2, 3])
def test_zarr_is_rechunked_and_its_axes_can_be_named(version):
    pixels = camera((30, 20, 5))
    zarr.create_array("in.zarr", data=pixels, chunks=(7, 7, 2), zarr_format=version)
    convert("in.zarr", "out.zarr", Settings(chunks={"z": 2, "y": 8, "x": 8}), axes="xyz")
    np.testing.assert_array_equal(read("out.zarr"), pixels.T)
    assert zarr.open_array("out.zarr/0").chunks == (2, 8, 8)


def test_ome_zarr_of_another_program():
    root = zarr.open_group("in.zarr", mode="w", zarr_format=2)
    root.create_array("s0", data=camera((2, 20, 30)))
    space = [{"name": name, "type": "space", "unit": "nanometer"} for name in "yx"]
    level = {"path": "s0", "coordinateTransformations": [{"type": "scale", "scale": [1, 80, 90]}]}
    root.attrs["multiscales"] = [{"axes": [{"name": "c"}, *space], "datasets": [level]}]
    root.attrs["omero"] = {"channels": [{"label": "a"}, {"label": "b"}]}
    convert("in.zarr", "out.zarr")
    assert scales("out.zarr")["x"] == (90, "nanometer")
    assert attributes("out.zarr")["ome"]["omero"]["channels"][1]["label"] == "b"


def test_a_recording_keeps_its_table_and_a_lost_shard_is_noticed():
    frames, axes = camera((7, 20, 30)), [Axis("t"), Axis("z", 2), Axis("y", 20), Axis("x", 30)]
    with Writer("in.zarr", axes, "uint16", metadata={"who": "me"}) as writer:
        writer.append(frames[:3], time=[1.0, 2.0, 3.0], values={"focus": 0.5})
        writer.skip(2)
        writer.append(frames[5:], number=[5, 6])
    convert("in.zarr", "out.zarr", TILED)
    for node in ("0", "frames/time", "frames/status", "frames/number", "frames/focus"):
        np.testing.assert_array_equal(read("out.zarr", node), read("in.zarr", node))
    found = info("out.zarr")
    assert (found.frames, found.dropped_ranges, found.metadata) == (7, [[3, 5]], {"who": "me"})
    assert verify("out.zarr").ok
    shutil.rmtree("in.zarr/0/c")
    with pytest.raises(ValueError, match="the file is missing"):
        convert("in.zarr", "other.zarr")


@pytest.mark.parametrize("source", ["in/0.tif", "in"])
def test_compressed_pages_that_threads_decode_stay_in_order(source, monkeypatch):
    monkeypatch.setattr("napari_chucky._convert.blocks.usable_cores", lambda: 4)
    pixels = camera((3, 9, 301, 403))
    Path("in").mkdir()
    for number, part in enumerate(pixels):
        tifffile.imwrite(f"in/{number}.tif", part, compression="zlib")
    expected = np.concatenate(pixels if source == "in" else pixels[:1])
    np.testing.assert_array_equal(read(convert(source, "out.zarr").path), expected)
