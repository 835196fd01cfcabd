"""Builds the pipeline's parts for one layout, reports on them, and takes them down again."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from napari_chucky._writer.array import KeptShard
from napari_chucky._writer.backends.base import Backend
from napari_chucky._writer.backends.choose import Choice
from napari_chucky._writer.budget import IO_THREADS
from napari_chucky._writer.cascade import Occasion
from napari_chucky._writer.frame_table import FrameTable
from napari_chucky._writer.intake import Intake
from napari_chucky._writer.metadata import Progress
from napari_chucky._writer.sinks.base import Sink
from napari_chucky._writer.stats import StageClock
from napari_chucky._writer.store import Store
from napari_chucky._writer.store_metadata import StoreMetadata
from napari_chucky._writer.stream import Stream
from napari_chucky._writer.workers import Failure


@dataclass(frozen=True)
class Resumption:
    """Where a resumed recording begins."""

    progress: Progress
    table: FrameTable
    starts: list[int]
    """The frame of each tier at which the pipeline starts again."""
    whole: list[int]
    """The frames of each tier that have all the frames behind them."""
    shards: list[KeptShard]
    stale: list[str]
    """Files that hold only frames which were never counted."""
    frames: Iterable[tuple[NDArray[Any] | None, int]]
    """Those from the start to the count, in runs with their length. Blank ones are None."""


class Pipeline:
    def __init__(
        self,
        choice: Choice,
        sink: Sink,
        name: str,
        metadata: StoreMetadata,
        failure: Failure,
        resumed: Resumption | None,
    ) -> None:
        layout, self._failure = choice.layout, failure
        self.layout, self._clock = layout, StageClock()
        with ExitStack() as parts:
            try:
                # Compiles, so it comes before any frame. It ends last: the store holds its buffers.
                backend: Backend[Any] = choice.build(failure, self._clock)
                parts.callback(backend.close)
                self.store = Store(sink, layout, name, metadata, failure, self._clock)
                parts.callback(self.store.close)
                if resumed is None:
                    progress, table, starts = Progress(), FrameTable(), [0] * len(layout.tiers)
                    self.store.commit(progress, starts, table).result()
                else:
                    progress, table, starts = resumed.progress, resumed.table, resumed.starts
                    self.store.reopen(progress, resumed.whole, table, resumed.stale)
                    for kept in resumed.shards:
                        self.store.arrays[kept.tier].adopt(kept)
                self.stream = Stream(layout, backend, self.store, failure, starts, table, progress)
                parts.callback(self.stream.close)
                self.intake = Intake(layout, backend, self.stream, starts[0])
                parts.callback(self.intake.close)
                for frames, count in resumed.frames if resumed else ():
                    self.intake.add(frames, count, {})
            except BaseException as error:
                failure.record(error)
                raise
            self._parts = parts.pop_all()
        self._backend = backend
        self._threads = {"copy": 1, **backend.stage_threads(), "write": IO_THREADS}

    def close(self) -> None:
        """Commit everything unless something has failed, and free the threads and the memory."""
        try:
            self.stream.commit(Occasion.CLOSE)
        except BaseException as error:
            self._failure.record(error)  # or the threads would not end
            raise
        finally:
            self._parts.close()

    def buffer_fill(self) -> float:
        """Batches that wait for the back end or the disk, over all there are."""
        waiting = self._backend.busy_batches() - self.intake.holds_a_buffer
        return max(0, waiting) / self.layout.budget.batches[0]

    def stage_seconds(self) -> dict[str, float]:
        return {"copy": self.intake.copy_seconds, **self._clock.totals()}

    def slowest_stage(self, seconds: Mapping[str, float]) -> str:
        """The stage whose threads are busy for the largest share of the time."""
        return max(seconds, key=lambda stage: seconds[stage] / self._threads.get(stage, IO_THREADS))
