import threading
from itertools import islice

import numpy as np
import pytest
import tifffile
import zarr

from napari_chucky import Recorder, TiffReplay


def noise(*shape, dtype="uint16"):
    return np.random.default_rng(0).integers(1, 120, shape).astype(dtype)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "zelle ä.tif"


def replayed(source, count=None):
    count = count or source.describe().default_frames
    return np.array([f.pixels for f in islice(source.frames(threading.Event()), count)])


def axes_of(file):
    return {axis.name: axis for axis in TiffReplay(file).describe().axes}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"byteorder": ">"},
        {"bigtiff": True},
        {"compression": "zlib", "predictor": True},
        {"tile": (16, 16)},
        {"tile": (2, 16, 16), "volumetric": True, "compression": "zlib"},
        {"metadata": None},
        {"imagej": True},
        {"imagej": True, "truncate": True},
        {"ome": True, "metadata": {"axes": "TYX"}},
    ],
    ids=str,
)
def test_planes_loop_in_order(file, options):
    planes = noise(5, 20, 30)
    tifffile.imwrite(file, planes, **options)
    np.testing.assert_array_equal(replayed(TiffReplay(file), 12), planes[np.arange(12) % 5])


@pytest.mark.parametrize("cache_bytes", [0, 1 << 30])
def test_many_small_pages_loop_in_order(file, monkeypatch, cache_bytes):
    monkeypatch.setattr("napari_chucky._sources.tiff.CACHE_BYTES", cache_bytes)
    tifffile.imwrite(file, planes := noise(500, 20, 30))
    np.testing.assert_array_equal(replayed(TiffReplay(file), 1700), planes[np.arange(1700) % 500])


def test_planes_saved_one_by_one_are_a_time_series(file):
    planes = noise(4, 20, 30, dtype="float32")
    for plane in planes:
        tifffile.imwrite(file, plane, append=True)
    assert list(axes_of(file)) == ["t", "y", "x"]
    np.testing.assert_array_equal(replayed(TiffReplay(file)), planes)


def test_an_odd_plane_among_those_saved_one_by_one_is_noticed(file):
    for n in range(12):
        tifffile.imwrite(file, noise(10 if n == 4 else 20, 30), append=True)
    with pytest.raises(ValueError, match="series differ"):
        TiffReplay(file)


def test_a_file_that_has_grown_is_read_afresh(file):
    tifffile.imwrite(file, noise(5, 20, 30), compression="zlib")
    source = TiffReplay(file)
    tifffile.imwrite(file, planes := noise(6, 20, 30)[::-1])
    np.testing.assert_array_equal(replayed(source, 6), planes)


def test_an_ome_file_keeps_its_pixels_calibration_and_channel_names(file, tmp_path):
    stack = noise(2, 3, 2, 20, 30)
    metadata = {
        "axes": "TZCYX",
        "PhysicalSizeX": 110,
        "PhysicalSizeXUnit": "nm",
        "PhysicalSizeY": 0.12,
        "PhysicalSizeZ": 0.5,
        "TimeIncrement": 30,
        "Channel": {"Name": ["DAPI", "β-actin"]},
    }
    tifffile.imwrite(file, stack, ome=True, metadata=metadata)
    with Recorder(file, tmp_path / "out.zarr") as recorder:
        recorder.wait()
    root = zarr.open_group(tmp_path / "out.zarr", mode="r")
    np.testing.assert_array_equal(root["0"][:], stack.swapaxes(1, 2))
    image = root.attrs["ome"]["multiscales"][0]
    assert image["datasets"][0]["coordinateTransformations"][0]["scale"] == [30, 1, 0.5, 0.12, 110]
    units = [axis.get("unit") for axis in image["axes"]]
    assert units == ["second", None, "micrometer", "micrometer", "nanometer"]
    assert [c["label"] for c in root.attrs["ome"]["omero"]["channels"]] == ["DAPI", "β-actin"]


def test_time_becomes_the_slowest_axis(file):
    stack = noise(2, 5, 20, 30)
    tifffile.imwrite(file, stack, ome=True, metadata={"axes": "CTYX"})
    np.testing.assert_array_equal(
        replayed(TiffReplay(file)), stack.swapaxes(0, 1).reshape(-1, 20, 30)
    )


def test_an_imagej_file_keeps_its_calibration(file):
    metadata = {"axes": "TZYX", "unit": "micron", "spacing": 2, "finterval": 0.25}
    tifffile.imwrite(file, noise(2, 5, 20, 30), imagej=True, resolution=(4, 8), metadata=metadata)
    assert {name: (axis.scale, axis.unit) for name, axis in axes_of(file).items()} == {
        "t": (0.25, "second"),
        "z": (2, "micrometer"),
        "y": (0.125, "micrometer"),
        "x": (0.25, "micrometer"),
    }


def test_imagej_labels_name_the_channels(file):
    metadata = {"axes": "CYX", "Labels": ["DNA", "ER"]}
    tifffile.imwrite(file, noise(2, 20, 30), imagej=True, metadata=metadata)
    assert axes_of(file)["c"].labels == ("DNA", "ER")


@pytest.mark.parametrize(("per_inch", "scale"), [(72, None), (300, None), (50800, 0.5)])
def test_a_printing_resolution_is_not_a_pixel_size(file, per_inch, scale):
    tifffile.imwrite(file, noise(20, 30), resolution=(per_inch, per_inch), resolutionunit="inch")
    assert axes_of(file)["x"].scale == scale


def test_an_unknown_unit_is_left_out_with_a_warning(file, caplog):
    tifffile.imwrite(file, noise(20, 30), imagej=True, resolution=(2, 2), metadata={"unit": "ell"})
    assert (axes_of(file)["x"].scale, axes_of(file)["x"].unit) == (0.5, None)
    assert "'ell'" in caplog.text


@pytest.mark.parametrize("planar", [False, True])
def test_colour_becomes_channels(file, tmp_path, planar):
    movie = noise(2, 3, 20, 30, dtype="uint8")
    saved = movie if planar else np.moveaxis(movie, 1, -1)
    tifffile.imwrite(file, saved, photometric="rgb", planarconfig=1 + planar)
    with Recorder(file, tmp_path / "out.zarr") as recorder:
        recorder.wait()
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "out.zarr/0")[:], movie)


@pytest.mark.parametrize(("photometric", "first"), [("rgb", "red"), ("separated", None)])
def test_only_rgb_channels_are_named_as_such(file, photometric, first):
    tifffile.imwrite(file, noise(20, 30, 4, dtype="uint8"), photometric=photometric)
    assert (axes_of(file)["c"].labels or [None])[0] == first


def test_series_that_differ_must_be_chosen(file):
    with tifffile.TiffWriter(file) as tiff:
        tiff.write(noise(8, 8))
        tiff.write(noise(20, 30))
    with pytest.raises(ValueError, match=r"1 \(20×30 uint16\).*--series"):
        TiffReplay(file)
    np.testing.assert_array_equal(replayed(TiffReplay(file, series=1))[0], noise(20, 30))


@pytest.mark.parametrize("kept", [0, 0.3, 0.8])
@pytest.mark.parametrize(
    "options",
    [{}, {"imagej": True}, {"compression": "zlib"}, {"ome": True}, {"metadata": None}],
    ids=str,
)
def test_a_file_that_was_cut_short_is_refused(file, options, kept):
    tifffile.imwrite(file, noise(6, 40, 50), **options)
    whole = file.read_bytes()
    file.write_bytes(whole[: int(kept * len(whole))])
    with pytest.raises(ValueError, match=r"Cannot replay .*complete TIFF"):
        TiffReplay(file)


def test_a_file_cut_inside_its_ome_xml_is_not_taken_for_a_plain_stack(file):
    tifffile.imwrite(file, noise(2, 3, 40, 50), ome=True, metadata={"axes": "TCYX"})
    file.write_bytes(file.read_bytes()[:-50])
    with pytest.raises(ValueError, match="inside its description"):
        TiffReplay(file)


def test_a_missing_file_is_named(file):
    with pytest.raises(FileNotFoundError, match="zelle ä"):
        TiffReplay(file)


def test_a_recording_never_deletes_the_file_that_it_replays(tmp_path):
    with Recorder("demo", tmp_path / "out.zarr", frames=1) as recorder:
        recorder.wait()
    tifffile.imwrite(inside := tmp_path / "out.zarr" / "in.tif", noise(20, 30))
    with pytest.raises(ValueError, match="would change the input"):
        Recorder(inside, tmp_path / "out.zarr", overwrite=True).start()
    assert inside.exists()


def test_a_name_may_begin_with_a_tilde(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tifffile.imwrite(tmp_path / "~old.tif", pixels := noise(20, 30))
    with Recorder("~old.tif", "~old.zarr") as recorder:
        recorder.wait()
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "~old.zarr/0")[0], pixels)
