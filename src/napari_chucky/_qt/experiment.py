"""Running the camera before a recording."""

from __future__ import annotations

from qtpy.QtWidgets import QCheckBox

from napari_chucky._controller import Controller
from napari_chucky._controller.choices import CORE
from napari_chucky._qt.parts import FieldRow, Section, button


class Camera(Section):
    """Shows only what the source can do."""

    def __init__(self, controller: Controller) -> None:
        super().__init__(controller)
        self._live = QCheckBox("Live view")
        self._live.setObjectName("live")
        self._live.setToolTip("Run the source without saving. A camera exposes the specimen.")
        self._live.clicked.connect(self._live_clicked)
        self._exposure = FieldRow(controller, "exposure_ms", on_enter=True)
        self._pretrigger = FieldRow(controller, "pretrigger")
        self._timer = FieldRow(controller, "timer")
        tip = "Record each sequence that you start in Micro-Manager, such as with its Run button."
        self._arm = button("arm", "Arm for sequences", tip, self._armed)
        self.add(self._live, self._exposure, self._pretrigger, self._timer, self._arm)

    def refresh(self) -> None:
        controller, sources, live = self.controller, self.controller.sources, self.controller.live
        self._live.setChecked(live.on)
        self._live.setEnabled(live.possible and not controller.recording)
        self._exposure.setVisible(sources.exposure_ms is not None)
        self._pretrigger.setVisible(live.possible or bool(controller.field("pretrigger")[0]))
        self._timer.setVisible(sources.choice.layer is not None)
        self._arm.setVisible(sources.choice == CORE)
        self._arm.setEnabled(controller.can_arm)
        for field in (self._exposure, self._pretrigger, self._timer):
            field.refresh()

    def commit(self) -> None:
        """Take in an exposure that is still being typed: a shortcut does not move the focus."""
        self._exposure.commit()

    def _live_clicked(self, checked: bool) -> None:
        self.commit()
        self.controller.set_live(checked)

    def _armed(self) -> None:
        self.commit()
        self.controller.arm()


class TakeSample(Section):
    """A real camera takes no frames unless the user says so."""

    def __init__(self, controller: Controller, name: str) -> None:
        super().__init__(controller)
        tip = "Run the camera for 0.3 s, which exposes the specimen."
        self.add(button(name, "Take a sample", tip, self._ask))

    def refresh(self) -> None:
        controller = self.controller
        self.setVisible(controller.sources.choice.hardware)
        idle = not (controller.recording or controller.bench.sample.pending)
        self.setEnabled(idle and controller.sources.description is not None)

    def _ask(self) -> None:
        self.controller.bench.ask()
        self.controller.poll()
