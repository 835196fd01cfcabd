import sys
import threading
from dataclasses import replace

import numpy as np
import pytest
from oracles import noise

from napari_chucky import Axis, Settings, plan
from napari_chucky._writer.copying import FrameCopier

BLOCK = noise((3, 1031, 1277))


@pytest.fixture(params=[("cpu", 4), ("gpu", 1), ("gpu", 4)], ids=str)
def copier(request):
    backend, thread_count = request.param
    layout = plan([Axis("t"), Axis("y", 8), Axis("x", 8)], "uint16", Settings(backend=backend))
    threads_before = set(threading.enumerate())
    copier = FrameCopier(replace(layout, budget=replace(layout.budget, copy_threads=thread_count)))
    yield copier
    copier.close()
    assert set(threading.enumerate()) <= threads_before


@pytest.mark.parametrize(
    "source",
    [
        *(BLOCK, BLOCK[:1], BLOCK[::2], BLOCK[:, 5:-3, 7:-2], BLOCK[1, ::-1], BLOCK[0, :9]),
        *(BLOCK[:, :, ::2], BLOCK[0].T, BLOCK.view(">u2"), np.broadcast_to(BLOCK[0], BLOCK.shape)),
    ],
    ids=lambda source: f"{source.shape}{source.strides}{source.dtype}",
)
def test_any_strides_are_copied_to_any_alignment(copier, source):
    for offset in (1, 31, 32):
        memory = np.full(source.size + 64, 7, "uint16")
        target = memory[offset : offset + source.size].reshape(source.shape)
        copier.copy_frames(target, source)
        assert (target == source).all()
        assert (np.delete(memory, np.s_[offset : offset + source.size]) == 7).all()


def test_each_copy_is_complete_when_it_returns(copier):
    target = np.empty_like(BLOCK[0])
    for index in range(300):
        copier.copy_frames(target, BLOCK[index % 3])
        assert (target[::-13] == BLOCK[index % 3, ::-13]).all()


def test_python_calls_do_not_grow_with_the_size_of_a_frame(copier):
    def count_calls(source):
        target, events = np.empty_like(source), []
        sys.setprofile(lambda frame, event, _: events.append(event))
        try:
            copier.copy_frames(target, source)
        finally:
            sys.setprofile(None)
        return events.count("call")

    count_calls(BLOCK)  # Starts the helpers.
    assert count_calls(BLOCK) == count_calls(BLOCK[0, :500])
