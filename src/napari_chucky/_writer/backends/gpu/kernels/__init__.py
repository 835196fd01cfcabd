"""The CUDA source, in one file for each stage."""

from __future__ import annotations

from importlib.resources import files

THREAD_COUNT = 256
WARPS_PER_BLOCK = THREAD_COUNT // 32
SLAB_BYTES = 32 << 10  # The size of one task for a block of threads.
WARP_ITEMS = 512  # The size of one task for a warp.
OPTIONS = ("--fmad=false",)  # A fused multiply-add would round differently from the CPU.


def build_source(item_bytes: int) -> str:
    """Return the source of all kernels, for pixels of `item_bytes` bytes."""
    constants = {
        "ITEM_BYTES": item_bytes,
        "THREAD_COUNT": THREAD_COUNT,
        "SLAB_BYTES": SLAB_BYTES,
        "WARP_ITEMS": WARP_ITEMS,
    }
    stages = ("common", "rounding", "gather", "reduce", "pack", "checksum")
    return "\n".join(
        [
            *(f"#define {name} {value}" for name, value in constants.items()),
            *(files(__name__).joinpath(f"{stage}.cu").read_text("ascii") for stage in stages),
        ]
    )
