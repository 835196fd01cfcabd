"""Run a measurement in the background, only while the process and the machine are idle."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable
from time import process_time

import psutil

from napari_chucky._writer.shutdown import (
    LIBRARY_THREAD_PREFIX,
    get_interrupting_signal,
    has_open_recordings,
)

log = logging.getLogger("napari_chucky")

IDLE_SECONDS = 1.0  # Recordings that follow each other more closely never meet a measurement.
LOAD_SAMPLE_SECONDS = 0.25
MAX_LOAD = 0.25  # Of one core for this process, and of all cores for the machine.

CheckIdle = Callable[[], None]
"""Raises `TaskCancelled` when the task must stop."""


class TaskCancelled(Exception):
    """A recording needs the processors, or a signal is ending the process."""


class _IdleTask(threading.Thread):
    """It is not a daemon, so a script that ends waits for it."""

    def __init__(self, task: Callable[[CheckIdle], None]) -> None:
        super().__init__(name=LIBRARY_THREAD_PREFIX + "calibration", daemon=False)
        self._task, self._predecessors = task, _list_tasks()
        self.is_cancelled = False

    def run(self) -> None:
        try:
            for predecessor in self._predecessors:
                predecessor.join()
            self._predecessors.clear()
            self._wait_until_idle()
            self._task(self._check_idle)
        except Exception:  # The next recording that closes starts another.
            log.debug("The backends were not compared.", exc_info=True)

    def _check_idle(self) -> None:
        if self.is_cancelled or has_open_recordings() or get_interrupting_signal():
            raise TaskCancelled

    def _wait_until_idle(self) -> None:
        """Other work would make a backend seem slow. It is waited for until the program ends."""
        while True:
            self._check_idle()
            threading.main_thread().join(IDLE_SECONDS)
            start_seconds = process_time()
            machine_load = psutil.cpu_percent(LOAD_SAMPLE_SECONDS) / 100
            process_load = (process_time() - start_seconds) / LOAD_SAMPLE_SECONDS
            self._check_idle()
            if max(machine_load, process_load) <= MAX_LOAD:
                return
            if not threading.main_thread().is_alive():
                raise TaskCancelled


def _list_tasks() -> list[_IdleTask]:
    """Return the tasks on other threads. A forked child has none."""
    threads = (each for each in threading.enumerate() if each is not threading.current_thread())
    return [thread for thread in threads if isinstance(thread, _IdleTask)]


def start_idle_task(task: Callable[[CheckIdle], None]) -> None:
    """Run `task` once nothing else runs, in place of any earlier one. It must poll its argument."""
    if threading.main_thread().is_alive():
        for earlier_task in _list_tasks():
            earlier_task.is_cancelled = True
        _IdleTask(task).start()


def cancel_idle_tasks() -> bool:
    """Wait until the tasks have released their memory. Return whether there were any."""
    if isinstance(threading.current_thread(), _IdleTask):
        return False
    tasks = _list_tasks()
    for task in tasks:
        task.is_cancelled = True
    for task in tasks:
        task.join()
    return bool(tasks)
