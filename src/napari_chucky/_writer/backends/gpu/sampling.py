"""Compare a segment that the GPU encoded with its source pixels, on the CPU.

The GPU computes the checksums of its own output, so they cannot reveal a fault before that stage.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_chucky._writer.decoding import decode_segment
from napari_chucky._writer.errors import DeviceError
from napari_chucky._writer.pieces import Ints
from napari_chucky._writer.tiers import Tier


@dataclass(frozen=True)
class SegmentSample:
    """A copy of the source pixels of one segment of a full-resolution batch."""

    tier: Tier
    segment: int
    pixels: NDArray[Any]

    @classmethod
    def from_batch(
        cls,
        tier: Tier,
        segment: int,
        frames: NDArray[Any],
        frame_count: int,
        load_frames: Callable[[Ints], None],
    ) -> SegmentSample:
        """Copy `segment` from the first `frame_count` of `frames`, and pad it with zeros.

        `load_frames` is first called with the indices of the frames that will be read. This uses
        NumPy's indexing and not the kernel's geometry tables, so it checks those as well.
        """
        inner_axes = slice(tier.split + 1, None)
        extents = (tier.piece_rows, *tier.chunks[inner_axes])
        row, tile = divmod(segment, tier.row_pieces)
        coordinates = (row, *map(int, np.unravel_index(tile, tier.grid[inner_axes])))
        selection = [slice(i * n, (i + 1) * n) for i, n in zip(coordinates, extents, strict=True)]
        indices = np.arange(len(frames)).reshape(-1, *tier.shape[tier.split + 1 : tier.frame_axis])
        indices = indices[*selection[: indices.ndim]]
        load_frames(indices[indices < frame_count])
        source = frames.reshape(-1, *tier.shape[inner_axes])[*selection]
        pixels = np.zeros(extents, tier.dtype)
        inside = pixels[*map(slice, source.shape)]
        inside[:] = source
        inside[indices >= frame_count] = 0
        return cls(tier, segment, pixels)

    def check_encoded(self, encoded: bytes) -> None:
        """Raise `DeviceError` unless `encoded` decodes to the pixels, to within `max_error`."""
        try:
            decoded = decode_segment(encoded, self.tier).reshape(self.pixels.shape)
        except ValueError as error:
            raise DeviceError(f"a sampled chunk from the GPU is corrupt: {error}") from error
        unsigned = f"u{self.tier.dtype.itemsize}"
        if max_error := self.tier.settings.max_error:
            errors = np.maximum(decoded, self.pixels) - np.minimum(decoded, self.pixels)
            mismatches = errors.view(unsigned) > max_error
        else:
            mismatches = decoded.view(unsigned) != self.pixels.view(unsigned)
        if mismatches.any():
            raise DeviceError(
                f"a sampled chunk from the GPU differs from its source in "
                f"{np.count_nonzero(mismatches):,} of {mismatches.size:,} pixels"
            )
