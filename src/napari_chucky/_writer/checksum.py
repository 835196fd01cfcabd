"""Zarr's `crc32c` codec: four bytes after the data.

It calls the C library that google-crc32c brings, since a kernel cannot call that package.
"""

from __future__ import annotations

import ctypes
import struct
import sys

from google_crc32c import _crc32c

from napari_chucky._writer.tiers import CHECKSUM_BYTES

# Importing the extension has loaded the library. Only Windows cannot reach it through the former.
_crc = ctypes.CDLL("crc32c.dll" if sys.platform == "win32" else _crc32c.__file__).crc32c_value
_crc.argtypes, _crc.restype = (ctypes.c_char_p, ctypes.c_size_t), ctypes.c_uint32

CRC_ADDRESS = ctypes.cast(_crc, ctypes.c_void_p).value or 0
"""For kernels: a function of an address and a size."""


def with_checksum(data: bytes) -> bytes:
    return data + _checksum(data, len(data))


def without_checksum(data: bytes) -> bytes:
    size = max(len(data) - CHECKSUM_BYTES, 0)
    if data[size:] != _checksum(data, size):
        raise ValueError("the checksum does not match")
    return data[:size]


def _checksum(data: bytes, size: int) -> bytes:
    return struct.pack("<I", _crc(data, size))
