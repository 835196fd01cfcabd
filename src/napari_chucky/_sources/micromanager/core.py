"""Getting hold of a Micro-Manager core, and reading its camera's geometry."""

from __future__ import annotations

import atexit
import logging
import os
import sys
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_chucky._extras import library
from napari_chucky._paths import expanded
from napari_chucky._sources.base import color_axis
from napari_chucky._sources.hardware import one_line
from napari_chucky._writer.axes import Axis
from napari_chucky._writer.ome_axes import calibrated

Core = Any
"""A `pymmcore_plus.CMMCorePlus`."""

DEMO_CONFIG = "MMConfig_demo.cfg"

_loaded: weakref.WeakSet[Core] = weakref.WeakSet()


def pymmcore_plus() -> Any:
    root = logging.getLogger()
    level = root.level
    try:
        return library("pymmcore_plus", "cameras", "Micro-Manager")
    finally:
        root.setLevel(level)  # the import turns on every library's debug log


def is_core(candidate: object) -> bool:
    return all(hasattr(candidate, name) for name in ("mda", "popNextImageAndMD"))


def demo_config() -> Path | None:
    """None if Micro-Manager's device adapters are not installed."""
    folder = pymmcore_plus().find_micromanager()
    return Path(folder, DEMO_CONFIG) if folder and Path(folder, DEMO_CONFIG).is_file() else None


def load_core(config: str | os.PathLike[str]) -> Core:
    """A new core with the devices of a configuration file, or of `"demo"`."""
    path = demo_config() if config == "demo" else expanded(config).absolute()
    if path is None:
        raise FileNotFoundError(
            "Micro-Manager's device adapters are not installed. Install them with: mmcore install"
        )
    if not path.is_file():
        raise FileNotFoundError(
            f"There is no file {path}. Give a Micro-Manager configuration, like mm:scope.cfg, "
            "or mm:demo."
        )
    core = pymmcore_plus().CMMCorePlus()
    _loaded.add(core)
    # The first core becomes everyone's, but this one will be unloaded without asking them.
    if _get_global_core(home := sys.modules[type(core).__module__]) is core:
        vars(home)["_instance"] = None
    try:
        core.loadSystemConfiguration(path)
    except (OSError, RuntimeError, ValueError) as error:
        unload_core(core)
        raise ValueError(
            f"Micro-Manager cannot load {path}: {one_line(error)}. Check that line, that its "
            "devices are on and not in use by another program, and that `mmcore install` has "
            "their adapters."
        ) from error
    if not core.getCameraDevice():
        unload_core(core)
        raise ValueError(
            f"{path} selects no camera. Choose one in Micro-Manager's configuration wizard."
        )
    return core


def unload_core(core: Core) -> None:
    """Release the devices of a core from `load_core`, for good."""
    _loaded.discard(core)
    _silence(core)
    core.unloadAllDevices()


def _silence(core: Core) -> None:
    """The core reports changes from a thread of its own, which aborts a Python that is exiting."""
    import_module("pymmcore").CMMCore.registerCallback(core, None)


@atexit.register
def _silence_all() -> None:
    for core in list(_loaded):
        _silence(core)


def running_core() -> Core | None:
    """The core of napari-micromanager, else the one that this program made first, if any.

    With napari-micromanager open, call it on the GUI thread.
    """
    with suppress(KeyError, AttributeError, RuntimeError):
        return sys.modules["napari_micromanager"].get_core()
    # `CMMCorePlus.instance()` would make a core if there is none.
    return _get_global_core(sys.modules.get("pymmcore_plus.core._mmcore_plus"))


def _get_global_core(module: object) -> Any:
    """Return the global core of `module`, which is a weak reference from pymmcore-plus 0.18."""
    core = getattr(module, "_instance", None)
    return core() if isinstance(core, weakref.ref) else core


def core_of_layer(layer: Any) -> Core | None:
    """The core behind one of napari-micromanager's layers, which show only some of its frames."""
    facts = getattr(layer, "metadata", {})
    theirs = "napari_micromanager" in facts or facts.get("mode") == "preview"
    return running_core() if theirs else None


def camera_name(core: Core) -> str:
    if not (label := core.getCameraDevice()):
        raise ValueError("Micro-Manager has no camera. Load a configuration that has one.")
    return f"Micro-Manager's {label}"


def image_axes(core: Core) -> list[Axis]:
    size = core.getPixelSizeUm()
    y = calibrated(Axis("y", core.getImageHeight()), size, "micrometer")
    x = calibrated(Axis("x", core.getImageWidth()), size, "micrometer")
    return [y, x, color_axis(3)] if core.getNumberOfComponents() > 1 else [y, x]


def pixel_type(core: Core) -> np.dtype[Any]:
    size = core.getBytesPerPixel() // core.getNumberOfComponents()
    in_python = hasattr(core, "isPyDevice") and core.isPyDevice(core.getCameraDevice())
    return np.dtype("float32" if size == 4 and not in_python else f"u{size}")


def typed(image: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Micro-Manager's 32-bit pixels are floats, which pymmcore hands over as integers."""
    return image.view(dtype) if dtype == np.float32 and image.dtype == np.uint32 else image


def core_facts(core: Core) -> dict[str, object]:
    """For the store's metadata. The properties come from the core's cache, so this is quick."""
    properties: dict[str, dict[str, str]] = {}
    for device, name, value in core.getSystemStateCache():
        properties.setdefault(device, {})[name] = value
    return {
        "camera": core.getCameraDevice(),
        "exposure_ms": core.getExposure(),
        "properties": properties,
    }


def connect_directly(signal: Any, slot: Callable[..., None]) -> Callable[[], None]:
    """Run `slot` on the thread that emits. Return the function that disconnects it."""
    if type(signal).__module__.startswith("psygnal"):
        signal.connect(slot)
    else:  # a core made under Qt has Qt's signals, which would queue frames on the GUI thread
        signal.connect(slot, import_module("qtpy.QtCore").Qt.ConnectionType.DirectConnection)
    return partial(_disconnect, signal, slot)


def _disconnect(signal: Any, slot: Callable[..., None]) -> None:
    with suppress(RuntimeError, TypeError):  # Qt has deleted the core's signals, or this is done
        signal.disconnect(slot)
