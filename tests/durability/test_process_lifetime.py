"""Threads, child processes and signals of a host program, each as a real process."""

import gc
import logging
import multiprocessing
import shutil
import signal
import subprocess
import sys
import threading
import warnings
import weakref

import numpy as np
import pytest
import zarr

from napari_chucky import Recorder, WriteError, Writer
from napari_chucky._suppression import suppress_debug_logs, suppress_warnings
from napari_chucky._writer import buffers

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs fork and POSIX signals")

PRELUDE = """
import itertools, multiprocessing, os, signal, sys, threading, time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
import numpy as np
from napari_chucky import *
from napari_chucky._writer import shutdown

shutdown.CLEANUP_TIMEOUT_SECONDS, shutdown.THREAD_TIMEOUT_SECONDS = 0.5, 0.3
signal.signal(signal.SIGINT, signal.default_int_handler)
AXES = [Axis("t"), Axis("y", 8), Axis("x", 8)]
SETTINGS = Settings(levels=1, backend="cpu")
retained = []

def make_frame(index):
    return np.full((8, 8), index % 60000 + 1, "uint16")

def open_writer(name="run", frame_count=20):
    retained.append(writer := Writer(f"{name}.ome.zarr", AXES, "uint16", SETTINGS))
    for index in range(frame_count):
        writer.append(make_frame(index))
    return writer

class Camera:
    def describe(self):
        return Description("camera", AXES, "uint16")

    def frames(self, stop):
        for index in itertools.count():
            if stop.wait(0.002):
                return
            yield Frame(make_frame(index))

def start_recorder(name="run", **options):
    recorder = Recorder(Camera(), f"{name}.ome.zarr", SETTINGS, **options).start()
    while not recorder.stats.frames_in:
        time.sleep(0.005)
    return recorder

def start_thread(target, *arguments):
    thread = threading.Thread(target=target, args=arguments)
    thread.start()
    return thread

def wait_for_main_thread():
    while threading.main_thread().is_alive():
        time.sleep(0.005)

def send_signal(number=signal.SIGTERM):
    os.kill(os.getpid(), number)
"""


@pytest.fixture
def run_script(tmp_path):
    def run(script, expected_status=0):
        (tmp_path / "host.py").write_text(PRELUDE + script)
        result = subprocess.run(
            [sys.executable, "host.py"], cwd=tmp_path, capture_output=True, text=True, timeout=150
        )
        assert result.returncode == expected_status, result.stderr
        return result

    return run


@pytest.fixture
def count_frames(tmp_path):
    """Check that a store is complete and has the expected pixels, and return its length."""

    def count(name="run"):
        group = zarr.open_group(tmp_path / f"{name}.ome.zarr", mode="r")
        assert group.attrs["napari_chucky"]["complete"], name
        values = group["0"][:, 0, 0]
        np.testing.assert_array_equal(values, np.arange(len(values)) % 60000 + 1)
        return len(values)

    return count


def test_recorders_run_until_the_last_non_daemon_thread_ends(run_script, count_frames):
    result = run_script("""
import atexit
awaited, forgotten = start_recorder(frames=300), start_recorder("forgotten", frames=10**6)
start_thread(awaited.wait)
writer = open_writer("writer", 3)
atexit.register(writer.append, make_frame(3))
atexit.register(lambda: print(repr(awaited.stop_reason), forgotten.stop_reason, sep="\\n"))
""")
    assert (count_frames(), count_frames("writer")) == (300, 4)
    reason = (
        "The program exited without waiting for the recording. "
        f"The recording ended after {count_frames('forgotten'):,} of 1,000,000 frames."
    )
    assert result.stdout.splitlines() == ["''", reason]
    assert reason in result.stderr


@posix_only
@pytest.mark.parametrize(("name", "status"), [("SIGTERM", 143), ("SIGINT", -2)])
def test_signal_stops_a_recorder_that_a_thread_waits_for(run_script, count_frames, name, status):
    script = f"""
recorder = start_recorder()
def report_and_restart():
    recorder.wait()
    print(recorder.stop_reason)
    start_recorder("next")
start_thread(report_and_restart)
send_signal(signal.{name})
time.sleep(100)
"""
    result = run_script(script, status)
    assert result.stdout == f"The process received {name}.\n"
    assert f"did not start, because the process received {name}" in result.stderr
    assert count_frames() > 0


APPENDER = """
def append_forever(writer, main_thread_returns=False):
    if main_thread_returns:
        wait_for_main_thread()
    for index in itertools.count(20):
        try:
            writer.append(make_frame(index))
        except ValueError:
            print(index, flush=True)
            time.sleep(ignore_seconds)
            return
        if index == 50:
            send_signal()
ignore_seconds = 0
"""
HOSTS = {
    "thread ignores the error": (
        "ignore_seconds = 1000; start_thread(append_forever, open_writer()); time.sleep(1000)"
    ),
    "main thread has returned": "start_thread(append_forever, open_writer(), True)",
    "main thread joins in cleanup": """
with ThreadPoolExecutor() as pool:
    pool.submit(append_forever, open_writer())
    time.sleep(1000)
""",
    "thread opens while main thread is blocked": """
start_thread(lambda: append_forever(open_writer()))
time.sleep(1000)
""",
}


@posix_only
@pytest.mark.parametrize("host", HOSTS)
def test_sigterm_saves_a_threads_frames_and_ends_the_process(run_script, count_frames, host):
    result = run_script(APPENDER + HOSTS[host], 143)
    assert count_frames() == int(result.stdout) > 50


@posix_only
def test_handlers_are_restored_from_any_thread(run_script):
    script = """
import hashlib
def get_handlers():
    return [signal.getsignal(signal.SIGTERM), signal.getsignal(signal.SIGHUP)]

signal.signal(signal.SIGHUP, own_handler := lambda *_: print("own", flush=True))
expected = [signal.SIG_DFL, own_handler]
writer = open_writer()
assert callable(get_handlers()[0])
start_thread(writer.close).join()
assert get_handlers() == expected
start_thread(lambda: open_writer("thread").close()).join()
assert get_handlers() == expected
recorder = start_recorder("recorder", frames=5)
while recorder.running:
    time.sleep(0.005)
assert get_handlers() == expected
send_signal(signal.SIGHUP)

writer = open_writer("last")
threading.Timer(0.2, lambda: (writer.close(), send_signal())).start()
hashlib.pbkdf2_hmac("sha256", b"a", b"b", 2_000_000_000)  # No Python handler can run in here.
"""
    assert run_script(script, -signal.SIGTERM).stdout == "own\n"


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_child_processes_close_their_recordings(run_script, count_frames, method):
    run_script(f"""
def leave_open(name):
    open_writer(name)

def record_on_threads():
    leave_open("process")
    start_recorder("forgotten")
    start_thread(start_recorder("awaited", frames=100).wait)
    late_writer = open_writer("late", 1)
    start_thread(lambda: (wait_for_main_thread(), late_writer.append(make_frame(1))))

if __name__ == "__main__":
    multiprocessing.set_forkserver_preload(["__main__"])
    context = multiprocessing.get_context("{method}")
    if "{method}" == "fork":
        open_writer("parent")
    process = context.Process(target=record_on_threads)
    process.start()
    process.join()
    assert process.exitcode == 0
    with ProcessPoolExecutor(1, context) as executor:
        executor.submit(leave_open, "executor").result()
    with context.Pool(1) as pool:  # Leaving the block terminates the worker.
        pool.apply(leave_open, ["pool"])
        if sys.platform == "win32":  # There, no process can handle its termination.
            pool.close()
            pool.join()
""")
    assert [count_frames(name) for name in ("process", "executor", "pool")] == [20] * 3
    assert (count_frames("awaited"), count_frames("late")) == (100, 2)
    assert count_frames("forgotten") > 0


@posix_only
def test_forked_child_gets_errors_and_leaves_the_parent_unaffected(run_script, count_frames):
    result = run_script("""
class Pushing(PushSource):
    describe = Camera.describe
    def subscribe(self, deliver, fail):
        self.deliver = deliver
        return lambda: None

camera, frame = Pushing(), make_frame(0)
group = WriterGroup("group.ome.zarr", {"a.ome.zarr": (AXES, "uint16", SETTINGS)})
with open_writer() as writer, group, Recorder(camera, "pushed.ome.zarr", SETTINGS) as recorder:
    while recorder.layout is None:
        time.sleep(0.005)
    if (child_id := os.fork()) == 0:
        for call in (
            lambda: writer.append(frame), writer.reserve_frame().__enter__, writer.skip,
            writer.flush, writer.close, group.flush, group.close, recorder.wait, recorder.stop,
            recorder.pause, lambda: recorder.running, lambda: camera.deliver(Frame(frame)),
        ):
            try:
                call()
            except RuntimeError as error:
                print("forked child" in str(error))
        assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
        sys.exit()  # It leaves the blocks, and runs the exit handlers.
    assert os.waitpid(child_id, 0)[1] == 0
    try:
        Writer("run.ome.zarr", resume=True)
    except FileExistsError:
        print("locked")
    writer.append(make_frame(20))
    group["a.ome.zarr"].append(frame)
    camera.deliver(Frame(frame))
""")
    assert result.stdout.split() == ["True"] * 12 + ["locked"]
    assert [count_frames(name) for name in ("run", "group.ome.zarr/a", "pushed")] == [21, 1, 1]


def test_every_early_end_has_a_stop_reason(tmp_path):
    def create_recorder(source="demo", **options):
        return Recorder(source, tmp_path / "run.ome.zarr", numbered=True, **options)

    frames = np.ones((3, 8, 8), "uint16")
    with create_recorder(iter(frames), frames=5) as exhausted:
        exhausted.wait()
    assert exhausted.stop_reason == (
        "The source has no more frames. The recording ended after 3 of 5 frames."
    )
    (stopped := create_recorder(seconds=1000, fps=10).start()).stop()
    assert stopped.stop_reason.startswith("A stop was requested.")
    assert stopped.stop_reason.endswith("before its 1000 s had passed.")
    with pytest.raises(KeyError), create_recorder(frames=1000, fps=10) as interrupted:
        raise KeyError
    assert interrupted.stop_reason.startswith("The `with` block raised KeyError.")
    for options in ({}, {"frames": 3}):
        with create_recorder(iter(frames), **options) as finished:
            finished.wait()
        assert finished.stop_reason == ""


@pytest.mark.skipif(sys.platform != "linux", reason="deletes an open store")
@pytest.mark.parametrize("owner_type", [Writer, Recorder])
def test_failed_recording_frees_its_buffers_on_close(path, monkeypatch, owner_type):
    mappings = weakref.WeakSet()

    class TrackedMapping(buffers.mmap.mmap):
        def __init__(self, *_, **__):
            mappings.add(self)

    def generate_frames():
        frame = np.random.default_rng(0).integers(0, 999, (1024, 1024), "uint16")
        while not owner or not owner[0].stats.frames_committed:
            yield frame
        assert len(mappings) > 2
        path.rename(path.with_name("moved"))
        shutil.rmtree(path.with_name("moved"), ignore_errors=True)
        while True:
            yield frame

    def record():
        if owner_type is Recorder:
            owner.append(Recorder(generate_frames(), path, fps=200).start())
            owner[0].wait()
        owner.append(Writer(path))
        with owner[0]:
            for frame in generate_frames():
                owner[0].append(frame)

    monkeypatch.setattr(buffers, "mmap", MappingModule(TrackedMapping))
    owner = []
    with pytest.raises(WriteError, match="moved or deleted"):
        record()
    gc.collect()
    assert [len(mapping) for mapping in mappings] == []
    assert owner[0].stats.frames_committed > 0
    assert "moved or deleted" in str(owner[0].error)


class MappingModule:
    """Stands in for the name `mmap` in `buffers`, with another class for the mappings."""

    def __init__(self, mapping_type, module=buffers.mmap):
        vars(self).update(vars(module), mmap=mapping_type)


def test_suppressing_a_warning_keeps_the_filters_that_the_host_adds_meanwhile():
    with warnings.catch_warnings(record=True, action="always") as caught:
        before = list(warnings.filters)
        with suppress_warnings("hidden"):
            warnings.warn("hidden", stacklevel=1)
            warnings.warn("shown", stacklevel=1)
            warnings.filterwarnings("error", "added by the host")
        assert warnings.filters[1:] == before
        assert warnings.filters[0][0] == "error"
    assert [str(each.message) for each in caught] == ["shown"]


def test_suppressing_debug_logs_affects_one_thread_for_one_block(caplog):
    caplog.set_level(logging.DEBUG)
    logger = logging.getLogger("dependency.auth")
    with suppress_debug_logs("dependency"):
        logger.debug("secret")
        (thread := threading.Thread(target=logger.debug, args=["other thread"])).start()
        thread.join()
    logger.debug("afterwards")
    assert caplog.messages == ["other thread", "afterwards"]
