"""Look through an array before SPERR does, since SPERR crashes on what it does not expect."""

from __future__ import annotations

import logging
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_chucky._convert.blocks import blocks
from napari_chucky._convert.boxes import even
from napari_chucky._convert.data import Box, Tree, Variable
from napari_chucky._convert.job import Job
from napari_chucky._convert.quality import LARGE, Quality, is_missing
from napari_chucky._convert.read_netcdf import FILLS, PACKING
from napari_chucky._convert.sperr import Sperr
from napari_chucky._writer.sizes import format_shape

log = logging.getLogger("napari_chucky")

CHUNK_ITEMS = 1 << 21
DEPTH = 32
FINEST = 2.0**-42  # of the largest magnitude: the codecs count steps in 53 bits
WHOLE_LIMIT = 2.0**52
_HOLDS = ("no missing values", "NaN", "magnitudes of 1e35 and over")


@dataclass(frozen=True)
class Lossy:
    """How to compress one array."""

    sperr: Sperr
    """With the missing-value mode settled."""
    blank: float | None
    """The value that marks what is missing, if anything is."""
    low: float
    high: float

    @property
    def magnitude(self) -> float:
        return max(abs(self.low), abs(self.high))

    def tolerance(self, bound: float, dtype: np.dtype[Any]) -> float:
        """What to ask of SPERR, so that `bound` holds once its result is rounded to `dtype`."""
        step = 2 * float(np.finfo(dtype).eps) * (self.magnitude + bound)
        return max(bound / 2, bound - step)

    def check(self, name: str, quality: Quality) -> None:
        if quality.misplaced:
            raise RuntimeError(
                f"At {self.sperr}, missing values of {name} do not "
                "come back in their places. Use pwe, a higher quality, or an HDF5 output."
            )
        if self.sperr.mode == "pwe" and quality.max_error > self.sperr.quality:
            raise RuntimeError(
                f"SPERR left an error of {quality.max_error:g} in {name}, over the bound of "
                f"{self.sperr.quality:g}. Use a larger bound, or convert without SPERR."
            )


def lossy_variables(tree: Tree, most_axes: int = 32) -> dict[str, Variable]:
    """Fields of real numbers, unpacked. Coordinates, counts, flags and text stay exact."""
    found = {}
    for variable in tree.variables:
        packed = variable.attributes.keys() & PACKING
        field = (variable.dtype.kind == "f" or packed) and not variable.coordinate
        if not field or sum(n > 1 for n in variable.shape) < 2 or not variable.nbytes:
            continue
        if len(variable.shape) > most_axes:
            log.warning("%s stays exact: the SPERR filter takes %d axes.", variable.path, most_axes)
            continue
        fills = np.array([v for key in FILLS for v in np.ravel(variable.attributes.get(key, []))])
        # A fill value such as -9999 would come back as -9998.7, so it becomes NaN.
        ordinary = not is_missing(fills).all()
        found[variable.path] = (variable.unpacked if packed or ordinary else None) or variable
    if not found:
        raise ValueError(
            "No variable is a field of real numbers with two axes or more, so SPERR has nothing "
            "to compress. Name one of whole numbers with --dataset, or convert without SPERR."
        )
    return found


def surveyed(job: Job, variable: Variable) -> tuple[Variable, Lossy]:
    """The plan for `variable`, and its values with one mark for all that are missing."""
    sperr, name = job.sperr, variable.path
    assert sperr is not None
    if variable.dtype.kind not in "uif" or sum(n > 1 for n in variable.shape) < 2:
        raise ValueError(
            f"SPERR takes numbers along two axes or more, and {name} is "
            f"{format_shape(variable.shape)} {variable.dtype}. Convert it without SPERR."
        )
    job.meter.begin(f"Surveying {name}", variable.nbytes)
    low, high, nan, large = math.inf, -math.inf, False, list[float]()
    for _, values in blocks(variable, [1] * len(variable.shape)):
        job.meter.add(values.nbytes)
        if (missing := is_missing(values)).any():
            marks, values = values[missing], values[~missing]
            nan |= bool(np.isnan(marks).any())
            large = np.unique([*large, *np.unique(marks[~np.isnan(marks)])[-2:]])[-2:].tolist()
        if values.size:
            low, high = min(low, float(values.min())), max(high, float(values.max()))
    if nan and large:
        raise ValueError(
            f"{name} holds both NaN and magnitudes of 1e35 and over (such as {large[0]:g}), and no "
            "missing-value mode covers both. Replace one with the other, or convert without SPERR."
        )
    mode = 1 if nan else 2 if large else 0
    if mode and sperr.missing not in (None, mode):
        raise ValueError(
            f"Missing-value mode {sperr.missing} is for {_HOLDS[sperr.missing or 0]}, but {name} "
            f"holds {_HOLDS[mode]}. Use mode {mode}, or leave the mode out."
        )
    blank = math.nan if nan else large[0] if large else None
    if len(large) > 1:
        declared = float(np.ravel(variable.attributes.get("_FillValue", 0))[0])
        blank = declared if abs(declared) >= LARGE else large[0]
        log.warning("%s marks missing values in several ways. All become %g.", name, blank)
        variable = _marked(variable, blank)
    low, high = (low, high) if low <= high else (0.0, 0.0)
    lossy = Lossy(replace(sperr, missing=mode or sperr.missing or 0), blank, low, high)
    bound = sperr.quality if sperr.mode == "pwe" else math.inf
    if variable.dtype.kind != "f":  # whole numbers pass through float64
        bound = min(bound, WHOLE_LIMIT * FINEST)
    if bound < lossy.magnitude * FINEST:
        raise ValueError(
            f"{name} reaches {lossy.magnitude:g}, so SPERR cannot hold it to "
            f"{sperr}. Use a larger bound, or convert without SPERR."
        )
    return variable, lossy


def _marked(variable: Variable, blank: float) -> Variable:
    def read(box: Box) -> NDArray[Any]:
        values = variable.read(box)
        return np.where(is_missing(values), values.dtype.type(blank), values)

    return replace(variable, read=read)


def lossy_chunks(variable: Variable, items: int = CHUNK_ITEMS) -> tuple[int, ...]:
    """Bricks of the picture and one more axis, or tiles where there is no other."""
    shape, chunks = variable.shape, [1] * len(variable.shape)
    wide = [i for i, n in enumerate(shape) if n > 1]
    plane = [i for i in variable.plane if i in wide]
    y, x = plane if len(plane) == 2 else wide[-2:]
    for i in [i for i in wide if i not in (y, x) and i not in variable.thin][-1:]:
        deepest = max(min(DEPTH, round(items ** (1 / 3))), items // (shape[y] * shape[x]))
        chunks[i] = even(shape[i], deepest)
    area = items // math.prod(chunks)
    chunks[x] = max(2, even(shape[x], max(math.isqrt(area), area // shape[y])))
    chunks[y] = max(2, even(shape[y], area // chunks[x]))
    return tuple(chunks)


def check_lossy_chunks(chunks: tuple[int, ...]) -> None:
    if sum(n > 1 for n in chunks) not in (2, 3):
        raise ValueError(
            f"SPERR takes chunks that span two or three axes, not {format_shape(chunks)}. "
            "Set the others to 1, or leave the chunks to be planned."
        )
