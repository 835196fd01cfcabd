"""`convert`: checks the request, and joins a reader to a writer."""

from __future__ import annotations

import errno
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from time import perf_counter

from napari_chucky._convert.data import Image, Tree
from napari_chucky._convert.inputs import Input
from napari_chucky._convert.job import Job, Meter, Report
from napari_chucky._convert.request import check_input, checked_format
from napari_chucky._convert.result import Conversion
from napari_chucky._convert.sperr import Sperr
from napari_chucky._convert.staging import check_output, file_sizes, staged
from napari_chucky._convert.workers import cluster_workers, local_workers
from napari_chucky._presets import parsed_axes
from napari_chucky._writer.arguments import checked_settings
from napari_chucky._writer.axes import Axis
from napari_chucky._writer.checks import count
from napari_chucky._writer.errors import WriteError
from napari_chucky._writer.settings import Settings
from napari_chucky._writer.sinks.claim import local_path


def convert(
    source: str | os.PathLike[str],
    target: str | os.PathLike[str],
    settings: Settings | None = None,
    *,
    sperr: Sperr | str | None = None,
    optimize: int | None = None,
    scheduler: str | None = None,
    dataset: str | None = None,
    series: int | None = None,
    axes: Sequence[Axis | str] | None = None,
    overwrite: bool = False,
    progress: Report = lambda stage, share: None,
) -> Conversion:
    """Copy TIFF, HDF5, netCDF or Zarr to the format that the suffix of `target` names.

    `sperr`, like "pwe=2", makes it lossy. `optimize` is 0, 1 or 2, and sizes chunks for IPFS.
    `scheduler` is the address of a Dask cluster. `dataset` or `series` picks one image of several,
    and `axes`, like "zyx" or "t,z=10,y,x", says what its axes are. `progress` is called with the
    stage and the share of it that is done, and may raise to cancel. `target` appears only once
    it is whole.
    """
    began, settings, output = perf_counter(), checked_settings(settings), local_path(target)
    sperr = Sperr.parse(sperr) if isinstance(sperr, str) else sperr
    kind = checked_format(output, settings, sperr, optimize, scheduler)
    folder, meter = kind == "Zarr", Meter(progress)
    if series is not None:
        count("series", series, 0)
    named = parsed_axes(axes) if axes else None
    opener = Input(local_path(source), dataset, series, named, kind == "OME-TIFF")
    check_output(output, [opener.path], folder, overwrite)
    meter.add()
    with opener.open() as found:
        check_input(found, kind, settings, meter)
        check_output(output, found.files if isinstance(found, Image) else (), folder, overwrite)
        if scheduler is not None:
            pool = cluster_workers(meter.add, scheduler)
        else:
            pool = local_workers(meter.add, processes=sperr is not None and not folder)
        if isinstance(found, Image):
            found = found.after(f"sperr {sperr}") if sperr else found
            if found.categorical and settings.reducer == Settings.reducer:
                settings = replace(settings, reducer="median")  # always one of the samples
            if found.categorical and settings.time_reducer == Settings.time_reducer:
                settings = replace(settings, time_reducer="max")
        name = re.sub(r"(?i)\.ome$", "", output.stem)
        try:
            with staged(output, folder, overwrite) as path, pool as workers:
                job = Job(opener, path, name, settings, sperr, optimize, workers, meter)
                _write(job, found, kind)
                sizes = file_sizes(path)
                meter.begin("Finishing", 1)
        except (OSError, WriteError) as error:
            cause = error.__cause__ if isinstance(error, WriteError) else error
            if not isinstance(cause, OSError) or cause.errno is None:
                raise
            full = cause.errno in (errno.ENOSPC, errno.EDQUOT)
            remedy = "Free some space" if full else "Check the folder and its drive"
            raise WriteError(
                f"Writing {output} failed: {os.strerror(cause.errno)}. {remedy}, and convert again."
            ) from error
    seconds = perf_counter() - began
    return Conversion(
        output,
        kind,
        found.nbytes,
        sum(sizes),
        len(sizes),
        max(sizes),
        seconds,
        job.qualities,
        settings.max_error or 0,
    )


def _write(job: Job, found: Image | Tree, kind: str) -> None:
    """Each writer loads libraries that the others do without."""
    if isinstance(found, Tree):
        from napari_chucky._convert import write_hdf5, write_variables

        (write_variables if kind == "Zarr" else write_hdf5).write_tree(job, found)
    else:
        from napari_chucky._convert import write_hdf5, write_tiff, write_zarr

        {"Zarr": write_zarr, "HDF5": write_hdf5, "OME-TIFF": write_tiff}[kind].write_image(
            job, found
        )
