import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from durability.survivors import SCENES, Scene
from oracles import with_tensorstore, with_zarr

from napari_chucky import Axis, Settings, Writer, info, verify
from napari_chucky._writer.checksum import with_checksum
from napari_chucky._writer.frame_table import CHUNK_FRAMES
from napari_chucky._writer.settings import CODECS

FLAT = SCENES["flat chunks"]  # five frames a shard, two chunks a frame, and frame 10 dropped


def record(scene, path, frames=14):
    with scene.open(path) as writer:
        scene.add(writer, frames)
    return path


def index_of(shard, places=10):
    return np.frombuffer(shard.read_bytes()[-16 * places - 4 : -4], "<i8").reshape(-1, 2).copy()


def rewrite_index(shard, index):
    shard.write_bytes(shard.read_bytes()[: -index.nbytes - 4] + with_checksum(index.tobytes()))


def flip(file, at, bit=0):
    data = bytearray(file.read_bytes())
    data[at] ^= 1 << bit
    file.write_bytes(data)


def test_a_sound_store_passes_and_reports_progress(path):
    shares = []
    found = verify(record(FLAT, path), shares.append)
    assert (found.ok, found.complete, found.frames, found.chunks) == (True, True, 14, 13 * 3)
    assert shares == sorted(shares)
    assert 0 < shares[0] < shares[-1] == 1


@pytest.mark.parametrize("codec", CODECS)
def test_a_flipped_bit_fails_both_stock_readers_and_verify_names_its_frame(path, codec):
    record(replace(FLAT, settings=replace(FLAT.settings, codec=codec)), path)
    shard, rng = path / "0/c/1/0/0", np.random.default_rng(0)
    start, length = index_of(shard)[5]
    for at in (0, 2, 13, *rng.integers(length, size=3), length - 1):
        flip(shard, start + at, bit := rng.integers(8))
        for reader in [with_zarr] + [with_tensorstore] * (codec != "lz4"):
            with pytest.raises(ValueError, match=r"checksum|Error reading shard entry"):
                reader(path)
        found = verify(path)
        assert found.damaged_ranges == [[7, 8]]
        assert [(damage.file, damage.level) for damage in found.damage] == [("0/c/1/0/0", 0)]
        flip(shard, start + at, bit)


@pytest.mark.parametrize("codec", CODECS[1:])
def test_without_checksums_a_chunk_that_does_not_decode_is_still_found(path, codec):
    record(replace(FLAT, settings=replace(FLAT.settings, codec=codec, checksum=False)), path)
    for at in range(16):
        flip(path / "0/c/0/0/0", at, 6)
    found = verify(path)
    assert (found.damaged_ranges, found.checksums) == ([[0, 1]], False)


@pytest.mark.parametrize("harm", ["delete", "empty", "cut", "index", "folder"])
@pytest.mark.parametrize("level", [0, 1])
def test_a_lost_shard_names_its_written_frames(path, harm, level):
    shard = record(FLAT, path) / f"{level}/c/2/0/0"
    if harm in ("delete", "folder"):
        shard.unlink()
        shard.mkdir() if harm == "folder" else None
    elif harm == "index":
        flip(shard, -10)
    else:
        shard.write_bytes(shard.read_bytes()[: -1 if harm == "cut" else 0])
    found = verify(path)
    assert [11, 14] in found.damaged_ranges or found.damaged_ranges == [[10, 14]]
    assert [damage.level for damage in found.damage] == [level]


@pytest.mark.parametrize(
    ("entry", "ranges"),
    [((-1, -1), [[1, 2]]), ((1 << 60, 9), [[0, 5]]), ((0, 1 << 40), [[0, 5]]), ((-9, 5), [[0, 5]])],
)
def test_an_index_that_lacks_a_chunk_or_points_elsewhere_is_damage(path, entry, ranges):
    shard = record(FLAT, path) / "0/c/0/0/0"
    index = index_of(shard)
    index[2] = entry
    rewrite_index(shard, index)
    assert verify(path).damaged_ranges == ranges


def test_shards_of_skipped_frames_are_not_missed(path):
    with FLAT.open(path) as writer:
        FLAT.add(writer, 2)
        writer.skip(20, dropped=False)
        FLAT.add(writer, 2)
    assert not (path / "0/c/1").exists()
    assert verify(path).ok


def test_frames_are_named_in_the_order_that_they_arrived(path):
    axes = [Axis("t"), Axis("z", 4), Axis("c", 2), Axis("y", 4), Axis("x", 4)]
    one = dict.fromkeys("tzc", 1)
    settings = Settings(chunks=one | {"z": 2}, chunks_per_shard=one, levels=2, downsample="zyx")
    record(Scene(axes, settings, drop_every=99), path, 16)
    flip(path / "0/c/1/0/1/0/0", 20)  # t 1, c 0, z 2 and 3
    flip(path / "1/c/0/1/0/0/0", 20)  # t 0, c 1, every z
    assert [damage.frame_ranges for damage in verify(path).damage] == [
        [[12, 13], [14, 15]],
        [[1, 2], [3, 4], [5, 6], [7, 8]],
    ]


@pytest.mark.parametrize(
    ("key", "harm"),
    [
        ("frames/time/c/0", "flip"),
        ("frames/time/c/0", "delete"),
        ("frames/status/c/0", "flip"),
        ("frames/status/c/0", "delete"),
        ("frames/number/zarr.json", "flip"),
        ("frames/number/zarr.json", "delete"),
    ],
)
def test_damage_to_the_table_is_found(path, key, harm):
    record(FLAT, path)
    flip(path / key, 9) if harm == "flip" else (path / key).unlink()
    of_table = [damage.file for damage in verify(path).damage if damage.level is None]
    assert of_table == [key] or of_table == ["frames/status"]


@pytest.mark.parametrize("lost", ["frames/laser", "frames/laser/c"])
def test_a_lost_column_of_ones_own_is_found(path, lost):
    with Writer(path) as writer:
        writer.append(np.ones((2, 2), "uint8"), values={"laser": 4.5})
        writer.skip(CHUNK_FRAMES)  # a chunk of the table with no value
    assert verify(path).ok
    shutil.rmtree(path / lost)
    assert [damage.file for damage in verify(path).damage] == ["frames/laser/c"]


def setting(*keys, to):
    def change(text):
        document = inner = json.loads(text)
        for key in keys[:-1]:
            inner = inner[key]
        inner[keys[-1]] = to
        return json.dumps(document)

    return change


OURS, SHARDING = ("attributes", "napari_chucky"), ("codecs", 0, "configuration")
UNREADABLE = [lambda t: t[:40], lambda t: "", lambda t: "[]", lambda t: "[" * 100_000]
DAMAGED_DOCUMENTS = [
    *((node, change) for node in ("", "0", "1") for change in UNREADABLE),
    ("", setting("attributes", to=7)),
    ("", setting("node_type", to="array")),
    ("", setting(*OURS, "format_version", to=99)),
    ("", setting(*OURS, "complete", to="yes")),
    *(("", setting(*OURS, "frames", to=n)) for n in (-1, 3, 15, 1 << 35, 10**30, "many", None)),
    ("", setting(*OURS, "dropped", to=99)),
    *(("", setting(*OURS, "levels", to=n)) for n in (0, 3, 10**9)),
    *(("", setting(*OURS, "dtype", to=name)) for name in ("uint8", "O", "(9999999,)u2", None)),
    ("", setting(*OURS, "axes", to=[])),
    ("", setting(*OURS, "axes", 1, "size", to=1 << 40)),
    ("", setting(*OURS, "settings", "codec", to="zstd")),
    ("", setting(*OURS, "metadata", to={"a": float("nan")})),
    *(("0", setting("shape", to=s)) for s in ([1 << 40, 24, 20], [13, 24, 20], [14, 24], "x")),
    ("1", setting("shape", to=[14, 1 << 40, 10])),
    ("0", setting("data_type", to="float64")),
    ("0", setting("fill_value", to=5)),
    ("0", setting("dimension_names", to=["t", "y", "../x"])),
    *(
        ("0", setting(*SHARDING, "chunk_shape", to=c))
        for c in ([0, 0, 0], [1, 1, 1], [1 << 40] * 3)
    ),
    ("1", setting("chunk_grid", "configuration", "chunk_shape", to=[1 << 40, 12, 10])),
]


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    return record(FLAT, tmp_path_factory.mktemp("sound") / "run.zarr")


@pytest.mark.parametrize(("node", "change"), DAMAGED_DOCUMENTS)
def test_a_damaged_or_absurd_document_is_refused_and_left_as_it_is(sound, path, node, change):
    file = shutil.copytree(sound, path) / node / "zarr.json"
    file.write_text(text := change(file.read_text()))
    for call in (info, verify, lambda path: Writer(path, resume=True)):
        with pytest.raises(ValueError, match=r"run\.ome\.zarr.*(Restore it|Upgrade)"):
            call(path)
    assert file.read_text() == text


def test_a_count_that_is_absurd_in_every_document_is_refused(sound, path):
    shutil.copytree(sound, path)
    for node, keys in [("", OURS), ("0", OURS), ("0", ["shape"]), ("1", ["shape"])]:
        file = path / node / "zarr.json"
        file.write_text(
            setting(*keys, "frames" if keys is OURS else 0, to=1 << 35)(file.read_text())
        )
    for call in (verify, lambda path: Writer(path, resume=True)):
        with pytest.raises(ValueError, match="is damaged"):
            call(path)
