"""What `append` accepts: arrays in host memory, or on a CUDA device."""

from __future__ import annotations

from importlib import import_module
from importlib.util import find_spec
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from napari_chucky._writer.cuda import INSTALL

_DLPACK_CUDA = (2, 13)  # device memory, and managed memory


def as_frames(array: Any) -> NDArray[Any]:
    """A view of `array` with NumPy's shape, type and indexing: a CuPy array if it is on a GPU."""
    if type(array) is np.ndarray:
        return array
    dlpack = hasattr(array, "__dlpack_device__") and array.__dlpack_device__()[0] in _DLPACK_CUDA
    if not dlpack and not hasattr(array, "__cuda_array_interface__"):
        return np.asarray(array)
    if find_spec("cupy") is None:
        raise TypeError(f"Frames on a GPU need CuPy. Copy them to the host, or run {INSTALL}.")
    cupy = import_module("cupy")
    if not isinstance(array, cupy.ndarray):
        # Either protocol has the producer's pending work come before CuPy's current stream.
        array = cupy.from_dlpack(array) if dlpack else cupy.asarray(array)
    return cast(NDArray[Any], array)
