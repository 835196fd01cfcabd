"""Clicking through a Micro-Manager camera in the real dock."""

from qtpy.QtCore import Qt

from napari_chucky import info


def test_live_view_exposure_pause_and_release(user, viewer, path):
    controller = user.dock.controller
    user["source"].setCurrentText("Micro-Manager demo")
    user["fold_camera"].click()
    user.wait(user["exposure_ms"].isVisible)
    core = controller.sources.source.core
    user["region"].setText("y=0:32,x=0:48")
    user["live"].click()
    user.wait(lambda: "Live view" in viewer.layers)
    user["exposure_ms"].selectAll()
    user.qtbot.keyClicks(user["exposure_ms"], "50")
    assert core.getExposure() == 10  # not 5 on the way
    user.qtbot.keyClick(user["exposure_ms"], Qt.Key.Key_Return)
    assert (core.getExposure(), user["exposure_ms"].text()) == (50, "50 ms")
    user.click("Record")
    user.wait(lambda: controller.deck.stats.frames_in > 0)
    user["pause"].click()
    user.wait(lambda: user["status"].text().startswith("Paused"))
    assert user["pause"].text() == "Continue"
    assert user.dock.minimumSizeHint().width() <= 400
    viewer.close()
    assert info(path).shape[1:] == [32, 48]
    assert core.getLoadedDevices() == ("Core",)
