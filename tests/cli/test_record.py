import io
import threading

import numpy as np
import pytest
import zarr
from oracles import read

from napari_chucky import Recorder, Writer, info


def test_a_file_loops_to_the_frames_asked_for(chucky, planes, path):
    result = chucky("record", "in.tif", path, "--frames", 12)
    assert (result.status, result.err) == (0, "")
    assert "holds 12 frames" in result.out
    np.testing.assert_array_equal(zarr.open_array(path / "0")[:], planes[np.arange(12) % 5])


def test_json_reports_one_pass_of_a_file(chucky, planes, path):
    report = chucky("record", "in.tif", path, "--json").json
    assert (report["path"], report["error"]) == (str(path), None)
    assert (report["frames_committed"], report["bytes_in"]) == (5, planes.nbytes)


def test_flags_reach_the_store(chucky, planes, path):
    flags = "--axes t,z=5,y,x --codec blosc-lz4 --chunks z=1,y=32,x=48 --levels 2 --no-checksum"
    assert chucky("record", "in.tif", path, "--frames", 10, *flags.split()).status == 0
    array = zarr.open_array(path / "0")
    np.testing.assert_array_equal(array[:], [planes, planes])
    assert array.chunks[1:] == (1, 32, 48)
    assert [codec.to_dict()["configuration"]["cname"] for codec in array.compressors] == ["lz4"]
    assert info(path).levels == 2


def test_regrouped_frames_make_a_longer_time_point(chucky, planes, path):
    chucky("record", "in.tif", path, "--fps", 500, "--axes", "t,z=5,y,x")
    level = zarr.open_group(path).attrs["ome"]["multiscales"][0]["datasets"][0]
    assert level["coordinateTransformations"][0]["scale"][0] == pytest.approx(0.01)


def test_a_path_may_hold_spaces_accents_and_a_tilde(chucky, planes, tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    assert chucky("record", "~/in.tif", "~/new folder/é.zarr").status == 0
    assert info(tmp_path / "new folder/é.zarr").frames == 5


def test_a_store_is_replaced_only_with_overwrite(chucky, planes, path):
    chucky("record", "in.tif", path)
    refused = chucky("record", "in.tif", path, "--frames", 2)
    assert (refused.status, info(path).frames) == (1, 5)
    assert "already exists" in refused.err
    assert chucky("record", "in.tif", path, "--frames", 2, "--overwrite").status == 0
    assert info(path).frames == 2


@pytest.fixture
def stalled_disk(monkeypatch):
    """The writer takes nothing until the recorder is finishing."""
    start, append, recorders = Recorder.start, Writer.append, []

    def stalled(writer, array, **facts):
        while recorders[0].state != "finishing":
            threading.Event().wait(0.01)
        append(writer, array, **facts)

    monkeypatch.setattr(Recorder, "start", lambda self: recorders.append(self) or start(self))
    monkeypatch.setattr(Writer, "append", stalled)


BEHIND = ("--frames", 9, "--backlog-bytes", "24KiB", "--when-full")


def test_dropped_frames_show_in_the_summary_and_the_status(chucky, planes, path, stalled_disk):
    result = chucky("record", "in.tif", path, *BEHIND, "drop")
    assert result.status == 3
    assert "dropped: 7" in " ".join(result.out.split())
    assert "7 frames dropped" in result.err
    assert "7 (frames 2–8)" in chucky("info", path).out


def test_a_run_that_fails_reports_what_it_saved(chucky, planes, path, stalled_disk):
    result = chucky("record", "in.tif", path, *BEHIND, "stop", "--json")
    assert (result.status, result.json["frames_committed"]) == (1, 2)
    assert result.err == f"Error: {result.json['error']}\n"
    np.testing.assert_array_equal(zarr.open_array(path / "0")[:], planes[:2])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("missing.tif out", "missing.tif does not exist"),
        (". out", "is a folder"),
        ("in.tif gs://bucket/out", "is a URL"),
        ("in.tif in.tif --overwrite", "not a Zarr store"),
        ("demo out --series 1", "Leave it out for the demo"),
        ("in.tif out --series 1", "no series 1"),
        ("in.tif out --frames 0", "at least 1"),
        ("in.tif out --frames 60000000000000", "cannot fit"),
        ("in.tif out --fps 0", "above 0"),
        ("in.tif out --when-full never", "wait, drop, stop"),
        ("in.tif out --backlog-bytes lots", "like 65536, 256KiB"),
        ("in.tif out --backlog-bytes=", "is not a size"),
        ("in.tif out --max-bytes=", "is not a size"),
        ("in.tif out.tif --resume", "A recording is OME-Zarr"),
        ("in.tif out --axes t,y=5,x=5", "delivers 64×96"),
        ("in.tif out --chunks q=3", "the axes are t, y, x"),
    ],
)
def test_a_mistake_gets_one_line_and_writes_nothing(chucky, planes, tmp_path, arguments, message):
    result = chucky("record", *arguments.split())
    assert (result.status, result.out, result.err.count("\n")) == (1, "", 1)
    assert message in result.err
    assert [file.name for file in tmp_path.iterdir()] == ["in.tif"]


@pytest.mark.parametrize("given", ["out/in.tif", "mm:out/in.tif", "mm:demo --sequence out/in.tif"])
def test_overwriting_never_deletes_an_input(chucky, planes, tmp_path, given):
    chucky("record", "in.tif", "out")
    kept = (tmp_path / "in.tif").rename(tmp_path / "out" / "in.tif")
    assert "would change the input" in chucky("record", *given.split(), "out", "--overwrite").err
    assert kept.exists()
    np.testing.assert_array_equal(read(tmp_path / "out"), planes)


def test_a_sequence_file_runs_on_micro_manager(chucky, tmp_path):
    plan = "channels: [DAPI, FITC]\r\nz_plan: {range: 1, step: 0.5}\r\n"
    (tmp_path / "plan.yaml").write_text(plan, encoding="utf-8-sig")
    result = chucky("record", "mm:demo", "out.zarr", "--sequence", "plan.yaml", "--exposure", 1)
    assert result.status == 0
    assert chucky("info", "out.zarr", "--json").json["shape"] == [2, 3, 512, 512]


def test_region_every_and_numbered(chucky, planes, tmp_path):
    for _ in range(2):
        flags = "--region", "y=4:20, x=:32", "--every", 2, "--axes", "t,y,x", "--numbered"
        assert chucky("record", "in.tif", "out.zarr", *flags).status == 0
    stored = zarr.open_array(tmp_path / "out_002.zarr/0")
    np.testing.assert_array_equal(stored, planes[::2, 4:20, :32])


def test_pretrigger_records_on_enter(chucky, planes, monkeypatch):
    arguments = "record", "in.tif", "out.zarr", "--pretrigger", 5, "--frames", 2
    monkeypatch.setattr("sys.stdin", io.StringIO(""))
    assert "input is closed" in chucky(*arguments).err
    monkeypatch.setattr("sys.stdin", io.StringIO("\n"))
    assert chucky(*arguments, "--json").json["frames_committed"] >= 2


def test_a_bucket_is_recorded_to_resumed_and_read(chucky, planes, s3):
    s3.fault = lambda method, path: (403, "AccessDenied")  # where the environment points
    denied = chucky("record", "in.tif", s3.url)
    assert (denied.status, "access was denied" in denied.err) == (1, True)
    where = s3.url, "--endpoint-url", s3.client.meta.endpoint_url
    assert chucky("record", "in.tif", *where).status == 0
    assert "already exists" in chucky("record", "in.tif", *where).err
    assert chucky("record", "in.tif", *where, "--resume").status == 0
    assert chucky("info", *where, "--json").json["frames"] == 10
    assert f"{s3.url} is sound" in chucky("verify", *where).out
    assert np.array_equal(read(s3.download()), [*planes, *planes])
    numbered = chucky("record", "in.tif", *where, "--numbered", "--json")
    assert numbered.json["path"] == s3.url.replace("run.", "run_002.")


@pytest.mark.parametrize("axes", ["zyx", "Z,Y,X"])
def test_axes_are_spelled_as_for_convert(chucky, planes, path, axes):
    assert chucky("record", "in.tif", path, "--axes", axes).status == 0
    assert info(path).axes == ["z", "y", "x"]


def test_a_name_that_promises_another_format_is_refused(chucky, planes, tmp_path):
    result = chucky("record", "in.tif", "out.ome.tif")
    assert (result.status, "napari-chucky convert" in result.err) == (1, True)
    assert not (tmp_path / "out.ome.tif").exists()


@pytest.mark.parametrize(
    "suffix", [".tif", ".ome.TIFF", ".btf", ".tf2", ".tf8", ".h5", ".hdf5", ".hdf", ".nc", ".nc4"]
)
def test_the_suffix_of_another_format_is_refused(chucky, tmp_path, suffix):
    result = chucky("record", "demo", f"out{suffix}", "--frames", 1)
    assert (result.status, "A recording is OME-Zarr" in result.err) == (1, True)
    assert not list(tmp_path.iterdir())


def test_an_existing_store_resumes_under_any_suffix(chucky, planes, path):
    assert chucky("record", "in.tif", path).status == 0
    renamed = path.rename(path.with_name("run.hdf"))
    assert chucky("record", "in.tif", renamed, "--resume").status == 0
    assert np.array_equal(read(renamed), [*planes, *planes])


def test_resume_refuses_a_flag_that_spells_a_default(chucky, planes, path, tmp_path):
    stored = "--codec", "none", "--no-checksum", "--reducer", "max", "--max-error", 8
    assert chucky("record", "in.tif", path, *stored).status == 0
    (tmp_path / "preset.toml").write_text("checksum = true")
    for flags, message in (
        ("--codec blosc-zstd", "codec is 'none', not 'blosc-zstd'"),
        ("--checksum", "checksum is False, not True"),
        ("--reducer mean", "reducer is 'max', not 'mean'"),
        ("--max-error 0", "max_error is 8, not 0"),
        ("--settings preset.toml", "checksum is False, not True"),
    ):
        result = chucky("record", "in.tif", path, "--resume", *flags.split())
        assert (result.status, message in result.err) == (1, True)
    assert chucky("record", "in.tif", path, "--resume", "--backend", "cpu").status == 0
    assert len(read(path)) == 10


def test_info_lists_the_region_of_each_part(chucky, planes, path):
    for region in ("y=0:32", "y=32:64"):
        assert chucky("record", "in.tif", path, "--resume", "--region", region).status == 0
    assert "2 (frames 0–4, 5–9" in chucky("info", path).out
    parts = chucky("info", path, "--json").json["parts"]
    assert [part["metadata"]["region"] for part in parts] == [{"y": [0, 32]}, {"y": [32, 64]}]
    assert np.array_equal(read(path), [*planes[:, :32], *planes[:, 32:]])
