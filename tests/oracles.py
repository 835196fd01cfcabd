"""Readers and reference results that share no code with the writer."""

import json
import warnings
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import tensorstore
import zarr

DTYPES = [
    *("uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64"),
    *("float16", "float32", "float64"),
]


def with_zarr(path, node=0):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Numcodecs codecs")
        return zarr.open_array(Path(path) / str(node), mode="r")[...]


def with_tensorstore(path, node=0):
    spec = {"driver": "zarr3", "kvstore": {"driver": "file", "path": str(Path(path) / str(node))}}
    return tensorstore.open(spec, read=True).result().read().result()


def read(path, node=0):
    """An array of the store, on which zarr-python and tensorstore must agree bit for bit."""
    pixels = with_zarr(path, node)
    if "numcodecs.lz4" not in (Path(path) / str(node) / "zarr.json").read_text():
        assert with_tensorstore(path, node).tobytes() == pixels.tobytes()
    return pixels


def attributes(path):
    return json.loads((Path(path) / "zarr.json").read_text())["attributes"]


def validate(path):
    """Both OME-Zarr validators accept the store. One has no model of a series, only its images."""
    pytest.importorskip("yaozarrs").validate_zarr_store(path)
    models, ome = pytest.importorskip("ome_zarr_models"), attributes(path)["ome"]
    series = attributes(path / "OME")["ome"]["series"] if "bioformats2raw.layout" in ome else [""]
    for image in series:
        model = models.open_ome_zarr(zarr.open_group(path / image, mode="r"), version="0.5")
        assert type(model).__name__ == ("HCS" if "plate" in ome else "Image")


def noise(shape, dtype="uint16", seed=0):
    """Values over the whole range of the type."""
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind == "f":
        return (rng.standard_normal(shape) * 1000).astype(dtype)
    if dtype.kind == "b":
        return rng.integers(0, 2, shape).astype(dtype)
    limits = np.iinfo(dtype)
    return rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def camera(shape, seed=0):
    """Compressible uint16 frames: shot noise on a gradient."""
    light = 100 + np.linspace(0, 400, shape[-1])
    return np.random.default_rng(seed).poisson(light, shape).astype("uint16")


def halve(pixels, axes, reducer="mean", present=None):
    """The next level and which of its samples exist. Only `present` samples count."""
    present = np.broadcast_to(True if present is None else present, pixels.shape)
    shape = [-(-n // 2) if i in axes else n for i, n in enumerate(pixels.shape)]
    padding = [(0, n % 2 * (i in axes)) for i, n in enumerate(pixels.shape)]
    steps = [
        [slice(0, None, 2), slice(1, None, 2)] if i in axes else [slice(None)]
        for i in range(pixels.ndim)
    ]
    samples, real = (
        np.stack([np.pad(whole, padding)[corner].ravel() for corner in product(*steps)], axis=1)
        for whole in (pixels, present)
    )
    counts, out = real.sum(axis=1), np.zeros(len(samples), pixels.dtype)
    for count in set(counts.tolist()) - {0}:
        rows = counts == count
        out[rows] = _reduce(samples[rows][real[rows]].reshape(-1, count), reducer)
    return out.reshape(shape), (counts > 0).reshape(shape)


def _reduce(windows, reducer):
    count = windows.shape[1]
    if reducer in ("min", "max"):
        return getattr(windows, reducer)(axis=1)
    if reducer != "mean":
        place = {
            "median": count // 2,
            "max_suppressed": max(count - 2, 0),
            "min_suppressed": min(1, count - 1),
        }
        return np.sort(windows, axis=1)[:, place[reducer]]
    if windows.dtype.kind == "f":
        with np.errstate(invalid="ignore", over="ignore"):
            means, scaled = ((windows.astype(float) / n).mean(axis=1) * n for n in (1, 64))
        return np.where(np.isfinite(means), means, scaled)  # where only the sum overflowed
    total = windows.astype(object).sum(axis=1) + 0  # Python's integers never overflow
    quotient, rest = total // count, total % count
    return quotient + (2 * rest + quotient % 2 > count)


def assert_same(actual, expected):
    """Exactly equal, except that a float64 mean may differ with the order of its sum."""
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if actual.dtype == np.float64:
        np.testing.assert_allclose(actual, expected, rtol=1e-13, atol=1e-11)
    else:
        np.testing.assert_array_equal(actual, expected)
