"""What the pipeline asks of a back end."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from numpy.typing import NDArray

from napari_chucky._writer.buffers import Bytes
from napari_chucky._writer.pieces import Ints
from napari_chucky._writer.tiers import Tier

B = TypeVar("B")


@dataclass(frozen=True)
class Packed:
    """Encoded pieces, end to end, in pooled memory."""

    memory: Bytes
    """Starts on a page, and has room to pad the last piece to one."""
    ends: Ints
    release: Callable[[], None]

    @property
    def size(self) -> int:
        return int(self.ends[-1])

    @contextmanager
    def taken(self) -> Iterator[Bytes]:
        """The memory, for the last time."""
        yield self.memory
        self.release()


class Backend(Protocol[B]):
    """Works on buffers of type `B`, each holding one batch of one tier.

    Calls return at once, unless a pool is empty, and take effect in the order they were made.
    The thread that appends calls `take` for the first tier, and fills those buffers. One other
    thread makes all other calls, and holds one buffer of each coarser tier at a time.
    """

    def take(self, tier: Tier) -> B:
        """Wait for a free buffer."""

    def host_frames(self, buffer: B) -> NDArray[Any]:
        """The frames of a first-tier buffer, for the caller to fill."""

    def exchange(self, buffer: B, memory: Bytes) -> Bytes | None:
        """Or keep `memory`, which holds all its frames, and give up its own. None if it cannot."""

    def put_device_frames(self, buffer: B, at: int, frames: Any) -> None:
        """Fill frames from a CuPy array instead. They are copied when this returns."""

    def put_pinned_frames(self, buffer: B, at: int, frames: NDArray[Any]) -> bool:
        """Upload host `frames` with no copy on the host, if possible. Return whether it did."""

    def peek(self, buffer: B, frame: int) -> NDArray[Any]:
        """One filled frame of a first-tier buffer, wherever it came from."""

    def load(self, buffer: B, start: int, stop: int) -> None:
        """Those of the `host_frames` are now filled. Take them in, and apply `max_error`."""

    def reduce(self, source: B, windows: Ints, target: B, at: int) -> None:
        """Fill frame `at + i` of `target` from the frames `windows[i]` of `source`."""

    def request_check(self) -> None:
        """Have the next `encode` of the first tier compare a sample with its source pixels.

        On a mismatch, the result that holds the sample fails. The CPU needs no such check.
        """

    def encode(self, buffer: B, frames: int, runs: Sequence[Ints]) -> Iterator[Future[Packed]]:
        """Encode each run of pieces. All but the first `frames` frames count as zeros.

        The caller passes each result on before it asks for the next.
        """

    def release(self, buffer: B) -> None:
        """Reuse the buffer once the work already asked for is done."""

    def busy_batches(self) -> int:
        """How many first-tier buffers are taken."""

    def stage_threads(self) -> dict[str, int]:
        """How many threads' worth of time each of its stages could use."""

    def close(self) -> None:
        """Wait for the work already asked for, and free everything."""
