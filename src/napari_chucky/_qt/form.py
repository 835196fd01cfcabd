"""What to record, and where."""

from __future__ import annotations

from qtpy.QtWidgets import QFileDialog, QGridLayout, QLabel, QLineEdit

from napari_chucky._controller import Controller
from napari_chucky._controller.choices import Choice
from napari_chucky._controller.output import in_folder, typed_path
from napari_chucky._controller.report import Status
from napari_chucky._qt.labels import StatusLabel
from napari_chucky._qt.parts import Combo, Line, Section, button


class Form(Section):
    def __init__(self, controller: Controller) -> None:
        super().__init__(controller)
        self._choices: list[Choice] = []
        self._source = Combo("source", "A layer gives a frame each time that its data is set.")
        self._file = Line("file", "")
        self._sequence = Line("sequence", "A useq file of channels, slices, positions and times.")
        self._sequence.setPlaceholderText("none: stream the camera")
        self._output = Line("output", "Nothing is written over: a name in use gets a number.")
        self._find = button("find_cameras", "Find", "Search for cameras, to list them.", self._seek)
        self._connect = button("connect", "Connect", "Open the camera, or release it.", self._plug)
        self._file_caption = QLabel("File")
        self._browse = button("browse_file", "Browse…", "Choose the file.", self._ask_for_file)
        self._sequence_row = (
            QLabel("Sequence"),
            self._sequence,
            button("browse_sequence", "Browse…", "Choose a sequence.", self._ask_for_sequence),
        )
        rows = (
            (QLabel("Source"), self._source, self._find),
            (self._file_caption, self._file, self._browse),
            (None, self._connect, None),
            self._sequence_row,
            (
                QLabel("Output"),
                self._output,
                button("browse_output", "Browse…", "Choose a folder.", self._ask_for_folder),
            ),
        )
        grid = QGridLayout()
        self.column.addLayout(grid)
        grid.setColumnStretch(1, 1)
        self._editors = [widget for widgets in rows for widget in widgets if widget is not None]
        for row, widgets in enumerate(rows):
            for column, widget in enumerate(widgets):
                if widget is not None:
                    grid.addWidget(widget, row, column)
        self._found, self._notice = StatusLabel("found"), StatusLabel("notice")
        self._lossy = StatusLabel("lossy")
        self._searched = False
        self.add(self._found, self._notice, self._lossy)
        self._source.currentIndexChanged.connect(self._source_picked)
        self._file.textChanged.connect(controller.set_file)
        self._file.returnPressed.connect(self._file_entered)
        self._sequence.textChanged.connect(controller.set_sequence)
        self._output.textChanged.connect(controller.set_output)

    def refresh(self) -> None:
        sources, choice = self.controller.sources, self.controller.sources.choice
        self._choices = choices = sources.choices
        current = choices.index(choice) if choice in choices else -1
        self._source.show_items([each.label for each in choices], current)
        for widget in (self._file_caption, self._file):
            widget.setVisible(bool(choice.asks))
        self._file_caption.setText("File" if choice.files else "Number")
        self._file.setToolTip(f"{choice.asks}.")
        self._browse.setVisible(bool(choice.files))
        self._connect.setVisible(sources.needs_connecting)
        self._connect.setText("Disconnect" if sources.connected else "Connect")
        for part in self._sequence_row:
            part.setVisible(sources.runs_sequences)
        self._file.show_text(sources.file)
        self._sequence.show_text(sources.sequence_file)
        self._output.show_text(self.controller.output)
        self._searched &= not self.controller.recording
        self._found.show_status(Status(sources.findings if self._searched else ""))
        self._notice.show_status(Status(self.controller.notice))
        self._lossy.show_status(Status(self.controller.setup.lossy, "warning"))
        for editor in self._editors:
            editor.setEnabled(not self.controller.recording)
        self._find.setEnabled(not (self.controller.recording or sources.search.busy))

    def _source_picked(self, index: int) -> None:
        if index >= 0:
            self._searched = False
            self.controller.pick(self._choices[index])

    def _seek(self) -> None:
        self._searched = True
        self.controller.sources.find_cameras()
        self.refresh()

    def _plug(self) -> None:
        self.controller.set_connected(not self.controller.sources.connected)

    def _file_entered(self) -> None:
        self.controller.set_connected(True)

    def _ask_for_file(self) -> None:
        choice = self.controller.sources.choice
        if self._ask(self._file, choice.asks, choice.files):
            self._file_entered()

    def _ask_for_sequence(self) -> None:
        self._ask(self._sequence, "Choose a sequence", "Sequence (*.yaml *.yml *.json)")

    def _ask(self, line: QLineEdit, title: str, files: str) -> bool:
        path, _ = QFileDialog.getOpenFileName(self, title, line.text(), f"{files};;All files (*)")
        if path:
            line.setText(path)
        return bool(path)

    def _ask_for_folder(self) -> None:
        start = str(typed_path(self._output.text()).parent)
        if folder := QFileDialog.getExistingDirectory(self, "Folder for recordings", start):
            self._output.setText(in_folder(folder, self._output.text()))
