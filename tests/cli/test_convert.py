import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from oracles import camera, noise, read
from PIL import Image


def test_convert_takes_settings_and_reports(chucky, planes):
    result = chucky("convert", "in.tif", "out.zarr", "--axes", "z,y,x", "--levels", 2, "--json")
    assert (result.status, result.json["bytes_in"], result.json["max_error"]) == (
        0,
        planes.nbytes,
        0,
    )
    np.testing.assert_array_equal(read("out.zarr"), planes)
    assert chucky("info", "out.zarr", "--json").json["axes"] == ["z", "y", "x"]
    lossy = chucky("convert", "out.zarr", "out.h5", "--sperr", "pwe=2")
    assert all(row in lossy.out for row in ("ratio:", "largest error:", "PSNR:"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("convert nothing.tif o.zarr", "does not exist"),
        ("convert in.tif o.zarr -O3", "from 0 to 2"),
        ("convert in.tif o.h5 --sperr 2", "like pwe=0.5"),
        ("convert in.tif o.h5 --sperr psnr=2000", "at most 250"),
        ("convert in.tif o.h5 --missing 1", "Add --sperr"),
        ("cd-values encode 4 1", "1 (bpp), 2 (psnr) or 3 (pwe)"),
        ("cd-values encode 1 65", "below 64"),
        ("cd-values encode 3 -1", "at least"),
        ("cd-values decode 1042", "not a parameter"),
        ("ipfs tree in.tif", "Add it first"),
    ],
)
def test_a_mistake_gets_one_message(chucky, planes, arguments, message):
    result = chucky(*arguments.split())
    assert (result.status, result.out) == (1, "")
    assert message in result.err


def test_cd_values(chucky):
    assert chucky("cd-values", "encode", 1, 3.3).out == "268651725\n"
    assert chucky("cd-values", "encode", 3, "1e-6", "--swap").out == "3088313980\n"
    assert chucky("cd-values", "decode", 268651725).out == "mode 1 (bpp), quality 3.3, no swap\n"


@pytest.fixture
def kubo(tmp_path, monkeypatch):
    if not shutil.which("ipfs"):
        pytest.skip("Kubo's ipfs is not installed")
    monkeypatch.setenv("IPFS_PATH", str(tmp_path / "repository"))
    monkeypatch.setenv("IPFS_TELEMETRY", "off")

    def run(*arguments):
        command = ["ipfs", "--offline", *arguments]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    run("init", "--profile=test")
    return run


def files(root):
    found = (file for file in Path(root).rglob("*") if file.is_file())
    return {file.relative_to(root).as_posix(): file.read_bytes() for file in found}


def test_each_chunk_is_one_block_and_comes_back(chucky, kubo):
    tifffile.imwrite("in.tif", pixels := camera((5, 600, 700)))
    assert chucky("convert", "in.tif", "out.zarr", "-O2").status == 0
    Path("out.zarr/.hidden").write_text("kept")
    added = chucky("ipfs", "add", "out.zarr", "--offline")
    assert "may become public" in added.err
    kubo("get", cid := added.out.strip(), "--output=back")
    assert files("back") == files("out.zarr")
    np.testing.assert_array_equal(read("back"), pixels)

    blocks = chucky("ipfs", "tree", cid, "--offline", "--json").json["blocks"]
    assert {block["cid"] for block in blocks} == {cid, *kubo("refs", "-r", cid).split()}
    data = [(block["path"], block["size"]) for block in blocks if block["kind"] != "folder"]
    assert sorted(data) == sorted((name, len(content)) for name, content in files("back").items())
    assert max(size for _, size in data) > 1 << 18

    assert "up to 1 MiB" in chucky("ipfs", "histogram", cid, "--offline").out
    assert chucky("ipfs", "histogram", cid, "--offline", "--png", "sizes.png").status == 0
    with Image.open("sizes.png") as picture:
        assert (0x3B, 0x75, 0xAF) in {color for _, color in picture.getcolors(1 << 16)}


def test_a_split_file_and_a_large_folder_are_listed(chucky, kubo):
    kubo("config", "Import.UnixFSHAMTDirectorySizeThreshold", "100B")
    Path("store").mkdir()
    for number in range(40):
        Path(f"store/{number}").write_text(str(number))
    Path("store/big").write_bytes(noise(1 << 20).tobytes())
    cid = chucky("ipfs", "add", "store", "--offline").out.strip()
    blocks = chucky("ipfs", "tree", cid, "--offline", "--json").json["blocks"]
    paths = [block["path"] for block in blocks if block["kind"] == "data"]
    assert sorted(paths) == sorted(["big", *files("store")])
    assert "1 file split" in chucky("ipfs", "tree", cid, "--offline").err


@pytest.mark.skipif(sys.platform == "win32", reason="links need a privilege")
@pytest.mark.parametrize("target", ["in.tif", ".", "gone"])
def test_a_store_with_a_link_is_not_published(chucky, kubo, planes, tmp_path, target):
    Path("store/0").mkdir(parents=True)
    Path("store/0/c").symlink_to(tmp_path / target)
    pinned = kubo("pin", "ls")
    assert "c is a symbolic link" in chucky("ipfs", "add", "store", "--offline").err
    assert kubo("pin", "ls") == pinned


def test_kubos_own_errors_are_passed_on(chucky, kubo, planes, monkeypatch):
    cid = chucky("ipfs", "add", "in.tif", "--only-hash", "--offline").out.strip()
    assert "not found" in chucky("ipfs", "tree", cid, "--offline").err
    monkeypatch.setenv("IPFS_PATH", str(Path("nowhere").absolute()))
    assert "ipfs init" in chucky("ipfs", "add", "in.tif", "--offline").err
    monkeypatch.setenv("PATH", "")
    assert "Install Kubo" in chucky("ipfs", "add", "in.tif", "--offline").err
