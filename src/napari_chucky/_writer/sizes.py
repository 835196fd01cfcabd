"""Arithmetic and wording for sizes."""

from __future__ import annotations

from collections.abc import Iterable
from math import isqrt

PAGE_BYTES = 4096  # unbuffered writes start and end on multiples of this


def ceil_div(n: int, d: int) -> int:
    return -(-n // d)


def round_up(n: int, step: int) -> int:
    return ceil_div(n, step) * step


def divisors(n: int) -> list[int]:
    small = [d for d in range(1, isqrt(n) + 1) if n % d == 0]
    return sorted({*small, *(n // d for d in small)})


def format_bytes(n: float) -> str:
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if n < 999.5:
            return f"{n:.3g} {unit}"
        n /= 1000
    return f"{n:.3g} PB"


def format_shape(shape: Iterable[int | None]) -> str:
    return "×".join("…" if n is None else str(n) for n in shape) or "a single value"
