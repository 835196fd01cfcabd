"""Launch the kernel that computes one pyramid level from the level before."""

from __future__ import annotations

import numpy as np

from napari_chucky._writer.backends.gpu.kernels import WARP_ITEMS, WARPS_PER_BLOCK
from napari_chucky._writer.backends.gpu.workspace import Workspace
from napari_chucky._writer.pieces import Ints
from napari_chucky._writer.pyramid import Ranking, halving
from napari_chucky._writer.sizes import ceil_div
from napari_chucky._writer.tiers import Tier


class Reduction:
    """Reduces frames of `source_tier` into those of `tier`."""

    def __init__(self, workspace: Workspace, source_tier: Tier, tier: Tier) -> None:
        geometry, ranking = halving(source_tier.frame_shape, tier), Ranking.of(tier)
        self._workspace = workspace
        self._warps_per_frame = len(geometry.lines) * ceil_div(geometry.out_items, WARP_ITEMS)
        masks = np.array([ranking.sign, ranking.infinity], np.uint64).view(np.int64).tolist()
        self._arguments = (
            source_tier.frame_items,
            *(workspace.upload_constant(geometry.lines), *geometry.lines.shape),
            *(geometry.width, geometry.depth, geometry.step),
            *(int(tier.reducer == "mean"), ranking.rank, *masks),
        )

    def reduce_frames(self, source_address: int, windows: Ints, target_address: int) -> None:
        workspace = self._workspace
        table = workspace.upload_index_table(windows)
        workspace.device.launch(
            "reduce_frames",
            ceil_div(len(windows) * self._warps_per_frame, WARPS_PER_BLOCK),
            *(source_address, target_address, table, *windows.shape, *self._arguments),
        )
        workspace.end_stage("reduce")
