from pathlib import Path

import numpy as np
import pytest
import tifffile
import xarray as xr
import zarr
from oracles import camera, halve, noise, read
from yaozarrs import validate_zarr_store

from napari_chucky import convert
from napari_chucky._convert import sizing


def chunk_sizes(array):
    return [file.stat().st_size for file in Path(array, "c").rglob("*") if file.is_file()]


@pytest.mark.parametrize("source", ["in.tif", "in.nc"])
def test_o2_has_larger_and_fewer_blocks_and_none_too_large(source):
    pixels = camera((6, 600, 700))
    tifffile.imwrite("in.tif", pixels)
    xr.Dataset({"0": (("t", "y", "x"), pixels)}).to_netcdf("in.nc")
    one, two = (convert(source, f"{level}.zarr", optimize=level) for level in (1, 2))
    assert one.largest_file_bytes <= 1 << 18 < two.largest_file_bytes <= 1 << 20
    assert len(chunk_sizes("2.zarr/0")) < len(chunk_sizes("1.zarr/0")) / 4
    for result in (one, two):
        assert zarr.open_array(result.path / "0").shards is None
        np.testing.assert_array_equal(read(result.path), pixels)


def test_the_worst_chunk_counts_even_if_no_sample_finds_it(monkeypatch):
    monkeypatch.setattr(sizing, "SAMPLES", 1)
    pixels = np.zeros((24, 512, 512), "uint16")
    pixels[1:4] = noise((3, 512, 512))
    tifffile.imwrite("in.tif", pixels)
    assert convert("in.tif", "out.zarr", optimize=2).largest_file_bytes <= 1 << 20
    np.testing.assert_array_equal(read("out.zarr"), pixels)


def test_o1_leaves_room_for_noise_that_does_not_compress():
    tifffile.imwrite("in.tif", noise((2, 512, 512), "uint8"))
    assert convert("in.tif", "out.zarr", optimize=1).largest_file_bytes <= 1 << 18


def test_o0_keeps_the_chunks_and_the_export_is_ome_zarr():
    pixels = camera((5, 40, 50))
    zarr.create_array("in.zarr", data=pixels, chunks=(2, 16, 32), shards=(4, 32, 64))
    out = convert("in.zarr", "out.zarr", optimize=0).path
    assert zarr.open_array(out / "0").chunks == (2, 16, 32)
    assert len(chunk_sizes(out / "0")) == 3 * 3 * 2
    np.testing.assert_array_equal(read(out, 1), halve(pixels, (1, 2))[0])
    validate_zarr_store(str(out))
    np.testing.assert_array_equal(read(convert(out, "back.zarr").path), pixels)
