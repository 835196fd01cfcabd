"""What users have stored opens in every later release. Never rewrite `format-1/`."""

import shutil
from hashlib import shake_128
from pathlib import Path

import pytest
from duplicates import write

from napari_chucky._archive.chunking import fine_chunks, read_blocks
from napari_chucky._archive.pull import pull
from napari_chucky._archive.push import push

DATA = shake_128(b"format 1").digest(600_000)
SMALL = DATA[:20_000]
VERSIONS = [{"a": SMALL, "µ/empty": b""}, {"a": b"shifted" + SMALL}]


@pytest.fixture
def old(store):
    return shutil.copytree(Path(__file__).parent / "format-1", store)


@pytest.mark.parametrize("number", [1, 2])
def test_a_format_1_store_opens(old, out, number):
    pull(old, "run", out, number=number)
    files = [file for file in out.rglob("*") if file.is_file()]
    assert {f.relative_to(out).as_posix(): f.read_bytes() for f in files} == VERSIONS[number - 1]


def test_a_push_to_a_format_1_store_reuses_its_fine_chunks(old, tmp_path):
    version = push(old, write(tmp_path / "run", {"a": b"other" + SMALL})).version
    assert version.number == 3
    assert version.new_bytes < len(SMALL) / 2


def test_chunk_boundaries_never_move(tmp_path):
    with read_blocks([(write(tmp_path, {"f": DATA}) / "f", 1 << 20)]) as blocks:
        [block] = blocks
    assert [len(chunk) for chunk in block.chunks] == [
        32345,
        23851,
        91658,
        80339,
        101835,
        92360,
        47437,
        48941,
        30858,
        30867,
        19509,
    ]
    assert [len(chunk) for chunk in fine_chunks(memoryview(SMALL))] == [4971, 2569, 10007, 2453]
