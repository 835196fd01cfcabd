"""A long time plan gives useq's own events, and each image its own index in the store."""

from itertools import islice, permutations

import numpy as np
import pytest
import useq

from napari_chucky import Frame, Recorder, open_source
from napari_chucky._sources.micromanager.core import connect_directly
from napari_chucky._sources.micromanager.schedule import Sorter, plan_schedule
from napari_chucky._sources.micromanager.timeline import Timeline

CHANNELS = [{"config": "DAPI", "do_stack": False}, {"config": "FITC", "acquire_every": 2}]
PHASES = [
    {"interval": 0.1, "loops": 4},
    {"duration": 1, "loops": 4},
    {"interval": 2, "duration": 12},
]
ORDERS = ["".join(order) for order in permutations("tpcz")]

pytestmark = pytest.mark.filterwarnings("ignore:Channels with skipped frames")


def create_sequence(order, **fields):
    return useq.MDASequence(
        axis_order=order,
        time_plan=PHASES,
        channels=CHANNELS,
        stage_positions=[(0, 0, 0), (9, 0, 1)],
        z_plan={"range": 2, "step": 1},
        **fields,
    )


@pytest.mark.parametrize("order", ORDERS)
def test_events_equal_those_of_useq(order):
    fields = {"autofocus_plan": {"axes": ["t", "p"]}, "keep_shutter_open_across": ["t", "z"]}
    timeline = Timeline(create_sequence(order, **fields))
    assert timeline.repeat_count == 3
    expected = [event.model_dump() for event in create_sequence(order, **fields)]
    assert [event.model_dump() for event in timeline.create_sequence()] == expected


def test_modified_copy_has_its_own_events():
    sequence = Timeline(useq.MDASequence(time_plan=PHASES)).create_sequence()
    changes = {"time_plan": useq.TIntervalLoops(interval=1, loops=2)}
    assert len(list(sequence.replace(**changes))) == 2
    assert len(list(sequence.model_copy(update=changes))) == 2


@pytest.mark.parametrize("order", ORDERS)
def test_each_image_is_stored_at_its_index(order):
    sequence = create_sequence(order)
    schedule = plan_schedule(sequence, Timeline(sequence), ["left", "right"], frame_bytes=1)
    expected = np.zeros([axis.size for axis in schedule.axes], int)
    sorter, stored, number = Sorter(schedule), [], 0
    for event in sequence:
        for camera in range(2):
            number += 1
            index = {**event.index, "c": 2 * event.index["c"] + camera}
            expected[tuple(index[axis.name] for axis in schedule.axes)] = number
            for item in sorter.add(schedule.find_turn(event, camera), Frame(np.array(number))):
                stored += [item.pixels] if isinstance(item, Frame) else [0] * item.count
    assert schedule.image_count == number
    np.testing.assert_array_equal(stored, expected.ravel())


def test_day_long_plan_has_its_full_size_and_scale(core):
    sequence = {"time_plan": {"interval": 0.01, "duration": 86400}, "channels": ["DAPI", "FITC"]}
    described = open_source(core, sequence=sequence).describe()
    assert (described.default_frames, described.axes[0].scale) == (2 * 8_640_001, 0.01)
    events = islice(Timeline(useq.MDASequence(**sequence)).create_sequence(), 2000, 2001)
    assert [(e.index["t"], e.min_start_time) for e in events] == [(1000, 10.0)]


@pytest.mark.parametrize("loops", [2, 9])
def test_planning_keeps_the_first_autofocus(core, path, loops):
    actions = []
    connect_directly(core.mda.events.eventStarted, lambda event: actions.append(event.action.type))
    sequence = {
        "stage_positions": [(0, 0, 0)],
        "time_plan": {"interval": 0.001, "loops": loops},
        "autofocus_plan": {"axes": ["p"]},
    }
    Recorder(core, path, sequence=sequence).start().wait()
    assert actions == ["hardware_autofocus", *["acquire_image"] * loops]
