"""`tune`, on real frames and a real folder. Speeds are noisy, so only their use is checked."""

import threading
from concurrent.futures import CancelledError
from dataclasses import replace

import numpy as np
import pytest
from oracles import camera, noise

from napari_chucky import Axis, DemoCamera, Settings, Writer, plan, tune
from napari_chucky._tuner.candidates import CODECS
from napari_chucky._tuner.reading import ReadCost, read_costs
from napari_chucky._tuner.sample import take_sample
from napari_chucky._tuner.trial import Disk, Trial, run_trial

FRAMES = camera((6, 256, 320))
NEVER = threading.Event()


@pytest.fixture(scope="module")
def tuning(tmp_path_factory):
    folder = tmp_path_factory.mktemp("disk")
    found = tune(FRAMES, folder / "not" / "yet", Settings(chunks={"t": 1}), fps=5, seconds=1)
    assert not list(folder.iterdir())
    return found


def with_results(tuning, needed, *speeds_and_ratios):
    model = tuning.candidates[0]
    candidates = [
        replace(model, bytes_per_second=speed, compression_ratio=ratio)
        for speed, ratio in speeds_and_ratios
    ]
    return replace(tuning, candidates=candidates, needed_bytes_per_second=needed)


def test_each_ratio_is_that_of_a_real_recording(tuning, tmp_path):
    assert tuning.needed_bytes_per_second == 5 * FRAMES[0].nbytes
    for number, candidate in enumerate(tuning.candidates):
        assert candidate.settings.chunks["t"] == 1
        assert not candidate.settings.max_error
        with Writer(tmp_path / f"{number}.zarr", settings=candidate.settings) as writer:
            for frame in FRAMES:
                writer.append(frame)
        assert candidate.compression_ratio == pytest.approx(writer.stats.compression_ratio, 0.03)


@pytest.mark.parametrize(
    ("needed", "best", "keeps_up", "words"),
    [
        (10, 3, True, "smallest files that keep up"),
        (50, 0, True, "smallest files that keep up"),  # the third is only 1% smaller
        (200, 1, True, "smallest files that keep up"),
        (300, 1, False, "Nothing has headroom"),
        (500, 1, False, "Nothing keeps up"),
        (None, 0, None, "Give the frame rate"),
    ],
)
def test_it_recommends_the_smallest_files_with_headroom(tuning, needed, best, keeps_up, words):
    found = with_results(tuning, needed, (200, 2.0), (400, 1.5), (100, 2.02), (60, 2.5))
    assert found.recommended is found.candidates[best]
    assert found.keeps_up is keeps_up
    assert words in found.advice


def test_a_slow_disk_favours_the_better_ratio():
    disk, quick, small = Disk(50.0, 0.0), Trial(1000, 1.0, 1.25), Trial(300, 2.5, 0.5)
    assert (disk.rate_of(quick), disk.rate_of(small)) == (40, 100)
    assert Disk(5000.0, 0.0).rate_of(small) == pytest.approx(300)


def test_the_recommended_rate_is_that_of_a_trial_on_the_disk(tmp_path, monkeypatch):
    def halved_on_disk(sample, axes, settings, seconds, stop, folder=None):
        return Trial(500 if folder == tmp_path else 1000, 2.0, 0.5)

    monkeypatch.setattr("napari_chucky._tuner.tuning.run_trial", halved_on_disk)
    monkeypatch.setattr("napari_chucky._tuner.tuning.measure_disk", lambda *_: Disk(1e9, 0))
    found = tune(FRAMES, tmp_path, fps=1e-3, seconds=1000)
    assert len(found.candidates) >= 9
    assert (found.recommended.bytes_per_second, found.fastest.bytes_per_second) == (500, 500)


def test_one_frame_repeated_in_a_deep_chunk_promises_nothing():
    frame = noise((64, 64), "uint8")
    sample = take_sample(frame, None, NEVER)
    settings = Settings(codec="zstd", chunks={"t": 32})
    assert run_trial(sample, sample.description.axes, settings, 0, NEVER).compression_ratio < 1.2


def test_a_deep_chunk_holds_only_frames_that_came_together():
    sample = take_sample(FRAMES, None, NEVER)
    np.testing.assert_array_equal(sample.images(FRAMES.shape[1:], 4), FRAMES[:4])


def test_read_costs_count_whole_chunks():
    axes = [Axis("t", 100), Axis("z", 20), Axis("y", 100), Axis("x", 64)]
    layout = plan(axes, "uint8", Settings(chunks={"t": 1, "z": 8, "y": 32, "x": 32}))
    assert read_costs(layout) == {
        "plane": ReadCost(8, 8 * 8192),
        "z-column": ReadCost(3, 3 * 8192),
        "time trace": ReadCost(100, 100 * 8192),
    }


@pytest.mark.parametrize(
    ("frames", "axes"),
    [
        (list(FRAMES), None),
        (DemoCamera(64), None),
        (
            FRAMES.reshape(2, 3, 256, 320),
            [Axis("t", 2), Axis("z", 3), Axis("y", 256), Axis("x", 320)],
        ),
        (noise((40, 50, 3), "uint8"), [Axis("t"), Axis("y", 40), Axis("x", 50), Axis("c", 3)]),
    ],
    ids=["list", "source", "stack", "colour"],
)
def test_it_takes_frames_in_any_form(frames, axes, tmp_path):
    best = tune(frames, tmp_path, axes=axes, seconds=0.01).recommended
    assert best.frames_per_second > 0
    assert ("z-column" in best.read_costs) == any(axis.name == "z" for axis in axes or ())


def test_cancelling_leaves_no_files_and_no_threads(tmp_path, monkeypatch):
    cancel, append, before = threading.Event(), Writer.append, set(threading.enumerate())

    def cancel_once_on_disk(*args):
        append(*args)
        if list(tmp_path.iterdir()):
            cancel.set()

    monkeypatch.setattr(Writer, "append", cancel_once_on_disk)
    with pytest.raises(CancelledError):
        tune(FRAMES, tmp_path, seconds=1000, cancel=cancel)
    assert not list(tmp_path.iterdir())
    assert set(threading.enumerate()) <= before


@pytest.mark.parametrize(
    ("frames", "keywords", "message"),
    [
        ([], {}, "no frames"),
        (7, {}, "holds no frames"),
        (np.zeros((3, 8, 8), np.uint8), {}, "specimen in view"),
        (FRAMES.reshape(2, 3, 256, 320), {}, "Pass axes"),
        ([FRAMES[0], FRAMES[0, :8]], {}, "differ in shape"),
        (FRAMES, {"axes": [Axis("t"), Axis("y", 8), Axis("x", 8)]}, "frames of 8×8"),
        (FRAMES, {"fps": 0}, "above 0"),
        (FRAMES, {"seconds": -1}, "above 0"),
    ],
)
def test_bad_input_gets_one_message(frames, keywords, message, tmp_path):
    with pytest.raises((TypeError, ValueError), match=message):
        tune(frames, tmp_path, **keywords)


def test_compiling_takes_no_time_from_the_candidates(tmp_path, monkeypatch):
    """On a clock that only compiling moves, by a minute each time."""
    now = [0.0]
    monkeypatch.setattr("napari_chucky._tuner.tuning.monotonic", lambda: now[-1])
    monkeypatch.setattr("napari_chucky._tuner.tuning.warm_up", lambda *_: now.append(now[-1] + 60))
    found = tune(FRAMES, tmp_path, seconds=0.2)
    assert len(found.candidates) > len(CODECS)
