"""Time a TIFF stack to an OME-Zarr pyramid, beside ome-zarr-py and ngff-zarr.

    pip install --group bench
    python benchmarks/convert.py [--image cells.tif] [--folder /fast/disk]

All three write OME-Zarr 0.5 with the same chunks, three levels and Blosc Zstandard. The peers map
the TIFF into a Dask array, and use their quickest method that averages. Each run is a new process,
timed after a warm-up until its bytes are synced, and its last frame is read back. Linux and macOS.
"""

import argparse
import os
import shutil
import tempfile
from itertools import product
from pathlib import Path
from statistics import median
from time import perf_counter

import contenders
import numpy as np
import tifffile
from measuring import in_new_process

FRAME, CHUNK, LEVELS, GOAL = (2048, 2048), (1, 512, 512), 3, 2.0


def chucky(source, store):
    from napari_chucky import Settings, convert

    chunks = dict(zip("tyx", CHUNK, strict=True))
    convert(source, store, Settings(chunks=chunks, levels=LEVELS, backend="cpu"))


def mapped(source):
    import dask.array

    return dask.array.from_array(tifffile.memmap(source, mode="r"), (1, *FRAME), name=False)


def blosc():
    from zarr.codecs import BloscCodec

    return [BloscCodec(cname="zstd", clevel=1, shuffle="shuffle")]


def ome_zarr_py(source, store):
    import zarr
    from ome_zarr.writer import write_image

    write_image(
        mapped(source),
        zarr.open_group(store, mode="w"),
        scale_factors=[2**level for level in range(1, LEVELS)],
        method="local_mean",
        axes="tyx",
        storage_options={"chunks": CHUNK, "compressors": blosc()},
    )


def ngff_zarr(source, store):
    import ngff_zarr as peer

    pyramid = peer.to_multiscales(
        peer.to_ngff_image(mapped(source), dims=list("tyx")),
        scale_factors=[2**level for level in range(1, LEVELS)],
        method=peer.Methods.DASK_BIN_SHRINK,
        chunks=CHUNK,
    )
    peer.to_ngff_zarr(str(store), pyramid, version="0.5", compressors=blosc())


CONVERTERS = {"napari-chucky": chucky, "ome-zarr-py": ome_zarr_py, "ngff-zarr": ngff_zarr}


def run(name, folder):
    """Seconds, and the bytes stored."""
    import zarr

    store = folder / "out.zarr"
    CONVERTERS[name](folder / "warm.tif", store)
    shutil.rmtree(store)
    os.sync()
    start = perf_counter()
    CONVERTERS[name](folder / "in.tif", store)
    os.sync()
    seconds = perf_counter() - start

    root = zarr.open_group(store, mode="r")
    levels = root.attrs["ome"]["multiscales"][0]["datasets"]
    assert root[levels[-1]["path"]].shape[-1] == FRAME[-1] >> LEVELS - 1
    last = tifffile.memmap(folder / "in.tif", mode="r")[-1]
    np.testing.assert_array_equal(root[levels[0]["path"]][-1], last)
    stored = contenders.stored_bytes(store)
    shutil.rmtree(store)
    return seconds, stored


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--image", help="a TIFF; by default the demo camera")
    parser.add_argument("--folder", help="where to write; by default the temporary folder")
    parser.add_argument("--frames", type=int, default=48)
    parser.add_argument("--runs", type=int, default=1)
    options = parser.parse_args()
    results = {name: [] for name in CONVERTERS}
    with tempfile.TemporaryDirectory(dir=options.folder) as name:
        folder, frames = Path(name), contenders.make_frames(FRAME, options.image)
        stack = frames[np.arange(options.frames) % len(frames)]
        tifffile.imwrite(folder / "warm.tif", stack[:2], photometric="minisblack")
        tifffile.imwrite(folder / "in.tif", stack, photometric="minisblack")
        for _, name in product(range(options.runs), CONVERTERS):
            results[name].append(in_new_process(run, name, folder))
    rates = {name: stack.nbytes / median(s for s, _ in runs) for name, runs in results.items()}
    print("converter       MB/s  MB stored")
    for name, rate in rates.items():
        print(f"{name:14}{rate / 1e6:6.0f}{results[name][0][1] / 1e6:11.0f}")
    ours, peer = rates.pop("napari-chucky"), max(rates, key=rates.get)
    print(f"{ours / rates[peer]:.2f}× the faster peer, {peer}. The goal is {GOAL:.0f}×.")


if __name__ == "__main__":
    main()
