"""When to commit. Pure: the caller gives the time."""

from __future__ import annotations

from napari_chucky._writer.layout import COMMIT_SECONDS
from napari_chucky._writer.sizes import round_up
from napari_chucky._writer.tiers import Tier

FIRST_COMMIT_SECONDS = 0.5  # so that a preview has something to show
MARGIN_SECONDS = 0.05


class CommitTimer:
    """Commits at least every `COMMIT_SECONDS`, and at a *seam* if one comes in time.

    At a seam no batch or chunk of the full resolution is partly filled. Anywhere else a commit
    must write padded copies of the unfinished chunks, which can be most of a fast recording's work.
    """

    def __init__(self, tier: Tier, now: float, frames: int) -> None:
        deep = [axis for axis in range(tier.split + 1) if tier.chunks[axis] > 1]
        self._axis = axis = min(deep, default=tier.split)
        self._tier, self._rows = tier, tier.chunks[axis]
        if axis == tier.split:
            self._rows = max(self._rows, tier.batch_rows)
        self.restart(now, frames)
        self._wanted = now + FIRST_COMMIT_SECONDS

    def restart(self, now: float, frames: int) -> None:
        """A commit of that many frames has begun."""
        self._since, self.frames = now, frames
        self._wanted = self._due = now + COMMIT_SECONDS

    def is_due(self, now: float, frames: int) -> bool:
        if frames <= self.frames:
            return False
        seconds = (now - self._since) / (frames - self.frames) * (self._seam(frames + 1) - frames)
        next_is_late = now + 1.5 * seconds + MARGIN_SECONDS > self._due
        if self._seam(frames) == frames:
            return next_is_late or now >= self._wanted
        return next_is_late and now >= self._wanted

    def _seam(self, frames: int) -> int:
        """The first at or after that many frames."""
        step = self._tier.step_frames(self._axis)
        span = step * self._tier.shape[self._axis]
        return frames - frames % span + min(round_up(frames % span, self._rows * step), span)
