"""Closes recordings at exit and on a signal, and keeps a forked child away from its parent's.

The order of an exit is the same in every process:

1. The main thread finishes. SIGTERM, SIGHUP and Ctrl-Break raise `SystemExit` in it.
2. The host's non-daemon threads finish. After a signal they have a timeout.
3. Each recorder sees `get_exit_reason`, writes its backlog and closes its store.
4. The writers that are still open are closed, after the host's later `atexit` handlers.

Signal handlers are installed only while something is registered, and only over `SIG_DFL`.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` takes 8 µs a swap, to build enums.
import atexit
import ctypes
import faulthandler
import logging
import math
import multiprocessing
import multiprocessing.util
import os
import signal
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from time import monotonic, sleep
from types import FrameType
from typing import NoReturn

from napari_chucky._writer.errors import WriteError
from napari_chucky._writer.workers import THREAD_PREFIX

log = logging.getLogger("napari_chucky")

TERMINATION_SIGNALS = [
    int(each) for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP", "SIGBREAK")
]
LIBRARY_THREAD_PREFIX = "chucky-"
POLL_SECONDS = 0.02
# A repeated signal interrupts a step that has deferred the first for this long: a disk can hang.
DEFERRAL_TIMEOUT_SECONDS = 5.0
# After a termination signal, the stores stay open this long for the main thread's cleanup.
CLEANUP_TIMEOUT_SECONDS = 5.0
# After a termination signal, other threads have this long before and after the stores close.
THREAD_TIMEOUT_SECONDS = 1.0

_DEFERRED_SIGNALS = [int(signal.SIGINT), *TERMINATION_SIGNALS]

# `signal.signal` works only on the main thread. These functions of the stable C API work on any.
_get_native_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(
    ("PyOS_getsig", ctypes.pythonapi)
)
_set_native_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)(
    ("PyOS_setsig", ctypes.pythonapi)
)
_add_pending_call = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.py_object)(
    ("Py_AddPendingCall", ctypes.pythonapi)
)


class _ProcessState:
    """All mutable state of this module, which a forked child replaces."""

    def __init__(self, *, is_forked: bool = False) -> None:
        self.process_id, self.is_forked = os.getpid(), is_forked
        self.inherited_shutdown_flag = is_forked and _is_threading_shutting_down()
        self.registrations: set[Registration] = set()
        self.recorders: set[Registration] = set()
        # Both are reentrant, because finalizers and signal handlers run between any two lines.
        self.handler_lock, self.exit_lock = threading.RLock(), threading.RLock()
        self.pipe_handlers: dict[int, _PipeHandler] = {}
        self.reset_signals: set[int] = set()
        """Signals whose native handler another thread has reset, unknown to `signal`."""
        self.is_update_scheduled = self.has_child_exit_hook = self.is_closing = False
        self.signal_number: int | None = None
        self.signal_time = math.inf


_state = _ProcessState()


# Registration


class Registration:
    """Counts as an open recording until `release`.

    `close` is called if `owner` is collected, or the process exits, before that. It must not refer
    to `owner`. With `is_recorder`, every exit instead waits for the owner's thread to `release`.
    With neither, the registration only keeps the signal handlers installed.
    """

    def __init__(
        self, owner: object, close: Callable[[], None] | None = None, *, is_recorder: bool = False
    ) -> None:
        self._close, self._state = close, _state
        self._finalizer = weakref.finalize(owner, self._close_after_collection)
        self._finalizer.atexit = False  # That could run before a recorder has written its backlog.
        _state.registrations.add(self)
        if is_recorder:
            _state.recorders.add(self)
        _install_child_exit_hook()
        _update_signal_handlers()

    def release(self) -> None:
        """Unregister, from any thread. The last release restores the signal handlers."""
        self._finalizer.detach()
        self._close = None
        self._state.registrations.discard(self)
        self._state.recorders.discard(self)
        _update_signal_handlers()

    def close_recording(self) -> None:
        """Close and release. An error is logged, because no caller is left to raise it to."""
        try:
            if (close := self._close) is not None:
                close()
        except WriteError as error:
            log.error("%s", error)
        self.release()

    def _close_after_collection(self) -> None:
        if self._state.process_id != os.getpid():
            return
        # The collector can run on any thread, and one of the writer's own cannot wait for itself.
        if threading.current_thread().name.startswith(THREAD_PREFIX):
            _start_thread("close", self.close_recording, daemon=False)
        else:
            self.close_recording()


def has_open_recordings() -> bool:
    """Return whether this process has an open writer, or a recorder that is running or armed."""
    return bool(_state.registrations)


def start_recorder_thread(record: Callable[[], None], done: threading.Event) -> None:
    """Run `record` on a thread that every exit waits for, and then set `done`.

    `record` must poll `get_exit_reason`, and close its store once there is one.
    """
    registration = Registration(done, is_recorder=True)

    def finish() -> None:
        registration.release()
        done.set()

    def run() -> None:
        try:
            record()
        finally:
            finish()

    try:
        _start_thread("recorder", run, daemon=False)
    except RuntimeError:
        finish()
        raise


def _start_thread(name: str, target: Callable[[], object], *, daemon: bool) -> None:
    threading.Thread(target=target, name=LIBRARY_THREAD_PREFIX + name, daemon=daemon).start()


# Exit


def get_interrupting_signal() -> str:
    """Return the name of the signal that is ending this process, or an empty string."""
    if not (_state.is_closing or _has_main_thread_finished()):
        return ""  # The program may still catch the exception.
    if _state.signal_number is not None:
        return signal.Signals(_state.signal_number).name
    # An interactive session also keeps the exceptions that it has survived in `last_value`.
    uncaught = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
    return "SIGINT" if isinstance(uncaught, KeyboardInterrupt) else ""


def check_can_start_recording(path: object) -> None:
    """Raise `RuntimeError` in a host's thread that would go on to its next recording at exit.

    The dock's thread may still start one, for the frames that it has kept since the click.
    """
    is_library_thread = threading.current_thread().name.startswith(LIBRARY_THREAD_PREFIX)
    if (signal_name := get_interrupting_signal()) and not is_library_thread:
        raise RuntimeError(
            f"The recording to {path} did not start, because the process received {signal_name} "
            "and is exiting."
        )


def get_exit_reason() -> str:
    """Return a sentence that says why recorders must stop now, or an empty string."""
    if signal_name := get_interrupting_signal():
        return f"The process received {signal_name}."
    if _state.is_closing or _has_program_finished():
        return "The program exited without waiting for the recording."
    return ""


def _is_threading_shutting_down() -> bool:
    """The main thread is still alive while it joins the workers of each `ThreadPoolExecutor`."""
    return getattr(threading, "_SHUTTING_DOWN", False)


def _has_main_thread_finished() -> bool:
    """Return whether it has left the program, so that `SystemExit` would only abort the exit."""
    return (
        not threading.main_thread().is_alive()
        or (_is_threading_shutting_down() and not _state.inherited_shutdown_flag)
        or multiprocessing.util.is_exiting()
    )


def _list_blocking_threads() -> list[threading.Thread]:
    """Return the threads that the main thread waits for at exit."""
    return [
        thread
        for thread in threading.enumerate()
        if not thread.daemon and thread is not threading.main_thread() and thread.is_alive()
    ]


def _has_program_finished() -> bool:
    """Return whether the main thread and all non-daemon threads of the host have finished."""
    if threading.main_thread().is_alive():
        return False
    # A thread can start its successor and end between the listing and `is_alive`, so list again.
    return all(
        thread.name.startswith(LIBRARY_THREAD_PREFIX)
        for _ in range(2)
        for thread in _list_blocking_threads()
    )


def _wait_until(condition: Callable[[], object], timeout_seconds: float = math.inf) -> bool:
    deadline = monotonic() + timeout_seconds
    while not condition():
        if monotonic() >= deadline:
            return False
        sleep(POLL_SECONDS)
    return True


def _wait_for_recorders() -> None:
    """A further Ctrl-C must not cost a backlog, so it only logs a warning."""
    while True:
        try:
            if _state.recorders and threading.current_thread() is threading.main_thread():
                log.warning("Still writing the last frames. Killing this process would lose them.")
            _wait_until(lambda: not _state.recorders)
            return
        except (KeyboardInterrupt, SystemExit):
            continue


@atexit.register
def _close_recordings() -> None:
    _state.is_closing = True
    _wait_for_recorders()
    with defer_signals(), _state.exit_lock:
        for registration in _state.registrations.copy():
            registration.close_recording()


def _terminate(signal_number: int) -> NoReturn:
    """Close the stores and end the process, as the signal's default action would have."""
    _state.signal_number = signal_number
    with _state.exit_lock:  # An ordinary exit waits here, and so cannot report success.
        try:
            _close_recordings()
            _wait_until(lambda: not _list_blocking_threads(), THREAD_TIMEOUT_SECONDS)
            _close_recordings()  # A thread may have opened another.
            for stream in (sys.stdout, sys.stderr):
                with suppress(Exception):
                    stream.flush()
        finally:
            os._exit(128 + signal_number)


def _supervise_exit(signal_number: int) -> None:
    """Make sure that the `SystemExit` of a termination signal closes the stores, and exits."""
    if not _wait_until(_has_main_thread_finished, CLEANUP_TIMEOUT_SECONDS):
        _close_recordings()  # It may be joining a thread that records.
        _state.is_closing = False
        _wait_until(_has_main_thread_finished)
    _wait_for_recorders()
    if not _wait_until(lambda: not _list_blocking_threads(), THREAD_TIMEOUT_SECONDS):
        _terminate(signal_number)


# Signals


def _handle_termination(signal_number: int, _frame: FrameType | None) -> None:
    if _state.process_id != os.getpid():  # The signal overtook `_reset_after_fork`.
        os._exit(128 + signal_number)
    _state.signal_time = min(_state.signal_time, monotonic())
    if _has_main_thread_finished():
        is_overdue = monotonic() - _state.signal_time >= DEFERRAL_TIMEOUT_SECONDS
        if is_overdue and _state.is_closing and not _state.recorders:
            os._exit(128 + signal_number)  # The signal is repeated, and the disk hangs.
        _terminate(signal_number)
    if _state.signal_number is None:
        _state.signal_number = signal_number
        _start_thread("exit", lambda: _supervise_exit(signal_number), daemon=True)
    sys.exit(128 + signal_number)


class _PipeHandler:
    """Handles a signal until the main thread, which may be blocked for good, installs a handler.

    `faulthandler` is the only part of the standard library that can install one from another
    thread. It writes a traceback to a pipe, which wakes the thread that closes the stores.
    """

    def __init__(self, signal_number: int) -> None:
        self._signal_number = signal_number
        self._read_descriptor, self._write_descriptor = os.pipe()
        if sys.platform != "win32":
            faulthandler.register(signal_number, self._write_descriptor, all_threads=False)
        self._address = _get_native_handler(signal_number)

    def wait_for_signal(self) -> None:
        if os.read(self._read_descriptor, 1):
            _terminate(self._signal_number)
        os.close(self._read_descriptor)

    def uninstall(self) -> None:
        current_address = _get_native_handler(self._signal_number)
        if sys.platform != "win32":
            faulthandler.unregister(self._signal_number)
        if current_address != self._address:  # The host has installed its own since.
            _set_native_handler(self._signal_number, current_address)
        os.close(self._write_descriptor)


class _PendingUpdate:
    """`PyObject_IsTrue` of this is a pending call that, unlike a ctypes callback, can raise."""

    def __bool__(self) -> bool:
        _state.is_update_scheduled = False
        _update_signal_handlers()
        return False


_PENDING_UPDATE = _PendingUpdate()


def _update_signal_handlers() -> None:
    """Install the handlers if anything is registered, and otherwise restore the default ones."""
    with _state.handler_lock:
        if threading.current_thread() is threading.main_thread():
            for signal_number in TERMINATION_SIGNALS:
                _update_python_handler(signal_number)
            return
        for signal_number in TERMINATION_SIGNALS:
            _update_native_handler(signal_number)
        if not _state.is_update_scheduled:
            _state.is_update_scheduled = True
            if _add_pending_call(ctypes.pythonapi.PyObject_IsTrue, _PENDING_UPDATE):
                _state.is_update_scheduled = False  # The interpreter's queue is full.


def _update_python_handler(signal_number: int) -> None:
    if pipe_handler := _state.pipe_handlers.pop(signal_number, None):
        pipe_handler.uninstall()
    handler = signal.getsignal(signal_number)
    if signal_number in _state.reset_signals:
        _state.reset_signals.discard(signal_number)
        signal.signal(signal_number, handler)
    if not _state.registrations:
        if handler is _handle_termination:
            signal.signal(signal_number, signal.SIG_DFL)
    elif _get_native_handler(signal_number) is None:  # `getsignal` misses a C library's handler.
        signal.signal(signal_number, _handle_termination)


def _update_native_handler(signal_number: int) -> None:
    """Take effect at once: the main thread runs no pending call while it is inside C code."""
    if not _state.registrations:
        if pipe_handler := _state.pipe_handlers.pop(signal_number, None):
            pipe_handler.uninstall()
        elif signal.getsignal(signal_number) is _handle_termination:
            _state.reset_signals.add(signal_number)
            _set_native_handler(signal_number, None)
    elif (
        sys.platform != "win32"
        and signal_number not in _state.pipe_handlers
        and _get_native_handler(signal_number) is None
    ):
        _state.pipe_handlers[signal_number] = pipe_handler = _PipeHandler(signal_number)
        _start_thread("signal", pipe_handler.wait_for_signal, daemon=True)


@contextmanager
def defer_signals() -> Iterator[None]:
    """Run the handlers of Ctrl-C and the termination signals only after the block.

    An exception from a handler can land between any two instructions of the main thread, and leave
    a lock held or a buffer lost. A signal that is repeated after `DEFERRAL_TIMEOUT_SECONDS` is
    handled at once.
    """
    handlers: dict[int, Callable[[int, FrameType | None], object]] = {}
    arrival_times: dict[int, float] = {}
    state, has_ended = _state, False

    def defer(signal_number: int, frame: FrameType | None) -> None:
        waited_seconds = monotonic() - arrival_times.setdefault(signal_number, monotonic())
        # In a child that another thread forked meanwhile, the block never ends.
        if has_ended or state is not _state or waited_seconds >= DEFERRAL_TIMEOUT_SECONDS:
            arrival_times.pop(signal_number, None)
            handlers[signal_number](signal_number, frame)

    try:
        if threading.current_thread() is threading.main_thread():
            for signal_number in _DEFERRED_SIGNALS:
                if callable(handler := _signal.getsignal(signal_number)):
                    handlers[signal_number] = handler
                    _signal.signal(signal_number, defer)
        yield
    finally:
        try:
            for signal_number, handler in reversed(handlers.items()):
                _signal.signal(signal_number, handler)
        finally:
            has_ended = True
        if handlers and not _state.registrations:  # The last release may have found `defer`.
            _update_signal_handlers()
        for signal_number in list(arrival_times):
            handlers[signal_number](signal_number, None)


# Child processes


def check_process(owner_process_id: int, class_name: str, path: object) -> None:
    """Raise `RuntimeError` in a forked child, which has none of the recording's threads."""
    if owner_process_id != _state.process_id:  # `getpid` would add a system call to each frame.
        raise RuntimeError(
            f"The {class_name} of {path} belongs to process {owner_process_id}, and cannot be used "
            f"in its forked child {os.getpid()}. Send the frames to the parent process, or create "
            f"a {class_name} with another path in the child."
        )


def _install_child_exit_hook() -> None:
    """`multiprocessing` ends a forked child with `os._exit`, and skips inherited exit handlers."""
    if _state.has_child_exit_hook or multiprocessing.parent_process() is None:
        return
    _state.has_child_exit_hook = True
    if sys.version_info >= (3, 13):  # It runs those that the child registers.
        if _state.is_forked:
            atexit.register(_close_recordings)
    elif multiprocessing.get_start_method(allow_none=True) in ("fork", "forkserver"):
        finalizer = multiprocessing.util.Finalize(None, _begin_child_exit, exitpriority=0)
        if multiprocessing.util.is_exiting():
            finalizer()


def _begin_child_exit() -> None:
    """The child's last step is to join its non-daemon threads, so one of them closes the stores."""

    def close_after_program() -> None:
        _wait_until(_has_program_finished)
        _close_recordings()

    _start_thread("exit", close_after_program, daemon=False)
    is_default = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if is_default and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, _handle_termination)  # Ctrl-C would abort that join.


def _reset_after_fork() -> None:
    global _state
    inherited, _state = _state, _ProcessState(is_forked=True)
    _state.pipe_handlers, _state.reset_signals = inherited.pipe_handlers, inherited.reset_signals
    _update_signal_handlers()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_reset_after_fork)
