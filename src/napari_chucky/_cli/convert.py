"""`napari-chucky convert`: between formats, with progress and a summary."""

from __future__ import annotations

import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Annotated

import typer

import napari_chucky
from napari_chucky._cli.bar import progress_bar
from napari_chucky._cli.output import JsonFlag, say, say_json, say_rows
from napari_chucky._cli.settings_flags import with_settings_flags
from napari_chucky._cli.signals import caught_signals
from napari_chucky._cli.source_flags import SeriesFlag
from napari_chucky._writer.settings import Settings


@with_settings_flags
def convert(
    source: Annotated[
        str, typer.Argument(metavar="IN", help="TIFF, a folder of TIFFs, HDF5, netCDF or Zarr.")
    ],
    out: Annotated[
        str, typer.Argument(metavar="OUT", help="Ends in .ome.zarr, .zarr, .h5, .nc or .ome.tif.")
    ],
    *,
    optimize: Annotated[
        int | None,
        typer.Option(
            "-O",
            "--optimize",
            metavar="N",
            help="Unsharded, for IPFS. -O0 keeps the source's chunks, -O1 fits them in 256 KiB, "
            "and -O2 grows them to 1 MiB once compressed.",
        ),
    ] = None,
    sperr: Annotated[
        str | None,
        typer.Option(metavar="MODE=Q", help="Lossy: pwe=2 (the largest error), psnr=80 or bpp=2."),
    ] = None,
    missing: Annotated[
        int | None,
        typer.Option(
            "--missing",
            "--missing-value-mode",
            metavar="N",
            help="SPERR's missing values: 0 none, 1 NaN, 2 1e35 and over. Default: from the data.",
        ),
    ] = None,
    swap: Annotated[
        bool | None, typer.Option(help="The rank-order swap of HDF5's SPERR filter. Default: on.")
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")
    ] = None,
    dataset: Annotated[
        str | None, typer.Option(metavar="NAME", help="Which array of HDF5, netCDF or Zarr.")
    ] = None,
    series: SeriesFlag = None,
    axes: Annotated[
        str | None, typer.Option(metavar="AXIS,...", help="What the input's axes are, like z,y,x.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace OUT.")] = False,
    as_json: JsonFlag = False,
    settings: Settings | None,
) -> None:
    """Convert between TIFF, HDF5, netCDF and Zarr.

    The input is never changed, and OUT appears only once it is whole.
    """
    lossy = None
    if sperr is not None:
        lossy = napari_chucky.Sperr.parse(sperr, missing=missing, swap=swap is not False)
    elif missing is not None or swap is not None:
        raise ValueError("--missing and --swap belong to SPERR. Add --sperr, or leave them out.")
    with _progress() as show:
        result = napari_chucky.convert(
            source,
            out,
            settings,
            sperr=lossy,
            optimize=optimize,
            scheduler=scheduler,
            dataset=dataset,
            series=series,
            axes=axes,
            overwrite=overwrite,
            progress=show,
        )
    if as_json:
        say_json(result.as_dict())
    else:
        say_rows(f"Wrote {out} as {result.format}.", result.rows())


@contextmanager
def _progress() -> Iterator[Callable[[str, float], None]]:
    """A bar for each stage. A signal cancels the conversion at the next update."""
    from rich.markup import escape

    current: dict[str, Callable[[float, float], None]] = {}

    def show(stage: str, share: float) -> None:
        if signals:
            say(f"Stopped by {signal.Signals(signals[0]).name}. Nothing was written.", err=True)
            raise typer.Exit(128 + signals[0])
        if stage not in current:
            bar.close()
            current.clear()
            verb = escape("".join(filter(str.isprintable, stage)))  # it may name a variable
            current[stage] = bar.enter_context(progress_bar(verb, in_bytes=False))
        current[stage](share, 1)

    with caught_signals() as signals, ExitStack() as bar:
        yield show
