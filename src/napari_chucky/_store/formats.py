"""How a file or a folder shows what it is."""

from napari_chucky._writer.sinks.places import Place, is_taken

FORMAT_BY_SUFFIX = {
    ".zarr": "Zarr",
    **dict.fromkeys([".h5", ".hdf5", ".hdf"], "HDF5"),
    **dict.fromkeys([".nc", ".nc4"], "netCDF"),
    **dict.fromkeys([".tif", ".tiff"], "OME-TIFF"),
    **dict.fromkeys([".btf", ".tf2", ".tf8"], "BigTIFF"),
}
TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
ZARR_DOCUMENTS = ("zarr.json", ".zgroup", ".zarray")

# In place of a recording's attribute, so that no writer takes an export for one to resume.
EXPORT_ATTRIBUTE = "napari_chucky_export"


def get_format(path: Place) -> str | None:
    """Return the format that the suffix of `path` names, if it names one."""
    return FORMAT_BY_SUFFIX.get(path.suffix.lower())


def check_recording_name(path: Place, *, resume: bool = False) -> None:
    """Refuse to create a Zarr store under another format's suffix. An existing one may resume."""
    if get_format(path) not in (None, "Zarr") and not (resume and is_taken(path)):
        raise ValueError(
            f"A recording is OME-Zarr, not {path.suffix}. End {path.name!r} in .ome.zarr instead, "
            "and afterwards change the format with `napari-chucky convert`."
        )
