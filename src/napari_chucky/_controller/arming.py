"""The dock's side of `Armed`: a `Take` for each sequence that someone else runs."""

from __future__ import annotations

from dataclasses import replace

from napari_chucky._controller.output import place_of, store_path
from napari_chucky._controller.setup import Setup
from napari_chucky._controller.sources import SourcePicker
from napari_chucky._controller.take import Take
from napari_chucky._recorder.arming import Armed
from napari_chucky._writer.chunking import image_axes
from napari_chucky._writer.sinks.places import Place


class _ArmedForOutput(Armed):
    def _next_path(self) -> Place:
        """Only now, since the GUI thread must not wait for a disk or a bucket."""
        return store_path(self._path)


class Arming:
    """Armed from the start. Raises `ValueError` for a setup that suits no sequence."""

    def __init__(self, sources: SourcePicker, setup: Setup, output: str) -> None:
        job, settings = setup.job, setup.settings
        assert job is not None
        if sources.sequence:
            raise ValueError("Arming is for sequences that someone else starts. Clear Sequence.")
        if job.layout.axes != tuple(job.kept.axes):
            raise ValueError(
                "Each sequence brings its own axes. Clear the names, sizes and scales under Axes."
            )
        job.selection.applied_to(replace(job.description, scheduled=True))
        # No other axis is sure to be in a sequence, which would be cancelled for lacking it.
        sure = {job.layout.axes[n].name for n in image_axes(job.layout.axes)}
        chunks, shards = (
            {name: count for name, count in counts.items() if name in sure}
            for counts in (settings.chunks, settings.chunks_per_shard)
        )
        settings = replace(settings, chunks=chunks, chunks_per_shard=shards)
        self._armed = _ArmedForOutput(sources.source, place_of(output), settings, **setup.limits)
        self._followed = 0
        self.on = True

    @property
    def problem(self) -> str:
        error = self._armed.error
        return f"The sequence was cancelled, since it cannot be recorded. {error}" if error else ""

    def next_take(self) -> Take | None:
        if self._followed == len(self._armed.recorders):
            return None
        recorder = self._armed.recorders[self._followed]
        self._followed += 1
        return Take(recorder.job, lambda: recorder)

    def disarm(self) -> None:
        self._armed.disarm()
        self.on = False
