"""What a user may choose about how frames are stored."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import InitVar, dataclass, field, fields
from difflib import get_close_matches
from functools import wraps
from itertools import takewhile
from numbers import Real
from typing import Any, Literal, TypeVar, get_args

from napari_chucky._writer.checks import count, one_of

Codec = Literal["none", "lz4", "zstd", "blosc-lz4", "blosc-zstd"]
Shuffle = Literal["none", "byte", "bit"]
Reducer = Literal["mean", "min", "max", "median", "max_suppressed", "min_suppressed"]
TimeReducer = Literal["mean", "min", "max"]
BackendName = Literal["auto", "cpu", "gpu"]

CODECS: tuple[Codec, ...] = get_args(Codec)
SHUFFLES: tuple[Shuffle, ...] = get_args(Shuffle)
REDUCERS: tuple[Reducer, ...] = get_args(Reducer)
TIME_REDUCERS: tuple[TimeReducer, ...] = get_args(TimeReducer)
BACKENDS: tuple[BackendName, ...] = get_args(BackendName)

_Instance = TypeVar("_Instance")

MAX_LEVELS = 32
MAX_CHUNK_BYTES = 1 << 30  # Blosc and LZ4 count bytes in 31 bits
MIN_BLOCK_BYTES = 1 << 10
MAX_BLOCK_BYTES = 16 << 20  # the most that nvCOMP compresses at once


class AxisCounts(Mapping[str, int]):
    """A read-only, hashable `{axis name: count}`."""

    def __init__(self, counts: Mapping[str, int]) -> None:
        self._counts = dict(counts)

    def __getitem__(self, name: str) -> int:
        return self._counts[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._counts)

    def __len__(self) -> int:
        return len(self._counts)

    def __hash__(self) -> int:
        return hash(frozenset(self._counts.items()))

    def __repr__(self) -> str:
        return repr(self._counts)


def _track_explicit_fields(cls: type[_Instance]) -> type[_Instance]:
    """Make each instance of `cls` hold, in `_explicit`, the names of the fields that were passed.

    `dataclasses.replace` passes its caller's changes, and then the other fields in declaration
    order. `_explicit` is declared first, so the keywords after it are copies, not arguments.
    """
    initialize = cls.__init__

    @wraps(initialize)
    def initialize_and_track(self: _Instance, **arguments: Any) -> None:
        initialize(self, **arguments)
        passed = frozenset(takewhile(lambda name: name != "_explicit", arguments))
        object.__setattr__(self, "_explicit", passed.union(arguments.get("_explicit", ())))

    cls.__init__ = initialize_and_track  # type: ignore[assignment,method-assign]
    return cls


@_track_explicit_fields
@dataclass(frozen=True, kw_only=True)
class Settings:
    """How to store frames. The defaults are lossless, compressed, sharded and multiscale.

    `None`, and an axis left out of `chunks` or `chunks_per_shard`, leave the choice to `plan`.
    `docs/settings.md` explains each field.

    A resume takes the fields that are omitted from the store. A field that is passed must agree
    with the store, even if its value is the default.
    """

    _explicit: InitVar[frozenset[str]] = frozenset()
    codec: Codec = "blosc-zstd"
    level: int = 1
    shuffle: Shuffle = "byte"
    block_bytes: int | None = None
    chunks: Mapping[str, int] = field(default_factory=dict)
    chunks_per_shard: Mapping[str, int] = field(default_factory=dict)
    chunk_bytes: int | None = None
    chunk_proportions: Mapping[str, int] = field(default_factory=dict)
    levels: int | None = None
    downsample: Sequence[str] | None = None
    reducer: Reducer = "mean"
    time_reducer: TimeReducer = "mean"
    order: Sequence[str] | None = None
    backend: BackendName = "auto"
    memory_bytes: int | None = None
    checksum: bool = True
    frame_rate: float | None = None
    max_error: int | None = None

    def __post_init__(self, _explicit: frozenset[str]) -> None:
        one_of("codec", self.codec, CODECS)
        one_of("shuffle", self.shuffle, SHUFFLES)
        one_of("reducer", self.reducer, REDUCERS)
        one_of("time_reducer", self.time_reducer, TIME_REDUCERS)
        one_of("backend", self.backend, BACKENDS)
        if not isinstance(self.checksum, bool):
            raise TypeError(f"checksum must be true or false, not {self.checksum!r}.")
        top_level = {"zstd": 22, "lz4": 12}.get(self.codec, 9)
        checked: dict[str, object] = {
            "level": count(f"level of {self.codec}", self.level, 1, top_level),
            "chunks": _axis_counts("chunks", self.chunks),
            "chunks_per_shard": _axis_counts("chunks_per_shard", self.chunks_per_shard),
            "chunk_proportions": _axis_counts("chunk_proportions", self.chunk_proportions),
            "downsample": _axis_names("downsample", self.downsample),
            "order": _axis_names("order", self.order),
            "frame_rate": _frame_rate(self.frame_rate),
        }
        for name, least, most in (
            ("block_bytes", MIN_BLOCK_BYTES, MAX_BLOCK_BYTES),
            ("chunk_bytes", MIN_BLOCK_BYTES, MAX_CHUNK_BYTES),
            ("levels", 1, MAX_LEVELS),
            ("memory_bytes", 1, None),
            ("max_error", 0, None),
        ):
            if (value := getattr(self, name)) is not None:
                checked[name] = count(name, value, least, most)
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    @property
    def blosc(self) -> bool:
        return self.codec.startswith("blosc-")

    @property
    def compressor(self) -> str:
        """`none`, `lz4` or `zstd`, with or without Blosc's framing."""
        return self.codec.removeprefix("blosc-")

    @property
    def rounding_bits(self) -> int:
        """Pixels are rounded to multiples of two to this power. 0 is lossless."""
        return (self.max_error or 0).bit_length()

    def as_dict(self) -> dict[str, Any]:
        """Plain values for JSON or TOML, without those that are left to `plan`."""
        plain: dict[str, Any] = {}
        for name in (f.name for f in fields(self)):
            value = getattr(self, name)
            if isinstance(value, Mapping):
                value = dict(value) or None
            if value is not None:
                plain[name] = list(value) if isinstance(value, tuple) else value
        return plain

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Settings:
        """The inverse of `as_dict`. An unknown key is an error that names it."""
        known = [f.name for f in fields(cls)]
        for key in values:
            if key not in known:
                near = get_close_matches(key.lower(), known, 1)
                hint = f"Did you mean {near[0]!r}?" if near else f"Use {', '.join(known)}."
                raise ValueError(f"There is no setting {key!r}. {hint}")
        return cls(**values)


def get_explicit_values(settings: Settings) -> dict[str, Any]:
    """Return the fields of `settings` that were passed, or that differ from their default."""
    defaults, passed = Settings(), vars(settings).get("_explicit", ())
    values = {field.name: getattr(settings, field.name) for field in fields(Settings)}
    return {
        name: value
        for name, value in values.items()
        if name in passed or value != getattr(defaults, name)
    }


def _axis_counts(what: str, counts: object) -> AxisCounts:
    if counts is None:
        counts = {}
    if not isinstance(counts, Mapping):
        raise TypeError(f"{what} must map axis names to counts, like {{'y': 8}}, not {counts!r}.")
    return AxisCounts({name: count(f"{what} for {name!r}", n) for name, n in counts.items()})


def _axis_names(what: str, names: object) -> tuple[str, ...] | None:
    """A string such as "zyx" stands for its letters."""
    if names is None:
        return None
    listed = tuple(names) if isinstance(names, Iterable) else (names,)
    if not all(isinstance(name, str) for name in listed):
        raise TypeError(f"{what} must list axis names, like ['y', 'x'], not {names!r}.")
    if len(set(listed)) < len(listed):
        raise ValueError(f"{what} must list each axis once, not {names!r}.")
    return listed


def _frame_rate(rate: object) -> float | None:
    if rate is None:
        return None
    if isinstance(rate, bool) or not isinstance(rate, Real):
        raise TypeError(f"frame_rate must be a number of frames per second, not {rate!r}.")
    if not 0 < float(rate) < math.inf:
        raise ValueError(f"frame_rate must be above 0 and finite, not {rate}.")
    return float(rate)
