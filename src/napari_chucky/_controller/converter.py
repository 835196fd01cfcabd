"""The state of the conversion widget, free of Qt."""

from __future__ import annotations

import threading
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any

from napari_chucky._controller.background import in_background
from napari_chucky._controller.report import Status

if TYPE_CHECKING:
    from napari_chucky._convert.result import Conversion


class _CancelledError(Exception):
    pass


class Converter:
    """One conversion at a time, on a thread of its own. The view polls `status` and `share`."""

    def __init__(self) -> None:
        self._work: Future[Conversion] | None = None
        self._cancelled = threading.Event()
        self._stage, self.share = "", 0.0

    @property
    def running(self) -> bool:
        return self._work is not None and not self._work.done()

    def start(self, source: str, target: str, **options: Any) -> None:
        def work() -> Conversion:
            from napari_chucky._convert.conversion import convert

            if not source.strip() or not target.strip():
                raise ValueError("Choose an input and an output.")
            # Explorer's "Copy as path" adds the quotes.
            paths = (path.strip().strip('"') for path in (source, target))
            return convert(*paths, progress=self._report, **options)  # type: ignore[arg-type]

        self._cancelled.clear()
        self._stage, self.share = "Opening", 0.0
        self._work = in_background("convert", work)

    def cancel(self) -> None:
        self._cancelled.set()

    def _report(self, stage: str, share: float) -> None:
        if self._cancelled.is_set() or not threading.main_thread().is_alive():
            raise _CancelledError
        self._stage, self.share = stage, share

    @property
    def status(self) -> Status:
        if self._work is None:
            return Status("Choose an input. The output's suffix sets its format.", "plain")
        if not self._work.done():
            return Status("Cancelling…" if self._cancelled.is_set() else f"{self._stage}…", "plain")
        error = self._work.exception()
        if isinstance(error, _CancelledError):
            return Status("Cancelled. Nothing was written.", "warning")
        if error is not None:
            return Status(str(error) or type(error).__name__, "error")
        result = self._work.result()
        rows = (f"{name} {value}" for name, value in result.rows().items())
        return Status("\n".join([f"Wrote {result.path}", *rows]), "good")
