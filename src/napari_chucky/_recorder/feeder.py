"""Gets the frames that are kept into the writer, for as long as the disk has room."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress

from napari_chucky._recorder.backlog import LARGE_BYTES, LINGER_SECONDS, Backlog, Frames, Pixels
from napari_chucky._recorder.disk import DiskRoom
from napari_chucky._recorder.job import Job
from napari_chucky._recorder.outcome import Outcome, saved_text
from napari_chucky._sources.base import ENTRY_BYTES, Gap, SourceEnded
from napari_chucky._writer.copying import FrameCopier
from napari_chucky._writer.errors import DeviceError, WriteError
from napari_chucky._writer.sinks.places import Place
from napari_chucky._writer.sizes import format_bytes
from napari_chucky._writer.writer import Writer

log = logging.getLogger("napari_chucky")

BACKPRESSURE_SECONDS = 2.0  # for which a wait is still reported, since it may block the GUI thread
OWN_SLOT_BYTES = 1 << 20  # stays in the cache of the core that fills and writes it
HANDED_SLOT_BYTES = 2 << 20  # pays for waking another thread
LARGEST_SLOT_BYTES = 32 << 20  # even a slow camera touches two slots


def _handed_slot_bytes(job: Job) -> int:
    """The writer need not copy a slot that is the size of its batches."""
    batch_bytes = job.layout.tiers[0].batch_bytes
    tradable = job.frame_bytes >= ENTRY_BYTES and batch_bytes <= LARGEST_SLOT_BYTES
    tradable &= not job.layout.pinned_memory_bytes  # A GPU uploads from a slot of any size.
    return max(batch_bytes if tradable else 0, HANDED_SLOT_BYTES)


class Feeder:
    """`held` says that the source stands still while its frame is being taken."""

    def __init__(
        self, job: Job, path: Place, backlog_bytes: int, outcome: Outcome, *, held: bool
    ) -> None:
        self._job, self._outcome = job, outcome
        self._waits, self._images = job.when_full == "wait", job.images_per_frame
        # With no pace to keep, the source's own thread writes. The backlog only gathers blocks.
        self._unpaced = self._waits and held and not job.description.frame_rate
        self._direct = self._unpaced and (job.frame_bytes >= LARGE_BYTES or self._images > 1)
        slot_bytes = OWN_SLOT_BYTES if self._unpaced else _handed_slot_bytes(job)
        self.backlog = Backlog(
            job.kept, backlog_bytes, slot_bytes, FrameCopier(job.layout), singly=self._images > 1
        )
        self._room, self._room_lock = DiskRoom(path, job), threading.Lock()
        self._writing = threading.Lock()
        self._kept = self._blank = 0
        self._is_backpressure_logged = False
        self.writer: Writer | None = None

    @property
    def backlog_fill(self) -> float:
        return 0.0 if self._unpaced else self.backlog.held / self.backlog.capacity

    @property
    def delay_seconds(self) -> float:
        return 0.0 if self._unpaced else self.backlog.delay_seconds

    @property
    def backpressure_message(self) -> str:
        """Empty unless the full backlog blocks a source with a pace of its own, or just did."""
        is_recent = self.backlog.seconds_since_blocked < BACKPRESSURE_SECONDS
        if not (is_recent and self._waits) or self._unpaced:
            return ""
        return (
            f"Backpressure: the backlog filled, so {self._job.description.name} waits for the "
            "writer. Lower the frame rate, or use a faster codec or disk."
        )

    @contextmanager
    def writing(self, open_writer: Callable[[], Writer]) -> Iterator[None]:
        """Leaving writes the backlog and closes the store."""
        drainer = threading.Thread(target=self._drain, name="chucky-backlog", daemon=True)
        try:
            self.writer = open_writer()
            with self.writer, ExitStack() as pinning:
                if self.writer.stats.backend == "gpu" and not self._direct:
                    with suppress(DeviceError, OSError):  # Ordinary slots cost only a second copy.
                        pinning.enter_context(self.backlog.pin_slots())
                self.check()
                drainer.start()
                try:
                    yield
                finally:
                    self.backlog.close()
                    drainer.join()
        except Exception as error:
            self._outcome.writing_failed(error)
            raise
        finally:
            self.backlog.discard()  # which also frees a source that waits for room

    def keep(
        self,
        pixels: Pixels,
        time: float,
        number: int,
        values: Mapping[str, float] | None,
        early: bool,
    ) -> bool:
        """False if the frame is dropped. It raises if the recording must end before this frame."""
        if self._kept >= self._room.frames:
            self._find_room()
        if self._direct:
            kept = self._write(Frames(pixels, time, number, values))
        else:
            kept = self.backlog.put(pixels, time, number, values, self._waits or early)
            if self._unpaced and self.backlog.gathering is None:
                self._write_backlog()
        if kept:
            self._kept += 1
        elif self._outcome.writer_failed:
            raise SourceEnded
        elif self._job.when_full != "drop":
            frames = self._kept + self._blank
            raise WriteError(
                f"Stopped at frame {frames:,}: the writer fell behind, and the backlog of "
                f"{format_bytes(self.backlog.held_bytes)} is full. {saved_text(frames)} "
                "Lower the frame rate, or use a faster codec or disk."
            )
        return kept

    def leave(self, gap: Gap) -> None:
        self._blank += gap.count
        (self._write if self._direct else self.backlog.put_gap)(gap)

    def check(self) -> None:
        """Look for a failure of the writer, and at what the disk still holds."""
        assert self.writer is not None
        if self.writer.error is not None:
            self._fail(self.writer.error)
        if not self._is_backpressure_logged and (message := self.backpressure_message):
            self._is_backpressure_logged = True
            log.warning("%s", message)
        with self._room_lock:
            # Upstream first, so that a frame that moves on meanwhile is counted twice, not never.
            kept, waiting, stats = self._kept, self.backlog.held_bytes, self.writer.stats
            layout = self._job.layout
            uncommitted = (stats.frames_in - stats.frames_committed) * layout.frame_bytes
            self._room.measure(
                kept, waiting + min(uncommitted, layout.memory_bytes), stats.bytes_out
            )

    def _find_room(self) -> None:
        if self._unpaced:
            # This source loses nothing while we find out how well the last frames compressed.
            assert self.writer is not None
            self._write_backlog()
            try:
                self.writer.flush()
            except Exception as error:
                self._fail(error)
            self.check()
        if self._kept < self._room.frames:
            return
        if self._room.limited_by_size:
            raise SourceEnded("The recording has reached its size.")
        raise self._room.error()

    def _drain(self) -> None:
        while self._unpaced and not self._outcome.stopping.wait(LINGER_SECONDS):
            self._write_oldest()  # the frames of a slow source, which fill no block
        while self.backlog.wait():
            self._write_oldest()

    def _write_backlog(self) -> None:
        while self.backlog.held and not self._outcome.writer_failed:
            self._write_oldest()

    def _write_oldest(self) -> None:
        with self._writing, self.backlog.oldest() as item:
            if item is not None:
                self._write(item)

    def _write(self, item: Frames | Gap) -> bool:
        assert self.writer is not None
        try:
            if isinstance(item, Gap):
                self.writer.skip(item.count * self._images, dropped=item.dropped)
            else:
                pixels, time, number, values, trade = item
                self.writer.append(pixels, time=time, number=number, values=values, _trade=trade)
        except Exception as error:
            self._fail(error)
            return False
        return True

    def _fail(self, error: Exception) -> None:
        self._outcome.writing_failed(error)
        self.backlog.discard()
