"""What can be done with a recording that has ended."""

from __future__ import annotations

import threading
from concurrent.futures import CancelledError
from typing import TYPE_CHECKING, Any

from napari.layers import Layer

from napari_chucky._controller.background import Latest
from napari_chucky._controller.reader import read_layers
from napari_chucky._controller.report import Status, counted
from napari_chucky._store.verify import Verification, verify
from napari_chucky._writer.sinks.places import Place

if TYPE_CHECKING:
    from napari.components import ViewerModel


class Finished:
    def __init__(self, viewer: ViewerModel, path: Place) -> None:
        self._viewer = viewer
        self.path = path
        self._verifying = Latest[Verification]("verify")
        self._opening = Latest[list[Any]]("open")
        self._share = 0.0

    @property
    def busy(self) -> bool:
        return self._verifying.busy or self._opening.busy

    @property
    def verifying(self) -> bool:
        return self._verifying.pending

    @property
    def status(self) -> Status:
        if error := self._opening.error or self._verifying.error:
            return Status(str(error), "error")
        if self.verifying:
            return Status(f"Verifying: {self._share:.0%}")
        if (found := self._verifying.result) is None:
            return Status("")
        if found.ok:
            how = "match their checksums" if found.checksums else "decode; they have no checksums"
            return Status(f"Verified: all {counted(found.chunks, 'chunk')} {how}.", "good")
        frames = counted(sum(stop - start for start, stop in found.damaged_ranges), "frame")
        first = found.damage[0]
        return Status(
            f"Damaged: {frames}. In {first.file}, {first.reason}. "
            "`napari-chucky verify` lists all of the damage.",
            "error",
        )

    def open(self) -> None:
        """As layers of its own, which the next recording leaves alone."""
        self._opening.want(object(), lambda _: read_layers(self.path))

    def verify_or_cancel(self) -> None:
        def work(cancel: threading.Event) -> Verification:
            def progress(share: float) -> None:
                self._share = share
                if cancel.is_set():
                    raise CancelledError

            return verify(self.path, progress)

        if self.verifying:
            self._verifying.clear()
        else:
            self._share = 0.0
            self._opening.clear()
            self._verifying.want(object(), work)

    def poll(self) -> None:
        self._verifying.poll()
        if self._opening.poll():
            for layer in self._opening.result or ():
                self._viewer.add_layer(Layer.create(*layer))

    def close(self) -> None:
        self._verifying.abandon()
        self._opening.abandon()
