import sys
from contextlib import contextmanager
from pathlib import Path

import h5py
import hdf5plugin
import numpy as np
import pytest
import xarray as xr
import zarr
from oracles import camera

from napari_chucky import Settings, Sperr, convert
from napari_chucky._convert import conversion, workers
from napari_chucky._convert.lossy import Lossy
from napari_chucky._convert.sperr import decode_cd_value, encode_cd_value

OLD_PYTHON = sys.version_info < (3, 12)
NEEDS_312 = pytest.mark.skipif(OLD_PYTHON, reason="SPERR in Zarr needs Python 3.12")
CHUNKS = Settings(chunks={"t": 2, "y": 32, "x": 32})


@pytest.fixture(params=["out.h5", pytest.param("out.zarr", marks=NEEDS_312)])
def out(request, monkeypatch):
    """Starting processes for each case would take most of the time, so these use threads."""

    @contextmanager
    def threads(waiting, processes):
        with workers.local_workers(waiting, processes=False) as pool:
            yield pool

    monkeypatch.setattr(conversion, "local_workers", threads)
    return request.param


def export(values, out, sperr, settings=CHUNKS):
    """The report, and the values as a stock reader decodes them."""
    with h5py.File("in.h5", "w") as file:
        file["a"] = values
    result = convert("in.h5", out, settings, sperr=sperr)
    if out == "out.zarr":
        return result, zarr.open_array("out.zarr/0")[...]
    with h5py.File(out) as file:
        return result, file["data"][...]


def field(dtype="float32"):
    return (np.random.default_rng(0).standard_normal((5, 50, 70)).cumsum(2) + 300).astype(dtype)


@pytest.mark.parametrize(
    ("dtype", "bound"),
    [("uint16", 2), ("int32", 2.7), ("float16", 1), ("float32", 1e-4), ("float64", 0.05)],
)
def test_the_bound_holds_and_the_report_is_true(out, dtype, bound):
    values = field(dtype)
    result, decoded = export(values, out, f"pwe={bound}")
    errors = np.abs(decoded.astype(float) - values)
    assert 0 < errors.max() <= result.max_error <= bound
    assert result.max_error == pytest.approx(errors.max(), rel=0.25)
    psnr = 20 * np.log10(np.ptp(values.astype(float)) / np.sqrt(np.mean(errors**2)))
    assert result.psnr == pytest.approx(psnr, abs=0.5)
    back = zarr.open_array(convert(out, "back.zarr").path / "0")[...]
    assert back.dtype == dtype
    assert np.abs(back.astype(float) - values).max() <= bound


def test_a_rate_and_a_psnr_are_met(out):
    values = camera((8, 128, 128))
    assert 6 < export(values, out, "bpp=2", None)[0].ratio < 8.1
    assert convert("in.h5", out, sperr="psnr=50", overwrite=True).psnr > 49.5


@pytest.mark.parametrize("sperr", ["pwe=0.01", "psnr=60", "bpp=12"])
@pytest.mark.parametrize("blank", [np.nan, 9.96921e36, -np.inf])
def test_missing_values_come_back_in_their_places(out, blank, sperr):
    values = field()
    values[np.random.default_rng(1).random(values.shape) < 0.2] = blank
    values[:2, :32, :32] = blank  # all of a chunk
    result, decoded = export(values, out, sperr)
    missing = ~(np.abs(values) < 1e35)
    np.testing.assert_array_equal(decoded[missing], values[missing])
    assert np.abs(decoded[~missing] - values[~missing]).max() == pytest.approx(result.max_error)
    assert result.max_error <= (0.01 if sperr == "pwe=0.01" else 0.5)


def test_nothing_but_missing_values(out):
    assert np.isnan(export(np.full((3, 40, 40), np.nan), out, "pwe=1")[1]).all()


@pytest.mark.parametrize("out", ["out.h5"], indirect=True)
def test_the_swap_is_on_and_helps(out):
    values = np.outer(np.sin(np.arange(70) / 9), np.cos(np.arange(110) / 7))
    swapped = export(values, out, "pwe=1e-4", None)[0]
    plain = convert("in.h5", "plain.h5", sperr=Sperr("pwe", 1e-4, swap=False))
    assert swapped.bytes_out < plain.bytes_out


def test_five_axes(out):
    values = camera((2, 3, 4, 20, 30))
    assert np.abs(export(values, out, "pwe=3", None)[1] - values.astype(float)).max() <= 3


@pytest.mark.parametrize(
    ("blanks", "mode", "message"),
    [
        ([np.nan], 0, "holds NaN. Use mode 1"),
        ([np.nan], 2, "holds NaN. Use mode 1"),
        ([1e35], 0, "Use mode 2"),
        ([np.inf], 1, "Use mode 2"),
        ([np.nan, 1e36], None, "holds both"),
        ([1e30], None, "cannot hold it"),
    ],
)
def test_data_that_does_not_fit_is_refused(out, blanks, mode, message):
    values = field()
    values[-1, -1, : len(blanks)] = blanks
    with pytest.raises(ValueError, match=message):
        export(values, out, Sperr("pwe", 0.1, missing=mode))
    assert not Path(out).exists()


def test_a_bound_that_does_not_hold_is_a_failure(out, monkeypatch):
    monkeypatch.setattr(Lossy, "tolerance", lambda self, bound, dtype: 3 * bound)
    with pytest.raises(RuntimeError, match=r"over the bound of 0\.1"):
        export(field(), out, "pwe=0.1")
    assert not Path(out).exists()


def test_netcdf_keeps_all_but_its_fields_exact(weather, out):
    result = convert("in.nc", out, sperr="pwe=0.05")
    decoded = xr.load_dataset(out, engine="zarr" if out == "out.zarr" else "h5netcdf")
    assert set(result.lossy) == {"air", "sea", "packed"}
    xr.testing.assert_allclose(decoded, weather, rtol=0, atol=0.05)
    xr.testing.assert_identical(decoded.drop_vars(result.lossy), weather.drop_vars(result.lossy))


def test_worker_processes_write_filter_32028():
    values = field()
    _, decoded = export(values, "out.h5", Sperr("psnr", 80, swap=False))
    np.testing.assert_allclose(decoded, values, atol=0.1)
    with h5py.File("out.h5") as file:
        number, _, parameters, _ = file["data"].id.get_create_plist().get_filter(0)
    assert (number, decode_cd_value(parameters[1])) == (32028, ("psnr", 80, False))


@pytest.mark.skipif(not OLD_PYTHON, reason="only Python 3.11 lacks the codecs")
def test_sperr_in_zarr_says_what_it_needs(stack):
    with pytest.raises(RuntimeError, match=r"needs Python 3\.12"):
        convert("in.ome.tif", "out.zarr", sperr="pwe=2")


@pytest.mark.parametrize("quality", [0.001, 0.7, 1, 3.3, 63.9])
def test_filter_parameters_agree_with_hdf5plugin(quality):
    names = {"bpp": "rate", "psnr": "peak_signal_to_noise_ratio", "pwe": "absolute"}
    for mode, name in names.items():
        value = encode_cd_value(mode, quality, swap=True)
        assert value == hdf5plugin.Sperr(**{name: quality}, swap=True).filter_options[0]
        assert decode_cd_value(value) == (mode, pytest.approx(quality, rel=2e-5, abs=1e-5), True)
