"""Refuse what cannot be converted, before anything is written."""

from __future__ import annotations

import logging
from dataclasses import fields
from pathlib import Path

from napari_chucky._convert.data import Image, Tree
from napari_chucky._convert.guards import damaged
from napari_chucky._convert.job import Meter
from napari_chucky._convert.sperr import Sperr
from napari_chucky._store.formats import get_format
from napari_chucky._store.opening import StoredExport, read_store
from napari_chucky._store.table_check import table_damage
from napari_chucky._store.verify import verify
from napari_chucky._writer.arguments import checked_dtype
from napari_chucky._writer.checks import count
from napari_chucky._writer.settings import Settings

log = logging.getLogger("napari_chucky")

_OF_THE_WRITER = ("downsample", "chunk_bytes", "chunk_proportions", "max_error")


def checked_format(
    output: Path,
    settings: Settings,
    sperr: Sperr | None,
    optimize: int | None,
    scheduler: str | None,
) -> str:
    kind = get_format(output)
    if kind is None or kind == "BigTIFF":  # The size of an OME-TIFF decides on BigTIFF.
        raise ValueError(
            f"The name {output.name!r} does not say which format to write. "
            "End it in .ome.zarr, .zarr, .h5, .nc or .ome.tif."
        )
    if sperr is not None and not isinstance(sperr, Sperr):
        raise TypeError(f"sperr must be text like 'pwe=2', or a Sperr, not {sperr!r}.")
    if optimize is not None:
        count("The optimization level", optimize, 0, 2)
        if kind != "Zarr":
            raise ValueError(
                "-O sizes the chunks of Zarr. End the output in .zarr, or leave it out."
            )
        _refuse(
            settings,
            f"-O{optimize}",
            {"chunks", "chunks_per_shard", "chunk_bytes", "chunk_proportions"},
        )
    if kind == "OME-TIFF" and (sperr or scheduler):
        raise ValueError(
            "OME-TIFF takes neither SPERR nor a scheduler. Write .zarr or .h5 for those."
        )
    if kind != "Zarr":
        taken = {"codec", "level"} | (set() if kind == "OME-TIFF" else {"chunks", "order"})
        _refuse(settings, kind, {field.name for field in fields(Settings)} - taken)
        if settings.codec not in ("none", Settings.codec):
            raise ValueError(f"{kind} is written with deflate. Leave out codec, or set it to none.")
    if sperr is not None:
        _refuse(
            settings, "SPERR", {"codec", "level", "shuffle", "chunks_per_shard", *_OF_THE_WRITER}
        )
        if (settings.levels or 1) > 1:
            raise ValueError("A SPERR archive holds full resolution only. Leave out levels.")
        if kind == "Zarr":
            from napari_chucky._convert.zarr_codecs import check_sperr_in_zarr

            check_sperr_in_zarr()
    return kind


def _refuse(settings: Settings, what: str, names: set[str]) -> None:
    default = Settings()
    if given := sorted(n for n in names if getattr(settings, n) != getattr(default, n)):
        raise ValueError(f"The setting {given[0]} does not go with {what}. Leave it out.")


def check_input(found: Image | Tree, kind: str, settings: Settings, meter: Meter) -> None:
    if isinstance(found, Tree):
        names = {name for variable in found.variables for name in variable.dimensions}
        _refuse(
            settings, "a file of variables, unless --dataset picks one", {"order", *_OF_THE_WRITER}
        )
        if (settings.levels or 1) > 1:
            raise ValueError("Only an image has levels. Pick one variable with --dataset.")
    else:
        names = set(found.names)
        checked_dtype(found.dtype)
        if kind == "netCDF":
            raise ValueError("Only netCDF variables are written as netCDF. For an image, use .h5.")
        own = {axis.name for axis in found.axes if axis.kind != "position"}
        if settings.order is not None and not own <= set(settings.order) <= names:
            raise ValueError(f"order must list all of {', '.join(found.names)}.")
    if unknown := {*settings.chunks, *settings.chunks_per_shard} - names:
        raise ValueError(
            f"There is no axis {min(unknown)!r}. The axes are {', '.join(sorted(names))}."
        )
    if isinstance(found, Image) and found.store:
        _check_store(found.store, meter)
    if (
        kind == "OME-TIFF"
        and isinstance(found, Image)
        and found.table
        and not found.table.is_blank()
    ):
        dropped = found.table.progress().dropped
        zeros = f", so {dropped:,} dropped frames become plain zeros" if dropped else ""
        log.warning("OME-TIFF leaves out the per-frame table%s. Zarr and HDF5 keep it.", zeros)


def _check_store(path: Path, meter: Meter) -> None:
    """A recording's pixels are checked as they are read. An export's lost files read as zeros."""
    stored = read_store(path, every_image=True)
    if isinstance(stored, StoredExport):
        damage = verify(path, lambda share: meter.show("Verifying the input", share)).damage
    else:
        damage = list(table_damage(path, stored.progress))
    if damage:
        raise damaged(path, damage[0].file, damage[0].reason)
    if not stored.progress.complete:
        frames = stored.progress.frames
        log.warning("%s was never closed. Converting its %d saved frames.", path, frames)
