"""Joins a source to a writer: source → intake → backlog → writer."""

from napari_chucky._recorder.arming import Armed
from napari_chucky._recorder.job import WHEN_FULL, WhenFull
from napari_chucky._recorder.recorder import Recorder
from napari_chucky._recorder.run import State
from napari_chucky._recorder.selection import Selection

__all__ = ["WHEN_FULL", "Armed", "Recorder", "Selection", "State", "WhenFull"]
