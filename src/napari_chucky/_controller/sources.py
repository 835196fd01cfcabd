"""What the source box offers, and the source that is picked in it."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack
from functools import partial
from typing import Any

from napari.layers import Image, Labels

from napari_chucky._controller.background import Latest, in_background
from napari_chucky._controller.choices import CORE, DEMO, STANDING, Choice
from napari_chucky._controller.output import typed_path
from napari_chucky._controller.stage import is_ours
from napari_chucky._sources import (
    Camera,
    Description,
    MicroManagerCamera,
    Source,
    close_source,
    core_of_layer,
    exposure_of,
    list_cameras,
    open_source,
    running_core,
)
from napari_chucky._sources.micromanager.core import connect_directly

DEMO_FPS = 30  # of 1024×1024 frames, which two cores record with room left for the viewer

_CORE_CHANGES = (
    "systemConfigurationLoaded",
    "propertyChanged",
    "propertiesChanged",
    "pixelSizeChanged",
    "exposureChanged",
    "roiSet",
)


class SourcePicker:
    """Holds `source` and its `description`, or else the `problem` that there is none.

    `vacate` must call off all work on `source`, and return what has yet to notice.
    """

    def __init__(self, layers: Any, vacate: Callable[[], Sequence[Future[Any]]]) -> None:
        self._layers, self._vacate = layers, vacate
        self._demo = open_source("demo", DEMO_FPS)  # kept, since it renders its scene once
        self._opening: Future[Source] | None = None
        self._opened_for: object = None
        self._described_for: object = None
        self._changes = 0
        self._listening = ExitStack()
        self._reading = Latest[Description]("sequence")
        self._owned = False
        self.search = Latest[list[Camera]]("find-cameras")
        self.releasing: list[Future[Any]] = []
        self.choice = DEMO
        self.files: dict[str, str] = {}
        """What was typed for each choice that asks, by its label."""
        self.connected = False
        """Whether the user has asked for the chosen hardware to be opened."""
        self.sequence_file = ""
        self.timer: float | None = None
        self.source: Source | None = None
        """Never a sequence, so that nothing but Record can start one."""
        self.description: Description | None = None
        """Of what Record would record: the sequence, if there is one."""
        self.exposure_ms: float | None = None
        self.problem = ""

    @property
    def choices(self) -> list[Choice]:
        pixels = (layer for layer in self._layers if isinstance(layer, Image | Labels))
        layers = [Choice(layer.name, layer) for layer in pixels if not is_ours(layer)]
        listed = [DEMO, *layers, *[CORE] * (running_core() is not None), *STANDING]
        listed += self._found()
        return [*listed, *[self.choice] * (self.choice.hardware and self.choice not in listed)]

    @property
    def findings(self) -> str:
        if self.search.busy:
            return "Searching for cameras…"
        if found := self._found():
            return f"Now listed under Source: {', '.join(choice.label for choice in found)}."
        return "Found no GenICam camera or webcam. Check its cable and its maker's software."

    @property
    def file(self) -> str:
        return self.files.get(self.choice.label, "")

    @property
    def opening(self) -> bool:
        return self._opening is not None or self._reading.busy

    @property
    def busy(self) -> bool:
        return self.opening or self.search.busy or not all(f.done() for f in self.releasing)

    @property
    def needs_connecting(self) -> bool:
        return self.choice.hardware and self.choice != CORE

    @property
    def runs_sequences(self) -> bool:
        return self.choice == CORE or self.choice.prefix.startswith("mm:")

    @property
    def sequence(self) -> str | None:
        typed = self.sequence_file.strip()
        return str(typed_path(typed)) if typed and self.runs_sequences else None

    @property
    def spec(self) -> object:
        """What `Recorder` would be given for this source."""
        if self.choice.layer is not None:
            return self.choice.layer
        return running_core() if self.choice == CORE else self.choice.name(self.file)

    @property
    def layer(self) -> Any:
        """Where someone else shows this source, if they do."""
        if self.choice != CORE:
            return self.choice.layer
        return next((im for im in self._layers if im.metadata.get("mode") == "preview"), None)

    @property
    def layer_is_gone(self) -> bool:
        return self.choice.layer is not None and self.choice.layer not in self._layers

    def recall(self, label: str, files: dict[str, str]) -> None:
        """Those of the last launch."""
        self.files = dict(files)
        for choice in self.choices:
            if choice.label == label:
                self.pick(choice)

    def pick(self, choice: Choice) -> None:
        theirs = choice.layer is not None and core_of_layer(choice.layer) is not None
        self.choice, self.connected = CORE if theirs else choice, False

    def find_cameras(self) -> None:
        self.search.want(object(), lambda _: list_cameras())

    def look_again(self, *_: object) -> None:
        """The source may have changed. Call it from any thread."""
        self._changes += 1

    def poll(self) -> None:
        """Catch up with the choice, the layers and the file."""
        self.search.poll()
        if (layer := self.choice.layer) is not None:
            self.choice = Choice(layer.name, layer) if layer in self._layers else DEMO
        try:
            if (wanted := self._wanted()) != self._opened_for:
                self.release()
                self._opened_for = wanted
                self._open()
            if self._opening is not None and self._opening.done():
                opened, self._opening = self._opening, None
                self.connected = self.connected and opened.exception() is None
                self._opened_for = self._wanted()
                self._use(opened.result())
            self._describe()
        except Exception as error:  # a driver may raise anything
            self.description, self.problem = None, str(error) or type(error).__name__

    def release(self) -> None:
        """Let go of the source, in the background. The next `poll` opens what is then chosen."""
        source, opening, users = self.source, self._opening, [*self._vacate(), *self.releasing]
        self._listening.close()
        self._reading.clear()
        users += filter(None, [self._reading.running])
        self.releasing = [user for user in users if not user.done()]
        self.source = self.description = self.exposure_ms = self._opening = None
        self._opened_for = self._described_for = None
        if self._owned and (source or opening):
            work = partial(_close, source, opening, self.releasing)
            self.releasing = [in_background("release", work)]

    def _found(self) -> list[Choice]:
        listed = {choice.prefix for choice in (DEMO, *STANDING)}
        found = (each for each in self.search.result or () if each.spec not in listed)
        return [Choice(each.label, prefix=each.spec, hardware=True) for each in found]

    def _wanted(self) -> object:
        """A value that changes whenever another source has to be opened."""
        if self.choice.layer is not None:
            return id(self.choice.layer), self.timer
        if self.choice == CORE:
            return id(running_core())
        return self.choice, self.file.strip(), self.connected

    def _open(self) -> None:
        self._owned = self.needs_connecting
        if self.choice == CORE and self.spec is None:
            raise ValueError("Micro-Manager is no longer running. Choose another source.")
        if self.choice == DEMO:
            self._use(self._demo)
        elif not isinstance(spec := self.spec, str):
            self._use(open_source(spec, self.timer))
        elif self.needs_connecting and not self.connected:
            raise ValueError("Click Connect to open the camera.")
        else:
            self.problem = f"Opening {self.file.strip() or self.choice.label}…"
            after = self.releasing if self._owned else []  # it may be the same camera
            self._opening = in_background("open", partial(_opened, spec, after))

    def _use(self, source: Source) -> None:
        self.source = source
        for name in _CORE_CHANGES if isinstance(source, MicroManagerCamera) else ():
            signal = getattr(source.core.events, name)  # type: ignore[attr-defined]
            self._listening.callback(connect_directly(signal, lambda *_: self.look_again()))

    def _describe(self) -> None:
        source, sequence, layer = self.source, self.sequence, self.choice.layer
        state: list[object] = [sequence, self._changes]
        if layer is not None:
            state += layer.name, layer.data.shape, str(layer.dtype)
            state += tuple(layer.scale), layer.units, layer.axis_labels
        # The core's calls would wait for each exposure of someone else's sequence.
        held = isinstance(source, MicroManagerCamera) and source.core.mda.is_running()
        if source is not None and state != self._described_for:
            if held and self.description is None:
                self.problem = "Micro-Manager is running a sequence. Wait for its end."
            elif not held:
                self._read(source, sequence, state)
        if self._reading.poll():
            if self._reading.error is not None:
                raise self._reading.error
            self.description, self.problem = self._reading.result, ""

    def _read(self, source: Source, sequence: str | None, state: list[object]) -> None:
        another = not isinstance(before := self._described_for, list) or before[0] != sequence
        self._described_for = state
        self._reading.clear()
        self.exposure_ms = exposure_of(source)
        if sequence is None:
            self.description, self.problem = source.describe(), ""
            return
        if another:
            self.description, self.problem = None, f"Reading {sequence}…"
        self._reading.want(state, partial(_sequence_on, source, sequence))


def _opened(spec: str, after: Sequence[Future[Any]]) -> Source:
    wait(after)
    return open_source(spec)


def _sequence_on(camera: Source, file: str, _cancel: threading.Event) -> Description:
    return open_source(camera, sequence=file).describe()


def _close(
    source: Source | None, opening: Future[Source] | None, users: Sequence[Future[Any]]
) -> None:
    wait(users)
    close_source(opening.result() if opening else source)
