"""`info` and `verify` on exports, plates, groups and what is no recording at all."""

import json
import shutil
import sys

import numpy as np
import pytest
import zarr
from oracles import camera

from napari_chucky import Axis, Settings, Writer, WriterGroup, convert, info, verify

PICTURE = [Axis("y", 20), Axis("x", 30)]
SPERR = pytest.param(
    {"sperr": "pwe=2"},
    marks=pytest.mark.skipif(sys.version_info < (3, 12), reason="SPERR in Zarr needs Python 3.12"),
)


@pytest.mark.parametrize("options", [{"optimize": 0}, {"optimize": 2}, SPERR], ids=str)
@pytest.mark.parametrize("between", [Axis("c", 2), Axis("p", wells=["A1", "B2"])], ids=["c", "p"])
def test_an_export_is_described_and_verified(path, options, between):
    settings = Settings(chunks={"t": 1, "y": 16, "x": 16})
    with Writer(path, [Axis("t"), between, *PICTURE], "uint16", settings) as writer:
        writer.append(camera((2, 20, 30)))
        writer.skip()
        writer.append(camera((2, 20, 30)))
    out = convert(path, path.with_name("out.zarr"), **options).path
    source, found = info(path), info(out)
    for name in ("frames", "dropped_ranges", "shape", "axes", "dtype", "images", "complete"):
        assert getattr(found, name) == getattr(source, name)
    assert (found.export, found.settings.get("sperr")) == (True, options.get("sperr"))
    assert verify(out).ok

    level = out / "".join(found.images[:1]) / "0"
    chunk = min(file for file in (level / "c").rglob("*") if file.is_file())
    data = chunk.read_bytes()
    for harmed, reason in (
        (data[:9] + bytes([data[9] ^ 1]) + data[10:], "checksum"),
        (0, "missing"),
    ):
        chunk.write_bytes(harmed) if harmed else chunk.unlink()
        [damage] = verify(out).damage
        assert (out / damage.file, damage.frame_ranges[0][0]) == (chunk, 0)
        assert reason in damage.reason
    with pytest.raises(ValueError, match="missing"):
        convert(out, path.with_name("back.zarr"))

    document = json.loads((level / "zarr.json").read_text())
    (level / "zarr.json").write_text(json.dumps(document | {"shape": [1, *document["shape"][1:]]}))
    with pytest.raises(ValueError, match="is damaged"):
        info(out)


@pytest.mark.parametrize("call", [info, verify])
def test_what_is_no_recording_gets_its_remedy(tmp_path, call):
    (tmp_path / "a.h5").write_bytes(b"\x89HDF")
    with pytest.raises(ValueError, match=r"is a file.*napari-chucky convert"):
        call(tmp_path / "a.h5")
    for version in (2, 3):
        zarr.open_group(tmp_path / f"{version}.zarr", mode="w", zarr_format=version)
        with pytest.raises(ValueError, match=r"is Zarr, but not.*Zarr reader"):
            call(tmp_path / f"{version}.zarr")


def test_a_lost_document_of_a_plate_is_damage(path):
    with Writer(path, [Axis("t"), Axis("p", wells=["A1", "B2"]), *PICTURE], "uint16") as writer:
        writer.append(camera((2, 20, 30)))
    lost = [f"{node}/zarr.json" for node in ("frames", "B/2", "B", "B/2/0")]
    for key in lost:
        (path / key).unlink()
    assert [damage.file for damage in verify(path).damage] == lost


def test_a_lost_recording_of_a_group_is_damage(path):
    alike = [Axis("t"), *PICTURE], "uint16"
    with WriterGroup(path, {"left": alike, "right": alike}) as group:
        group["left"].append(camera((20, 30)))
    assert verify(path).ok
    shutil.rmtree(path / "left")
    assert [damage.file for damage in verify(path).damage] == ["left"]


def test_the_size_of_many_positions_is_sampled_and_says_so(path):
    with Writer(path, [Axis("t"), Axis("p", 100), *PICTURE], "uint16") as writer:
        writer.append(np.tile(camera((20, 30)), (100, 1, 1)))
    sampled, counted = info(path), info(path, exact_size=True)
    assert (sampled.size_is_exact, counted.size_is_exact) == (False, True)
    assert 0.8 * counted.stored_bytes < sampled.stored_bytes < counted.stored_bytes
