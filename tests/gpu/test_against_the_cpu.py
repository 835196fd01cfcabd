import numpy as np
import pytest
from oracles import DTYPES, noise, read

from napari_chucky import Axis, Settings, Writer
from napari_chucky._writer.settings import REDUCERS


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_level_has_the_very_bits_of_the_cpu(cupy, tmp_path, dtype):
    size = np.dtype(dtype).itemsize
    bits = noise((3, 3, 41, 67), f"u{size}")  # as floats: NaNs, huge values and subnormal ones
    bits[1] >>= size * 3
    axes = list(map(Axis, "tzyx", bits.shape))
    for reducer in REDUCERS:
        levels = {}
        for backend in ("cpu", "gpu"):
            path = tmp_path / f"{backend}-{reducer}.zarr"
            settings = Settings(backend=backend, reducer=reducer, levels=3, downsample="tzyx")
            with Writer(path, axes, dtype, settings) as writer:
                writer.append(bits.view(dtype))
            levels[backend] = [read(path, level).tobytes() for level in range(3)]
        assert levels["gpu"] == levels["cpu"], reducer
