"""The recording under way, the one that ended last, and the arming for the next."""

from __future__ import annotations

from concurrent.futures import Future
from dataclasses import replace
from time import monotonic
from typing import TYPE_CHECKING

from napari_chucky._controller import report
from napari_chucky._controller.arming import Arming
from napari_chucky._controller.finished import Finished
from napari_chucky._controller.pace import History
from napari_chucky._controller.report import Status
from napari_chucky._controller.setup import Setup
from napari_chucky._controller.sources import SourcePicker
from napari_chucky._controller.take import Take
from napari_chucky._writer.stats import Stats

if TYPE_CHECKING:
    from napari.components import ViewerModel

ARMED = "Armed. Each sequence that Micro-Manager runs is recorded."


class Deck:
    """Its attributes are as of the last `poll`."""

    def __init__(self, viewer: ViewerModel) -> None:
        self._viewer = viewer
        self._arming: Arming | None = None
        self._outcome: Status | None = None
        self.take: Take | None = None
        self.last_take: Take | None = None
        """`take`, also after it has ended."""
        self.finished: Finished | None = None
        self.stats = Stats()
        self.history = History()

    @property
    def armed(self) -> bool:
        return self._arming is not None and self._arming.on

    @property
    def busy(self) -> bool:
        return self.take is not None or (self.finished is not None and self.finished.busy)

    @property
    def readings(self) -> dict[str, str]:
        recorder = self.take.recorder if self.take else None
        return report.readings(self.stats, recorder.frames_expected if recorder else None)

    @property
    def completion(self) -> tuple[float, str] | None:
        return report.completion(self.take, self.stats, self.history) if self.take else None

    @property
    def load(self) -> float:
        return report.load(self.take, self.stats, self.history) if self.take else 0

    def status(self, obstacle: Status | None, warming: bool) -> Status:
        """`obstacle` is what stands in the way of the next recording."""
        if self.take is not None:
            return report.progress(self.take, self.stats, self.history, warming)
        if self._arming is not None and self.armed:
            last = Status(error, "error") if (error := self._arming.problem) else self._outcome
            return replace(last, text=f"{last.text}\n{ARMED}") if last else Status(ARMED, "good")
        if obstacle and self._outcome and self._outcome.tone != "good":  # bad news stays
            return replace(self._outcome, text=f"{self._outcome.text}\n{obstacle.text}")
        return obstacle or self._outcome or Status("Ready to record.")

    def follow(self, take: Take) -> None:
        if self.finished is not None:
            self.finished.close()
        self.take = self.last_take = take
        self._outcome = self.finished = None
        self.stats, self.history = Stats(), History(take.job.layout.frame_bytes)

    def arm(self, sources: SourcePicker, setup: Setup, output: str) -> None:
        """If that fails, `status` says why."""
        try:
            self._arming, self._outcome = Arming(sources, setup, output), None
        except (OSError, ValueError) as error:
            self._outcome = Status(f"Could not arm. {error}", "error")

    def stop(self) -> None:
        """End the recording, or if there is none, disarm."""
        if self.take is not None:
            self.take.stop()
        elif self._arming is not None:
            self._arming.disarm()

    def poll(self) -> None:
        if self.take is not None:
            self._catch_up(self.take)
        elif self._arming is not None and (take := self._arming.next_take()):
            self.follow(take)
        if self.finished is not None:
            self.finished.poll()

    def close(self) -> list[Future[None]]:
        """Disarm, and end every recording. Return those whose stores have yet to close."""
        takes = [self.take] if self.take else []
        if self._arming is not None:
            self._arming.disarm()
            takes += iter(self._arming.next_take, None)
        for take in takes:
            take.stop()
        if self.finished is not None:
            self.finished.close()
        return [take.ended for take in takes]

    def _catch_up(self, take: Take) -> None:
        running = take.running  # first, so that the last stats are the final ones
        self.stats = take.stats
        if running:
            self.history.add(self.stats, monotonic())
            return
        self.take, self._outcome = None, report.outcome(take, self.stats)
        if take.recorder is not None and self.stats.frames_committed:
            self.finished = Finished(self._viewer, take.recorder.path)
