"""The order of operations, on a sink that can lose whatever was not synced."""

import os
import shutil
import threading
from dataclasses import dataclass, field, replace
from itertools import count

import pytest
from durability.survivors import SCENES
from oracles import camera

from napari_chucky import Axis, Settings, Writer
from napari_chucky._writer import shards
from napari_chucky._writer.sinks import system
from napari_chucky._writer.sinks.discard import DiscardSink

# Which of the operations that are not yet synced reach the disk, which may reorder them.
OUTCOMES = {
    "none": lambda change, newest: False,
    "all": lambda change, newest: True,
    "all but the data": lambda change, newest: change.kind != "write",
    "the newest": lambda change, newest: change.number == newest,
}


@dataclass
class Change:
    number: int
    kind: str
    where: object
    what: object = None


@dataclass
class VolatileFile:
    sink: "VolatileSink"
    key: str
    synced: bytes
    changes: list = field(default_factory=list)

    def contents(self, survives):
        data = bytearray(self.synced)
        for change in filter(survives, self.changes):
            data += bytes(max(0, change.where - len(data)))
            if change.kind == "write":
                data[change.where : change.where + len(change.what)] = change.what
            else:
                del data[change.where :]
        return bytes(data)

    def write(self, offset, data):
        self.sink.do(self.changes, "write", offset, data.tobytes())

    def resize(self, size):
        self.sink.do(self.changes, "resize", size)

    def sync(self):
        with self.sink.lock:
            if "sync" not in self.sink.ignored:
                self.synced = self.contents(bool)
                self.changes.clear()
            self.sink.cut_power()

    def publish(self):
        self.sink.do(self.sink.renames, "rename", self.key, self)


class VolatileSink(DiscardSink):
    """After every operation, notes each store that a power cut could leave."""

    def __init__(self, files=(), ignored=(), sparse=True):
        self.lock, self.ignored, self.sparse = threading.RLock(), ignored, sparse
        self.settled = {key: VolatileFile(self, key, data) for key, data in dict(files).items()}
        self.renames, self.newest, self._numbers = [], None, count()
        self.promised = 0
        self.stores = {}

    def do(self, changes, *change):
        with self.lock:
            self.newest = next(self._numbers)
            changes.append(Change(self.newest, *change))
            self.cut_power()

    def names(self, survives=bool):
        names = self.settled | {c.where: c.what for c in self.renames if survives(c)}
        return {key: file for key, file in names.items() if file is not None}

    def cut_power(self):
        for outcome in OUTCOMES.values():

            def survives(change, outcome=outcome):
                return outcome(change, self.newest)

            files = ((key, file.contents(survives)) for key, file in self.names(survives).items())
            self.stores[frozenset(files)] = self.promised

    def flushed(self, frames):
        with self.lock:
            self.promised = frames
            self.cut_power()

    def create(self, key, size):
        file = VolatileFile(self, key, b"")
        file.resize(size if self.sparse else 0)
        return file

    def open(self, key):
        return self.names()[key]

    def put(self, key, data):
        self.do(self.renames, "rename", key, VolatileFile(self, key, data))

    def delete(self, key):
        self.do(self.renames, "rename", key, None)

    def read(self, key, start=0, stop=None):
        with self.lock:
            return self.open(key).contents(bool)[start:stop]

    def settle(self, threads=None):
        with self.lock:
            if "settle" not in self.ignored:
                self.settled = self.names()
                self.renames.clear()
            self.cut_power()


def restore(path, files):
    shutil.rmtree(path, ignore_errors=True)
    for key, data in files:
        (path / key).parent.mkdir(parents=True, exist_ok=True)
        (path / key).write_bytes(data)


def record(scene, path, sink, steps, **options):
    with scene.open(path, _sink=sink, **options) as writer:
        for step in steps:
            scene.add(writer, step)
            writer.flush()
            sink.flushed(writer.stats.frames_in)


def check_every_power_cut(scene, path, sink):
    for files, promised in sink.stores.items():
        if promised or "zarr.json" in dict(files):
            restore(path, files)
            scene.check(path, promised, complete=None)


@pytest.mark.parametrize(("name", "steps"), [("deep chunks", [3, 2, 6]), ("volumes", [4, 9])])
def test_a_power_cut_after_any_operation_keeps_every_flushed_frame(path, name, steps):
    record(SCENES[name], path, sink := VolatileSink(), steps)
    check_every_power_cut(SCENES[name], path, sink)


def test_a_power_cut_while_the_space_of_provisional_copies_is_reused(path):
    settings = Settings(chunks={"t": 4}, chunks_per_shard={"t": 2}, levels=1)
    scene = replace(SCENES["deep chunks"], settings=settings)
    record(scene, path, sink := VolatileSink(), [1, 1, 1, 2])
    check_every_power_cut(scene, path, sink)


def test_a_power_cut_while_a_shard_moves_to_a_larger_file(path, monkeypatch):
    monkeypatch.setattr(shards.Shard, "_room_to_come", lambda self: 0)
    record(SCENES["deep chunks"], path, sink := VolatileSink(sparse=False), [2, 3, 1])
    check_every_power_cut(SCENES["deep chunks"], path, sink)


@pytest.mark.parametrize("ending", ["closed", "cut before the count"])
def test_a_power_cut_during_a_resume_loses_no_committed_frame(path, ending):
    scene = SCENES["deep chunks"]
    record(scene, path, first := VolatileSink(), [5] if ending == "closed" else [5, 12])
    files = {key: file.contents(bool) for key, file in first.names().items()}
    if ending != "closed":
        earlier = next(dict(each) for each, promised in first.stores.items() if promised == 5)
        files |= {key: earlier[key] for key in ("zarr.json", "0/zarr.json")}
    restore(path, files.items())
    sink = VolatileSink(files)
    sink.flushed(5)
    record(scene, path, sink, [2], resume=True)
    check_every_power_cut(scene, path, sink)


@pytest.mark.parametrize("ignored", ["sync", "settle"])
def test_the_check_fails_on_a_disk_that_ignores_syncs(path, ignored):
    record(SCENES["deep chunks"], path, sink := VolatileSink(ignored=[ignored]), [3])
    with pytest.raises((AssertionError, ValueError, FileNotFoundError)):
        check_every_power_cut(SCENES["deep chunks"], path, sink)


@pytest.mark.parametrize("positions", [1, 40])
def test_a_folder_syncs_each_file_before_its_name_and_each_name_before_a_flush_returns(
    tmp_path, monkeypatch, positions
):
    synced_files, synced_names, rename = set(), set(), system.replace

    def renaming(source, target):
        synced_files.remove(source.stat().st_ino)
        synced_names.discard(target)
        rename(source, target)

    monkeypatch.setattr(system, "replace", renaming)
    monkeypatch.setattr(system, "sync", lambda fd: synced_files.add(os.fstat(fd).st_ino))
    monkeypatch.setattr(system, "sync_folder", lambda folder: synced_names.update(folder.iterdir()))
    axes = [Axis("t"), *[Axis("p", positions)] * (positions > 1), Axis("y", 20), Axis("x", 30)]
    settings = Settings(levels=2, chunks={"t": 1}, chunks_per_shard={"t": 8})
    with Writer(tmp_path / "new" / "folder" / "run.zarr", axes, "uint16", settings) as writer:
        writer.append(camera((max(12, positions), 20, 30)))
        writer.flush()
        assert set(tmp_path.rglob("*")) <= synced_names
