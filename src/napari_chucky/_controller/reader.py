"""Opens a recording that is dropped on napari: finished, killed or still growing."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from napari_chucky._controller.channels import Channel, channels_of
from napari_chucky._controller.looks import channel_looks, contrast_of
from napari_chucky._controller.marks import LayerData, dropped_marks, position_marks
from napari_chucky._controller.output import split_name
from napari_chucky._controller.tiles import Growth, Snapshot
from napari_chucky._paths import expanded
from napari_chucky._store.info import info
from napari_chucky._store.levels import Levels, ReadError
from napari_chucky._writer.collection import position_name
from napari_chucky._writer.group import member_names
from napari_chucky._writer.metadata import ATTRIBUTE
from napari_chucky._writer.sinks.places import Place, locate
from napari_chucky._writer.sizes import ceil_div
from napari_chucky._writer.stored import read_recording


def get_reader(path: str | Sequence[str]) -> Callable[[Any], list[LayerData]] | None:
    """Leaves any other Zarr to other readers."""
    paths = [path] if isinstance(path, str | os.PathLike) else list(path)
    if not paths or not all(_is_recording(expanded(each)) for each in paths):
        return None
    return lambda _: [layer for each in paths for layer in read_layers(expanded(each))]


def read_layers(path: Place) -> list[LayerData]:
    """An image for each channel, and points that name the positions and mark dropped frames."""
    if (members := member_names(path)) is not None:
        begun = [path / name for name in members if read_recording(path / name).progress.frames]
        if not begun:
            raise _empty(path)
        return [layer for member in begun for layer in read_layers(member)]
    stored = read_recording(path)
    layout, progress = stored.layout, stored.progress
    if layout is None or not progress.frames:
        raise _empty(path)
    growth = Growth.of(layout)
    snapshot = Snapshot(
        Levels.open(path), growth, ceil_div(progress.frames, growth.frames_per_step)
    )
    if not snapshot.length:
        raise ValueError(f"{path} has no whole pyramid yet. Try again in a moment.")
    channels = channels_of(snapshot, least_ndim=2)
    title = split_name(locate(path).name)[0] + ("" if progress.complete else ", unfinished")
    facts = {"path": str(path), "complete": progress.complete, "frames": progress.frames}
    dropped = info(path).dropped_ranges if progress.dropped else []
    begun_positions = range(snapshot.shapes[0][0] if stored.images else 0)
    positions = [position_name(layout.stored_axes[0], image) for image in begun_positions]
    layers: list[LayerData] = []
    for channel, look in zip(channels, channel_looks(channels, title), strict=True):
        keywords = look.properties() | {
            "multiscale": True,
            "rgb": False,
            "cache": False,
            "contrast_limits": _contrast(channel),
            "metadata": {ATTRIBUTE: facts | {"dropped_ranges": dropped, "positions": positions}},
        }
        layers.append((look.arrays, keywords, "image"))
    layers += position_marks(positions, channels[0], layers[0][1])
    if dropped:
        layers.append(dropped_marks(layout, channels[0], dropped, layers[0][1]))
    return layers


def _empty(path: Place) -> ValueError:
    return ValueError(f"{path} holds no frames. If it is being recorded, try again in a moment.")


def _is_recording(root: Place) -> bool:
    try:
        document = json.loads((root / "zarr.json").read_bytes())
        return document["node_type"] == "group" and ATTRIBUTE in document["attributes"]
    except (OSError, ValueError, LookupError, TypeError):
        return False


def _contrast(channel: Channel) -> tuple[float, float]:
    """From the middle, the first or the last time point: any may have been dropped."""
    snapshot = channel.snapshot
    newest, axis = channel.narrow(snapshot.newest_plane()), snapshot.growth.axis
    last = newest.ranges[axis].start
    for index in (last // 2, 0, last):
        with suppress(ReadError):  # the rest of a damaged recording is still worth seeing
            if limits := contrast_of(snapshot.read(newest.at({axis: index}), channel.index)):
                return limits
    dtype = snapshot.levels.dtype
    return 0, float(np.iinfo(dtype.name).max) if dtype.kind in "iu" else 1
