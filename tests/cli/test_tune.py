from oracles import attributes


def test_what_it_saves_is_what_record_uses(chucky, planes, tmp_path):
    done = chucky("tune", "in.tif", "--fps", 5, "--seconds", 0.3, "--save", "best.toml", "--json")
    assert done.status == 0
    assert sorted(file.name for file in tmp_path.iterdir()) == ["best.toml", "in.tif"]
    assert chucky("record", "in.tif", "out.zarr", "--settings", "best.toml").status == 0
    stored = attributes(tmp_path / "out.zarr")["napari_chucky"]["settings"]
    assert stored == done.json["recommended"]["settings"]


def test_the_table_ends_with_the_flags(chucky, planes):
    done = chucky("tune", "in.tif", "--seconds", 0.01, "--no-checksum")
    assert "time trace" in done.out
    assert "--no-checksum" in done.out.splitlines()[-1]


def test_it_writes_over_no_file(chucky, planes, tmp_path):
    (file := tmp_path / "mine.toml").write_text("level = 2")
    done = chucky("tune", "in.tif", "--save", file)
    assert (done.status, file.read_text()) == (1, "level = 2")
    assert "exists already" in done.err


def test_a_second_file_is_not_taken_for_the_folder(chucky, planes):
    assert "in.tif is a file" in chucky("tune", "demo", "in.tif").err
