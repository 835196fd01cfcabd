"""What a user may ask of SPERR, and the one number in which HDF5's filter takes it."""

from __future__ import annotations

import math
import re
from dataclasses import KW_ONLY, dataclass
from numbers import Real

from napari_chucky._writer.checks import count, one_of

FILTER = 32028
MODES = ("bpp", "psnr", "pwe")
"""The filter numbers them from 1."""
MAX_PSNR = 250  # well past float32; far above it the encoder never returns

# From the top: the swap, a spare bit, two for the mode, a sign, and 11.16 fixed point.
_SWAP, _SPARE, _MODE_SHIFT, _SIGN, _ONE = 1 << 31, 1 << 30, 28, 1 << 27, 1 << 16


@dataclass(frozen=True)
class Sperr:
    """Lossy compression: `bpp` bits a pixel, a `psnr` in decibels, or `pwe`, the largest error.

    `missing` is 0 for no missing values, 1 for NaN, or 2 for magnitudes of 1e35 and over. By
    default it is picked from the data. `swap` is the rank-order swap of HDF5's filter.
    """

    mode: str
    quality: float
    _: KW_ONLY
    missing: int | None = None
    swap: bool = True

    def __post_init__(self) -> None:
        encode_cd_value(one_of("SPERR's mode", self.mode, MODES), self.quality)
        if self.mode == "psnr" and self.quality > MAX_PSNR:
            raise ValueError(f"psnr must be at most {MAX_PSNR}. For more, convert without SPERR.")
        if self.missing is not None:
            count("The missing-value mode", self.missing, 0, 2)

    def __str__(self) -> str:
        return f"{self.mode}={self.quality:g}"

    @classmethod
    def parse(cls, text: str, *, missing: int | None = None, swap: bool = True) -> Sperr:
        """From text like `pwe=2`."""
        match = re.fullmatch(
            r"\s*(bpp|psnr|pwe)\s*=\s*([-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?)\s*", text.lower()
        )
        if not match:
            raise ValueError(f"Cannot read {text!r}. Write it like pwe=0.5, psnr=80 or bpp=2.")
        return cls(match[1], float(match[2]), missing=missing, swap=swap)


def encode_cd_value(mode: str | int, quality: float, swap: bool = False) -> int:
    """`mode` is a name, or the filter's number for it."""
    name = {str(n): known for n, known in enumerate(MODES, 1)}.get(str(mode), str(mode).lower())
    if name not in MODES:
        raise ValueError(f"The mode must be 1 (bpp), 2 (psnr) or 3 (pwe), not {mode!r}.")
    if isinstance(quality, bool) or not isinstance(quality, Real):
        raise TypeError(f"{name} must be a number, not {quality!r}.")
    least, most = {"bpp": (1 / _ONE, 64), "psnr": (1 / _ONE, 2047), "pwe": (1e-300, 1e300)}[name]
    if not least <= float(quality) < most:
        raise ValueError(f"{name} must be at least {least:.2g} and below {most:g}, not {quality}.")
    if name == "pwe":  # a logarithm, rounded towards the tighter bound
        steps = math.floor(math.log2(quality) * _ONE)
        number = abs(steps) | (_SIGN if steps < 0 else 0)
    else:
        number = math.floor(float(quality) * _ONE + 0.5)
    return number | (MODES.index(name) + 1) << _MODE_SHIFT | (_SWAP if swap else 0)


def decode_cd_value(value: int) -> tuple[str, float, bool]:
    """The mode, the quality and the swap."""
    count("A filter parameter", value, 0, (1 << 32) - 1)
    mode, number = value >> _MODE_SHIFT & 3, (value & _SIGN - 1) / _ONE
    number = -number if value & _SIGN else number
    sensible = {0: False, 1: 0 < number <= 64, 2: number > 0, 3: abs(number) < 1000}[mode]
    if value & _SPARE or not sensible:
        raise ValueError(
            f"{value} is not a parameter of filter {FILTER}. "
            "In a file's list of them, it is the second."
        )
    return MODES[mode - 1], 2**number if mode == 3 else number, bool(value & _SWAP)
