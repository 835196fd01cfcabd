import errno
import os
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from duplicates import MIB, noise, shuffled, tree, write
from hypothesis import given, settings
from hypothesis import strategies as st

from napari_chucky import Settings, Writer
from napari_chucky._archive import chunking, index, packs, walking
from napari_chucky._archive import push as pushing
from napari_chucky._archive.listing import listing
from napari_chucky._archive.policy import NEVER
from napari_chucky._archive.pull import pull
from napari_chucky._archive.push import push

linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's file names and links")


def new_share(store, path, **options):
    version = push(store, path, **options).version
    return version.new_bytes / version.size


def test_folders_that_the_drive_gives_one_number_are_all_kept(store, data, out, monkeypatch):
    """As a folder that is mounted twice has."""
    write(data, {"left/a": b"a", "right/b": b"b", "long": noise(9 * MIB, 3)})
    identity = walking.identity
    monkeypatch.setattr(
        walking, "identity", lambda p, s: "one" if p.name in ("left", "right") else identity(p, s)
    )
    push(store, data)
    pull(store, "data", out)
    assert tree(out) == tree(data)


@linux
def test_a_folder_comes_back_as_it_was(store, data, out, monkeypatch):
    monkeypatch.setattr(index, "ROWS_AT_ONCE", 2)
    monkeypatch.setattr(pushing, "ROWS_AT_ONCE", 3)
    monkeypatch.setattr(pushing, "LIST_BYTES", 3 * 32)
    odd = {"µ m\n'\\:.tif": b"a", os.fsdecode(b"\xff"): b"b", "empty": b"", "zeros": bytes(MIB)}
    write(data, {**odd, "one block": noise(chunking.BLOCK_BYTES, 2)})
    (data / "hollow").mkdir(mode=0o500)
    (data / "big").chmod(0o700)
    (data / "loop").symlink_to(".")
    (data / "sub/broken").symlink_to("../nowhere/")
    os.mkfifo(data / "pipe")
    pushed = push(store, data)
    assert (pushed.links, pushed.skipped) == (2, [str(data / "pipe")])
    (data / "pipe").unlink()
    pull(store, "data", out)
    assert tree(out) == tree(data)


@settings(max_examples=15)
@given(
    st.lists(
        st.lists(st.tuples(st.integers(0, 2), st.integers(0, 9000), st.integers(0, 400_000))),
        min_size=1,
        max_size=3,
    ),
    st.sampled_from([0, 300_000, NEVER]),
)
def test_any_splice_of_earlier_data_comes_back(versions, sub_min_file):
    sources = [noise(400_000), noise(400_000, 1), bytes(400_000)]
    files = [b"".join(sources[which][a:b] for which, a, b in cuts) for cuts in versions]
    with tempfile.TemporaryDirectory() as scratch, pytest.MonkeyPatch.context() as patch:
        patch.setattr(packs, "BUFFER_BYTES", 16384)
        patch.setattr(packs, "PACK_BYTES", 200_000)
        patch.setattr(packs, "OPEN_PACKS", 1)
        folder = Path(scratch)
        for data in files:
            push(folder / "store", write(folder, {"f": data}) / "f", sub_min_file=sub_min_file)
        for number, data in enumerate(files, 1):
            assert pull(folder / "store", "f", folder / str(number), number=number)
            assert (folder / str(number)).read_bytes() == data


def test_block_size_moves_no_boundary(data, monkeypatch):
    monkeypatch.setattr(chunking, "BLOCK_BYTES", MIB // 2)
    with chunking.read_blocks([(data / "big", MIB)]) as blocks:
        ours = [len(chunk) for block in blocks for chunk in block.chunks]
    assert ours == [chunk.length for chunk in chunking.FastCDC(65536).cut_file(data / "big")]


def test_only_what_differs_is_new(store, tmp_path, out):
    first = noise(3 * MIB)
    files = {"a": first, "renamed.tif": first, "shifted": b"x" + first, "mixed": shuffled(first)}
    write(tmp_path, {**files, "other": noise(3 * MIB, 1)})
    assert new_share(store, tmp_path / "a") == 1
    assert new_share(store, tmp_path / "renamed.tif") == 0
    assert new_share(store, tmp_path / "shifted") < 0.001
    assert new_share(store, tmp_path / "mixed") < 0.02
    assert new_share(store, tmp_path / "other") == 1
    assert pull(store, "mixed", out).path.read_bytes() == files["mixed"]
    found = listing(store)
    assert found.data_bytes == sum(file.stat().st_size for file in store.glob("packs/*"))
    assert found.metadata_bytes < 0.04 * found.data_bytes


def test_repeats_within_one_push_are_stored_once(store, tmp_path, out):
    first = noise(5 * MIB)
    data = write(tmp_path / "data", {"a": first, "b": first, "c": shuffled(first, 500_000)})
    assert new_share(store, data) < 0.35
    pull(store, "data", out)
    assert tree(out) == tree(data)


@pytest.mark.parametrize(("sub_min_file", "split"), [(None, True), (MIB + 1, False)])
def test_size_alone_decides_on_fine_chunks(store, tmp_path, sub_min_file, split):
    write(tmp_path, {"a.json": noise(MIB), "b.zip": shuffled(noise(MIB))})
    push(store, tmp_path / "a.json", sub_min_file=sub_min_file)
    assert (new_share(store, tmp_path / "b.zip") < 0.5) == split


def test_a_grown_or_resharded_recording_costs_about_the_difference(store, tmp_path, path):
    frames = np.random.default_rng(0).integers(0, 4096, (20, 512, 512), dtype="uint16")

    def record(path, frames, shard, **options):
        settings = Settings(levels=1, chunks_per_shard={"t": shard}, backend="cpu")
        with Writer(path, settings=settings, **options) as writer:
            for frame in frames:
                writer.append(frame)

    record(path, frames[:15], 32)
    push(store, path)
    record(path, frames[15:], 32, resume=True)
    assert 0.24 < new_share(store, path) < 0.27
    record(tmp_path / "resharded", frames, 4)
    assert new_share(store, tmp_path / "resharded") < 0.03


def test_a_conflicting_policy_is_refused(store, data):
    push(store, data, sub_min_file=4096)
    push(store, data, sub_min_file=4096)
    push(store, data)
    with pytest.raises(ValueError, match="created with --sub-min-file 4096"):
        push(store, data, sub_min_file=MIB)
    assert [version.number for version in listing(store).versions] == [1, 2, 3]


def test_a_store_inside_the_path_is_left_out(data, out):
    push(data / "store", data)
    pull(data / "store", "data", out)
    assert sorted(tree(out)) == ["big", "sub", "sub/small"]


def test_a_folder_that_is_no_store_is_left_alone(data, tmp_path):
    before = tree(data)
    with pytest.raises(FileExistsError, match="not an archive"):
        push(data, write(tmp_path, {"f": b"f"}) / "f")
    with pytest.raises(ValueError, match="not an archive"):
        listing(data)
    assert tree(data) == before


def test_a_change_during_the_push_is_read_again(store, data, out):
    changes = [lambda: (write(data, {"big": b"shorter", "z": b"z"}), (data / "sub/small").unlink())]
    push(store, data, progress=lambda *_: changes and changes.pop()())
    pull(store, "data", out)
    assert tree(out) == tree(data)


def test_a_source_that_keeps_changing_is_refused(store, data):
    def add_a_file(*_):
        write(data, {f"new{len(list(data.iterdir()))}": b"x"})

    with pytest.raises(OSError, match="keeps changing"):
        push(store, data, progress=add_a_file)
    assert listing(store).versions == []


def test_a_drive_with_no_unbuffered_writes(store, data, out, monkeypatch):
    real = packs.system.open_for_writing

    def buffered_only(path, unbuffered):
        if unbuffered:
            raise OSError(errno.EINVAL, "Invalid argument")
        return real(path, False)

    monkeypatch.setattr(packs.system, "open_for_writing", buffered_only)
    push(store, data)
    pull(store, "data", out)
    assert tree(out) == tree(data)


@pytest.mark.parametrize(
    ("name", "taken"), [("data", "out/sub/x"), ("data", "out"), ("big", "out"), ("big", "out/big")]
)
def test_pull_replaces_nothing(store, data, out, tmp_path, name, taken):
    push(store, data)
    push(store, data / "big")
    before = tree(write(tmp_path, {taken: b"mine"}))
    with pytest.raises(FileExistsError, match="already exists"):
        pull(store, name, out)
    assert tree(tmp_path) == before


@linux
def test_pull_follows_no_link_in_out(store, data, out, tmp_path):
    push(store, data)
    out.mkdir()
    (out / "big").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(FileExistsError):
        pull(store, "data", out)
    assert not (tmp_path / "elsewhere").exists()


def test_pull_goes_into_an_existing_folder(store, data, out):
    push(store, data / "big", name="../nightly")
    push(store, data / "sub")
    write(out, {"mine": b"mine"})
    pull(store, "../nightly", out)
    pull(store, "sub/", out)
    assert sorted(tree(out)) == ["big", "mine", "small"]


def test_a_pack_reads_back_what_was_appended_and_no_more(store, monkeypatch):
    monkeypatch.setattr(packs, "BUFFER_BYTES", 4096)
    (store / "packs").mkdir(parents=True)
    data = noise(30_000)
    with closing(packs.PackWriter(store, 1)) as writer:
        start = writer.append(memoryview(data))
        for at in (29_000, 28_000, 0, 30_000):
            assert writer.read(start + at, 3000) == data[at : at + 3000]
