import numpy as np
import pytest
import xarray as xr
from oracles import read

from napari_chucky import Settings, convert


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("out.zarr", {}),
        ("out.zarr", {"settings": Settings(codec="zstd", chunks={"time": 3, "lon": 16})}),
        ("out.zarr", {"optimize": 0}),
        ("out.nc", {}),
    ],
)
def test_xarray_opens_the_result_as_the_source(weather, name, options):
    xr.testing.assert_identical(xr.load_dataset(convert("in.nc", name, **options).path), weather)


def test_the_classic_format_and_the_way_back(weather):
    weather.to_netcdf("classic.nc", format="NETCDF3_64BIT")
    convert(convert("classic.nc", "out.zarr").path, "back.nc")
    for name in ("out.zarr", "back.nc"):
        xr.testing.assert_identical(xr.load_dataset(name), xr.load_dataset("classic.nc"))


@pytest.mark.parametrize("name", ["out.zarr", "out.nc"])
def test_groups_and_empty_variables_are_kept(name):
    inner = xr.Dataset({"v": (("x", "k"), np.ones((3, 2))), "none": ("e", np.zeros(0))})
    root = xr.Dataset(coords={"x": [1, 2, 3]}, attrs={"a": "b"})
    xr.DataTree.from_dict({"/": root, "/g/h": inner.assign_attrs(n=1)}).to_netcdf("in.nc")
    with xr.open_datatree(convert("in.nc", name).path) as out, xr.open_datatree("in.nc") as source:
        xr.testing.assert_identical(out, source)


def test_one_variable_becomes_an_image(weather):
    convert("in.nc", "out.ome.zarr", dataset="packed")
    np.testing.assert_array_equal(read("out.ome.zarr"), weather.packed)
