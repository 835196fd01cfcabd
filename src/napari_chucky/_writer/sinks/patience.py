"""Wait for another program to let go of a file. Meanwhile frames go on to the disk."""

from __future__ import annotations

import logging
from collections.abc import Callable
from time import monotonic, sleep

from napari_chucky._writer.sinks.base import InUseError
from napari_chucky._writer.workers import Failure

log = logging.getLogger("napari_chucky")

WARNING_SECONDS = 3.0
AWAITED_SECONDS = 10.0
BACKGROUND_SECONDS = 300.0  # frames that no commit counts are not safe, so even this has an end


class Patience:
    def __init__(self, failure: Failure) -> None:
        self._failure = failure
        self.awaited = True
        """Whether the caller is waiting too, in `flush` or `close`."""

    def retry(self, action: Callable[..., None], *args: object) -> None:
        began = unawaited_at = monotonic()
        warned = False
        while True:
            try:
                return action(*args)
            except InUseError as error:
                now = monotonic()
                unawaited_at = unawaited_at if self.awaited else now
                if now - unawaited_at > AWAITED_SECONDS or now - began > BACKGROUND_SECONDS:
                    raise
                if not warned and (warned := now - began > WARNING_SECONDS):
                    log.warning("New frames are not yet safe: %s. Close it there.", error.strerror)
            self._failure.check()
            sleep(0.01)
