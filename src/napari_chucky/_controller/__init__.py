"""The dock's state and actions, free of Qt. `controller.py` ties the other files together."""

from napari_chucky._controller.controller import Controller

__all__ = ["Controller"]
