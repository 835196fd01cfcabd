"""Reading the pyramid of a store, finished or growing."""

import threading

import numpy as np
import pytest
import zarr
from oracles import camera, halve
from zarr.abc.store import RangeByteRequest
from zarr.storage import LocalStore

from napari_chucky import Axis, Settings, Writer
from napari_chucky._store.levels import Levels, ReadError

AXES = [Axis("t"), Axis("y", 40), Axis("x", 50)]
FRAMES = camera((6, 40, 50))


@pytest.fixture
def store(path):
    with Writer(path, AXES, "uint16", Settings(levels=2)) as writer:
        writer.append(FRAMES)
    return path


def test_every_level_is_read(store):
    levels = Levels.open(store)
    assert (levels.shapes, levels.dtype) == (((6, 40, 50), (6, 20, 25)), np.uint16)
    np.testing.assert_array_equal(levels.read(0, (2, slice(3, 9))), FRAMES[2, 3:9])
    np.testing.assert_array_equal(levels.read(1, (slice(None),)), halve(FRAMES, {1, 2})[0])


@pytest.mark.parametrize("extra", [[], [Axis("a", 2), Axis("b", 2)]], ids=["ome", "not ome"])
def test_axes_keep_their_scale_labels_and_colors(path, extra):
    channels = Axis("c", labels=["DAPI", "<GFP>"], colors=["blue", "12AB34"])
    axes = [Axis("t", scale=2, unit="s"), *extra, channels]
    axes += [Axis(name, 8, scale=0.25, unit="um") for name in "yx"]
    with Writer(path, axes, "uint16") as writer:
        writer.append(camera((8, 8)))
    read = {axis.name: axis for axis in Levels.open(path).axes}
    assert list(read) == list(zarr.open_array(path / "0").metadata.dimension_names)
    assert (read["t"].scale, read["t"].unit) == (2, "second")
    assert (read["x"].scale, read["x"].unit) == (0.25, "micrometer")
    assert (read["c"].labels, read["c"].colors) == (("DAPI", "<GFP>"), ("0000FF", "12AB34"))


def test_a_read_that_meets_a_commit_is_tried_again(store, monkeypatch):
    """The first two tries find the shard cut short, as after a truncation under their feet."""
    levels, shard = Levels.open(store), store / "0/c/0/0/0"
    whole, read = shard.read_bytes(), zarr.Array.__getitem__
    states = [whole[:-7], whole[:100], whole]

    def read_in_next_state(array, key):
        shard.write_bytes(states.pop(0))
        return read(array, key)

    monkeypatch.setattr(zarr.Array, "__getitem__", read_in_next_state)
    np.testing.assert_array_equal(levels.read(0, (1,)), FRAMES[1])
    assert not states


def test_a_provisional_chunk_that_is_cut_off_in_mid_read_is_not_zeros(path, monkeypatch):
    """The writer commits between the reader's look at the index and its read of the chunk."""
    get, pending = LocalStore.get, [FRAMES[1]]

    async def commit_before_a_chunk(store, key, prototype=None, byte_range=None):
        if isinstance(byte_range, RangeByteRequest) and pending:
            writer.append(pending.pop())
            writer.flush()
        return await get(store, key, prototype, byte_range)

    with Writer(path, AXES, "uint16", Settings(chunks={"t": 7}, levels=1)) as writer:
        writer.append(FRAMES[0])
        writer.flush()
        monkeypatch.setattr(LocalStore, "get", commit_before_a_chunk)
        np.testing.assert_array_equal(Levels.open(path).read(0, (0,)), FRAMES[0])
    assert not pending


def test_no_wrong_pixel_while_every_frame_is_committed(path):
    frames = camera((60, 40, 50))
    with Writer(path, AXES, "uint16", Settings(chunks={"t": 7}, levels=1)) as writer:

        def commit(some):
            for frame in some:
                writer.append(frame)
                writer.flush()

        commit(frames[:1])
        writing, length = threading.Thread(target=commit, args=(frames[1:],)), 0
        writing.start()
        while length < len(frames):
            levels = Levels.open(path)
            length = levels.shapes[0][0]
            np.testing.assert_array_equal(levels.read(0, (length - 1,)), frames[length - 1])
        writing.join()


def test_a_flipped_bit_is_an_error(store):
    shard = store / "0/c/0/0/0"
    damaged = bytearray(shard.read_bytes())
    damaged[200] ^= 1
    shard.write_bytes(damaged)
    with pytest.raises(ReadError, match="read level 0"):
        Levels.open(store).read(0, (0,))


def test_a_store_that_has_moved_does_not_read_as_zeros(store):
    levels = Levels.open(store)
    store.rename(store.with_name("moved"))
    with pytest.raises(ReadError, match=store.name):
        levels.read(0, (0,))


def test_a_store_with_no_frames_says_so(path):
    Writer(path).close()
    with pytest.raises(ReadError, match="holds no image"):
        Levels.open(path)


def test_a_bad_index_is_the_callers_error(store):
    with pytest.raises(IndexError):
        Levels.open(store).read(0, (6,))
