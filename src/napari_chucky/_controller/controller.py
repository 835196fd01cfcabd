"""Passes what the user does to the parts that it concerns, and keeps those in step."""

from __future__ import annotations

from collections.abc import Callable
from concurrent import futures
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from napari_chucky._controller import stage
from napari_chucky._controller.bench import Bench
from napari_chucky._controller.choices import CORE, Choice
from napari_chucky._controller.deck import Deck
from napari_chucky._controller.dimensions import Column
from napari_chucky._controller.knobs import Sliders, with_level_in_range
from napari_chucky._controller.live import Live
from napari_chucky._controller.memory import Memory, Remembered
from napari_chucky._controller.output import output_problem, place_of
from napari_chucky._controller.pacer import Pacer, drawing_share
from napari_chucky._controller.region import region_in_view
from napari_chucky._controller.report import Status
from napari_chucky._controller.scene import Scene
from napari_chucky._controller.setup import Setup
from napari_chucky._controller.sharing import Sharing
from napari_chucky._controller.sources import SourcePicker
from napari_chucky._controller.take import start_take
from napari_chucky._controller.warming import Warming
from napari_chucky._presets import as_text
from napari_chucky._writer.settings import Settings

if TYPE_CHECKING:
    from napari.components import ViewerModel

FIGURES_SECONDS = 1.0  # the longest wait for new ones, however busy the writer is
HEAD_START_SECONDS = 0.2


class Controller:
    """Call it from one thread, and `poll` it a few times a second. It never waits for the disk.

    `changed` is called after anything that may have changed what there is to show. `wake` is
    called, from any thread, when an early `poll` would be worth it.
    """

    def __init__(
        self,
        viewer: ViewerModel,
        changed: Callable[[], None] = lambda: None,
        wake: Callable[[], None] = lambda: None,
    ) -> None:
        self._viewer, self._changed = viewer, changed
        self._memory, self._pacer, self._tone = Memory(), Pacer(), ""
        last = self._memory.last
        self.sources = SourcePicker(viewer.layers, self._vacate)
        self.sources.recall(last.source, last.files)
        self.live = Live(viewer, self.sources)
        self.setup = Setup()
        self.setup.apply(Settings.from_dict(last.settings))
        self._sliders = Sliders(self.setup)
        self.warming = Warming()
        self.bench = Bench(self.sources, self.setup, self.live)
        self.deck = Deck(viewer)
        self.scene = Scene(viewer, self.live, self.bench, self.deck, wake)
        self.sharing = Sharing(self.sources, self.setup)
        self._use_output(last.output)
        self.unfolded = set(last.unfolded)
        """The names of the dock's open sections."""
        stage.load_napari()
        self._follow_source()
        self.connect()

    @property
    def problem(self) -> str:
        """Why Record is disabled, if it is."""
        problem = self.sources.problem or self.setup.problem or self.live.problem_with_a_field
        return problem or output_problem(self.output)

    @property
    def recording(self) -> bool:
        """Or armed: either way, the source and the settings must stay as they are."""
        return self.deck.take is not None or self.deck.armed

    @property
    def can_arm(self) -> bool:
        return self.sources.choice == CORE and not (self.recording or self.problem)

    @property
    def notice(self) -> str:
        """What a folded section must not hide."""
        return f"{self.live.summary} {self.setup.limits_text}".strip()

    @property
    def can_toggle(self) -> bool:
        """Whether Record, or Stop while recording, would do anything."""
        take = self.deck.take
        return not take.stopping if take else self.deck.armed or not self.problem

    @property
    def busy(self) -> bool:
        """True while a later `poll` still has something to bring."""
        parts = self.sources, self.live, self.bench, self.scene, self.deck
        return any(part.busy for part in parts)

    @property
    def status(self) -> Status:
        problem = "" if self.recording else self.problem
        obstacle = Status(problem, "plain" if self.sources.opening else "warning")
        status = self.deck.status(
            obstacle if problem else None, self.warming.busy or self.bench.busy
        )
        if self.live.problem:
            status = Status(f"{status.text}\n{self.live.problem}", "error")
        if self.scene.problem:
            status = replace(status, text=f"{status.text}\n{self.scene.problem}")
        return status

    def pick(self, choice: Choice) -> None:
        """This opens a camera, unless it has yet to be told which."""
        if choice != self.sources.choice:
            self.sources.pick(choice)
            self.sources.connected = self.sources.needs_connecting and not choice.asks
            self.sources.sequence_file = ""
            self._another_source()

    def set_file(self, path: str) -> None:
        self.sources.files[self.sources.choice.label] = path
        self.sources.connected = False  # half a name must not open anything
        self._another_source()

    def set_connected(self, on: bool) -> None:
        if not self.recording:
            self.sources.connected = on and self.sources.needs_connecting
            self._follow_source()
        self._changed()

    def set_sequence(self, path: str) -> None:
        self.sources.sequence_file = path
        self._follow_source()
        self._changed()

    def set_live(self, on: bool) -> None:
        if not self.recording and on != self.live.on:
            if on:
                self.live.start(after=self.bench.rest())
                self.bench.sample.clear()
            else:
                self.bench.rest()
                self.live.stop()
        self._changed()

    def set_output(self, path: str) -> None:
        self._use_output(path)
        self._changed()

    def _use_output(self, output: str) -> None:
        self.output = output
        self.setup.aim_at(None if output_problem(output) else place_of(output))

    def set_field(self, name: str, text: str) -> None:
        """`name` is one of `fields.ALL_FIELDS`."""
        if name == "exposure_ms":
            self.live.set_exposure(text)
            text = ""  # the camera holds it
        self.scene.outline.enabled |= name == "region"
        self.setup.type(with_level_in_range(self.setup, name, text))
        self._follow_source()
        self._changed()

    @property
    def region_in_view(self) -> str | None:
        layer = self.live.shown_on
        return None if layer is None else region_in_view(self._viewer, layer)

    def field(self, name: str) -> tuple[str, str]:
        """Its text, and what is wrong with that."""
        text = self.setup.text(name)
        if name == "exposure_ms" and (exposure := self.sources.exposure_ms) is not None:
            text = self.live.refused_exposure[0] or f"{as_text(round(exposure, 6))} ms"
        return text, self.setup.errors.get(name) or self.live.errors.get(name, "")

    def edit(self, row: int, column: Column, text: str) -> None:
        self.setup.type({self.setup.place(row, column): text})
        self._changed()

    def turn(self, name: str, position: int) -> None:
        self._sliders.turn(name, position)
        self._changed()

    def unfold(self, section: str, on: bool) -> None:
        self.unfolded = self.unfolded | {section} if on else self.unfolded - {section}
        self._changed()

    def record(self) -> None:
        """Start a recording. If that fails, `status` says why."""
        if self.recording:
            return
        self._follow_source()
        source, job, sequence = self.sources.source, self.setup.job, self.sources.sequence
        if source is not None and job is not None and not self.problem:
            after = self.bench.rest()
            if sequence or self.live.view is None:
                after += self.live.stop()
            take = start_take(self.live.view or source, sequence, self.output, self.setup, after)
            self.deck.follow(take)
            # napari holds the GIL while it adds layers, which would delay the first frame.
            take.wait_for_a_frame(HEAD_START_SECONDS)
            self.scene.prepare(job.layout)
        self._changed()

    def arm(self) -> None:
        """Record each sequence that someone else starts, until `stop`."""
        if self.can_arm:
            self.deck.arm(self.sources, self.setup, self.output)
            if self.deck.armed:
                self.bench.rest()
                self.live.stop()
        self._changed()

    def stop(self) -> None:
        self.deck.stop()
        self._changed()

    def poll(self, *, paced: bool = False) -> None:
        """With `paced`, for a timer, `changed` is called less often while the writer is busy."""
        self.deck.poll()
        if not self.recording:
            self._follow_source()
        self.warming.poll()
        for topic in ("chunks", "pyramid"):
            self.bench.watch(topic, topic in self.unfolded)
        self.bench.poll(self.output, idle=not self.recording)
        self._memory.keep(self._state())
        share = drawing_share(1 if self.bench.tuning.running else self.deck.load)
        try:
            self.scene.poll(self.setup.job, share)
        finally:  # Stop and the status line must work whatever a layer does
            before, self._tone = self._tone, self.status.tone
            if not paced or before != self._tone or self._pacer.due(share, FIGURES_SECONDS):
                self._pacer.spend()
                self._changed()

    def connect(self) -> None:
        """Follow the viewer's layers, again after `close`."""
        for event in self._layer_events():
            event.connect(self._layers_changed)

    def close(self, *, wait: bool = False) -> None:
        """Let go of the viewer and end the recording, whose own threads then finish the store."""
        for event in self._layer_events():
            event.disconnect(self._layers_changed)
        ending = [*self.bench.close(), *self.deck.close()]
        self.sources.connected = False
        self.sources.release()
        self.scene.close()
        self._memory.flush(self._state())
        if wait:
            futures.wait([*ending, *self.sources.releasing])

    def _vacate(self) -> list[futures.Future[Any]]:
        recording = [self.deck.take.ended] if self.deck.take else []
        return [*self.bench.rest(), *self.live.forget_source(), *recording]

    def _another_source(self) -> None:
        self.setup.forget_source()
        self._follow_source()
        self.setup.type({})  # to plan without what was forgotten
        self._changed()

    def _state(self) -> Remembered:
        sources, settings = self.sources, self.setup.lasting.as_dict()
        folds = sorted(self.unfolded)
        # A URL that was refused may hold a password.
        output = self._memory.last.output if output_problem(self.output) else self.output
        return Remembered(sources.choice.label, dict(sources.files), output, settings, folds)

    def _layer_events(self) -> list[Any]:
        events = self._viewer.layers.events
        return [events.inserted, events.removed, events.reordered, events.renamed]

    def _layers_changed(self, _event: object = None) -> None:
        if self.deck.take is None:
            self._follow_source()
        elif self.sources.layer_is_gone:
            self.deck.take.stop("The layer was removed.")
        self._changed()

    def _follow_source(self) -> None:
        if self.recording:
            return
        if self.sources.layer_is_gone:
            self.setup.forget_source()
        self.sources.timer = self.setup.value("timer")
        self.live.pretrigger = self.setup.value("pretrigger")
        self.sources.poll()
        if self.sources.description != self.setup.description:
            self.setup.describe(self.sources.description)
        self.warming.want(self.setup.job, self.sources.source)
