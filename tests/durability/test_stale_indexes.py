"""A reader that fetches a shard's index and its chunks at different times gets no wrong pixel."""

import shutil
import threading
from contextlib import closing, nullcontext

import numpy as np
import pytest
import zarr
from oracles import read
from zarr.abc.store import SuffixByteRequest

from napari_chucky import Axis, Settings, Writer, plan, verify
from napari_chucky._writer import shard_allocator, shards
from napari_chucky._writer.buffers import aligned
from napari_chucky._writer.joining import Joined
from napari_chucky._writer.sinks import system
from napari_chucky._writer.sinks.discard import DiscardSink
from napari_chucky._writer.sinks.patience import Patience
from napari_chucky._writer.stats import StageClock
from napari_chucky._writer.workers import Failure, Workers

AXES = [Axis("t"), Axis("y", 48), Axis("x", 48)]
DEEP_CHUNKS = {"chunks": {"t": 3}, "chunks_per_shard": {"t": 4}, "levels": 1}
SETTINGS = {
    "blosc": Settings(**DEEP_CHUNKS),
    "equal lengths": Settings(**DEEP_CHUNKS, codec="none"),
    "several open chunks": Settings(**DEEP_CHUNKS | {"chunks": {"t": 3, "y": 24}}, codec="none"),
    "no checksum": Settings(**DEEP_CHUNKS, codec="none", checksum=False),
}


def make_frames(count, edge=48):
    return np.random.default_rng(0).integers(1, 4000, (count, edge, edge), "uint16")


class StaleIndexStore(zarr.storage.LocalStore):
    """Answers index requests as they were answered earlier, and chunk requests from the disk."""

    def __init__(self, root):
        super().__init__(root, read_only=True)
        self.indexes = {}

    async def get(self, key, prototype=None, byte_range=None):
        if isinstance(byte_range, SuffixByteRequest) and key in self.indexes:
            return self.indexes[key]
        data = await super().get(key, prototype, byte_range)
        if isinstance(byte_range, SuffixByteRequest):
            self.indexes[key] = data
        return data


class StaleReaders:
    """One zarr-python reader for the last frame of each commit."""

    def __init__(self, path, frames):
        self._path, self._frames, self._arrays = path, frames, []

    def append_and_check(self, writer, count):
        for _ in range(count):
            index = writer.stats.frames_in
            writer.append(self._frames[index])
            writer.flush()
            store = StaleIndexStore(self._path / "0")
            array = zarr.open_array(store, mode="r")
            np.testing.assert_array_equal(array[index], self._frames[index])
            assert store.indexes
            self._arrays.append((index, array))
            self.check()

    def check(self):
        for index, array in self._arrays:
            try:
                pixels = array[index]
            except ValueError as error:
                if "checksum" not in str(error):
                    raise
            else:
                np.testing.assert_array_equal(pixels, self._frames[index])


def test_a_stale_index_gives_no_zeros_after_close_with_default_settings(path):
    frames = make_frames(3, 128)
    readers = StaleReaders(path, frames)
    with Writer(path) as writer:
        readers.append_and_check(writer, 3)
    assert writer.layout.levels[0].chunks[0] > 1
    readers.check()


@pytest.mark.parametrize("name", SETTINGS)
def test_every_stale_index_gives_the_right_pixels_or_an_error(path, name):
    frames = make_frames(14)  # one full shard, and an unfinished chunk in the next
    readers = StaleReaders(path, frames)
    with Writer(path, AXES, "uint16", SETTINGS[name]) as writer:
        readers.append_and_check(writer, len(frames))
    readers.check()
    np.testing.assert_array_equal(read(path, 0), frames)


@pytest.mark.parametrize("cause", ["the shard moves", "no sparse files", "too many copies"])
def test_a_stale_index_is_safe_when_a_shard_reaches_a_limit(path, cause, monkeypatch):
    if cause == "too many copies":
        monkeypatch.setattr(shard_allocator, "MAX_TRACKED_COPIES", 2)
        monkeypatch.setattr(shard_allocator, "MIN_TRACKED_COMMITS", 2)
    elif cause == "no sparse files":
        monkeypatch.setattr(system, "keeps_holes", lambda fd: False)
    else:
        monkeypatch.setattr(shards.Shard, "_room_to_come", lambda self: 0)
    frames = make_frames(11)
    readers = StaleReaders(path, frames)
    with Writer(path, AXES, "uint16", SETTINGS["equal lengths"]) as writer:
        readers.append_and_check(writer, len(frames))
    readers.check()
    np.testing.assert_array_equal(read(path, 0), frames)


@pytest.mark.parametrize("is_killed", [False, True])
@pytest.mark.parametrize("first_count", [1, 2, 5])
def test_a_stale_index_is_safe_across_a_resume(path, tmp_path, is_killed, first_count):
    frames = make_frames(11)
    readers = StaleReaders(path, frames)
    with Writer(path, AXES, "uint16", SETTINGS["equal lengths"]) as writer:
        readers.append_and_check(writer, first_count)
        shutil.copytree(path, tmp_path / "killed")
    if is_killed:
        shutil.rmtree(path)
        (tmp_path / "killed").rename(path)
    with Writer(path, resume=True) as writer:
        readers.append_and_check(writer, len(frames) - first_count)
    readers.check()
    np.testing.assert_array_equal(read(path, 0), frames)
    assert verify(path).ok


@pytest.mark.parametrize("codec", ["blosc-zstd", "none"])
def test_provisional_copies_add_at_most_three_chunks_to_a_finished_shard(tmp_path, codec):
    frames, sizes = make_frames(72, 64), []
    settings = Settings(codec=codec, levels=1)
    for path, flush_interval in ((tmp_path / "once", 72), (tmp_path / "often", 2)):
        with Writer(path, [Axis("t"), Axis("y", 64), Axis("x", 64)], "uint16", settings) as writer:
            for start in range(0, len(frames), flush_interval):
                writer.append(frames[start : start + flush_interval])
                writer.flush()
        np.testing.assert_array_equal(read(path, 0), frames)
        sizes.append((path / "0/c/0/0/0").stat().st_size)
    chunk_depth = writer.layout.levels[0].chunks[0]
    padding_bytes = 4096 * len(frames) // chunk_depth
    assert sizes[1] <= sizes[0] + 3 * frames[:chunk_depth].nbytes + padding_bytes


class SlowTruncationSink(DiscardSink):
    def __init__(self):
        self.can_truncate, self.is_first_page_written = threading.Event(), threading.Event()

    def write(self, offset, data):
        if offset == 0:
            self.is_first_page_written.set()

    def resize(self, size):
        assert self.can_truncate.wait(60)


def test_a_listed_copy_is_not_overwritten_before_the_next_commit_is_durable():
    sink, failure, slots = SlowTruncationSink(), Failure(), np.array([0])
    chunk = Joined(np.array([100]), lambda: nullcontext(aligned(4096)))
    with closing(Workers("io", 2, failure)) as threads:
        disk = shards.Disk(sink, threads, StageClock(), Patience(failure))
        shard = shards.Shard(disk, plan(AXES, "uint16", SETTINGS["blosc"]).tiers[0], "0/c/0", 1)
        sink.can_truncate.set()
        shard.commit(lambda: shard.add_provisional(slots, chunk)).result()
        sink.can_truncate.clear()
        sink.is_first_page_written.clear()
        shard.commit(lambda: shard.add_provisional(slots, chunk))
        shard.add(slots, chunk)  # reuses the first page, which the durable index still lists
        is_overwritten_early = sink.is_first_page_written.wait(0.2)
        sink.can_truncate.set()
    assert not is_overwritten_early
    assert sink.is_first_page_written.is_set()
