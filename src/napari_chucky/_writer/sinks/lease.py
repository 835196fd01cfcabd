"""Exclude a second writer on a file system that has no locks.

Each writer creates a lease file with a unique name, and proceeds only if it then finds no other.
The holder keeps rewriting its file. A lease is stale once its process is known to be dead, or its
content has not changed for `LEASE_SECONDS`. No two clocks are compared.
"""

from __future__ import annotations

import glob
import logging
import os
import platform
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256
from itertools import count
from pathlib import Path
from random import SystemRandom
from time import monotonic, sleep
from uuid import uuid4

import psutil

from napari_chucky._writer.workers import THREAD_PREFIX

log = logging.getLogger("napari_chucky")

LEASE_SUFFIX = ".lease"
LEASE_SECONDS = 15.0
RENEWALS_PER_LEASE = 15
MAX_ATTEMPTS = 8
MAX_BACKOFF_SECONDS = 0.05


def wait_for_renewal(
    initial: bytes, read: Callable[[], bytes], path: object, timeout_seconds: float
) -> bool:
    """Return whether `read`, the lease of `path`, changes from `initial` in `timeout_seconds`."""
    deadline = monotonic() + timeout_seconds
    log.warning("%s was not closed. Waiting up to %g s for its writer.", path, timeout_seconds)
    while monotonic() < deadline:
        sleep(timeout_seconds / 50)
        if read() != initial:
            return True
    return False


def remove_stale_leases(lock_path: Path, refusal: str) -> None:
    """Raise `FileExistsError(refusal)` if a lease of `lock_path` has a live holder."""
    for lease_path in _list_leases(lock_path):
        if _has_live_holder(lease_path):
            raise FileExistsError(refusal)
        lease_path.unlink(missing_ok=True)


@contextmanager
def hold_lease(lock_path: Path, refusal: str) -> Iterator[Path]:
    """Yield the path of the lease file, which exists until another writer takes over."""
    lease_path, holder_pid = _create_lease(lock_path, refusal), os.getpid()
    is_released = threading.Event()
    renewer = threading.Thread(
        target=_renew_lease,
        args=(lease_path, is_released),
        name=THREAD_PREFIX + "lease",
        daemon=True,
    )
    try:
        renewer.start()
        yield lease_path
    finally:
        if os.getpid() == holder_pid:  # a forked child must leave its parent's lease
            is_released.set()
            # The garbage collector can close a writer on any thread.
            if renewer.is_alive() and renewer is not threading.current_thread():
                renewer.join()
            with suppress(OSError):  # the lease then expires
                lease_path.unlink()


def _create_lease(lock_path: Path, refusal: str) -> Path:
    holder = f"{_get_scope(lock_path.parent)}-{os.getpid()}-{_get_start_time(psutil.Process())}"
    for _ in range(MAX_ATTEMPTS):
        remove_stale_leases(lock_path, refusal)
        name = f"{lock_path.name}.{holder}-{uuid4().hex[:8]}{LEASE_SUFFIX}"
        (lease_path := lock_path.with_name(name)).touch(exist_ok=False)
        if _list_leases(lock_path) == [lease_path]:
            return lease_path
        lease_path.unlink(missing_ok=True)
        # The global generator belongs to the host program, and a fork duplicates its state.
        sleep(SystemRandom().uniform(0, MAX_BACKOFF_SECONDS))
    raise FileExistsError(refusal)


def _renew_lease(lease_path: Path, is_released: threading.Event) -> None:
    for renewal_count in count():
        if is_released.wait(LEASE_SECONDS / RENEWALS_PER_LEASE):
            return
        # NFS shows a write to other clients once the file is closed. "r+b" never recreates it.
        with suppress(OSError), lease_path.open("r+b") as file:
            file.write(b"%d\n" % renewal_count)


def _list_leases(lock_path: Path) -> list[Path]:
    return list(lock_path.parent.glob(f"{glob.escape(lock_path.name)}.*{LEASE_SUFFIX}"))


def _has_live_holder(lease_path: Path) -> bool:
    with suppress(ValueError, psutil.AccessDenied):
        scope, pid, start_time, _ = lease_path.stem.rpartition(".")[2].split("-")
        if scope == _get_scope(lease_path.parent):
            try:
                process = psutil.Process(int(pid))
                if process.status() == psutil.STATUS_ZOMBIE:
                    return False
                # A mismatch is no proof of a reused PID: setting the clock shifts start times.
                if _get_start_time(process) == int(start_time):
                    return True
            except psutil.NoSuchProcess:
                if not psutil.pid_exists(int(pid)):  # /proc can hide another user's processes
                    return False
    try:
        initial = lease_path.read_bytes()
        return wait_for_renewal(initial, lease_path.read_bytes, lease_path.parent, LEASE_SECONDS)
    except FileNotFoundError:
        return False


def _get_start_time(process: psutil.Process) -> int:
    return round(process.create_time() * 100)


def _get_scope(directory: Path) -> str:
    """Identify the PID namespace, and `directory`, because a copy of a lease has no holder."""
    parts: list[object] = [platform.node(), directory.stat().st_ino]
    try:
        parts.append(Path("/proc/sys/kernel/random/boot_id").read_text())
        parts.append(Path("/proc/self/ns/pid").stat().st_ino)
    except OSError:
        parts.append(round(psutil.boot_time()))
    return sha256(repr(parts).encode()).hexdigest()[:16]
