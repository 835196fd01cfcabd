"""Read the pixels of a store, even while it is being written."""

from __future__ import annotations

import errno
import json
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import zarr
from numpy.typing import NDArray
from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.store import ByteRequest, RangeByteRequest
from zarr.storage import LocalStore, ObjectStore

from napari_chucky._store.opening import our_attribute
from napari_chucky._suppression import suppress_warnings
from napari_chucky._writer.axes import KINDS, Axis
from napari_chucky._writer.images import joined
from napari_chucky._writer.sinks.places import GivenPath, Place, locate
from napari_chucky._writer.sinks.s3_client import S3Error
from napari_chucky._writer.sinks.s3_path import S3Path

T = TypeVar("T")

RETRY_PAUSES_SECONDS = (0.0, 0.005, 0.02, 0.05)

# zarr-python repeats this each time that a growing `lz4` store is opened again.
NUMCODECS_WARNING = "Numcodecs codecs are not in the Zarr version 3 specification"


class ReadError(OSError):
    """A read failed every time that it was tried, so a commit was not the cause."""


@dataclass(frozen=True)
class Levels:
    """The pyramid as it was when opened. Open it again to see the frames committed since.

    Each level publishes its length by itself, so a coarser one may be a commit behind level 0.
    Stage positions are the first axis, and read as zeros where one is behind the first.
    """

    path: Place
    axes: tuple[Axis, ...]
    """In stored order, with the scale of level 0. The sizes are in `shapes`."""
    arrays: tuple[zarr.Array[Any], ...] = field(repr=False)
    """Of the first image."""
    images: tuple[str, ...] = ()
    """The group of each stage position that has begun, if there are positions."""
    _opened: dict[str, zarr.Array[Any]] = field(default_factory=dict, repr=False, compare=False)

    @classmethod
    def open(cls, path: GivenPath) -> Levels:
        root = locate(path)
        return _retried(f"open {root}", lambda: cls._open_once(root))

    @classmethod
    def _open_once(cls, root: Place) -> Levels:
        attributes = _attributes(root)
        ours = our_attribute(attributes)
        images = tuple(ours.get("images", ()))
        first = images[0] if images else ""
        if images:
            attributes = _attributes(root / first)
        named = {axis["name"]: axis for axis in ours.get("axes", ())}
        if ome := attributes.get("ome"):
            multiscale = ome["multiscales"][0]
            arrays = _arrays(root, (joined(first, each["path"]) for each in multiscale["datasets"]))
            axes = _ome_axes(multiscale, ome.get("omero", {}))
        elif ours.get("levels"):
            arrays = _arrays(root, (joined(first, level) for level in range(ours["levels"])))
            names = getattr(arrays[0].metadata, "dimension_names", ())
            axes = tuple(Axis(**named[name]) for name in names)
        else:
            raise ValueError("it holds no image")
        positions = [Axis(n, kind="position") for n, a in named.items() if a["kind"] == "position"]
        return cls(root, (*positions, *axes), arrays, images)

    @property
    def shapes(self) -> tuple[tuple[int, ...], ...]:
        positions = (len(self.images),) if self.images else ()
        return tuple((*positions, *array.shape) for array in self.arrays)

    @property
    def chunks(self) -> tuple[tuple[int, ...], ...]:
        return tuple((1,) * bool(self.images) + array.chunks for array in self.arrays)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.arrays[0].dtype)

    def read(self, level: int, key: tuple[int | slice, ...]) -> NDArray[Any]:
        """Pixels of one level. Raises `ReadError` if they are damaged or gone."""

        def read_once() -> NDArray[Any]:
            if self.images:
                pixels = self._read_positions(level, key)
            else:
                pixels = np.asarray(self.arrays[level][key])
            # A missing shard reads as zeros, which is wrong if the whole store has moved.
            if not (self.path / "zarr.json").is_file():
                raise FileNotFoundError(errno.ENOENT, "It was moved or deleted")
            return pixels

        return _retried(f"read level {level} of {self.path}", read_once)

    def _read_positions(self, level: int, key: tuple[int | slice, ...]) -> NDArray[Any]:
        shape = self.shapes[level]
        parts = (*key, *[slice(None)] * (len(shape) - len(key)))
        chosen = [range(size)[part] for size, part in zip(shape, parts, strict=True)]
        spans = [each if isinstance(each, range) else range(each, each + 1) for each in chosen]
        pixels = np.zeros([len(span) for span in spans], self.dtype)
        for row, image in enumerate(spans[0]):
            # Opened on first use: a plate has hundreds, and one is on screen.
            if (node := joined(self.images[image], level)) not in self._opened:
                (self._opened[node],) = _arrays(self.path, [node])
            found = self._opened[node][tuple(slice(s.start, s.stop, s.step) for s in spans[1:])]
            pixels[row][tuple(slice(size) for size in np.shape(found))] = found
        return pixels.reshape([len(each) for each in chosen if isinstance(each, range)])


def _attributes(group: Place) -> dict[str, Any]:
    return dict(json.loads((group / "zarr.json").read_bytes())["attributes"])


class _WholeRanges(LocalStore):
    """Fails a short read, as from a shard that was damaged or replaced after its index was read.

    zarr-python before 3.3 takes an empty range for a missing chunk, and returns zeros.
    """

    async def get(
        self,
        key: str,
        prototype: BufferPrototype | None = None,
        byte_range: ByteRequest | None = None,
    ) -> Buffer | None:
        found = await super().get(key, prototype, byte_range)
        if isinstance(byte_range, RangeByteRequest) and (
            found is None or len(found) < byte_range.end - byte_range.start
        ):
            raise OSError(f"{key} ends before byte {byte_range.end:,}, where its index points")
        return found


class _InBucket(ObjectStore):  # type: ignore[type-arg, unused-ignore]
    """Its errors are in our own words, which quote no credentials."""

    def __init__(self, root: S3Path) -> None:
        super().__init__(root.bucket.brisk, read_only=True)
        self._root = root

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        key = (self._root / key).key
        with self._root.bucket.asking(key):
            return await super().get(key, prototype, byte_range)


def _arrays(root: Place, names: Iterable[str]) -> tuple[zarr.Array[Any], ...]:
    store = _InBucket(root) if isinstance(root, S3Path) else _WholeRanges(root, read_only=True)
    with suppress_warnings(NUMCODECS_WARNING):
        return tuple(zarr.open_array(store, path=name, mode="r", zarr_format=3) for name in names)


def _retried(what: str, action: Callable[[], T]) -> T:
    """A commit truncates a shard, which fails a read that is under way, in any of many ways."""
    pauses = iter(RETRY_PAUSES_SECONDS)
    while True:
        try:
            return action()
        except Exception as error:
            if not isinstance(error, S3Error) and (pause := next(pauses, None)) is not None:
                time.sleep(pause)
            elif isinstance(error, IndexError):  # the caller's key, not the store
                raise
            else:
                raise ReadError(f"Could not {what}: {error}") from error


def _ome_axes(multiscale: dict[str, Any], omero: dict[str, Any]) -> tuple[Axis, ...]:
    scales = multiscale["datasets"][0]["coordinateTransformations"][0]["scale"]
    channels = omero.get("channels", [])

    def of_channels(axis: dict[str, Any], key: str) -> list[str] | None:
        values = [channel.get(key) for channel in channels]
        return values if axis.get("type") == "channel" and values and all(values) else None

    return tuple(
        Axis(
            axis["name"],
            kind=axis["type"] if axis.get("type") in KINDS else "other",
            scale=scale,
            unit=axis.get("unit"),
            labels=of_channels(axis, "label"),
            colors=of_channels(axis, "color"),
        )
        for axis, scale in zip(multiscale["axes"], scales, strict=True)
    )
