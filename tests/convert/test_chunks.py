"""Chunks that `convert` decodes or encodes by itself, against each format's own library."""

from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile
import zarr
from numcodecs import Blosc, Zlib
from oracles import camera, noise, read

from napari_chucky import Axis, Settings, Writer, convert

SHAPE, CHUNKS = (5, 150, 170), (2, 128, 128)


@pytest.fixture(params=[1 << 30, 1 << 10], ids=["blocks on threads", "chunks on threads"])
def _threads(request, monkeypatch):
    monkeypatch.setattr("napari_chucky._convert.blocks.usable_cores", lambda: 3)
    monkeypatch.setattr("napari_chucky._convert.blocks.BLOCK_BYTES", 1 << 16)
    monkeypatch.setattr("napari_chucky._convert.blocks.DECODING_BYTES", request.param)


def pixels_of(source):
    with h5py.File(convert(source, "out.h5", overwrite=True).path) as file:
        return file["data"][...]


@pytest.mark.usefixtures("_threads")
@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("dtype", ["u1", "<u2", ">i2", "<f4", ">f8", "bool"])
def test_deflated_hdf5_with_unwritten_and_unfiltered_chunks(dtype, shuffle):
    with h5py.File("in.h5", "w") as file:
        array = file.create_dataset(
            "a", SHAPE, dtype, chunks=CHUNKS, compression="gzip", shuffle=shuffle, fillvalue=1
        )
        array[:3] = noise((3, *SHAPE[1:]), np.dtype(dtype).name)
        array.id.write_direct_chunk((4, 0, 0), np.zeros(CHUNKS, dtype).tobytes(), 0b11)
    with h5py.File("in.h5") as file:
        np.testing.assert_array_equal(pixels_of("in.h5"), file["a"])


def test_a_damaged_hdf5_chunk_is_refused():
    with h5py.File("in.h5", "w") as file:
        array = file.create_dataset("a", data=camera(SHAPE), chunks=CHUNKS, compression="gzip")
        offset = array.id.get_chunk_info(1).byte_offset
    with Path("in.h5").open("r+b") as file:
        file.seek(offset + 100)
        file.write(b"damage")
    with pytest.raises(ValueError, match="damaged"):
        pixels_of("in.h5")


@pytest.mark.usefixtures("_threads")
@pytest.mark.parametrize(
    "options",
    [
        {"dtype": ">u2", "compressors": Blosc(), "fill_value": 7},
        {"dtype": "f4", "compressors": Zlib(), "fill_value": np.nan, "order": "F"},
        {"dtype": "u2", "fill_value": None, "chunk_key_encoding": {"name": "v2", "separator": "/"}},
    ],
)
def test_zarr_version_2_with_unwritten_chunks(options):
    array = zarr.create_array("in.zarr", shape=SHAPE, chunks=CHUNKS, zarr_format=2, **options)
    array[:3] = camera((3, *SHAPE[1:]))
    np.testing.assert_array_equal(pixels_of("in.zarr"), array[...])


@pytest.mark.usefixtures("_threads")
@pytest.mark.parametrize("codec", ["none", "zstd", "blosc-lz4"])
def test_a_recording_with_blank_shards_and_another_stored_order(codec):
    axes = [Axis("t"), Axis("z", 3), Axis("c", 2), Axis("y", 40), Axis("x", 50)]
    chunks, shards = {"t": 1, "z": 2, "c": 2, "y": 16, "x": 32}, {"t": 1, "y": 2}
    settings = Settings(codec=codec, chunks=chunks, chunks_per_shard=shards)
    with Writer("in.zarr", axes, "uint16", settings) as writer:
        writer.append(camera((4, 40, 50)))
        writer.skip(8)
        writer.append(noise((3, 40, 50)))
        writer.flush()
        np.testing.assert_array_equal(pixels_of("in.zarr"), read("in.zarr"))
    np.testing.assert_array_equal(pixels_of("in.zarr"), read("in.zarr"))


def test_only_damage_at_full_resolution_stops_a_conversion():
    with Writer("in.zarr", settings=Settings(levels=2)) as writer:
        writer.append(frame := camera((40, 50)))
    Path("in.zarr/1/c/0/0/0").unlink()
    np.testing.assert_array_equal(pixels_of("in.zarr"), [frame])
    with Path("in.zarr/0/c/0/0/0").open("r+b") as shard:
        shard.seek(100)
        shard.write(b"damage")
    with pytest.raises(ValueError, match="damaged at 0/c/0/0/0: the checksum does not match"):
        pixels_of("in.zarr")


@pytest.mark.parametrize("settings", [Settings(), Settings(level=6), Settings(codec="none")])
def test_tiff_pages_of_several_strips(settings):
    tifffile.imwrite("in.tif", pixels := camera((5, 701, 403)))
    with tifffile.TiffFile(convert("in.tif", "out.tif", settings).path) as tiff:
        assert len(tiff.pages[0].dataoffsets) == (1 if settings.codec == "none" else 3)
        np.testing.assert_array_equal(tiff.asarray(), pixels)
