"""The middle of the pipeline: sends each batch to be encoded, and reduced into the next tier."""

from __future__ import annotations

from enum import Enum, auto
from typing import Generic, TypeVar

import numpy as np

from napari_chucky._writer.backends.base import Backend
from napari_chucky._writer.batch import Batch
from napari_chucky._writer.layout import Layout
from napari_chucky._writer.pieces import Router
from napari_chucky._writer.pyramid import MISSING, window_table
from napari_chucky._writer.sizes import ceil_div
from napari_chucky._writer.store import Store

B = TypeVar("B")


class Occasion(Enum):
    FULL = auto()
    """The batch has all its frames."""
    COMMIT = auto()
    """More frames will come, but those so far must reach the disk."""
    CLOSE = auto()
    """No more frames will come."""


class Cascade(Generic[B]):
    """Belongs to one thread."""

    def __init__(
        self, layout: Layout, backend: Backend[B], store: Store, starts: list[int]
    ) -> None:
        """`starts` are the frames that each tier already has."""
        self._tiers, self._backend, self._store = layout.tiers, backend, store
        self._routers = {t.index: Router(t, layout.stored_order) for t in layout.stored_tiers}
        self._filling: dict[int, Batch[B]] = {}
        self.frames = list(starts)
        """How many frames of each tier have been sent on."""

    def advance(self, batch: Batch[B], filled: int, occasion: Occasion) -> None:
        """Do all that the first `filled` frames allow. Only a commit leaves the batch open."""
        tier = batch.tier
        # Reducing first lets the next tier's encoding find its pixels ready.
        full = self._reduce(batch, filled, occasion) if tier.index + 1 < len(self._tiers) else None
        if tier.level is not None:
            self._encode(batch, filled, occasion)
        self.frames[tier.index] = batch.first + filled
        if occasion is not Occasion.COMMIT:
            self._backend.release(batch.buffer)
        if full is not None:
            self.advance(full, full.filled, Occasion.FULL)

    def advance_coarser(self, occasion: Occasion) -> None:
        """Bring the partly filled batches of the other tiers up to a commit or the close."""
        for index in range(1, len(self._tiers)):
            if (batch := self._filling.get(index)) is not None:
                self.advance(batch, batch.filled, occasion)

    def _reduce(self, batch: Batch[B], filled: int, occasion: Occasion) -> Batch[B] | None:
        """Fill the next tier from the complete windows. Returns a batch that this filled."""
        tier, coarser = batch.tier, self._tiers[batch.tier.index + 1]
        outer = slice(tier.split, tier.frame_axis)
        table = window_table((batch.rows, *tier.shape[outer][1:]), coarser.halved[outer])
        ready = len(table)
        if filled < batch.capacity:
            needed = table[:, 0] if occasion is Occasion.CLOSE else table.max(axis=1)
            ready = int(np.count_nonzero(needed < filled))
        windows = table[batch.reduced : ready]
        batch.reduced = ready
        exists = (windows != MISSING) & (windows < filled) & batch.present[windows]
        windows = np.where(exists, windows, MISSING)

        full, done = None, 0
        while done < len(windows):
            if full is not None:
                self.advance(full, full.filled, Occasion.FULL)
                full = None
            if (target := self._filling.get(coarser.index)) is None:
                target = Batch(coarser, self._backend.take(coarser), self.frames[coarser.index])
                self._filling[coarser.index] = target
            count = min(len(windows) - done, target.capacity - target.filled)
            self._backend.reduce(
                batch.buffer, windows[done : done + count], target.buffer, target.filled
            )
            target.present[target.filled :][:count] = exists[done : done + count].any(axis=1)
            target.filled += count
            done += count
            if target.filled == target.capacity:
                full = self._filling.pop(coarser.index)
        return full

    def _encode(self, batch: Batch[B], filled: int, occasion: Occasion) -> None:
        """Encode the pieces that have become whole, and for a commit a copy of those begun."""
        tier, router = batch.tier, self._routers[batch.tier.index]
        piece_frames = tier.piece_rows * tier.row_frames
        before, batch.encoded = batch.encoded, filled
        rows = np.arange(before // piece_frames, ceil_div(filled, piece_frames))
        if not len(rows):
            return
        has_frames = np.logical_or.reduceat(batch.present[:filled], rows * piece_frames)
        # The store must hear of pieces in order, so each stretch of like rows goes on its own.
        for stretch in np.split(rows, np.flatnonzero(has_frames[1:] != has_frames[:-1]) + 1):
            first, last = stretch[:, None] * piece_frames + router.tile_frames
            due = (first < filled) & (last >= before)
            unfinished = (last >= filled) & (occasion is Occasion.COMMIT)
            for final in (True, False):
                runs = list(router.runs(batch.first, filled, stretch, due & (unfinished != final)))
                if runs and has_frames[stretch[0] - rows[0]]:
                    pieces = [run.pieces for run in runs]
                    results = self._backend.encode(batch.buffer, filled, pieces)
                    for run, packed in zip(runs, results, strict=True):
                        self._store.add(tier, run, packed, final)
                elif final:
                    for run in runs:
                        self._store.add(tier, run, None)
