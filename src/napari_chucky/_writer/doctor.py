"""Which back end and which way of writing a recording would get on this computer, and why."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace

import numpy as np
import psutil

from napari_chucky._writer.axes import Axis
from napari_chucky._writer.backends.choose import choose
from napari_chucky._writer.budget import usable_cores
from napari_chucky._writer.cuda import get_device_name, why_no_gpu
from napari_chucky._writer.errors import DeviceError
from napari_chucky._writer.settings import Settings
from napari_chucky._writer.sinks.claim import local_path
from napari_chucky._writer.sinks.filesystem import accepts_unbuffered, has_sparse_files

CAMERA = (Axis("t"), Axis("y", 2048), Axis("x", 2048))


@dataclass(frozen=True)
class Diagnosis:
    backend: str
    backend_reason: str
    cpu_threads: int
    folder: str
    disk_mode: str
    """`unbuffered`, or `buffered` where the drive refuses that."""
    sparse_files: bool
    free_bytes: int
    device: str | None = None
    driver: str | None = None
    cupy: str | None = None
    nvcomp: str | None = None
    self_test: str | None = None
    """`passed`, or what went wrong. None if there is no GPU to try."""


def doctor(folder: str | os.PathLike[str] = ".") -> Diagnosis:
    """Try the GPU as for a 2048×2048 uint16 camera, and the drive that holds `folder`."""
    place = local_path(folder)
    if not place.is_dir():
        raise NotADirectoryError(f"{place} is not a folder. Give the one that you will record to.")
    try:
        unbuffered, sparse = accepts_unbuffered(place), has_sparse_files(place)
    except OSError as error:
        raise OSError(
            f"{place} cannot be written to: {error.strerror}. Record to another folder."
        ) from error
    choice = choose(CAMERA, "uint16", Settings())
    found = Diagnosis(
        backend=choice.name,
        backend_reason=choice.reason,
        cpu_threads=usable_cores(),
        folder=str(place),
        disk_mode="unbuffered" if unbuffered else "buffered",
        sparse_files=sparse,
        free_bytes=psutil.disk_usage(str(place)).free,
    )
    return found if why_no_gpu() else _with_gpu(found)


def _with_gpu(found: Diagnosis) -> Diagnosis:
    from napari_chucky._writer.backends.gpu import device, nvcomp
    from napari_chucky._writer.backends.gpu.selftest import self_test

    try:
        driver, cupy = device.get_versions()
        found = replace(
            found, device=get_device_name(), driver=driver, cupy=cupy, nvcomp=nvcomp.version()
        )
        self_test(np.dtype("uint16"), Settings())
    except DeviceError as error:
        return replace(found, self_test=str(error))
    return replace(found, self_test="passed")
