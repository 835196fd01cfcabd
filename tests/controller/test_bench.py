"""Trials, auto-tune, the grid and the reducers, before recording."""

from functools import partial

import numpy as np
import pytest
from oracles import camera, halve, with_zarr

from napari_chucky import tune
from napari_chucky._controller import costs
from napari_chucky._controller.grid import NAME

FRAME = camera((48, 64))


def figures(controller):
    return costs.plan_costs(controller.setup.job, controller.bench)


def verdict(controller):
    return costs.trial_verdict(controller.setup.job, controller.bench).text


@pytest.fixture(autouse=True)
def _brief(monkeypatch):
    monkeypatch.setattr("napari_chucky._controller.bench.TRIAL_SECONDS", 0)
    monkeypatch.setattr("napari_chucky._controller.bench.tune", partial(tune, seconds=0.3))


def test_nothing_runs_and_no_layer_appears_while_folded(controller, viewer, until):
    until()
    assert (controller.bench.sample.key, len(viewer.layers)) == (None, 0)


def test_the_figures_and_the_trial_follow_each_change(controller, live, until):
    controller.unfold("chunks", True)
    until()
    assert "blank" in verdict(controller)
    assert figures(controller)["Disk use"] == "up to 6.14 kB a frame"
    live.data = FRAME
    until()
    assert controller.bench.trial.result.compression_ratio > 1.2
    for name, text in (("codec", "none"), ("frame_rate", "10")):
        controller.set_field(name, text)
    controller.turn("chunk_depth", 0)
    controller.turn("shard_length", 3)
    until()
    shown = figures(controller)
    assert (shown["Chunk"].split()[0], shown["Shard"].split()[0]) == ("6.14", "49.2")
    assert (shown["Files"], shown["At risk"]) == ("4,500 an hour", "30 frames in a crash")
    assert shown["Disk use"] == "3.69 MB a minute"
    assert shown["Room for"].endswith("free)")
    assert verdict(controller).startswith("1.00× smaller")
    assert "the camera's 61.4 kB/s" in verdict(controller)


def test_the_grid_lies_on_the_edges_of_chunks_and_shards(controller, viewer, live, until):
    live.scale, live.translate = (2, 2), (10, 20)
    controller.unfold("chunks", True)
    for edit in ((1, "chunk", "20"), (2, "chunk", "16"), (2, "shard", "2")):
        controller.edit(*edit)
    until()
    grid = viewer.layers[NAME]
    thin = grid.data[grid.edge_color[:, 2] == 1]
    thick = grid.data[grid.edge_color[:, 2] < 1]
    assert list(thin[thin[:, 1, 1] > 0, 0, 0] + 0.5) == [0, 20, 40, 48]
    assert list(thin[thin[:, 1, 0] > 0, 0, 1] + 0.5) == [0, 16, 32, 48, 64]
    assert list(np.sort(thick[thick[:, 1, 0] > 0, 0, 1])[1::3] + 0.5) == [0, 32, 64]
    assert (list(grid.scale), list(grid.translate)) == ([2, 2], [10, 20])
    assert viewer.layers.selection.active is live
    controller.unfold("chunks", False)
    until()
    assert not grid.visible


def test_the_sample_shows_each_reducer_at_the_pinned_level(controller, viewer, live, until):
    live.data = FRAME
    controller.set_field("levels", "2")
    controller.scene.pin(1)
    controller.unfold("pyramid", True)
    for reducer in ("max", "median"):
        controller.set_field("reducer", reducer)
        until()
        _, sample = viewer.layers
        np.testing.assert_array_equal(sample._slice.image.raw, halve(FRAME, {0, 1}, reducer)[0])
    crops = controller.scene.reducer_crops()
    assert len(crops) == 6
    assert crops["min"].mean() < crops["mean"].mean() < crops["max"].mean()

    controller.scene.pin(0)
    controller.record()
    live.data = FRAME + 1
    controller.stop()
    until()
    assert (sample.name, sample.locked_data_level) == ("Preview: run", 0)
    np.testing.assert_array_equal(sample._slice.image.raw, FRAME + 1)


def test_a_tuned_candidate_can_be_applied_until_it_is_stale(controller, live, until, path):
    live.data, bench = FRAME, controller.bench
    bench.start_tuning(controller.output)
    until()
    assert not list(path.parent.iterdir())
    last = bench.tuning.result.candidates[-1]
    bench.choose(last)
    until()
    assert bench.applied is last
    assert controller.setup.job.layout.levels == last.layout.levels
    controller.set_field("frame_rate", "1e9")
    until()
    assert costs.tuning_verdict(bench).text.startswith("Nothing keeps up")
    controller.set_field("max_error", "3")
    until()
    assert bench.tuning.result is None


def test_record_calls_off_tuning_and_loses_no_frame(controller, live, until, path, monkeypatch):
    monkeypatch.setattr("napari_chucky._controller.bench.tune", partial(tune, seconds=1000))
    live.data = FRAME
    controller.bench.start_tuning(controller.output)
    until(lambda: list(path.parent.iterdir()))
    controller.record()
    live.data = FRAME
    controller.stop()
    until()
    assert list(path.parent.iterdir()) == [path]
    np.testing.assert_array_equal(with_zarr(path), [FRAME])
    assert costs.tuning_verdict(controller.bench).text == ""
