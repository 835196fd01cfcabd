import os
import shutil
import sys

import numpy as np
import pytest
import tifffile
import zarr
from duplicates import MIB, noise, shuffled, tree, write

from napari_chucky import Axis, Settings, Writer, convert
from napari_chucky._archive.policy import Tally, Thresholds
from napari_chucky._archive.report import dedup_report

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs links")
FIRST = noise(2 * MIB)


def by_name(*paths, references=()):
    files = dedup_report(paths, references, thresholds=Thresholds())["files"]
    return {file["path"].rpartition(os.sep)[2]: file for file in files}


@pytest.mark.parametrize(
    ("second", "expected", "coarse", "fine"),
    [
        (FIRST, "embedded-shifted", 1, 1),
        (noise(MIB // 2, 1) + FIRST, "embedded-shifted", 0.78, 0.8),
        (shuffled(FIRST), "embedded-rearranged", 0, 0.75),
        (noise(2 * MIB, 1), "new", 0, 0),
        (noise(MIB, 1) * 3, "new", 0, 0),
        (b"", "new", 0, 0),
    ],
    ids=["copy", "shifted", "shuffled", "unrelated", "repeats itself", "empty"],
)
def test_shares_and_classes(tmp_path, second, expected, coarse, fine):
    file = by_name(write(tmp_path, {"a": FIRST, "b": second}))["b"]
    assert (file["class"], file["size"]) == (expected, len(second))
    shares = {"coarse": coarse, "fine": fine, "reference": 0}
    assert file["shares"] == pytest.approx(shares, abs=0.06 if 0 < fine < 1 else 0)


@pytest.mark.parametrize(
    ("coarse", "fine", "reference", "expected"),
    [
        (95, 100, 95, "referenced"),
        (94, 100, 94, "embedded-shifted"),
        (57, 82, 0, "embedded-rearranged"),
        (50, 74, 0, "embedded-shifted"),
        (49, 73, 49, "new"),
    ],
)
def test_the_first_rule_that_holds_wins(coarse, fine, reference, expected):
    assert Thresholds().classify(Tally(150, 50, coarse, fine, reference)) == expected


@pytest.mark.parametrize("value", [b"\0", b"\xff", b"d\0", b"rgb", np.float64("nan").tobytes()])
def test_padding_makes_nothing_alike(tmp_path, value):
    padding = value * (3 * MIB // len(value))
    files = {name: noise(100_001, ord(name)) + padding + noise(99, ord(name)) for name in "ab"}
    found = by_name(write(tmp_path, {**files, "c": padding}))
    for file in found.values():
        assert (file["class"], file["shares"]["fine"]) == ("new", pytest.approx(0, abs=0.001))
        assert file["constant_bytes"] == pytest.approx(len(padding), abs=64)


def test_a_padded_copy_is_still_a_copy_and_nothing_is_written(tmp_path):
    before = tree(write(tmp_path, dict.fromkeys(["a", "ref/b"], FIRST + bytes(3 * MIB))))
    found = by_name(tmp_path / "a", references=[tmp_path / "ref"])
    assert list(found) == ["a"]
    assert (found["a"]["class"], set(found["a"]["shares"].values())) == ("referenced", {1})
    assert tree(tmp_path) == before


@posix
def test_references_are_followed_through_links_and_loops(tmp_path):
    write(tmp_path, {"a": FIRST, "far/b": FIRST, "ref/other": b"other"})
    for link, target in {"ref/far": "../far", "far/back": "../ref", "ref/self": "self"}.items():
        (tmp_path / link).symlink_to(target)
    assert by_name(tmp_path / "a", references=[tmp_path / "ref"])["a"]["class"] == "referenced"


@posix
def test_a_file_never_matches_itself(tmp_path):
    data = write(tmp_path / "data", {"a": FIRST})
    (data / "hard").hardlink_to(data / "a")
    (data / "soft").symlink_to("a")
    (tmp_path / "ref").symlink_to(data)
    report = dedup_report([data, data / "a", data / "soft"], [tmp_path])
    assert [file["same_file_as"] for file in report["files"]] == [None, str(data / "a")]
    assert {share for file in report["files"] for share in file["shares"].values()} == {0}
    assert report["total"]["size"] == report["total"]["distinct_bytes"] == len(FIRST)


def test_a_stores_row_counts_only_what_is_outside_it(tmp_path):
    write(tmp_path / "one", {"zarr.json": b"{}", "0/zarr.json": b"1", "0/a": FIRST, "0/b": FIRST})
    alone = dedup_report([tmp_path], [tmp_path])
    assert [(s["files"], set(s["shares"].values())) for s in alone["stores"]] == [(4, {0})]
    assert alone["files"][0]["shares"]["coarse"] == 1
    assert alone["total"]["distinct_bytes"] == len(FIRST) + 3
    shutil.copytree(tmp_path / "one", tmp_path / "two")
    assert [store["shares"]["coarse"] for store in dedup_report([tmp_path])["stores"]] == [1, 1]


def test_a_file_that_goes_missing_is_listed_as_skipped(tmp_path):
    write(tmp_path, {"a": bytes(20 * MIB), "b": b"b"})
    report = dedup_report([tmp_path], progress=lambda *_: (tmp_path / "b").unlink(True))
    assert [item["path"] for item in report["skipped"]] == [str(tmp_path / "b")]
    assert report["total"]["files"] == len(report["files"]) == 1


FRAMES = np.random.default_rng(0).integers(0, 4096, (6, 40, 56), dtype="uint16")


def record(path, frames, **settings):
    axes = [Axis("t"), Axis("y", 40), Axis("x", 56)]
    with Writer(path, axes, "uint16", Settings(levels=1, backend="cpu", **settings)) as writer:
        writer.append(frames)
        writer.skip(2)


def frames_found(folder, *references):
    report = dedup_report([folder], references, pixels=True)
    return {
        os.path.relpath(image["path"], folder): (image["frames_found"], image["frames"])
        for image in report["pixels"]
    }


def test_pixels_match_across_codecs_byte_orders_and_names(tmp_path):
    record(tmp_path / "run", FRAMES, chunks={"t": 4})
    record(tmp_path / "unrelated", FRAMES + 1, codec="zstd")
    tifffile.imwrite(tmp_path / "part.dat", FRAMES[:2], compression="zlib")
    tifffile.imwrite(tmp_path / "big-endian.tif", FRAMES[2], byteorder=">")
    tifffile.imwrite(tmp_path / "rgb.tif", np.moveaxis(FRAMES[1:4], 0, -1), photometric="rgb")
    tifffile.imwrite(tmp_path / "reshaped.tif", FRAMES[0].reshape(56, 40))
    assert frames_found(tmp_path) == {
        "run": (4, 6),
        "unrelated": (0, 6),
        "part.dat": (2, 2),
        "big-endian.tif": (1, 1),
        "rgb.tif": (3, 3),
        "reshaped.tif": (0, 1),
    }


def test_pixels_cover_every_image_of_a_collection(tmp_path):
    images = {"images": ["A/0", "B/0"]}
    zarr.create_group(tmp_path / "data/plate", attributes={"napari_chucky": images})
    record(tmp_path / "data/plate/A/0", FRAMES[:3])
    record(tmp_path / "data/plate/B/0", FRAMES[3:])
    tifffile.imwrite(tmp_path / "all.tif", FRAMES)
    assert frames_found(tmp_path / "data", tmp_path / "all.tif") == {"plate": (6, 6)}


def test_pixels_cover_a_group_and_an_export_of_positions(tmp_path):
    record(tmp_path / "data/group.zarr/a", FRAMES[:3])
    record(tmp_path / "data/group.zarr/b", FRAMES[3:])
    tifffile.imwrite(tmp_path / "all.tif", FRAMES)
    convert(tmp_path / "all.tif", tmp_path / "data/export.zarr", axes="pyx", optimize=1)
    assert frames_found(tmp_path / "data") == {"group.zarr": (6, 6), "export.zarr": (6, 6)}


def test_the_files_of_one_ome_tiff_set_do_not_match_each_other(tmp_path):
    listed = "".join(
        f'<TiffData FirstT="{t}" IFD="0" PlaneCount="1">'
        f'<UUID FileName="{t}.tif">urn:uuid:{t}</UUID></TiffData>'
        for t in range(2)
    )
    for t in range(2):
        xml = (
            f'<?xml version="1.0"?><OME UUID="urn:uuid:{t}"><Image ID="Image:0"><Pixels '
            'DimensionOrder="XYCZT" Type="uint16" SizeX="56" SizeY="40" SizeC="1" SizeZ="1" '
            f'SizeT="2">{listed}</Pixels></Image></OME>'
        )
        tifffile.imwrite(tmp_path / f"{t}.tif", FRAMES[t], description=xml, metadata=None)
    assert tifffile.imread(tmp_path / "0.tif").shape == (2, 40, 56)
    assert frames_found(tmp_path) == {"0.tif": (0, 1), "1.tif": (0, 1)}


def test_an_image_that_cannot_be_decoded_matches_nothing(tmp_path):
    for name in ("whole.tif", "cut.tif"):
        tifffile.imwrite(tmp_path / name, FRAMES)
    os.truncate(tmp_path / "cut.tif", 20_000)
    report = dedup_report([tmp_path], pixels=True)
    assert [image["frames_found"] for image in report["pixels"]] == [0]
    assert [item["path"] for item in report["skipped"]] == [str(tmp_path / "cut.tif")]


@pytest.mark.parametrize("tail", [1, 30, 63])
def test_the_last_bytes_of_a_run_are_constant_too(tmp_path, tail):
    found = by_name(write(tmp_path, {"a": bytes(MIB + tail), "b": bytes(2 * MIB + tail)}))
    assert (found["a"]["class"], found["a"]["constant_bytes"]) == ("new", MIB + tail)
