"""The store that a job goes to: what is there already, how much fits, and its writer."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from napari_chucky._paths import check_apart
from napari_chucky._recorder.disk import check_run_fits
from napari_chucky._recorder.job import Job, plan_job
from napari_chucky._recorder.resuming import describe_source, read_stored_layout
from napari_chucky._recorder.selection import Selection
from napari_chucky._sources.base import Description
from napari_chucky._store.formats import check_recording_name
from napari_chucky._writer.arguments import checked_settings
from napari_chucky._writer.axes import Axis
from napari_chucky._writer.errors import WriteError
from napari_chucky._writer.opening import warm_up
from napari_chucky._writer.resuming import find_recording, get_resumed_settings
from napari_chucky._writer.settings import Settings
from napari_chucky._writer.sinks.claim import check_target
from napari_chucky._writer.sinks.places import Place
from napari_chucky._writer.writer import Writer


@dataclass(frozen=True)
class Target:
    path: Place
    job: Job
    overwrite: bool
    resume: bool
    metadata: Mapping[str, object]
    """The user's. The source's is in `source`."""
    source: Mapping[str, object]
    images_before: int = 0
    """In a resumed store, with `images_to_align`."""
    images_to_align: int = 0
    dropped_before: int = 0

    @property
    def limit(self) -> int | None:
        """How many frames to take, within the room that a first axis of fixed size leaves."""
        job = self.job
        if job.layout.frame_limit is None:
            return job.frames
        room = (job.layout.frame_limit - self.images_before) // job.images_per_frame
        if (job.frames or 1) > room:
            raise ValueError(
                f"The axes leave room for {room:,} frames, not {job.frames or 1:,}. "
                "Record fewer, or leave out the size of the first axis so that it grows."
            )
        return job.frames or room

    def load_kernels(self) -> None:
        layout, settings = self.job.layout, checked_settings(self.job.settings)
        if self.resume:
            settings = get_resumed_settings(layout, settings)
        with suppress(WriteError, ValueError):  # opening the writer has the last word
            warm_up(layout.axes, layout.dtype, settings)

    def checked(self) -> Target:
        """Refuse a path in use or a run that cannot fit, and count what a resumed store holds."""
        check_target(self.path, overwrite=self.overwrite, resume=self.resume)
        target, job = self, self.job
        if isinstance(self.path, Path):
            check_apart(self.path, job.description.files)
        if self.resume and (found := find_recording(self.path)):
            stored = found.progress
            # The source starts at its first channel and slice, so the store must too.
            rest = -stored.frames % (job.frames_per_time_point * job.images_per_frame)
            target = replace(
                self,
                images_before=stored.frames + rest,
                images_to_align=rest,
                dropped_before=stored.dropped,
            )
        limit = target.limit
        expected = job.expected_frames or (None if job.seconds else limit)
        check_run_fits(self.path, job, expected, overwrite=self.overwrite)
        return target

    def open_writer(self) -> Writer:
        layout = self.job.layout
        writer = Writer(
            self.path,
            layout.axes,
            layout.dtype,
            self.job.settings,
            overwrite=self.overwrite,
            resume=self.resume,
            metadata=self.metadata,
            _source=self.source,
        )
        if self.images_to_align:
            writer.skip(self.images_to_align, dropped=False)
        return writer


def plan_target(
    path: Place,
    settings: Settings | None,
    source: Description,
    *,
    selection: Selection,
    axes: Sequence[Axis] | None,
    overwrite: bool,
    resume: bool,
    metadata: Mapping[str, object] | None,
    **limits: Any,
) -> Target:
    check_recording_name(path, resume=resume)
    kept = selection.applied_to(source)
    stored = read_stored_layout(path, kept, selection, axes, settings) if resume else None
    job = plan_job(
        source, settings, axes=axes, stored=stored, selection=selection, path=path, **limits
    )
    return Target(
        path, job, overwrite, resume, {**(metadata or {})}, describe_source(kept, selection)
    )
