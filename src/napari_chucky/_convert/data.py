"""What a reader gives to a writer: one image, or a tree of variables. Both are read on demand."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_chucky._convert.table import Table
from napari_chucky._writer.axes import KINDS, Axis

Box = tuple[slice, ...]
"""One slice per axis, each with a start and a stop inside the array."""
Read = Callable[[Box], NDArray[Any]]

LOSSY_KEY = "napari_chucky_lossy"
"""In an image's metadata: each lossy step that its pixels have been through, like `pwe=2`."""


@dataclass(frozen=True)
class Variable:
    path: str
    dimensions: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Read
    chunks: tuple[int, ...] | None = None
    """The source's own, if it has any."""
    attributes: Mapping[str, Any] = field(default_factory=dict)
    unpacked: Variable | None = None
    """With netCDF's scale, offset and fill value applied, if it has any."""
    coordinate: bool = False
    thin: frozenset[int] = frozenset()
    """Axes, such as channels, that a chunk should not span."""
    plane: tuple[int, ...] = ()
    """The axes of the picture, if not the last two."""
    parallel: bool = False
    """Reading is mostly decoding, and several threads can do it at once."""

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize


@dataclass(frozen=True)
class Tree:
    groups: Mapping[str, Mapping[str, Any]]
    """The attributes of each group, by path. The root is the empty path."""
    variables: Sequence[Variable]

    @property
    def nbytes(self) -> int:
        return sum(variable.nbytes for variable in self.variables)


@dataclass(frozen=True)
class Image:
    axes: tuple[Axis, ...]
    """Each with a size, in the order that is quickest to read."""
    dtype: np.dtype[Any]
    read: Read
    chunks: tuple[int, ...] | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)
    files: Sequence[Path] = ()
    """Those that it is read from, where the input's path does not cover them."""
    table: Table | None = None
    """It describes the frames in the order of `axes`."""
    store: Path | None = None
    """The recording or export that it is in, which can be verified."""
    categorical: bool = False
    """Its pixels may be labels, which a pyramid must not average."""
    parallel: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.size or 0 for axis in self.axes)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(axis.name for axis in self.axes)

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize

    def ordered(self, names: Sequence[str] | None = None) -> Image:
        """With its axes in the order of `names`, by default OME-Zarr's."""
        if names is None:
            ranks = {
                axis.name: ({"y": 1, "x": 2}.get(axis.name.lower(), 0), KINDS.index(axis.kind))
                for axis in self.axes
            }
            names = sorted(ranks, key=ranks.__getitem__)
        if tuple(names) == self.names:
            return self
        order = [self.names.index(name) for name in names]
        back = np.argsort(order)
        return replace(
            self,
            axes=tuple(self.axes[i] for i in order),
            read=lambda box: self.read(tuple(box[i] for i in back)).transpose(order),
            chunks=self.chunks and tuple(self.chunks[i] for i in order),
            table=None,
        )

    def at(self, index: int) -> Image:
        """One step of the first axis."""
        return replace(
            self,
            axes=self.axes[1:],
            read=lambda box: self.read((slice(index, index + 1), *box))[0],
            chunks=self.chunks and self.chunks[1:],
            table=None,
        )

    def after(self, lossy_step: str) -> Image:
        steps = [*self.metadata.get(LOSSY_KEY, ()), lossy_step]
        return replace(self, metadata={**self.metadata, LOSSY_KEY: steps})

    def as_variable(self, path: str) -> Variable:
        thin = {i for i, axis in enumerate(self.axes) if axis.kind in ("channel", "position")}
        plane = tuple(i for i, name in enumerate(self.names) if name.lower() in ("y", "x"))
        return Variable(
            path,
            self.names,
            self.shape,
            self.dtype,
            self.read,
            self.chunks,
            thin=frozenset(thin),
            plane=plane if len(plane) == 2 else (),
            parallel=self.parallel,
        )


def described(axes: Sequence[Axis]) -> list[dict[str, Any]]:
    """Plain values, from which `Axis(**values)` makes each axis again."""
    return [plain({k: v for k, v in asdict(axis).items() if v is not None}) for axis in axes]


def plain(value: Any, *, finite: bool = False) -> Any:
    """Attributes as JSON can hold them. With `finite`, NaN and the infinities become text."""

    def convert(item: Any) -> Any:
        if isinstance(item, bytes):
            return item.decode(errors="replace")
        if isinstance(item, Mapping):
            return dict(item)
        return item.tolist() if isinstance(item, np.ndarray | np.generic) else str(item)

    return json.loads(json.dumps(value, default=convert), parse_constant=str if finite else None)
