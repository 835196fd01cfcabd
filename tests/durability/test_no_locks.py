"""NFS without a lock daemon, and Lustre without its `flock` option."""

import errno
import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from oracles import camera, read

from napari_chucky import WriteError, Writer, verify
from napari_chucky._convert.staging import staged
from napari_chucky._writer.sinks import lease
from napari_chucky._writer.sinks.locking import locked

fcntl = pytest.importorskip("fcntl")

FRAMES = camera((3, 32, 32))


def disable_flock(monkeypatch, code=errno.ENOLCK):
    def refuse_lock(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", refuse_lock)


@pytest.fixture
def no_flock(monkeypatch):
    disable_flock(monkeypatch)


def list_leases(path):
    return list(path.rglob("*.lease"))


def assert_second_writer_is_refused(path):
    for option in ("resume", "overwrite"):
        with pytest.raises(FileExistsError, match="is being written"):
            Writer(path, **{option: True})


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOTSUP, errno.ENOSYS])
def test_one_writer_at_a_time_records_resumes_and_overwrites(path, monkeypatch, code):
    disable_flock(monkeypatch, code)
    steps = [({}, FRAMES[:1]), ({"resume": True}, FRAMES[:2]), ({"overwrite": True}, FRAMES[2:])]
    for options, expected in steps:
        with Writer(path, **options) as writer:
            writer.append(expected[-1])
            assert_second_writer_is_refused(path)
        np.testing.assert_array_equal(read(path, 0), expected)
    assert verify(path).ok
    assert list_leases(path) == []


def test_a_writer_that_has_flock_respects_a_lease(path, monkeypatch):
    disable_flock(monkeypatch)
    with Writer(path) as writer:
        writer.append(FRAMES[0])
        monkeypatch.undo()
        assert_second_writer_is_refused(path)


def test_a_lease_from_another_computer_holds_while_it_is_renewed(path, no_flock, monkeypatch):
    monkeypatch.setattr(lease, "RENEWALS_PER_LEASE", 1000)
    with Writer(path) as writer:
        writer.append(FRAMES[0])
        monkeypatch.setattr(lease, "_get_scope", lambda directory: "another")
        assert_second_writer_is_refused(path)
    np.testing.assert_array_equal(read(path, 0), FRAMES[:1])


def test_a_copied_lease_expires(path, tmp_path, no_flock, monkeypatch):
    with Writer(path) as writer:
        writer.append(FRAMES[0])
        writer.flush()
        copy = shutil.copytree(path, tmp_path / "copy.ome.zarr")
    assert list_leases(copy)
    monkeypatch.setattr(lease, "LEASE_SECONDS", 0.1)
    with Writer(copy, resume=True) as writer:
        writer.append(FRAMES[1])
    np.testing.assert_array_equal(read(copy, 0), FRAMES[:2])
    assert list_leases(copy) == []


def test_a_writer_whose_lease_is_taken_over_fails(path, no_flock):
    writer = Writer(path)
    writer.append(FRAMES[0])
    list_leases(path)[0].unlink()
    while writer.error is None:
        threading.Event().wait(0.01)
    with pytest.raises(WriteError):
        writer.close()


def test_a_conversion_whose_lease_is_taken_over_publishes_and_deletes_nothing(tmp_path, no_flock):
    def write_and_lose_lease():
        with staged(tmp_path / "out.tif", False, False) as output:
            output.write_bytes(b"pixels")
            list_leases(tmp_path)[0].unlink()

    with pytest.raises(OSError, match="taken over"):
        write_and_lose_lease()
    assert [file.name for file in tmp_path.rglob("out*")] == ["output"]


def test_exactly_one_of_several_simultaneous_writers_gets_the_lease(tmp_path, no_flock):
    barrier = threading.Barrier(4)

    def try_lock(lock_path):
        barrier.wait(60)
        with suppress(FileExistsError), locked(lock_path, "refused"):
            barrier.wait(60)
            return True
        barrier.wait(60)
        return False

    with ThreadPoolExecutor(barrier.parties) as threads:
        for attempt in range(10):
            assert sum(threads.map(try_lock, [tmp_path / f"{attempt}.lock"] * barrier.parties)) == 1


@pytest.fixture(scope="module")
def no_locks_environment(tmp_path_factory):
    """The environment of a process in which SQLite and HDF5 cannot lock files either."""
    if sys.platform != "linux" or not shutil.which("cc"):
        pytest.skip("needs Linux and a C compiler")
    library = tmp_path_factory.mktemp("no_locks") / "no_locks.so"
    source = Path(__file__).with_name("no_locks.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source, "-ldl"], check=True)
    return os.environ | {"LD_PRELOAD": str(library)}


HOLD_LOCK = """
import sys
from pathlib import Path
from napari_chucky._writer.sinks.locking import locked
with locked(Path(sys.argv[1]), "refused"):
    print("locked", flush=True)
    sys.stdin.read()
"""


def test_the_lease_of_a_killed_process_is_taken_at_once(path, no_locks_environment, monkeypatch):
    with Writer(path) as writer:
        writer.append(FRAMES[0])
    disable_flock(monkeypatch)
    monkeypatch.setattr(lease, "LEASE_SECONDS", 3600)
    command = [sys.executable, "-c", HOLD_LOCK, path / "frames/status/writer.lock"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=no_locks_environment, **pipes) as process:
        assert process.stdout.readline()
        assert_second_writer_is_refused(path)
        process.kill()
    with Writer(path, resume=True) as writer:
        writer.append(FRAMES[1])
    np.testing.assert_array_equal(read(path, 0), FRAMES[:2])


CONVERT = """
from napari_chucky import convert
convert("run.ome.zarr", "run.h5")
convert("run.h5", "from_hdf5.ome.zarr")
convert("field.nc", "field.zarr")
convert("field.nc", "field.h5")
"""


def test_hdf5_and_netcdf_convert(path, tmp_path, no_locks_environment):
    import xarray

    with Writer(path) as writer:
        writer.append(FRAMES[0])
    field = xarray.Dataset({"height": (("y", "x"), FRAMES[1])})
    field.to_netcdf(tmp_path / "field.nc", engine="h5netcdf")
    command = [sys.executable, "-c", CONVERT]
    subprocess.run(command, env=no_locks_environment, cwd=tmp_path, check=True)
    np.testing.assert_array_equal(read(tmp_path / "from_hdf5.ome.zarr", 0), FRAMES[:1])
    np.testing.assert_array_equal(read(tmp_path / "field.zarr", "height"), FRAMES[1])
    with xarray.open_dataset(tmp_path / "field.h5", engine="h5netcdf") as converted:
        np.testing.assert_array_equal(converted["height"], FRAMES[1])


ARCHIVE = """
from contextlib import suppress
from pathlib import Path
from napari_chucky._archive.pull import pull
from napari_chucky._archive.push import push

def use_store_during_push(done, total):
    with suppress(FileExistsError):
        push(store, "first")
        raise AssertionError("a second push was not refused")
    if not Path("pulled_during_push").exists():
        pull(store, "first", "pulled_during_push")

store = "the #1 store?"
push(store, "first")
push(store, "second", progress=use_store_during_push)
pull(store, "second", "pulled")
"""


def test_an_archive_takes_one_push_at_a_time_and_is_read_during_it(tmp_path, no_locks_environment):
    from napari_chucky._archive.pull import pull

    first, second = (np.random.default_rng(seed).bytes(300_000) for seed in range(2))
    (tmp_path / "first").write_bytes(first)
    (tmp_path / "second").write_bytes(second)
    command = [sys.executable, "-c", ARCHIVE]
    subprocess.run(command, env=no_locks_environment, cwd=tmp_path, check=True)
    assert (tmp_path / "pulled_during_push").read_bytes() == first
    assert (tmp_path / "pulled").read_bytes() == second
    store = tmp_path / "the #1 store?"
    assert {file.name for file in store.iterdir()} == {"index.sqlite", "packs", "writer.lock"}
    pull(store, "second", tmp_path / "pulled_with_locks")
    assert (tmp_path / "pulled_with_locks").read_bytes() == second
