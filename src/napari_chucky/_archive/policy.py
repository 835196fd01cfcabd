"""The sizes and thresholds that decide how data is cut and classed."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict, dataclass

COARSE_BYTES = 64 << 10
FINE_BYTES = 4 << 10
SUB_MIN_FILE = 1 << 20
NEVER = (1 << 63) - 1
"""As `sub_min_file`: no file is this large, so there are only coarse chunks."""

Progress = Callable[[int, int], None]
"""Takes the bytes done and the bytes in all."""


def unwatched(done: int, total: int) -> None:
    """The `Progress` that shows nothing."""


def describe_sub_min_file(size: int) -> str:
    if size == NEVER:
        return "never"
    return f"{size} ({size >> 20} MiB)" if size and not size % (1 << 20) else str(size)


@dataclass(frozen=True)
class Tally:
    """Bytes of a file, or of several. The last three leave constant runs out."""

    size: int = 0
    constant: int = 0
    coarse: int = 0
    fine: int = 0
    reference: int = 0

    def __add__(self, other: Tally) -> Tally:
        return Tally(*map(sum, zip(vars(self).values(), vars(other).values(), strict=True)))

    def share(self, count: int) -> float:
        return count / (self.size - self.constant) if count else 0.0

    @property
    def shares(self) -> dict[str, float]:
        return {name: self.share(getattr(self, name)) for name in ("coarse", "fine", "reference")}


@dataclass(frozen=True)
class Thresholds:
    referenced: float = 0.95
    rearranged: float = 0.25
    shifted: float = 0.5

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if not 0 <= value <= 1:
                raise ValueError(
                    f"--{name}-threshold is {value:g}. Give a share from 0 to 1, like 0.9."
                )

    def classify(self, tally: Tally) -> str:
        if tally.share(tally.reference) >= self.referenced:
            return "referenced"
        if tally.share(tally.fine - tally.coarse) >= self.rearranged:
            return "embedded-rearranged"
        if tally.share(tally.coarse) >= self.shifted:
            return "embedded-shifted"
        return "new"
