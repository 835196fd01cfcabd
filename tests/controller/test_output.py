import pytest

from napari_chucky._controller.output import in_folder, unused_path


@pytest.mark.parametrize(
    ("existing", "output", "expected"),
    [
        ([], " é a.ome.zarr ", " é a.ome.zarr"),
        (["a.ome.zarr/x", "a_002.ome.zarr"], "a.ome.zarr", "a_003.ome.zarr"),
        (["a.zarr/x"], "a.zarr", "a_002.zarr"),
        (["notes"], "notes", "notes_002"),
        (["store/zarr.json"], "store", "store_002"),
        (["folder/notes"], "folder", "folder/recording.ome.zarr"),
    ],
)
def test_the_output_is_never_in_use(tmp_path, monkeypatch, existing, output, expected):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    for name in existing:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert unused_path(f"~/{output}") == tmp_path / expected


def test_browsing_keeps_the_name(tmp_path):
    assert in_folder(str(tmp_path), "~/cells.ome.zarr") == str(tmp_path / "cells.ome.zarr")
    assert in_folder(str(tmp_path), "") == str(tmp_path / "recording.ome.zarr")
