import threading
from itertools import permutations
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import useq
import zarr
from recorder.cameras import column, until

from napari_chucky import Armed, Frame, Recorder, WriteError, info, open_source
from napari_chucky._sources.micromanager import schedule
from napari_chucky._sources.micromanager.core import connect_directly
from napari_chucky._sources.micromanager.sequence_file import read_sequence

TIME = {"interval": 0.001, "loops": 3}
DEPTH = {"range": 1, "step": 0.5}
GRID = {"rows": 1, "columns": 2}


def watch(core):
    """What the engine itself reports."""
    taken = []
    connect_directly(core.mda.events.frameReady, lambda image, event: taken.append((event, image)))
    return taken


def record(core, path, sequence, **options):
    with Recorder(core, path, sequence=sequence, **options) as recorder:
        recorder.wait()
    return recorder


def expected_stack(taken, shape):
    stack = np.zeros((*shape, 24, 40), "uint16")
    for event, image in taken:
        stack[tuple(event.index[name] for name in "tcz")] = image
    return stack


@pytest.mark.parametrize("order", ["tcz", "tzc", "czt"])
def test_axes_channels_and_scales_come_from_the_sequence(core, path, order):
    taken = watch(core)
    channels = [{"config": "DAPI", "exposure": 1}, {"config": "FITC", "exposure": 3}]
    sequence = useq.MDASequence(axis_order=order, time_plan=TIME, channels=channels, z_plan=DEPTH)
    record(core, path, sequence)
    np.testing.assert_array_equal(zarr.open_array(path / "0"), expected_stack(taken, (3, 2, 3)))
    ome = zarr.open_group(path).attrs["ome"]
    assert [channel["label"] for channel in ome["omero"]["channels"]] == ["DAPI", "FITC"]
    scale = ome["multiscales"][0]["datasets"][0]["coordinateTransformations"][0]["scale"]
    assert scale == [0.001, 1, 0.5, 1, 1]
    assert column(path, "exposure_ms") == [event.exposure for event, _ in taken]
    assert column(path, "stage_z") == [event.z_pos for event, _ in taken]


def test_channels_that_skip_slices_or_time_points_leave_skipped_frames(core, path):
    taken = watch(core)
    channels = [{"config": "DAPI", "do_stack": False}, {"config": "FITC", "acquire_every": 2}]
    time = {**TIME, "loops": 4}
    record(core, path, {"time_plan": time, "channels": channels, "z_plan": DEPTH})
    np.testing.assert_array_equal(zarr.open_array(path / "0"), expected_stack(taken, (4, 2, 3)))
    assert (info(path).frames, info(path).skipped, info(path).dropped) == (24, 14, 0)


def placed(source):
    """The source's items, one entry for each place, in the shape of its axes."""
    places = []
    for item in source.places(threading.Event()):
        places += [item] if isinstance(item, Frame) else [None] * item.count
    axes = source.describe().axes[:-2]
    return np.array(places, object).reshape([axis.size or -1 for axis in axes]), axes


@pytest.mark.parametrize("order", [*map("".join, permutations("pgc"))])
def test_tiles_are_positions_in_any_order(core, order):
    taken = watch(core)
    sequence = {
        "axis_order": order,
        "stage_positions": [(0, 0), (500, 0)],
        "grid_plan": GRID,
        "channels": ["DAPI", "FITC"],
    }
    places, axes = placed(open_source(core, sequence=sequence))
    assert len(taken) == places.size == 8
    for event, image in taken:
        index = {"p": 2 * event.index["p"] + event.index["g"], "c": event.index["c"]}
        frame = places[tuple(index[axis.name] for axis in axes)]
        np.testing.assert_array_equal(frame.pixels, image)
    assert sorted({event.x_pos for event, _ in taken}) == [-20, 20, 480, 520]


def test_tiles_too_far_apart_to_wait_for_get_an_axis(core, monkeypatch):
    monkeypatch.setattr(schedule, "REORDER_BYTES", 0)
    sequence = {
        "axis_order": "pcg",
        "stage_positions": [(0, 0), (500, 0)],
        "grid_plan": GRID,
        "channels": ["DAPI", "FITC"],
    }
    places, axes = placed(open_source(core, sequence=sequence))
    assert [axis.name for axis in axes] == list("pcg")
    assert places.all()


def test_positions_with_their_own_plans(core):
    positions = [
        {"x": 0, "y": 0, "name": "edge", "sequence": {"grid_plan": GRID, "channels": ["FITC"]}},
        {"x": 99, "y": 0, "name": "middle"},
    ]
    sequence = {"stage_positions": positions, "channels": ["DAPI", "FITC"]}
    places, (p, c) = placed(open_source(core, sequence=sequence))
    assert (p.labels, c.labels) == (("edge_g0", "edge_g1", "middle"), ("FITC", "DAPI"))
    assert places.astype(bool).tolist() == [[True, False], [True, False], [True, True]]


def test_a_plate_gives_each_field_its_well_and_coordinates(core, path):
    plate = useq.WellPlatePlan(
        plate="96-well",
        a1_center_xy=(0, 0),
        selected_wells=([0, 1], [0, 2]),
        well_points_plan=useq.GridRowsColumns(**GRID, fov_width=40, fov_height=24),
    )
    taken = watch(core)
    p = record(core, path, {"stage_positions": plate, "z_plan": DEPTH}).layout.axes[0]
    assert p.wells == ("A1", "A1", "B3", "B3")
    assert p.coordinates == tuple({"x": e.x_pos, "y": e.y_pos, "z": -0.5} for e, _ in taken[::3])
    assert (info(path).frames, info(path).dropped) == (12, 0)
    np.testing.assert_array_equal(zarr.open_array(path / "B/3/1/0"), [i for _, i in taken[9:]])


def test_two_cameras_become_channels(core):
    core.loadDevice("Second", "DemoCamera", "DCam")
    core.loadDevice("Both", "Utilities", "Multi Camera")
    core.setParentLabel("Second", "DHub")
    for device in ("Second", "Both"):
        core.initializeDevice(device)
    core.setProperty("Second", "PixelType", "16bit")
    core.setROI("Second", 0, 0, 40, 24)
    core.setProperty("Both", "Physical Camera 1", "Camera")
    core.setProperty("Both", "Physical Camera 2", "Second")
    core.setCameraDevice("Both")
    taken = watch(core)
    places, axes = placed(open_source(core, sequence={"z_plan": DEPTH}))
    assert axes[1].labels == ("Camera", "Second")
    np.testing.assert_array_equal([f.pixels for f in places.flat], [image for _, image in taken])


def test_a_cancelled_run_holds_what_was_taken(core, path):
    taken = watch(core)
    connect_directly(core.mda.events.frameReady, lambda: len(taken) == 3 and core.mda.cancel())
    record(core, path, {"time_plan": {**TIME, "loops": 50}, "channels": ["DAPI", "FITC"]})
    assert (info(path).frames, info(path).dropped, info(path).complete) == (3, 0, True)
    stored = zarr.open_array(path / "0")[:].reshape(-1, 24, 40)
    np.testing.assert_array_equal(stored, [*(image for _, image in taken), np.zeros((24, 40))])


def test_stop_cancels_the_sequence(core, path):
    with Recorder(core, path, sequence={"time_plan": {"interval": 600, "loops": 9}}) as recorder:
        until(lambda: recorder.stats.frames_in)
    until(lambda: not core.mda.is_running())
    assert info(path).frames == 1


def test_stop_ends_a_triggered_burst(core, path):
    taken = watch(core)
    core.setExposure(20)
    with Recorder(core, path, sequence={"time_plan": {"interval": 0, "loops": 1500}}) as recorder:
        until(lambda: recorder.stats.frames_in)
    until(lambda: not core.mda.is_running())
    assert 1 <= info(path).frames <= len(taken) < 1500


def test_a_failed_exposure_is_a_dropped_frame(core, path, monkeypatch):
    snap, calls = core.snapImage, iter(range(9))
    monkeypatch.setattr(core, "snapImage", lambda: 1 / 0 if next(calls) in (1, 3) else snap())
    record(core, path, {"time_plan": {**TIME, "loops": 4}})
    assert column(path, "status") == [0, 2, 0, 2]


def test_a_generator_is_a_time_series_that_says_what_each_frame_shows(core, path):
    taken, presets = watch(core), ["FITC", "DAPI", "FITC"]
    record(core, path, (useq.MDAEvent(channel=c, z_pos=n) for n, c in enumerate(presets)))
    np.testing.assert_array_equal(zarr.open_array(path / "0"), [image for _, image in taken])
    names = info(path).metadata["micro_manager"]["channels"]
    assert [names[int(n)] for n in column(path, "channel")] == [f"Channel/{c}" for c in presets]
    assert column(path, "stage_z") == [0, 1, 2]


@pytest.mark.parametrize("order", ["tpgcz", "z"])
def test_a_relative_plan_stays_around_the_stage(core, path, order):
    core.setZPosition(50)
    record(core, path, {"z_plan": DEPTH, "axis_order": order})
    assert (column(path, "stage_z"), core.getZPosition()) == ([49.5, 50, 50.5], 50)


def test_a_stalled_disk_does_not_hold_the_hardware(core, path, disk_ready):
    taken = watch(core)
    with Recorder(core, path, sequence={"time_plan": {**TIME, "loops": 40}}) as recorder:
        until(lambda: len(taken) == 40)
        disk_ready.set()
        recorder.wait()
    assert info(path).frames == 40


@pytest.mark.parametrize("interval", [0.001, 0], ids=["events", "one triggered burst"])
def test_a_full_backlog_holds_the_sequence_between_events(core, path, disk_ready, interval):
    taken, sequence = watch(core), {"time_plan": {"interval": interval, "loops": 40}}
    with Recorder(core, path, sequence=sequence, backlog_bytes=4000) as recorder:
        until(lambda: recorder.state == "falling behind" and (interval or len(taken) == 40))
        assert len(taken) < 10 or not interval
        disk_ready.set()
        recorder.wait()
    np.testing.assert_array_equal(zarr.open_array(path / "0"), [image for _, image in taken])
    assert len(taken) == 40


def test_a_burst_that_would_fill_the_memory_waits_in_the_core(core, monkeypatch):
    source = open_source(core, sequence={"time_plan": {"interval": 0, "loops": 60}})
    memory = SimpleNamespace(available=40 * core.getImageBufferSize())
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    taken, frames = watch(core), source.frames(threading.Event())
    next(frames)
    until(lambda: not core.isSequenceRunning() and len(taken) > 10)
    assert len(taken) <= 12
    assert len(list(frames)) == 59


def test_pause_holds_the_sequence_and_loses_nothing(core, path):
    taken = watch(core)
    with Recorder(
        core, path, sequence={"time_plan": {"interval": 0.05, "loops": 2000}}
    ) as recorder:
        until(lambda: taken)
        recorder.pause()
        until(core.mda.is_paused)
        assert recorder.state == "paused"
        recorder.resume()
        before = len(taken)
        until(lambda: len(taken) > before + 2)
    assert info(path).frames > before + 1
    assert (info(path).dropped, info(path).skipped) == (0, 0)


def test_arming_records_each_run_under_its_own_name(core, path):
    taken = watch(core)
    with Armed(core, path) as armed:
        core.run_mda(useq.MDASequence(time_plan=TIME, channels=["DAPI"], z_plan=DEPTH)).join()
        core.run_mda(iter([useq.MDAEvent()] * 2)).join()
    core.run_mda(iter([useq.MDAEvent()])).join()
    assert [r.path.name for r in armed.recorders] == ["run.ome.zarr", "run_002.ome.zarr"]
    np.testing.assert_array_equal(zarr.open_array(path / "0"), expected_stack(taken[:9], (3, 1, 3)))
    assert info(armed.recorders[1].path).frames == 2


def test_an_armed_run_that_cannot_be_recorded_exposes_nothing(core, path):
    taken = watch(core)
    with pytest.raises(ValueError, match="region"), Armed(core, path, region={"y": (0, 999)}):
        core.run_mda(useq.MDASequence(time_plan=TIME)).join()
    assert taken == []


def test_an_armed_run_whose_store_cannot_be_made_exposes_nothing(core, path):
    path.touch()
    taken = watch(core)
    with pytest.raises(WriteError), Armed(core, path / "run.zarr") as armed:
        core.run_mda(useq.MDASequence(time_plan=TIME)).join()
    assert (taken, armed.recorders) == ([], [])


def test_an_option_that_would_cancel_every_run_is_refused_on_arming(core, path):
    with pytest.raises(TypeError, match="regoin"):
        Armed(core, path, regoin={})
    with pytest.raises(ValueError, match="Leave out overwrite"):
        Armed(core, path, overwrite=True)


def test_an_armed_run_goes_to_a_bucket(core, s3):
    taken = watch(core)
    with Armed(core, s3.url):
        core.run_mda(useq.MDASequence(time_plan=TIME)).join()
    np.testing.assert_array_equal(zarr.open_array(s3.download() / "0"), [i for _, i in taken])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("chanels: [DAPI]", "Did you mean 'channels'"),
        ("channels: [{config: DAPI, exposur: 5}]", "Did you mean 'exposure'"),
        ("channels: [GFP]", "no channel 'GFP'.*DAPI"),
        ("z_plan: {range: 4}", "not a valid sequence: z_plan: step"),
        ("time_plan: {interval: soon, loops: 2}", "time_plan: interval"),
        ("channels: [", "not YAML or JSON"),
        ("", "holds no sequence"),
        ("axis_order: tc", "takes no images"),
        ("axis_order: tz\nchannels: [DAPI]", "no 'c' in its axis_order"),
        ("channels: [DAPI]\nchannels: [FITC]", "'channels' twice"),
        ("z_plan: {range: 1, step: 0,5}", "comma inside a number on line 1"),
        ("z_plan: {range: 1, step: 0}", "gives no stack"),
        ("channels: [DAPI]\nz_plan: {top: 0, bottom: 2, step: 1}", "gives no stack"),
        ("time_plan: {interval: 0, duration: 5}", "no time points"),
        ("time_plan: {interval: -1, loops: 5}", "no time points"),
        ("time_plan: {interval: 1, duration: 2, loops: 7}", "field 'loops'"),
        ("time_plan: {interval: 1:30, loops: 2}", "hours or minutes"),
        ("stage_positions: [{x: .inf, y: 0}]", "x is inf"),
    ],
)
def test_a_bad_sequence_file_is_refused_before_anything_moves(core, path, text, message):
    (file := path.with_name("plan.yaml")).write_text(text)
    with pytest.raises(ValueError, match=message):
        Recorder(core, path, sequence=file)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_sequence_file_means_what_it_looks_like(tmp_path, encoding):
    text = """
    channels: [488, {config: 561, exposure: 1e1}]
    stage_positions: [{x: 010, y: -08, name: no}, {x: 1, y: 2, name: 1.10}]
    time_plan: [{interval: 1e-2, loops: 2}, {interval: "0.5", loops: 2}]
    """
    (tmp_path / "plan.yaml").write_text(text, encoding)
    plan = read_sequence(tmp_path / "plan.yaml")
    assert [(c.config, c.exposure) for c in plan.channels] == [("488", None), ("561", 10)]
    assert [(p.x, p.y, p.name) for p in plan.stage_positions] == [(10, -8, "no"), (1, 2, "1.10")]
    assert list(plan.time_plan) == [0, 0.01, 0.51]


@pytest.mark.parametrize("suffix", [".json", ".yaml"])
def test_a_sequence_that_useq_saved_reads_back(tmp_path, suffix):
    time = {"interval": 1, "duration": 3}
    saved = useq.MDASequence(time_plan=time, z_plan=DEPTH, grid_plan=GRID, channels=["488"])
    file = tmp_path / f"plan{suffix}"
    file.write_text(saved.model_dump_json() if suffix == ".json" else saved.yaml())
    assert read_sequence(file) == saved


@pytest.mark.parametrize("options", [{"when_full": "drop"}, {"every": 2}, {"resume": True}])
def test_what_would_lose_frames_of_a_sequence_is_refused(core, path, options):
    with pytest.raises(ValueError, match="A sequence"):
        Recorder(core, path, sequence={"time_plan": TIME}, **options)
