import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from duplicates import MIB, noise, tree, write

from napari_chucky._archive.index import Damaged, Index, digest_of
from napari_chucky._archive.listing import listing
from napari_chucky._archive.pull import pull
from napari_chucky._archive.push import push

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs signals, limits and links")

PUSH = """
import os, resource, signal, sys
from napari_chucky._archive import transaction
from napari_chucky._archive.push import push

def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)

def die_at(statement, commit=transaction.Transaction.commit):
    def traced(self):
        self.index.db.execute("PRAGMA cache_size = 1")  # so that the index is half written
        self.index.db.set_trace_callback(lambda sql: sql.startswith(statement) and die())
        commit(self)
    transaction.Transaction.commit = traced

def fill_at(size):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

def fill_at_commit(commit=transaction.Transaction.commit):
    def limited(self):
        self.index.db.execute(f"PRAGMA max_page_count = 1")
        commit(self)
    transaction.Transaction.commit = limited

progress = lambda done, total: None
{}
push(*sys.argv[1:], progress=progress)
"""


def push_in_a_process(fault, store, path):
    command = [sys.executable, "-c", PUSH.format(fault), store, path]
    return subprocess.run(command, capture_output=True, text=True)


def edit(store, statement, *values):
    with closing(sqlite3.connect(store / "index.sqlite")) as db, db:
        db.execute(statement, values)


@pytest.fixture
def more(store, data, tmp_path):
    """Not yet pushed, to a store that holds `data`."""
    push(store, data)
    return write(tmp_path / "more", {"f": noise(9 * MIB, 5)})


def assert_both_come_back(store, *folders):
    for folder in folders:
        assert tree(pull(store, folder.name, folder.with_suffix(".out")).path) == tree(folder)
    assert listing(store).data_bytes == sum(f.stat().st_size for f in store.glob("packs/*"))


@posix
@pytest.mark.parametrize(
    ("fault", "versions"),
    [
        ("progress = lambda done, total: done == total and die()", 1),
        ("die_at('COMMIT')", 1),
        ("die_at('DETACH')", 2),
    ],
)
def test_a_kill_leaves_all_of_a_push_or_none(store, data, more, out, fault, versions):
    assert push_in_a_process(fault, store, more).returncode == -signal.SIGKILL
    assert len(listing(store).versions) == versions
    assert tree(pull(store, "data", out).path) == tree(data)
    assert push(store, more).version.new_bytes == (9 * MIB if versions == 1 else 0)
    assert_both_come_back(store, data, more)


@posix
@pytest.mark.parametrize("fault", ["fill_at(5 << 20)", "fill_at(1000)", "fill_at_commit()"])
def test_a_full_disk_leaves_the_store_as_it_was(store, data, more, fault):
    def contents():
        return {file: file.read_bytes() for file in store.rglob("*") if file.is_file()}

    before = contents()
    failed = push_in_a_process(fault, store, more)
    assert "Every earlier version is intact" in failed.stderr.splitlines()[-1]
    assert contents() == before
    push(store, more)
    assert_both_come_back(store, data, more)


def test_a_second_writer_is_refused_and_a_reader_is_not(store, data, more, out):
    def meanwhile(done, total):
        if done == total:
            with pytest.raises(FileExistsError, match="Another push"):
                push(store, data)
            pull(store, "data", out)

    push(store, more, progress=meanwhile)
    assert tree(out) == tree(data)
    assert_both_come_back(store, data, more)


def flip(store):
    with next(store.glob("packs/*")).open("r+b") as pack:
        pack.seek(MIB)
        pack.write(b"rot")


@pytest.mark.parametrize(
    "harm",
    [
        flip,
        lambda store: next(store.glob("packs/*")).unlink(),
        lambda store: next(store.glob("packs/*")).write_bytes(b"cut"),
        lambda store: edit(store, "UPDATE list SET chunks = substr(chunks, 33)"),
        lambda store: edit(store, "UPDATE chunk SET extents = x'00'"),
        lambda store: edit(store, "DELETE FROM chunk"),
    ],
)
def test_damage_fails_a_pull_and_a_push_repairs_it(store, data, out, harm):
    push(store, data)
    harm(store)
    with pytest.raises(Damaged, match="stored copy of big is damaged"):
        pull(store, "data", out)
    assert not out.exists()
    push(store, data)
    assert tree(pull(store, "data", out, number=1).path) == tree(data)


def test_a_salvage_keeps_the_intact_files(store, data, out):
    push(store, data)
    flip(store)
    assert pull(store, "data", out, salvage=True).damaged == ["big"]
    assert tree(out) == {name: kept for name, kept in tree(data).items() if name != "big"}


def test_a_lost_entry_is_noticed(store, data, out):
    push(store, data)
    edit(store, "DELETE FROM entry WHERE path = ?", b"big")
    with pytest.raises(Damaged, match="list of files"):
        pull(store, "data", out)


@posix
@pytest.mark.parametrize("moved", [b"big", b"z"])
@pytest.mark.parametrize("path", ["../escaped", "sub/../../escaped", "link/escaped", "{}/escaped"])
def test_no_listed_path_leads_outside_out(store, data, out, tmp_path, path, moved):
    (data / "link").symlink_to(tmp_path)
    (data / "z").symlink_to("big")
    push(store, data)
    edit(store, "UPDATE entry SET path = ? WHERE path = ?", path.format(tmp_path).encode(), moved)
    with closing(Index(store / "index.sqlite")) as index:
        edit(store, "UPDATE version SET digest = ?", digest_of(index.entries(1)))
    with pytest.raises((ValueError, OSError), match="OUT"):
        pull(store, "data", out)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["data", "store"]


@pytest.mark.parametrize("emptied", [False, True])
def test_packs_that_an_old_index_lacks_are_never_deleted(store, more, tmp_path, emptied):
    old = b"" if emptied else (store / "index.sqlite").read_bytes()
    push(store, more)
    (store / "index.sqlite").write_bytes(old)
    shutil.copytree(store / "packs", tmp_path / "packs")
    for _ in range(2):
        with pytest.raises(Damaged, match="is older than"):
            push(store, more)
    assert tree(store / "packs") == tree(tmp_path / "packs")


def test_a_newer_format_or_a_ruined_index_is_refused(store, data):
    push(store, data)
    edit(store, "PRAGMA user_version = 2")
    for action in (lambda: listing(store), lambda: push(store, data)):
        with pytest.raises(ValueError, match=r"format version 2.*Upgrade"):
            action()
    (store / "index.sqlite").write_bytes(noise(9000))
    with pytest.raises(Damaged, match="Restore it from a copy"):
        listing(store)
