"""Seeded recordings to interrupt, and the check of what is left of one."""

from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from napari_chucky import Axis, Settings, Writer, info, verify


@dataclass
class Scene:
    """Axes arrive in stored order. No pixel is 0, so a blank one is never taken for a frame's."""

    axes: list
    settings: Settings
    drop_every: int = 11

    @cached_property
    def _noise(self):
        shape = 31, self.axes[-2].size, self.axes[-1].size
        return np.random.default_rng(0).integers(1, 1000, shape, "uint16")

    def present(self, count):
        return np.arange(1, count + 1) % self.drop_every > 0

    def frames(self, count):
        numbers = np.arange(count)
        frames = self._noise[numbers % 31] + (numbers % 60_000).astype("uint16")[:, None, None]
        return frames * self.present(count)[:, None, None]

    def open(self, path, **options):
        return Writer(path, self.axes, "uint16", self.settings, **options)

    def add(self, writer, count=1):
        for number in range(first := writer.stats.frames_in, first + count):
            if (number + 1) % self.drop_every:
                writer.append(self._noise[number % 31] + number % 60_000, number=number)
            else:
                writer.skip()

    def check(self, path, at_least=0, complete=False):
        """Stock readers see every counted frame and its pyramid. Returns the count."""
        from oracles import attributes, halve, read  # slow, and a process that writes needs none

        found, outer = info(path), [axis.size for axis in self.axes[1:-2]]
        assert at_least <= attributes(path)["napari_chucky"]["frames"] <= found.frames
        assert found.complete == complete or complete is None
        count = found.frames
        if not count:
            return 0
        frames, present = self.frames(count), self.present(count)
        assert found.dropped == count - present.sum()
        numbers = read(path, "frames/number")[:count]
        assert numbers.tolist() == np.where(present, range(count), -1).tolist()
        assert read(path, "frames/status")[:count].tolist() == (2 * ~present).tolist()

        def stacked(array):
            padding = np.zeros((-count % prod(outer), *frames.shape[1:]), array.dtype)
            whole = np.concatenate([np.broadcast_to(array, frames.shape), padding])
            return whole.reshape(-1, *outer, *frames.shape[1:])

        pixels, present = stacked(frames), stacked(present[:, None, None])
        owed = stacked(np.ones((count, 1, 1), bool)) | found.complete
        halved = {
            i for i, a in enumerate(self.axes) if a.name in (self.settings.downsample or "yx")
        }
        for level in range(found.levels):
            stored = read(path, level)
            assert stored.shape == pixels.shape or (level and not found.complete)
            rows = min(len(stored), len(pixels))
            assert not owed[rows:].any()
            assert np.array_equal(stored[:rows][owed[:rows]], pixels[:rows][owed[:rows]])
            if 0 in halved and len(owed) % 2:
                owed = np.concatenate([owed, np.full_like(owed[:1], found.complete)])
            owed = halve(owed, halved, "min")[0]
            # Means of uint16 are exact in floats, and `rint` rounds ties to even.
            means, present = halve(pixels.astype(float), halved, "mean", present)
            pixels = np.rint(means).astype("uint16")
        assert verify(path).damage == []
        return count

    def finish(self, path, more=5):
        """Resume the store, and check that it ends as if it had never been cut off."""
        with self.open(path, resume=True) as writer:
            self.add(writer, more)
        return self.check(path, writer.stats.frames_in, complete=True)


def _scene(outer, **settings):
    return Scene([Axis("t"), *outer, Axis("y", 24), Axis("x", 20)], Settings(**settings))


SCENES = {
    "planned": _scene([], levels=2),
    "flat chunks": _scene([], chunks={"t": 1, "y": 16}, chunks_per_shard={"t": 5}, levels=2),
    "deep chunks": _scene(
        [], codec="none", chunks={"t": 4}, chunks_per_shard={"t": 2}, levels=2, downsample="tyx"
    ),
    "volumes": _scene(
        [Axis("c", 2), Axis("z", 3)],
        codec="zstd",
        chunks={"t": 2, "z": 2},
        chunks_per_shard={"t": 2},
        levels=3,
        downsample="zyx",
    ),
}
