"""A multi-dimensional Micro-Manager acquisition as a source."""

from __future__ import annotations

import json
import os
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from typing import Any

from napari_chucky._limits import check_expanded_size
from napari_chucky._sources.base import Description, Frame, Gap, ScheduledSource
from napari_chucky._sources.hardware import sole_reader
from napari_chucky._sources.micromanager.camera import MicroManagerCamera
from napari_chucky._sources.micromanager.core import (
    Core,
    camera_name,
    core_facts,
    image_axes,
    pixel_type,
)
from napari_chucky._sources.micromanager.counting import check_position_count
from napari_chucky._sources.micromanager.fitting import (
    channel_presets,
    check_devices,
    check_event_count,
    check_plans,
    check_time_plans,
    fitted,
    reset_autofocus,
)
from napari_chucky._sources.micromanager.listener import Listener, Taken
from napari_chucky._sources.micromanager.schedule import Sorter, plan_schedule
from napari_chucky._sources.micromanager.sequence_file import built_sequence, read_sequence, useq
from napari_chucky._sources.micromanager.timeline import Timeline
from napari_chucky._writer.axes import Axis


class MicroManagerSequence(ScheduledSource):
    """Runs `sequence` on `camera`'s core: a `useq.MDASequence`, its fields, its file, or events.

    With `started`, someone else is starting the sequence at this moment. It is then followed
    as it is, and a stop leaves it running.
    """

    def __init__(self, camera: MicroManagerCamera, sequence: Any, *, started: bool = False) -> None:
        self._camera, self._started = camera, started
        self.core: Core = camera.core
        core, name = self.core, camera_name(self.core)
        if isinstance(sequence, str | os.PathLike):
            sequence = read_sequence(sequence)
        elif isinstance(sequence, Mapping):
            sequence = built_sequence(sequence)
        elif not isinstance(sequence, Iterable):
            raise TypeError(
                f"sequence must be a useq.MDASequence, its file, or events, not {sequence!r}."
            )
        # The runner announces a generator with a stand-in that has no axes.
        planned = isinstance(sequence, useq().MDASequence) and bool(sequence.axis_order)
        self._anchor: dict[str, float] = {}
        if planned:
            check_expanded_size("The sequence's metadata", sequence.metadata)
            check_position_count(sequence.stage_positions)
        if planned and not started:
            check_plans(sequence)
            check_devices(core, sequence)
            sequence, self._anchor = fitted(core, sequence)
        self._sequence = sequence
        count = core.getNumberOfCameraChannels()
        self._cameras = [core.getPhysicalCameraDevice(n) for n in range(count)]
        self._presets = channel_presets(core)
        self._paused = False

        image = image_axes(core)
        self._facts: dict[str, object] = {}
        flat = Description(name, [Axis("t"), *image], pixel_type(core), under_way=started)
        self._schedule = None
        if planned:
            self._facts["sequence"] = json.loads(sequence.model_dump_json(fallback=str))
            has_bursts = not started and getattr(core.mda.engine, "use_hardware_sequencing", False)
            check_time_plans(sequence, has_bursts=has_bursts)
            timeline = Timeline(sequence, is_started=started)
            check_event_count(timeline.template)
            self._schedule = plan_schedule(sequence, timeline, self._cameras, flat.frame_bytes)
            reset_autofocus(sequence)
            self._sequence = timeline.create_sequence()
        if self._schedule is None:
            self._facts |= {"channels": self._presets, "cameras": self._cameras}
            axes, frames = flat.axes, None
        else:
            axes, frames = _joined(self._schedule.axes, image), self._schedule.size
        self._description = replace(
            flat,
            axes=axes,
            frame_ndim=len(image),
            default_frames=frames,
            scheduled=True,
        )

    def close(self) -> None:
        self._camera.close()

    @property
    def exposure_ms(self) -> float:
        """The camera's, which holds until a channel gives its own."""
        return self._camera.exposure_ms

    @exposure_ms.setter
    def exposure_ms(self, milliseconds: float) -> None:
        self._camera.exposure_ms = milliseconds

    def describe(self) -> Description:
        facts = {**core_facts(self.core), **self._facts}
        return replace(self._description, metadata={"micro_manager": facts})

    def set_paused(self, paused: bool) -> None:
        self._paused = paused
        runner = self.core.mda
        if hasattr(runner, "set_paused"):
            runner.set_paused(paused)
        elif runner.is_paused() != paused:  # before pymmcore-plus 0.18
            runner.toggle_pause()

    def _renew_pause(self) -> None:
        """The runner forgets a pause that comes in the last moments before an event."""
        if self._paused:
            self.set_paused(True)

    def places(self, stop: threading.Event) -> Iterator[Frame | Gap]:
        if self._started:  # now, before its first event
            return self._follow(Listener(self.core, stop, self._renew_pause))
        return self._run(stop)

    def _follow(self, listener: Listener) -> Iterator[Frame | Gap]:
        with closing(listener):
            yield from self._sorted(listener)
        if listener.failed:
            raise RuntimeError("the sequence ended with an error. See Micro-Manager's log")

    def _run(self, stop: threading.Event) -> Iterator[Frame | Gap]:
        core, errors = self.core, list[Exception]()

        def acquire() -> None:
            try:
                core.mda.run(self._sequence)
                self._return_to_anchor()
            except Exception as error:
                errors.append(error)
            finally:
                ended.set()

        with sole_reader(core, self._description.name):
            if core.mda.is_running():
                raise OSError("it is busy with another sequence. Wait for that, or cancel it")
            if core.isSequenceRunning():
                core.stopSequenceAcquisition()
            while self._paused and not stop.wait(0.01):
                continue
            if stop.is_set():
                return
            ended = threading.Event()
            thread = threading.Thread(target=acquire, name="chucky-sequence", daemon=True)
            listener = Listener(core, stop, self._renew_pause, ended)
            thread.start()
            try:
                yield from self._sorted(listener, errors)
            finally:
                listener.close()
                cut_short = self._schedule is None or listener.count < self._schedule.image_count
                # Again and again, since the runner forgets a request that comes as an event starts.
                # One that comes after its end would cancel the next sequence instead.
                while not ended.wait(0.01):
                    if cut_short and core.mda.is_running():
                        core.mda.cancel()
                        if core.isSequenceRunning():  # a triggered burst would run to its end
                            core.stopSequenceAcquisition()
        if errors:
            raise errors[0]

    def _return_to_anchor(self) -> None:
        """So that the next run of the same relative plan starts from the same place."""
        core, anchor = self.core, self._anchor
        if "x" in anchor and "y" in anchor:
            core.setXYPosition(anchor["x"], anchor["y"])
        if "z" in anchor:
            core.setZPosition(anchor["z"])
        if anchor:
            core.waitForSystem()

    def _sorted(self, listener: Listener, errors: object = None) -> Iterator[Frame | Gap]:
        if (schedule := self._schedule) is None:
            yield from map(self._labelled, listener)
            return
        sorter = Sorter(schedule)
        try:
            for taken in listener:
                if (turn := schedule.find_turn(taken.event, self._eye(taken))) is None:
                    raise ValueError("the engine took an image that the sequence does not list")
                yield from sorter.add(turn, taken.frame)
        except ValueError:
            yield from sorter.finish(completed=False)
            raise
        yield from sorter.finish(completed=listener.completed and not errors)

    def _eye(self, taken: Taken) -> int:
        """Which of the cameras took it."""
        return self._cameras.index(taken.camera) if len(self._cameras) > 1 else 0

    def _labelled(self, taken: Taken) -> Frame:
        """With no axes to say what a frame shows, the per-frame table does."""
        event = taken.event
        values = dict(
            zip((f"index_{n}" for n in "tpgcz"), map(event.index.get, "tpgcz"), strict=True)
        )
        preset = event.channel and f"{event.channel.group}/{event.channel.config}"
        values["channel"] = self._presets.index(preset) if preset in self._presets else None
        values["camera"] = self._eye(taken) if len(self._cameras) > 1 else None
        known = {name: value for name, value in values.items() if value is not None}
        return replace(taken.frame, values={**(taken.frame.values or {}), **known})


def _joined(outer: list[Axis], image: list[Axis]) -> list[Axis]:
    if len(image) == 3:  # a colour camera has a channel axis of its own
        outer = [a for a in outer if a.name != "c" or a.size != 1] or [Axis("t", 1)]
        if any(axis.name == "c" for axis in outer):
            image = [*image[:2], replace(image[2], name="rgb")]
    if outer[0].name == "t":  # it grows, so that a cancelled run has no blank time points
        outer = [replace(outer[0], size=None), *outer[1:]]
    return [*outer, *image]
