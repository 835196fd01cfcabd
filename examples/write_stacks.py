"""Write two-channel z-stacks from your own loop, and read a coarse level back with zarr-python."""

import numpy as np
import zarr

from napari_chucky import Axis, Writer

axes = [
    Axis("t", scale=30, unit="second"),
    Axis("z", 8, scale=1.0, unit="micrometer"),
    Axis("c", labels=["DAPI", "GFP"], colors=["blue", "green"]),
    Axis("y", 600, scale=0.325, unit="micrometer"),
    Axis("x", 800, scale=0.325, unit="micrometer"),
]
rng = np.random.default_rng()
with Writer("stacks.ome.zarr", axes, "uint16") as writer:
    for _ in range(2 * 8 * 2):
        writer.append(rng.poisson(200, (600, 800)).astype("uint16"))

print(writer.layout)
print("Level 1, as t, c, z, y, x:", zarr.open_array("stacks.ome.zarr/1").shape)
