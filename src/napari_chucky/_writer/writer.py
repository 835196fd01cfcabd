"""`Writer`: opens a recording, and passes it the caller's frames."""

from __future__ import annotations

import logging
import os
import re
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from time import time as now
from typing import Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from napari_chucky._writer import calibration, checks, group, inputs, resuming, shutdown
from napari_chucky._writer.arguments import checked_dtype, checked_settings
from napari_chucky._writer.arrays import as_frames
from napari_chucky._writer.axes import Axis
from napari_chucky._writer.backends.choose import Choice
from napari_chucky._writer.errors import WriteError
from napari_chucky._writer.frame_table import DROPPED, SKIPPED
from napari_chucky._writer.intake import Trade, some_facts
from napari_chucky._writer.layout import Layout
from napari_chucky._writer.opening import Request
from napari_chucky._writer.pipeline import Resumption
from napari_chucky._writer.recording import Recording, write_error
from napari_chucky._writer.settings import Settings
from napari_chucky._writer.sharding import with_small_shards
from napari_chucky._writer.sinks.base import FileSink, Sink
from napari_chucky._writer.sinks.claim import check_target, claim
from napari_chucky._writer.sinks.places import GivenPath, Place
from napari_chucky._writer.sinks.s3_path import S3Path
from napari_chucky._writer.stats import Stats
from napari_chucky._writer.store_metadata import build_store_metadata
from napari_chucky._writer.stored import StoredRecording

log = logging.getLogger("napari_chucky")

RESERVATION_POLL_SECONDS = 0.05


class Writer:
    """Streams frames to a sharded, multiscale OME-Zarr store at `path`: a folder, or on S3.

    `axes` are in the order that the data arrives, slowest first. Without them the axes are
    t, y, x; without `dtype`, the type is the first frame's. `metadata` is a dict of any JSON.
    Making one loads or compiles the kernels: without `dtype`, those for 8- and 16-bit integers.

    An existing path raises `FileExistsError`, unless `overwrite` replaces the Zarr store there,
    or `resume` continues it after its last committed frame.
    """

    def __init__(
        self,
        path: GivenPath,
        axes: Sequence[Axis] | None = None,
        dtype: DTypeLike | None = None,
        settings: Settings | None = None,
        *,
        overwrite: bool = False,
        resume: bool = False,
        metadata: Mapping[str, object] | None = None,
        _sink: Sink | None = None,
        _source: Mapping[str, object] | None = None,
    ) -> None:
        settings = checked_settings(settings)
        self._dtype = None if dtype is None else checked_dtype(dtype)
        self._layout: Layout | None = None
        user, source = map(inputs.checked_metadata, (metadata, _source))
        self.path: Place = check_target(path, overwrite, resume)
        self._request = Request(self.path, axes, self._dtype, settings)
        joins_group = group.check_parent(self.path)
        # Everything that can be refused is, before anything is created or deleted.
        found = resuming.find_recording(self.path) if resume else None
        choice = self._request.choose(found)
        try:
            self._sink = _sink or claim(self.path, overwrite, resume)
        except FileExistsError:
            raise
        except OSError as error:
            raise write_error(self.path, error, found.progress.frames if found else 0) from error
        try:
            # Only now is it certain that no other writer will add to it.
            if resume and (latest := resuming.find_recording(self.path)) != found:
                found, choice = latest, self._request.choose(latest)
            name = re.sub(r"(\.ome)?\.zarr$", "", self.path.name)
            store_metadata = build_store_metadata(self.path, found, user, source)
            self._recording = Recording(self._sink, self.path, name, store_metadata)
        except BaseException:
            self._sink.close()
            raise
        self._reserving_thread: int | None = None
        self._reservation_ended = threading.Condition(self._recording.lock)
        self._process_id = os.getpid()
        self._registration = shutdown.Registration(self, self._recording.close)
        try:
            with self._recording.lock:
                self._open(found, choice)
            if joins_group:
                group.list_members(self.path.parent)
        except BaseException as error:
            self._recording.failure.record(error)
            self.__exit__(type(error))
            raise

    def _open(self, found: StoredRecording | None, choice: Choice) -> None:
        if found is not None and found.layout is not None:
            rewind = resuming.Rewind(self.path, found, choice.layout)
            self._begin(choice, rewind.resumption())
            return
        for blanks in resuming.stored_blanks(self.path, found.progress.frames if found else 0):
            self._recording.skip(*blanks)
        self._recording.flush()  # a store from now on, however long the kernels take to compile
        if self._request.is_whole:
            self._begin(choice)
        else:
            self._request.warm_up()

    def append(
        self,
        array: ArrayLike,
        *,
        time: float | Sequence[float] | None = None,
        number: int | Sequence[int] | None = None,
        values: Mapping[str, float | Sequence[float]] | None = None,
        _trade: Trade | None = None,
    ) -> None:
        """Copy in one frame or a block of them, waiting while the buffer is full.

        `time` (Unix seconds, by default now), the camera's frame `number` and your own `values`
        go to the per-frame table. For a block, each may be a list with one entry per frame.
        """
        recording = self._get_recording()
        with recording.lock:
            if self._reserving_thread is not None:
                self._wait_for_reservation()
            if recording.closed or recording.failure.cause is not None:
                self._check_open()
            frames = as_frames(array)
            if self._layout is None:
                self._begin(self._request.choose_for(frames))
            count, single = 1, frames.shape == self._frame_shape
            if not single or frames.dtype != self._dtype:
                assert self._layout is not None
                count = inputs.count_frames(frames, self._layout, recording.frames)
            if self._limit is not None:
                self._check_room(count)
            if time is None and number is None and values is None:
                facts: dict[str, Any] = {"time": now()}
            else:
                facts = inputs.facts(count, now() if time is None else time, number, values)
            if _trade is not None and recording.adopt(frames, facts, _trade):
                return
            if single:
                recording.add_one(frames, facts)
            else:
                self._add_block(frames, facts)

    @contextmanager
    def reserve_frame(
        self,
        *,
        time: float | None = None,
        number: int | None = None,
        values: Mapping[str, float] | None = None,
    ) -> Iterator[NDArray[Any]]:
        """Append one frame with no copy, by filling the writer's own buffer in a `with` block.

        Entering waits while the buffer is full. Leaving appends the frame, and an exception
        appends nothing. Until then, other threads that add frames wait.

        Parameters
        ----------
        time : float, optional
            Unix seconds. The default is the moment at which the block ends.
        number : int, optional
            The camera's frame number.
        values : Mapping[str, float], optional
            Other columns of the per-frame table.

        Yields
        ------
        numpy.ndarray
            A writable, C-contiguous frame, in pinned memory on a GPU. It is uninitialized, so
            write every pixel. Do not use it, or any view of it, after the block.

        Raises
        ------
        ValueError
            If the writer has no `axes` and `dtype` yet, is full or closed, or this thread has
            already reserved a frame.
        TypeError
            If `time`, `number` or one of `values` is not a number.
        WriteError
            If the storage or the GPU has failed.
        """
        recording, pixels = self._get_recording(), None
        frame_metadata = inputs.facts(1, 0.0 if time is None else time, number, values)
        try:
            with recording.lock:
                self._wait_for_reservation()
                self._check_open()
                if self._layout is None:
                    raise ValueError(
                        "reserve_frame needs the shape and the type of a frame, which this writer "
                        "does not have yet. Pass axes and dtype to Writer."
                    )
                if self._limit is not None:
                    self._check_room(1)
                pixels = recording.reserve_frame()
                self._reserving_thread = threading.get_ident()
            yield pixels
            if time is None:
                frame_metadata["time"] = now()
            with self._get_recording().lock:
                self._check_open()
                recording.add_one(None, frame_metadata)
        finally:
            if pixels is not None:
                pixels.flags.writeable = False  # A late write would corrupt another frame.
                with recording.lock:
                    self._reserving_thread = None
                    self._reservation_ended.notify_all()

    def _wait_for_reservation(self) -> None:
        """A reservation does not hold the lock, so a stalled camera cannot block `close`."""
        if self._reserving_thread == threading.get_ident():
            raise ValueError(
                f"Frame {self._recording.frames} is reserved by this thread, so no other frame can "
                "be added. Leave the `with writer.reserve_frame()` block first."
            )
        while self._reserving_thread is not None:
            self._check_open()
            self._reservation_ended.wait(RESERVATION_POLL_SECONDS)

    def skip(self, count: int = 1, dropped: bool = True) -> None:
        """Leave `count` frames blank, and list them as dropped, or as skipped on purpose."""
        count = checks.count("The number of frames to skip", count, least=0)
        with self._get_recording().lock:
            self._wait_for_reservation()
            self._check_open()
            if self._layout is not None and self._limit is not None:
                self._check_room(count)
            self._recording.skip(count, DROPPED if dropped else SKIPPED)

    def flush(self) -> None:
        """Return once every frame so far is stored and readable. On S3 that is costly."""
        with self._get_recording().lock:
            self._check_open()
            self._recording.flush()

    def close(self) -> None:
        """Save every frame, and mark the store complete. Closing again does nothing."""
        if self._recording.closed and self._process_id != os.getpid():
            return
        recording = self._get_recording()
        try:
            recording.close()
        finally:
            if recording.closed:
                self._registration.release()
        if self._layout is not None and sys.exception() is None:
            calibration.schedule_measurement(self._layout)

    @property
    def stats(self) -> Stats:
        """Never waits, so a GUI may poll it."""
        return (self._recording if self._recording.closed else self._get_recording()).stats()

    @property
    def layout(self) -> Layout | None:
        """None until the axes and the type are known."""
        return self._layout

    @property
    def error(self) -> WriteError | None:
        """What stopped the writer, if anything has. The next call raises it."""
        return self._recording.error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._process_id != os.getpid():
            return  # A forked child leaves the block too, but the store is its parent's to close.
        already_raised = kind is not None and self.error is not None
        try:
            self.close()
        except WriteError:
            if not already_raised:
                raise

    def _get_recording(self) -> Recording:
        """Call it before taking the lock, which a forked child can inherit in a locked state."""
        shutdown.check_process(self._process_id, "Writer", self.path)
        return self._recording

    def _check_open(self) -> None:
        if self._recording.failure.cause is not None:
            self._recording.fail()
        if self._recording.closed:
            message = f"{self.path} is closed. Open it with resume=True to add frames."
            if signal_name := shutdown.get_interrupting_signal():
                message = f"The process received {signal_name}, so {message}"
            raise ValueError(message)

    def _begin(self, choice: Choice, resumed: Resumption | None = None) -> None:
        if (
            not (isinstance(self.path, S3Path) or cast(FileSink, self._sink).sparse)
            and resumed is None
        ):
            log.info("Using small shards: the drive of %s has no sparse files.", self.path)
            choice = replace(choice, layout=with_small_shards(choice.layout))
        layout, blank = choice.layout, self._recording.frames
        if blank > (layout.frame_limit or blank):
            raise ValueError(
                f"These axes hold {layout.frame_limit} frames, and {blank} are already skipped. "
                "Leave out the first axis's size to let it grow."
            )
        with shutdown.defer_signals():
            self._recording.begin(choice, resumed)
            self._frame_shape, self._dtype = layout.frame_shape, layout.dtype
            self._layout, self._limit = layout, layout.frame_limit

    def _check_room(self, count: int) -> None:
        if self._recording.frames + count > (self._limit or 0):
            raise ValueError(
                f"These axes hold {self._limit} frames, and {self._recording.frames} are in, so "
                f"{count} more do not fit. Leave out the first axis's size to let it grow."
            )

    def _add_block(self, block: NDArray[Any], facts: Mapping[str, Any]) -> None:
        """Goes stack by stack, since flattening a strided block would copy all of it."""
        outer = block.shape[: block.ndim - len(self._frame_shape)]
        for i, index in enumerate(np.ndindex(outer[:-1])):
            part = slice(i * outer[-1], (i + 1) * outer[-1])
            self._recording.add(block[index], outer[-1], some_facts(facts, part))
