"""Tell what a path holds from its bytes, whatever its name, and open it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from napari_chucky._convert.data import Image, Tree
from napari_chucky._convert.guards import InputError, reading
from napari_chucky._convert.naming import renamed
from napari_chucky._convert.read_folder import open_folder
from napari_chucky._convert.read_hdf5 import count_declared_bytes, is_netcdf, open_hdf5
from napari_chucky._convert.read_netcdf import image_in, open_tree
from napari_chucky._convert.read_tiff import open_tiff
from napari_chucky._limits import check_declared_bytes
from napari_chucky._store.formats import TIFF_SIGNATURES, ZARR_DOCUMENTS
from napari_chucky._writer import chunking
from napari_chucky._writer.axes import Axis

_HDF5 = b"\x89HDF\r\n\x1a\n"
_HDF5_OFFSETS = (0, 512, 1024, 2048, 4096)  # MATLAB puts a header of its own first


def _frame_rank(image: Image) -> int:
    return len(image.axes) - chunking.frame_axis(image.axes)


@dataclass(frozen=True)
class Input:
    """Small and picklable, so that a cluster's workers can open the same thing."""

    path: Path
    dataset: str | None = None
    series: int | None = None
    axes: tuple[Axis, ...] | None = None
    as_image: bool = False
    """Whether a tree of variables will not do."""

    @contextmanager
    def open(self) -> Iterator[Image | Tree]:
        with self._open() as found:
            files = found.files if isinstance(found, Image) else ()
            check_declared_bytes(self.path, found.nbytes, files)
            if isinstance(found, Tree):
                self._refuse("series", "variables, not numbered images")
                if not (self.as_image or self.dataset or self.axes):
                    yield found
                    return
                found = image_in(self.path, found, self.dataset)
            if self.axes is not None:
                before, found = _frame_rank(found), renamed(found, self.axes)
                if found.table and _frame_rank(found) != before:
                    raise InputError("A recording's frames are its y and x. Keep those in place.")
            # The writer holds whole frames, and takes all that follows y or x for a frame.
            frame = found.axes[chunking.frame_axis(found.axes) :]
            deep = sum(axis.kind != "channel" for axis in frame) > 2
            yield found.ordered() if deep and not found.table else found

    def _open(self) -> AbstractContextManager[Image | Tree]:
        path = self.path
        if not path.exists():
            raise FileNotFoundError(f"{path} does not exist. Check the path.")
        if path.is_dir():
            return self._open_folder()
        with reading(path):
            if not path.is_file():
                raise InputError(f"{path} is not a regular file. Save it to one first.")
            with path.open("rb") as file:
                head = file.read(_HDF5_OFFSETS[-1] + len(_HDF5))
        if head.startswith(TIFF_SIGNATURES):
            self._refuse("dataset", "TIFF images")
            return open_tiff(path, self.series)
        if head.startswith((b"CDF\x01", b"CDF\x02")):
            return open_tree(path, "scipy")
        if head.startswith(b"CDF\x05"):
            raise InputError(f"{path} is in the CDF-5 format. Rewrite it first: nccopy -k nc4")
        if any(head.startswith(_HDF5, offset) for offset in _HDF5_OFFSETS):
            if is_netcdf(path):
                # xarray loads the coordinates as it opens the file.
                check_declared_bytes(path, count_declared_bytes(path))
                return open_tree(path, "h5netcdf")
            self._refuse("series", "named datasets")
            return open_hdf5(path, self.dataset)
        if path.name in ZARR_DOCUMENTS:
            raise InputError(f"{path} is part of a Zarr store. Give the store's top folder.")
        problem = f"is in an unknown format (it begins {head[:8]!r})" if head else "is empty"
        raise InputError(
            f"{path} {problem}. Give TIFF, HDF5 or netCDF, a Zarr store or a folder of TIFFs."
        )

    def _open_folder(self) -> AbstractContextManager[Image | Tree]:
        if any((self.path / marker).is_file() for marker in ZARR_DOCUMENTS):
            from napari_chucky._convert.read_zarr import open_zarr

            image = open_zarr(self.path, self.dataset, self.series)
            return open_tree(self.path, "zarr") if image is None else nullcontext(image)
        self._refuse("dataset", "TIFF images")
        return open_folder(self.path, self.series)

    def _refuse(self, option: str, holds: str) -> None:
        if getattr(self, option) is not None:
            other = "series" if option == "dataset" else "dataset"
            raise InputError(f"{self.path} holds {holds}. Choose with --{other}, not --{option}.")
