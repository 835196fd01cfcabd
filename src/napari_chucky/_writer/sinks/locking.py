"""One writer at a time."""

from __future__ import annotations

import errno
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from napari_chucky._writer.sinks.lease import hold_lease, remove_stale_leases

ENOTSUPP = 524  # Linux's internal code, which some cluster file systems return
UNSUPPORTED_ERRNOS = {errno.ENOLCK, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, ENOTSUPP}

if sys.platform == "win32":

    def supports_flock(file: Path) -> bool:
        return True

    def supports_record_locks(file: Path) -> bool:
        return True

else:
    import fcntl

    def supports_flock(file: Path) -> bool:
        """NFS without a lock daemon does not, nor Lustre without its `flock` mount option."""

        def lock_and_unlock(fd: int) -> None:
            fcntl.flock(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
            fcntl.flock(fd, fcntl.LOCK_UN)

        return _is_supported(lock_and_unlock, file)

    def supports_record_locks(file: Path) -> bool:
        """Test for the locks that SQLite uses. This releases any that the process has on `file`."""
        return _is_supported(lambda fd: os.lockf(fd, os.F_TEST, 0), file)

    def _is_supported(operation: Callable[[int], None], file: Path) -> bool:
        """Any other error is left for the caller's own use of `file` to report."""
        try:
            with file.open("rb", buffering=0) as opened:
                operation(opened.fileno())
        except OSError as error:
            return error.errno not in UNSUPPORTED_ERRNOS
        return True


@contextmanager
def locked(file: Path, refusal: str) -> Iterator[Path]:
    """Hold the lock `file`, or raise `FileExistsError(refusal)`. A killed holder loses the lock.

    Yield a path that exists for as long as no other writer has taken over.
    """
    if not file.exists():
        file.touch()
    if not supports_flock(file):
        with hold_lease(file, refusal) as lease_path:
            yield lease_path
        return
    lock = FileLock(file, thread_local=False)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise FileExistsError(refusal) from None
    try:
        remove_stale_leases(file, refusal)  # another computer may mount this without locks
        yield file
    finally:
        lock.release()


def check_lock_is_held(marker: Path) -> None:
    """Raise `OSError` if `marker`, which `locked` yielded, is gone."""
    if not marker.exists():
        raise OSError(errno.ENOLCK, "its lock was deleted, or taken over by another writer")


def check_unlocked(files: Iterable[Path], refusal: str) -> None:
    for file in files:
        with locked(file, refusal):
            pass
