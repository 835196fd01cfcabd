import numpy as np
import pytest
import tifffile
import xarray as xr
from oracles import camera


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def stack():
    """The pixels of `in.ome.tif`."""
    pixels = camera((5, 3, 2, 40, 56))
    metadata = {
        "axes": "TZCYX",
        "PhysicalSizeX": 0.25,
        "PhysicalSizeY": 0.25,
        "PhysicalSizeZ": 1.5,
        "TimeIncrement": 5,
        "Channel": {"Name": ["DAPI <&>", "GFP µ"]},
    }
    tifffile.imwrite("in.ome.tif", pixels, metadata=metadata, photometric="minisblack")
    return pixels


@pytest.fixture
def weather():
    """What `in.nc` holds, with every kind of variable that netCDF files have."""
    rng, dims = np.random.default_rng(0), ("time", "lat", "lon")
    field = (280 + rng.standard_normal((4, 30, 44)).cumsum(axis=2)).astype("float32")
    sea = np.where(rng.random((30, 44)) < 0.3, np.nan, field)
    data = xr.Dataset(
        {
            "air": (dims, field, {"units": "K", "valid_range": [0.0, 400.0]}),
            "sea": (dims, sea),
            "packed": (dims, sea),
            "land": (dims[1:], np.isnan(sea[0])),
            "count": ("time", np.arange(4, dtype="int16")),
            "station": ("time", ["a", "Zürich", "", "d"]),
            "crs": ((), np.int32(4326), {"name": "WGS 84"}),
        },
        coords={
            "time": np.arange("2020-01-01", "2020-01-05", dtype="M8[D]").astype("M8[ns]"),
            "lat": np.linspace(-10, 10, 30),
            "lon": np.linspace(0, 43, 44),
            "area": (dims[1:], rng.random((30, 44))),
        },
        attrs={"title": "Wetter ☔", "version": 3},
    )
    data.air.encoding = {"chunksizes": (2, 15, 22)}
    data.sea.encoding = {"_FillValue": -9999.0}
    data.packed.encoding = {
        "dtype": "int16",
        "scale_factor": np.float32(0.01),
        "add_offset": np.float32(280),
        "_FillValue": -32768,
    }
    data.to_netcdf("in.nc", engine="netcdf4")
    return xr.load_dataset("in.nc", engine="netcdf4")
