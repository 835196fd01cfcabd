"""Frames that come before the recorder has started."""

import threading

import numpy as np
import pytest
from napari.layers import Image
from oracles import with_zarr

from napari_chucky import LayerSource, Recorder
from napari_chucky._controller.hold import HeldSource


@pytest.fixture
def layer():
    return Image(np.zeros((4, 4), np.uint8))


def hold(layer, frames):
    source = LayerSource(layer)
    return HeldSource(source, source.describe(), limit_bytes=frames * layer.data.nbytes)


def show(layer, *values):
    for value in values:
        layer.data = np.full_like(layer.data, value)


def test_frames_keep_their_order_through_the_handover(layer):
    held, seen = hold(layer, 10), []

    def deliver(frame):
        seen.append(frame.pixels[0, 0])
        if seen == [1]:
            show(layer, 3)

    show(layer, 1, 2)
    unsubscribe = held.subscribe(deliver, seen.append)
    show(layer, 4)
    unsubscribe()
    show(layer, 5)
    assert seen == [1, 2, 3, 4]


def test_producer_waits_at_limit_until_recorder_subscribes(layer):
    held, seen = hold(layer, 2), []
    producer = threading.Thread(target=show, args=[layer, 1, 2, 3, 4])
    producer.start()
    producer.join(0.3)
    assert producer.is_alive()
    held.subscribe(lambda frame: seen.append(frame.pixels[0, 0]), seen.append)
    producer.join()
    assert seen == [1, 2, 3, 4]


def test_more_held_frames_than_the_backlog_takes_are_all_recorded(layer, path):
    held = hold(layer, 10)
    show(layer, 1, 2, 3, 4)
    with Recorder(held, path, backlog_bytes=1):
        show(layer, 5)
    assert with_zarr(path)[:, 0, 0].tolist() == [1, 2, 3, 4, 5]


def test_past_its_limit_it_hands_over_what_it_has_and_one_error(layer, monkeypatch):
    monkeypatch.setattr("napari_chucky._controller.hold.START_TIMEOUT_SECONDS", 0.01)
    held, seen = hold(layer, 2), []
    show(layer, 1, 2, 3, 4)
    held.subscribe(lambda frame: seen.append(frame.pixels[0, 0]), seen.append)
    *frames, error = seen
    assert frames == [1, 2]
    assert "Check that disk" in str(error)
