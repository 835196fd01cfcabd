import numpy as np
import pytest
from oracles import DTYPES, attributes, camera, halve, noise, read

from napari_chucky import Axis, Settings, Writer, plan


def stored(path, frame, **settings):
    with Writer(path, settings=Settings(levels=2, **settings), overwrite=True) as writer:
        writer.append(frame)
    return read(path)[0], writer


@pytest.mark.parametrize("dtype", [d for d in DTYPES if "int" in d])
def test_no_pixel_moves_too_far_and_saturation_is_kept(path, backend, dtype):
    limits = np.iinfo(dtype)
    ceilings = [n for n in (255, 1023, 4095, 16383, 65535) if n < limits.max] + [limits.max]
    near = [n + d for n in (limits.min, 0, *ceilings) for d in range(-70, 71)]
    values = np.array([n for n in near if limits.min <= n <= limits.max], dtype)
    frame = np.stack([values, noise(values.shape, dtype)])
    for max_error in (1, 2, 7, 63):
        given = frame.copy()
        rounded, _ = stored(path, given, max_error=max_error, backend=backend)
        np.testing.assert_array_equal(given, frame)
        assert 0 < np.abs(rounded.astype(object) - frame.astype(object)).max() <= max_error
        for ceiling in ceilings:
            np.testing.assert_array_equal(rounded == ceiling, frame == ceiling)
            assert rounded[frame <= ceiling].max() == ceiling
        np.testing.assert_array_equal(read(path, 1)[0], halve(rounded, {0, 1})[0])
        again, _ = stored(path, rounded, max_error=max_error, backend=backend)
        np.testing.assert_array_equal(again, rounded)  # a resume sends frames through again


def test_rounding_shrinks_files_adds_no_bias_and_is_recorded(path, backend):
    frame = camera((512, 512)) + 300
    exact = stored(path, frame, backend=backend)[1].stats.bytes_out
    rounded, writer = stored(path, frame, max_error=16, backend=backend)
    assert writer.stats.bytes_out < exact / 1.8
    assert abs(rounded.mean() - frame.mean()) < 0.2
    assert attributes(path)["napari_chucky"]["settings"]["max_error"] == 16
    assert "lossy" in repr(writer.layout)


@pytest.mark.parametrize(("dtype", "error"), [("float32", 1), ("bool", 1), ("uint8", 64)])
def test_what_cannot_be_rounded_is_refused(dtype, error):
    with pytest.raises(ValueError, match="max_error"):
        plan([Axis("y", 8), Axis("x", 8)], dtype, Settings(max_error=error))
