"""Tuning by eye, and automatically."""

from __future__ import annotations

from typing import TYPE_CHECKING

from qtpy.QtCore import QSignalBlocker
from qtpy.QtWidgets import QCheckBox, QLabel

from napari_chucky._controller import Controller, costs
from napari_chucky._controller.knobs import Knob, knobs
from napari_chucky._controller.report import Status
from napari_chucky._qt.experiment import TakeSample
from napari_chucky._qt.labels import Figures, PlainLabel, StatusLabel
from napari_chucky._qt.parts import Bar, Combo, FieldRow, Section, Slider, button, caption, row
from napari_chucky._qt.plots import CandidatePlot
from napari_chucky._tuner.result import Candidate

if TYPE_CHECKING:
    from napari.components import ViewerModel

_KNOBS = {
    "chunk_edge": ("Chunk width", "A chunk is the unit that is compressed and read."),
    "chunk_depth": ("Chunk depth", "Deeper is better for traces and columns, worse for planes."),
    "shard_length": ("Shard length", "A shard is one file. Longer shards make fewer files."),
    "level": ("Level", "The codec's effort: higher is smaller and slower."),
}
_TIPS = {
    "Chunk": "At full resolution.",
    "Shard": "At full resolution.",
    "Files": "Shard files, at all levels.",
    "Memory": "The most that the writer holds. Frames that wait in the buffer come on top.",
    "At risk": "What a power cut could lose, if the disk keeps up.",
    "Disk use": "At all levels, compressed as in the trial.",
    "In all": "At the first limit that the recording will reach.",
    "Room for": "On the disk of the output.",
    **dict.fromkeys(("Read a plane", "Read a z-column", "Read a time trace"), costs.READING_TIP),
}


class KnobRow(Section):
    def __init__(self, controller: Controller, name: str) -> None:
        super().__init__(controller)
        title, tip = _KNOBS[name]
        self._slider, self._value = Slider(name, tip), QLabel()
        self._value.setFixedWidth(self.fontMetrics().horizontalAdvance("4096×4096 px") + 8)
        self._slider.valueChanged.connect(self._moved)
        self.add(row(caption(title, tip), self._slider, self._value))

    def show_knob(self, knob: Knob | None) -> None:
        # One that has just made the plan invalid must still be able to move back.
        invalid = self.controller.setup.job is None
        self.setEnabled((knob is not None or invalid) and not self.controller.recording)
        self._value.setText(knob.text if knob else costs.UNKNOWN)
        if knob is not None and not self._slider.isSliderDown():
            with QSignalBlocker(self._slider):
                self._slider.setRange(0, len(knob.stops) - 1)
                self._slider.setValue(knob.position)

    def _moved(self, position: int) -> None:
        self.controller.turn(self._slider.objectName(), position)


class Chunks(Section):
    def __init__(self, controller: Controller) -> None:
        super().__init__(controller)
        self._knobs = {name: KnobRow(controller, name) for name in _KNOBS}
        self._fields = [FieldRow(controller, name) for name in ("codec", "frame_rate")]
        self._error = StatusLabel("chunks_error")
        self._trial = StatusLabel("trial")
        self._trial.setToolTip("The real writer on your own frames. Auto-tune times the disk too.")
        self._trial.setMinimumHeight(2 * self.fontMetrics().lineSpacing() + 10)
        self._costs = Figures("cost_", tips=_TIPS)
        self._grid = QCheckBox("Draw chunks and shards over the image")
        self._grid.setObjectName("grid")
        self._grid.setToolTip("Chunks are thin and blue, and shards are thick and yellow.")
        self._grid.clicked.connect(self._grid_clicked)
        *shape, level = self._knobs.values()
        self.add(*shape, self._error, self._fields[0], level, self._fields[1])
        self._sample = TakeSample(controller, "sample_chunks")
        self.add(self._trial, self._sample, self._costs, self._grid)

    def refresh(self) -> None:
        controller = self.controller
        setup, bench, job = controller.setup, controller.bench, controller.setup.job
        found = knobs(setup)
        for name, knob in self._knobs.items():
            knob.show_knob(found.get(name))
        for field in self._fields:
            field.refresh()
        self._error.show_status(Status(setup.table_problem, "error"))
        self._sample.refresh()
        resting = Status("No trial while recording.")
        self._trial.show_status(
            resting if controller.recording else costs.trial_verdict(job, bench)
        )
        reading = costs.reading_costs(job.layout if job else None)
        self._costs.show_values(costs.plan_costs(job, bench) | reading)
        self._grid.setChecked(controller.scene.grid.enabled)

    def _grid_clicked(self, checked: bool) -> None:
        self.controller.scene.grid.enabled = checked


class AutoTune(Section):
    def __init__(self, controller: Controller, viewer: ViewerModel) -> None:
        super().__init__(controller)
        self._viewer = viewer
        tip = "Time codecs and chunks on your disk. With no sample yet, it runs the camera briefly."
        self._run = button("auto_tune", "Auto-tune", tip, self._start_or_cancel)
        tip = "Use the settings that have the star."
        self._use = button("use_recommended", "Use recommended", tip, self._use_recommended)
        self._progress = Bar("tuning_progress")
        self._advice = StatusLabel("advice")
        self._plot = CandidatePlot()
        self._plot.picked.connect(self._choose)
        self._hint = PlainLabel("hint", wrap=True)
        self._hint.setText("Click a point to use it. The outlined one is in use.")
        self._list = Combo("candidates", "The points of the plot, some of which may overlap.")
        self._list.setPlaceholderText("None of these is in use")
        self._list.currentIndexChanged.connect(self._choose_index)
        self._costs = Figures("candidate_", tips=_TIPS)
        self._results = self._plot, self._hint, self._list, self._costs
        self.add(row(self._run, self._use), self._progress, self._advice, *self._results)

    def refresh(self) -> None:
        controller, bench = self.controller, self.controller.bench
        tuning, running, applied = bench.tuning.result, bench.tuning.pending, bench.applied
        self._run.setText("Cancel" if running else "Auto-tune")
        self._run.setEnabled(running or not controller.problem)
        self._use.setEnabled(tuning is not None and applied is not tuning.recommended)
        self._progress.show_share(bench.tuning_share if running else None)
        self._advice.show_status(costs.tuning_verdict(bench))
        for widget in self._results:
            widget.setVisible(tuning is not None)
        if tuning is not None:
            self._plot.show_tuning(tuning, applied, self._viewer.theme)
            best, every = tuning.recommended, tuning.candidates
            names = [f"{'★ ' * (each is best)}{each.name}" for each in every]
            self._list.show_items(names, next((n for n, c in enumerate(every) if c is applied), -1))
            self._costs.show_values(costs.candidate_costs(applied) if applied else {})
        self.setEnabled(not controller.recording)

    def _start_or_cancel(self) -> None:
        bench = self.controller.bench
        if bench.tuning.pending:
            bench.tuning.clear()
        else:
            bench.start_tuning(self.controller.output)
        self.controller.poll()

    def _use_recommended(self) -> None:
        if (tuning := self.controller.bench.tuning.result) is not None:
            self._choose(tuning.recommended)

    def _choose_index(self, index: int) -> None:
        if (tuning := self.controller.bench.tuning.result) is not None and index >= 0:
            self._choose(tuning.candidates[index])

    def _choose(self, candidate: Candidate) -> None:
        self.controller.bench.choose(candidate)
        self.controller.poll()
