import errno
import sys
from pathlib import Path

import pytest
from duplicates import MIB, noise, tree, write


def test_push_ls_and_pull(chucky, tmp_path):
    data = write(tmp_path / "data", {"a": noise(MIB)})
    assert "1,048,576 bytes" in chucky("archive", "push", "store", "data/").out
    first = tree(data)
    write(data, {"b": b"more"})
    second = chucky("archive", "push", "store", data, "--sub-min-file", "1MiB", "--json").json
    assert (second["name"], second["version"], second["new_bytes"]) == ("data", 2, 4)
    assert "--sub-min-file 1048576" in chucky("archive", "ls", "store").out
    listed = chucky("archive", "ls", "store", "--json").json
    assert (listed["format_version"], [v["files"] for v in listed["versions"]]) == (1, [1, 2])
    assert chucky("archive", "pull", "store", "data", "new").status == 0
    assert chucky("archive", "pull", "store", "data", "old", "--version", 1).status == 0
    assert (tree(tmp_path / "old"), tree(tmp_path / "new")) == (first, tree(data))


def test_a_slash_makes_out_a_folder(chucky, tmp_path):
    chucky("archive", "push", "store", write(tmp_path, {"a.tif": b"aa"}) / "a.tif")
    assert chucky("archive", "pull", "store", "a.tif", "new/").status == 0
    assert (tmp_path / "new" / "a.tif").read_bytes() == b"aa"
    assert "already exists" in chucky("archive", "pull", "store", "a.tif", "a.tif/").err


@pytest.mark.parametrize(("pushed", "typed"), [("e\u0301", "\u00e9"), ("\u00e9", "e\u0301/")])
def test_a_name_is_found_however_its_accents_are_encoded(chucky, tmp_path, pushed, typed):
    chucky("archive", "push", "store", write(tmp_path / "data", {"a": b"aa"}), "--name", pushed)
    assert chucky("archive", "pull", "store", typed, "out").status == 0
    assert (tmp_path / "out" / "a").read_bytes() == b"aa"


def test_a_salvage_names_what_is_missing_and_fails(chucky, tmp_path):
    chucky("archive", "push", "store", write(tmp_path / "data", {"a": b"aa", "b": b"bb"}))
    next(tmp_path.glob("store/packs/*")).write_bytes(b"aa")
    result = chucky("archive", "pull", "store", "data", "out", "--salvage")
    assert (result.status, result.err.splitlines()[1:]) == (1, ["  b"])


def test_the_table_has_one_row_for_a_store_and_the_json_one_for_each_file(chucky, tmp_path):
    write(tmp_path, {"run/zarr.json": b"{}", "run/0/c": noise(MIB), "copy": noise(MIB)})
    table = chucky("dedup-report", "run", "copy", "--classify").out
    assert [line.split()[2:6] for line in table.splitlines()[1:3]] == [
        ["99.9%", "99.9%", "embedded-shifted", "run"],
        ["100.0%", "100.0%", "embedded-shifted", "copy"],
    ]
    assert "delet" not in table
    report = chucky("dedup-report", "run", "--reference", "copy", "--classify", "--json").json
    assert [file["class"] for file in report["files"]] == ["referenced", "new"]
    assert report["classify"] == {"referenced": 0.95, "rearranged": 0.25, "shifted": 0.5}
    assert chucky("dedup-report", "run", "--json").json["classify"] is None


def test_a_threshold_moves_a_class(chucky, tmp_path):
    write(tmp_path, {"a": noise(MIB), "b": noise(MIB) + noise(2 * MIB, 1)})
    for flags, expected in [((), "new"), (("--shifted-threshold", 0.2), "embedded-shifted")]:
        report = chucky("dedup-report", "a", "b", "--classify", "--json", *flags).json
        assert report["files"][1]["class"] == expected


def test_pixels_find_a_tiff_beside_its_recording(chucky, planes):
    chucky("record", "in.tif", "run.ome.zarr")
    assert "in.tif: 5 of 5 frames found elsewhere\n    5 in run.ome.zarr" in (
        chucky("dedup-report", ".", "--pixels").out
    )


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("archive push other missing", "missing does not exist"),
        ("archive push s3://bucket a", "not a path"),
        ("archive push store store/packs", "part of the store"),
        ("archive push a store", "not an archive"),
        ("archive push store a --sub-min-file never", "keeps that policy"),
        ("archive push other a --sub-min-file big", "not a size"),
        ("archive pull store aa out", "Did you mean a?"),
        ("archive pull store a out --version 2", "no version 2"),
        ("archive pull store a store/a", "inside the store"),
        ("archive ls other", "does not exist"),
        ("dedup-report a --reference missing", "missing does not exist"),
        ("dedup-report a --referenced-threshold 95", "from 0 to 1"),
    ],
)
def test_bad_input_gets_one_message_and_changes_nothing(chucky, tmp_path, command, message):
    chucky("archive", "push", "store", write(tmp_path, {"a": b"a"}) / "a")
    before = set(tree(tmp_path))
    result = chucky(*command.split())
    assert (result.status, result.err.count("\n")) == (1, 1)
    assert message in result.err
    assert set(tree(tmp_path)) == before


def test_a_missing_extra_gives_its_command(chucky, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyfastcdc", None)
    for module in ("chunking", "report"):
        monkeypatch.delitem(sys.modules, f"napari_chucky._archive.{module}", raising=False)
    assert 'pip install "napari-chucky[archive]"' in chucky("dedup-report", ".").err


def test_an_unreadable_file_fails_a_push_and_flags_a_report(chucky, tmp_path, monkeypatch):
    def open_unless_private(path, *arguments, real=Path.open, **options):
        if path.name == "private":
            raise PermissionError(errno.EACCES, "Permission denied")
        return real(path, *arguments, **options)

    write(tmp_path / "data", {"private": b"ab", "public": b"cd"})
    monkeypatch.setattr(Path, "open", open_unless_private)  # root can read any real file
    pushed = chucky("archive", "push", "store", "data")
    assert (pushed.status, "private: Permission denied" in pushed.err) == (1, True)
    assert chucky("archive", "ls", "store", "--json").json["versions"] == []
    report = chucky("dedup-report", "data", "--json")
    assert (report.status, report.json["complete"], len(report.json["files"])) == (1, False, 1)
