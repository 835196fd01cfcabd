"""The life of one recording, from claiming its path to closing it. `Writer` is its public face."""

from __future__ import annotations

import errno
import logging
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from time import perf_counter
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from napari_chucky._writer.backends.choose import Choice
from napari_chucky._writer.cascade import Occasion
from napari_chucky._writer.errors import DeviceError, WriteError
from napari_chucky._writer.frame_table import DROPPED, SKIPPED, FrameTable
from napari_chucky._writer.intake import Trade, some_facts
from napari_chucky._writer.metadata import Progress, root_document
from napari_chucky._writer.pipeline import Pipeline, Resumption
from napari_chucky._writer.publishing import document_files
from napari_chucky._writer.shutdown import defer_signals
from napari_chucky._writer.sinks.base import InUseError, Sink
from napari_chucky._writer.sinks.patience import Patience
from napari_chucky._writer.sinks.s3_client import S3Error
from napari_chucky._writer.sinks.s3_path import S3Path
from napari_chucky._writer.stats import RecentRates, Stats
from napari_chucky._writer.store_metadata import StoreMetadata
from napari_chucky._writer.workers import Failure, Stopped

log = logging.getLogger("napari_chucky")

_REMEDIES = {
    errno.ENOSPC: "Free some space, then resume the recording.",
    errno.EDQUOT: "Free some space, then resume the recording.",
    errno.EACCES: "Choose a folder that you may write to.",
    errno.ENOTDIR: "Part of that path is a file. Choose a path in a folder.",
    errno.ENAMETOOLONG: "Choose a shorter name.",
    errno.EROFS: "Choose a drive that can be written to.",
    errno.EFBIG: "Lower chunks_per_shard, since this drive limits the size of a file.",
}


def write_error(where: object, cause: BaseException, saved: int) -> WriteError:
    remedy = "Check the drive and its cable, then resume the recording."
    kept = f"The first {saved} frames are saved." if saved else "No frames are saved."
    if isinstance(cause, S3Error):
        reason, remedy = cause.reason, cause.remedy + " Then resume the recording." * bool(saved)
    elif isinstance(cause, OSError):
        reason, remedy = cause.strerror or str(cause), _REMEDIES.get(cause.errno or 0, remedy)
        if isinstance(cause, InUseError):
            remedy = "Close it there, then resume the recording."
        elif isinstance(cause, FileNotFoundError) and isinstance(where, S3Path):
            reason = "it was deleted, or another writer has taken it over"
            kept, remedy = kept.replace(" are ", " had been "), "Record to a new path."
        elif isinstance(cause, FileNotFoundError):
            reason = f"it was moved or deleted, or its drive is gone ({reason})"
            kept = kept.replace(" are ", " had been ") if saved else kept
    elif isinstance(cause, DeviceError):
        reason, remedy = str(cause), "Resume the recording with backend='cpu'."
    else:
        reason = f"{type(cause).__name__}: {cause}".removesuffix(": ")
        remedy = "Resume the recording to carry on."
    error = WriteError(f"Writing {where} failed: {reason.rstrip('.')}. {kept} {remedy}")
    error.__cause__ = cause
    return error


class Recording:
    """Methods that change it are called under `lock`."""

    def __init__(self, sink: Sink, where: object, name: str, metadata: StoreMetadata) -> None:
        self._sink, self._where, self._name, self._metadata = sink, where, name, metadata
        self.lock = threading.RLock()
        self.failure = Failure()
        self.pipeline: Pipeline | None = None
        self.closed = False
        self._choice: Choice | None = None
        self._blank = {DROPPED: 0, SKIPPED: 0}
        self._early_skips: list[tuple[int, int]] = []
        self._frames_before = self._saved_before = 0
        self._began = self._ended = 0.0
        self._rates = RecentRates(2)
        self._final_stats: Stats | None = None

    def begin(self, choice: Choice, resumed: Resumption | None = None) -> None:
        log.info(choice.reason)
        if resumed is not None:
            progress = resumed.progress
            self._blank = {DROPPED: progress.dropped, SKIPPED: progress.skipped}
            self._saved_before = progress.frames
            self._frames_before = progress.frames - progress.dropped - progress.skipped
        self._choice = choice
        with self._step():
            self.pipeline = Pipeline(
                choice, self._sink, self._name, self._metadata, self.failure, resumed
            )
            for count, status in self._early_skips:
                self.pipeline.intake.add(None, count, {"status": status})
            self._early_skips = []
            if resumed is None and self._saved_before:  # blank frames that were flushed
                self.pipeline.stream.commit(Occasion.COMMIT)

    @contextmanager
    def _step(self) -> Iterator[None]:
        """Work that is done whole, or stops the writer."""
        with defer_signals():
            try:
                yield
            except (Stopped, OSError, DeviceError, MemoryError) as error:
                self.failure.record(error)
                self.fail()
            except (KeyboardInterrupt, SystemExit) as error:
                self.failure.record(error)
                raise

    @property
    def frames(self) -> int:
        if (pipeline := self.pipeline) is not None:
            return pipeline.intake.frames
        return self._final_stats.frames_in if self._final_stats else sum(self._blank.values())

    def adopt(self, frames: NDArray[Any], facts: Mapping[str, Any], trade: Trade) -> bool:
        assert self.pipeline is not None
        self._began = self._began or perf_counter()
        with self._step():
            return self.pipeline.intake.adopt(frames, facts, trade)

    def reserve_frame(self) -> NDArray[Any]:
        """Return the buffer of the next frame, which `add_one(None, ...)` then adds."""
        assert self.pipeline is not None
        self._began = self._began or perf_counter()
        intake = self.pipeline.intake
        with nullcontext() if intake.holds_a_buffer else self._step():
            return intake.reserve_frame()

    def add_one(self, frame: NDArray[Any] | None, facts: Mapping[str, Any]) -> None:
        pipeline = self.pipeline
        assert pipeline is not None
        intake = pipeline.intake
        # A plain copy takes no lock and counts only at its end, so it need hold no signal.
        try:
            plain = intake.copies_inline and self._began and type(frame) is np.ndarray
            if (plain or frame is None) and intake.add_if_room(frame, facts):
                return
        except BaseException:
            pipeline.stream.forget_unfinished_frame()
            raise
        assert frame is not None
        self.add(frame[None], 1, facts)

    def add(self, frames: NDArray[Any], count: int, facts: Mapping[str, Any]) -> None:
        pipeline = self.pipeline
        assert pipeline is not None
        self._began = self._began or perf_counter()
        for part in self._batches(count):
            with self._step():
                pipeline.intake.add(frames[part], part.stop - part.start, some_facts(facts, part))

    def skip(self, count: int, status: int) -> None:
        for part in self._batches(count):
            with self._step():
                if self.pipeline is None:
                    self._early_skips.append((count, status))
                else:
                    self.pipeline.intake.add(None, part.stop - part.start, {"status": status})
                self._blank[status] += part.stop - part.start

    def _batches(self, count: int) -> Iterator[slice]:
        """Ctrl-C waits for a batch, and not for the whole of a long call."""
        step = self.pipeline.layout.tiers[0].batch_frames if self.pipeline else max(count, 1)
        return (slice(at, min(at + step, count)) for at in range(0, count, step))

    def flush(self) -> None:
        with self._step():
            if self.pipeline is None:
                self._publish_bare(complete=False)
            else:
                self.pipeline.stream.commit(Occasion.COMMIT)
                self.pipeline.store.flush()

    def close(self) -> None:
        try:
            with self._step(), self.lock:
                if not self.closed:
                    self._finish_store()
            return
        except WriteError:
            pass  # It is raised below, without the frames that hold the pipeline's buffers.
        finally:
            if self.closed:
                with defer_signals():
                    self._release_pipeline()
        self.fail()

    def _finish_store(self) -> None:
        try:
            if self.pipeline is not None:
                self.pipeline.close()
            elif self.failure.cause is None:
                self._publish_bare(complete=True)
        finally:
            self.closed, self._ended = True, perf_counter()
            self._sink.close()

    def _release_pipeline(self) -> None:
        """After a failure, its abandoned jobs and unfinished batches still hold buffers."""
        if (pipeline := self.pipeline) is not None:
            self._saved_before = pipeline.store.committed.frames
            self._final_stats = self.stats()
            self.pipeline = None
        self.failure.release_frames()

    def _publish_bare(self, complete: bool) -> None:
        """Make the folder a store, though it has no axes yet, and only blank frames if any."""
        table, patience = FrameTable(), Patience(self.failure)
        for count, status in self._early_skips:
            table.extend(count, {"status": np.broadcast_to(status, count)})
        progress = Progress(self.frames, self._blank[DROPPED], self._blank[SKIPPED], complete)
        root = root_document(None, progress, self._name, self._metadata.values)
        documents = table.documents() if self.frames else {}
        steps = (document_files(step, self._metadata) for step in (documents, {"": root}))
        for files in (table.take_chunks(), *steps):
            for key, data in files:
                patience.retry(self._sink.put, key, data)
            self._sink.settle()
        self._saved_before = self.frames

    @property
    def error(self) -> WriteError | None:
        if self.failure.cause is None:
            return None
        pipeline = self.pipeline
        saved = pipeline.store.committed.frames if pipeline else self._saved_before
        return write_error(self._where, self.failure.cause, saved)

    def fail(self) -> NoReturn:
        error = self.error
        assert error is not None
        raise error from error.__cause__

    def stats(self) -> Stats:
        pipeline, choice = self.pipeline, self._choice
        if self._final_stats is not None:
            return self._final_stats
        dropped, skipped, frames = self._blank[DROPPED], self._blank[SKIPPED], self.frames
        if pipeline is None or choice is None:
            return Stats(frames_in=frames, frames_dropped=dropped, frames_skipped=skipped)
        arrays = list(pipeline.store.arrays.values())
        taken = max(0, frames - dropped - skipped - self._frames_before)
        bytes_out = sum(array.encoded_bytes for array in arrays)
        seconds = (self._ended or perf_counter()) - self._began if self._began else 0.0
        if self.closed:
            rate_in, rate_out = (n / seconds if seconds else 0.0 for n in (taken, bytes_out))
        else:
            rate_in, rate_out = self._rates.update(seconds, taken, bytes_out)
        stages, frame_bytes = pipeline.stage_seconds(), pipeline.layout.frame_bytes
        return Stats(
            frames_in=frames,
            frames_committed=pipeline.store.committed.frames,
            frames_dropped=dropped,
            frames_skipped=skipped,
            bytes_in=taken * frame_bytes,
            bytes_out=bytes_out,
            seconds=seconds,
            frames_per_second=rate_in,
            bytes_in_per_second=rate_in * frame_bytes,
            bytes_out_per_second=rate_out,
            compression_ratio=arrays[0].pixel_bytes / max(1, arrays[0].encoded_bytes),
            buffer_fill=pipeline.buffer_fill(),
            stage_seconds=stages,
            slowest_stage=pipeline.slowest_stage(stages),
            backend=choice.name,
            backend_reason=choice.reason,
        )
