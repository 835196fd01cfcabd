"""Checks of single values, whose errors name the value and what was expected."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral
from typing import TypeVar

T = TypeVar("T")


def count(what: str, value: object, least: int = 1, most: int | None = None) -> int:
    """Return `value` as a plain int within its limits."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{what} must be a whole number, not {value!r}.")
    number = int(value)
    if number < least or (most is not None and number > most):
        limits = f"at least {least}" if most is None else f"from {least} to {most}"
        raise ValueError(f"{what} must be {limits}, not {number}.")
    return number


def one_of(what: str, value: T, choices: Sequence[T]) -> T:
    if value not in choices:
        raise ValueError(f"{what} must be one of {', '.join(map(str, choices))}, not {value!r}.")
    return value
