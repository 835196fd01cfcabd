"""Offline work on finished data: between TIFF, HDF5, netCDF and Zarr, and out to IPFS."""

from napari_chucky._unwritable_home import preload_cupy

preload_cupy()  # before any module here imports zarr-python
