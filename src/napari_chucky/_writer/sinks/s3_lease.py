"""One writer at a time in a bucket, by conditional puts of one small object.

No system drops this lock when a process dies. So its holder keeps changing it, and one that stays
the same for a while may be taken over. No two clocks are compared.
"""

from __future__ import annotations

import errno
import threading
import uuid
from contextlib import suppress
from itertools import count
from time import monotonic, sleep
from typing import TYPE_CHECKING

from napari_chucky._writer.sinks import s3_client
from napari_chucky._writer.sinks.base import being_written
from napari_chucky._writer.sinks.lease import wait_for_renewal
from napari_chucky._writer.sinks.s3_client import ChangedError, S3Error
from napari_chucky._writer.sinks.s3_path import S3Path
from napari_chucky._writer.workers import THREAD_PREFIX

if TYPE_CHECKING:
    from obstore import PutMode

LEASE_SECONDS = 15.0
RENEWALS_A_LEASE = 5
_FREE = b"free"


def _look(lock: S3Path) -> tuple[bytes, PutMode]:
    """What the lock says, and the condition on which a put replaces just that."""
    try:
        with lock.bucket.asking(lock.key):
            found = lock.bucket.brisk.get(lock.key)
            version = found.meta["e_tag"]
            return bytes(found.bytes()), {"e_tag": version}
    except FileNotFoundError:
        return b"", "create"


def wait_until_idle(lock: S3Path, root: S3Path) -> PutMode:
    """Raise if a writer is alive. Returns the condition on which to take the lock."""
    first, condition = _look(lock)
    is_held = first not in (b"", _FREE)  # a store copied from a folder has an empty one
    if is_held and wait_for_renewal(first, lambda: _look(lock)[0], root, LEASE_SECONDS):
        raise being_written(root)
    return condition


class Lease:
    def __init__(self, lock: S3Path, root: S3Path, take_over: bool) -> None:
        self._lock, self._holder, self._turns = lock, uuid.uuid4().hex, count()
        self._condition = wait_until_idle(lock, root) if take_over else "create"
        self._renewing, self._ended = threading.Lock(), threading.Event()
        self._renewed, self._lost = -LEASE_SECONDS, False
        self._renew(s3_client.READ_RETRY_SECONDS)
        if self._lost:
            raise being_written(root)
        self._thread = threading.Thread(
            target=self._keep, name=THREAD_PREFIX + "lease", daemon=True
        )
        self._thread.start()

    def check(self) -> None:
        if self._lost:
            raise FileNotFoundError(errno.ENOENT, "Its lock is gone, or is another writer's")

    def confirm(self, patiently: bool = True) -> None:
        """Before a change: after a silence, make sure that no one has taken over."""
        if monotonic() - self._renewed > LEASE_SECONDS / 2:
            self._renew(s3_client.WRITE_RETRY_SECONDS * patiently)
        self.check()

    def release(self) -> None:
        self._ended.set()
        self._thread.join()
        with suppress(S3Error):  # then it runs out
            self._renew(0, _FREE)

    def _keep(self) -> None:
        while not self._ended.wait(LEASE_SECONDS / RENEWALS_A_LEASE):
            with suppress(S3Error):  # an outage is for the uploads to report
                self._renew(0)

    def _renew(self, retry_seconds: float, text: bytes = b"") -> None:
        """obstore does not repeat a conditional put that was cut off, so this does."""
        began, text = monotonic(), text or f"{self._holder} {next(self._turns)}".encode()
        for tries in count(1):
            try:
                with self._renewing:
                    if self._lost or self._put(text):
                        self._renewed = max(self._renewed, began)
                        return
            except S3Error:
                if tries >= 3 and monotonic() > began + retry_seconds:
                    raise
                sleep(min(0.02 * tries, 1))

    def _put(self, text: bytes) -> bool:
        """Whether the lock now says `text`."""
        bucket, key = self._lock.bucket, self._lock.key
        try:
            with bucket.asking(key):
                stored = bucket.brisk.put(key, text, mode=self._condition)
        except (ChangedError, FileNotFoundError):
            # It may hold a put of our own, whose answer never came.
            tried = self._condition
            found, self._condition = _look(self._lock)
            self._lost = not found.startswith(self._holder.encode())
            if self._condition == tried and not self._lost:
                raise S3Error(
                    str(self._lock), "a conditional put failed", "Use a server that has them."
                ) from None
            return found == text
        self._condition = {"e_tag": stored["e_tag"]}
        return True
