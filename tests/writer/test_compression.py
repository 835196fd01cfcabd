import ctypes
import sys
import threading
from pathlib import Path

import numcodecs
import numpy as np
import pytest
import zarr
from oracles import camera

from napari_chucky import Axis, Settings, Writer
from napari_chucky._writer.backends.cpu import compress


def stored(path, frames, **settings):
    axes = [Axis("t"), *map(Axis, "yx", frames.shape[1:])]
    chosen = Settings(backend="cpu", levels=1, **settings)
    with Writer(path, axes, frames.dtype, chosen, overwrite=True) as writer:
        writer.append(frames)
    np.testing.assert_array_equal(zarr.open_array(path / "0", mode="r")[:], frames)
    return writer.stats.bytes_out


@pytest.mark.parametrize("parameter", [compress.LITERAL_MODE, compress.MAX_BLOCK_SIZE])
def test_the_experimental_zstandard_parameters_take_effect(path, monkeypatch, parameter):
    # Noise whose brightness changes from frame to frame, so that each wants its own table.
    rng, real = np.random.default_rng(0), compress._fast
    frames = np.stack([rng.integers(0, 8, (128, 128), np.uint8) + 8 * i for i in range(8)])
    tuned = stored(path, frames, chunks={"t": 8})
    monkeypatch.setattr(
        compress, "_fast", lambda *sizes: tuple(p for p in real(*sizes) if p[0] != parameter)
    )
    assert tuned < 0.95 * stored(path, frames, chunks={"t": 8})


@pytest.mark.filterwarnings("ignore:Numcodecs codecs")
@pytest.mark.parametrize("codec", ["lz4", "blosc-lz4"])
@pytest.mark.parametrize("level", [1, 2, 5])
def test_lz4_does_as_well_where_it_exports_no_function(path, monkeypatch, codec, level):
    frames = camera((2, 150, 200)).repeat(2, axis=1)
    direct = stored(path, frames, codec=codec, level=level)
    monkeypatch.setattr(ctypes, "CDLL", lambda _: None)
    monkeypatch.setattr(compress, "lz4_function", compress.cache(compress.lz4_function.__wrapped__))
    assert stored(path, frames, codec=codec, level=level) == pytest.approx(direct, rel=0.02)
    assert direct < frames.nbytes


@pytest.mark.parametrize("compressor", ["lz4", "zstd"])
@pytest.mark.parametrize("picture", ["camera", "ramp", "doubled"])
def test_chunks_are_about_as_small_as_bloscs_own(path, backend, compressor, picture):
    frame = {
        "camera": camera((512, 512)),
        "ramp": np.add.outer(np.arange(512), 3 * np.arange(512)).astype("uint16"),
        "doubled": camera((256, 512)).repeat(2, axis=0),
    }[picture]
    with Writer(path, settings=Settings(codec=f"blosc-{compressor}", backend=backend)) as writer:
        writer.append(frame)
    theirs = len(numcodecs.Blosc(compressor, 1, numcodecs.Blosc.SHUFFLE).encode(frame))
    assert writer.stats.bytes_out < 1.05 * theirs + 0.03 * frame.nbytes


@pytest.mark.parametrize("codec", ["blosc-zstd", "blosc-lz4", "none"])
def test_a_run_of_chunks_is_encoded_without_returning_to_python(path, codec):
    if codec == "blosc-lz4" and sys.platform == "win32":
        pytest.skip("LZ4 exports no C function on Windows")
    # Each return takes the GIL, which costs 5 ms while another thread is busy.
    calls = []
    threading.setprofile(lambda frame, event, _: calls.append(frame.f_code.co_filename))
    try:
        stored(path, camera((1, 1024, 1024)), codec=codec, chunks={"y": 32, "x": 32})
    finally:
        threading.setprofile(None)
    in_encoder = [name for name in calls if Path(name).parent == Path(compress.__file__).parent]
    assert 0 < len(in_encoder) < 32 * 32  # fewer than there are chunks
