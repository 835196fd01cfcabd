"""What a conversion reports."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from napari_chucky._convert.quality import Quality
from napari_chucky._writer.sizes import format_bytes


@dataclass(frozen=True)
class Conversion:
    """What `convert` returns."""

    path: Path
    format: str
    bytes_in: int
    """Of the values, before any compression."""
    bytes_out: int
    """Of all the output's files, coarser levels included."""
    files: int
    largest_file_bytes: int
    seconds: float
    lossy: Mapping[str, Quality]
    """The errors in each array that SPERR compressed, measured by decoding it."""
    rounded_within: int = 0
    """The setting `max_error`, whose effect is bounded and not measured."""

    @property
    def ratio(self) -> float:
        return self.bytes_in / max(self.bytes_out, 1)

    @property
    def max_error(self) -> float:
        return max(
            (quality.max_error for quality in self.lossy.values()), default=self.rounded_within
        )

    @property
    def psnr(self) -> float:
        """The lowest of any array, in decibels. Infinite if exact, and NaN if not measured."""
        if self.rounded_within:
            return math.nan
        return min((quality.psnr for quality in self.lossy.values()), default=math.inf)

    def as_dict(self) -> dict[str, Any]:
        """Plain values for JSON, in which a PSNR that is not finite is null."""

        def errors(of: Conversion | Quality) -> dict[str, Any]:
            return {"max_error": of.max_error, "psnr": of.psnr if of.psnr < math.inf else None}

        lossy = {name: errors(q) | {"missing": q.missing} for name, q in self.lossy.items()}
        return (
            vars(self)
            | errors(self)
            | {"path": str(self.path), "ratio": self.ratio, "lossy": lossy}
        )

    def rows(self) -> dict[str, str]:
        """For people."""
        rows = {
            "in:": format_bytes(self.bytes_in),
            "out:": format_bytes(self.bytes_out),
            "ratio:": f"{self.ratio:.2f}×",
            "time:": f"{self.seconds:.2f} s",
        }
        if self.files > 1:
            rows["files:"] = f"{self.files:,}, the largest {self.largest_file_bytes:,} bytes"
        if self.rounded_within:
            rows["rounded:"] = f"to within {self.rounded_within}"
        if self.lossy:
            rows |= {"largest error:": f"{self.max_error:.6g}", "PSNR:": f"{self.psnr:.1f} dB"}
        for name, quality in self.lossy.items() if 1 < len(self.lossy) <= 12 else ():
            rows[f"in {name}:"] = f"error {quality.max_error:.6g}, PSNR {quality.psnr:.1f} dB"
        return rows
