"""Reading recordings, finished or not."""

from napari_chucky._unwritable_home import preload_cupy

preload_cupy()  # before any module here imports zarr-python
