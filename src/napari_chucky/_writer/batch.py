"""A run of consecutive frames of one tier, in a buffer of the back end."""

from __future__ import annotations

from typing import Generic, TypeVar

import numpy as np

from napari_chucky._writer.frame_table import Column, blank_column
from napari_chucky._writer.tiers import Tier

B = TypeVar("B")


class Batch(Generic[B]):
    """One thread fills it while another works on it. They meet only at `filled`, which the
    first raises after a frame is whole, so that neither needs a lock."""

    def __init__(self, tier: Tier, buffer: B, first: int) -> None:
        self.tier, self.buffer, self.first = tier, buffer, first
        rows_left = tier.shape[tier.split] - tier.frame_position(first)[tier.split]
        self.rows = min(tier.batch_rows, rows_left)
        self.capacity = self.rows * tier.row_frames
        self.filled = 0
        self.present = np.ones(self.capacity, bool)
        """False for frames that were skipped or dropped."""
        self.columns: dict[str, Column] = {}
        # The working thread's progress: frames of this tier, and `reduced` of the next.
        self.seen = self.encoded = self.reduced = 0

    def column(self, name: str) -> Column:
        if name not in self.columns:
            self.columns[name] = blank_column(name, self.capacity)
        return self.columns[name]
