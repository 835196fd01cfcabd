"""How far decoded values lie from their source."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

LARGE = 1e35


def is_missing(values: NDArray[Any]) -> NDArray[np.bool_]:
    if values.dtype.kind != "f":
        return np.zeros(values.shape, bool)
    large = values.dtype.type(LARGE if values.dtype.itemsize > 2 else np.inf)
    missing: NDArray[np.bool_] = ~(np.abs(values) < large)
    return missing


def as_type(values: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Decoded floats as the nearest values of the source's type."""
    if values.dtype.kind == "f" and dtype.kind in "iu":
        limits = np.iinfo(dtype)
        values = np.clip(np.rint(values), limits.min, limits.max)
    return values.astype(dtype, copy=False)


@dataclass(frozen=True)
class Quality:
    """Of one array, leaving out its missing values."""

    max_error: float = 0.0
    squared_error: float = 0.0
    values: int = 0
    missing: int = 0
    misplaced: int = 0
    """Values that were missing on one side only, or were another missing value."""
    low: float = math.inf
    high: float = -math.inf

    @classmethod
    def of(cls, source: NDArray[Any], decoded: NDArray[Any]) -> Quality:
        gone, gone_after = is_missing(source), is_missing(decoded)
        same = (source == decoded) | (np.isnan(source) & np.isnan(decoded))
        present = ~(gone | gone_after)
        kept = source[present].astype(float)
        errors = np.abs(kept - decoded[present])
        return cls(
            max_error=float(errors.max(initial=0)),
            squared_error=float(np.square(errors).sum()),
            values=len(kept),
            missing=int(np.count_nonzero(gone)),
            misplaced=int(np.count_nonzero(~present & ~same)),
            low=float(kept.min(initial=math.inf)),
            high=float(kept.max(initial=-math.inf)),
        )

    def __add__(self, other: Quality) -> Quality:
        return Quality(
            max(self.max_error, other.max_error),
            self.squared_error + other.squared_error,
            self.values + other.values,
            self.missing + other.missing,
            self.misplaced + other.misplaced,
            min(self.low, other.low),
            max(self.high, other.high),
        )

    @property
    def psnr(self) -> float:
        """In decibels, against the range of the source. Infinite if nothing changed."""
        if not self.squared_error:
            return math.inf
        peak = self.high - self.low or abs(self.high) or 1.0
        return 20 * math.log10(peak) - 10 * math.log10(self.squared_error / self.values)
