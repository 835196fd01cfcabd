"""Records each sequence that someone else starts on a Micro-Manager core."""

from __future__ import annotations

import logging
import os
from inspect import signature
from typing import Any, Self

from napari_chucky._recorder.recorder import Recorder
from napari_chucky._sources.micromanager.camera import MicroManagerCamera
from napari_chucky._sources.micromanager.core import connect_directly
from napari_chucky._sources.micromanager.sequence import MicroManagerSequence
from napari_chucky._sources.opening import is_name, open_source
from napari_chucky._store.formats import check_recording_name
from napari_chucky._writer.arguments import checked_settings
from napari_chucky._writer.settings import Settings
from napari_chucky._writer.shutdown import Registration
from napari_chucky._writer.sinks.places import GivenPath, Place, locate

log = logging.getLogger("napari_chucky")

OPENING_POLL_SECONDS = 0.005


class Armed:
    """Until `disarm`, each sequence gets a `Recorder` and the next free name after `path`.

    `source` is a core, a `MicroManagerCamera` or one of napari-micromanager's layers. `options`
    go to each recorder. A sequence whose recording cannot start is cancelled before it exposes
    the sample, and `error` says why.
    """

    def __init__(
        self,
        source: object,
        path: GivenPath,
        settings: Settings | None = None,
        **options: Any,
    ) -> None:
        camera = None if is_name(source) else open_source(source)
        if not isinstance(camera, MicroManagerCamera):
            raise TypeError(
                "Only a running Micro-Manager core can be armed. Give the core, its "
                "MicroManagerCamera, or one of napari-micromanager's layers."
            )
        # A misspelt option would otherwise show only when it cancels a sequence.
        signature(Recorder).bind(source, path, settings, **options)
        if options.get("overwrite") or options.get("resume"):
            raise ValueError("Each sequence gets a new store. Leave out overwrite and resume.")
        self._camera, self._path = camera, locate(path)
        check_recording_name(self._path)
        self._options = {"numbered": True, **options}
        self._settings = checked_settings(settings)
        self.recorders: list[Recorder] = []
        """One for each sequence so far."""
        self.error: Exception | None = None
        self._process_id = os.getpid()
        self._registration = Registration(self)  # A signal between sequences exits in order too.
        self._disconnect = connect_directly(camera.core.mda.events.sequenceStarted, self._record)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        """Disarm, and wait until the sequence under way has ended and every store is closed."""
        self.disarm()
        if self._process_id != os.getpid():
            return  # The recorders are the parent's.
        if error_type is not None:
            for recorder in self.recorders:
                recorder.stop(wait=False)
            return
        for recorder in self.recorders:
            recorder.wait()
        if self.error is not None:
            raise self.error

    def disarm(self) -> None:
        """Leave later sequences alone. One that is being recorded carries on."""
        self._disconnect()
        self._registration.release()

    def _next_path(self) -> Place:
        """Before numbering. The sequence's own thread calls this."""
        return self._path

    def _record(self, sequence: Any, _summary: Any = None) -> None:
        try:
            source = MicroManagerSequence(self._camera, sequence, started=True)
            recorder = Recorder(source, self._next_path(), self._settings, **self._options)
            recorder.start()
            while recorder.running and recorder.layout is None:  # only an open store is sure
                recorder.wait(OPENING_POLL_SECONDS)
            if recorder.error is not None:
                recorder.wait()
            self.recorders.append(recorder)
            self.error = None
        except Exception as error:  # it must not land in the runner
            self.error = error
            log.error("The sequence is cancelled, since it cannot be recorded. %s", error)
            self._camera.core.mda.cancel()
