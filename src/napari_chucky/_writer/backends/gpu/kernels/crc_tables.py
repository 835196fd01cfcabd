"""Build the constant `CrcTables` struct of checksum.cu."""

from __future__ import annotations

from functools import cache
from itertools import accumulate, repeat

import numpy as np
from numpy.typing import NDArray

from napari_chucky._writer.backends.gpu.kernels import SLAB_BYTES, THREAD_COUNT

CRC_POLYNOMIAL = 0x82F63B78
X_TO_THE_32 = CRC_POLYNOMIAL  # The lowest power is stored in the highest bit.


def multiply_polynomials(a: int, b: int) -> int:
    product = 0
    for bit in reversed(range(32)):
        product ^= b * (a >> bit & 1)
        b = b >> 1 ^ CRC_POLYNOMIAL * (b & 1)
    return product


@cache
def build_crc_tables() -> NDArray[np.uint32]:
    word_factors = list(accumulate(repeat(X_TO_THE_32, THREAD_COUNT), multiply_polynomials))
    stride = word_factors[-1]
    products = [
        multiply_polynomials(byte << 8 * k, stride) for k in range(4) for byte in range(256)
    ]
    *_, slab = accumulate(repeat(stride, SLAB_BYTES // (4 * THREAD_COUNT)), multiply_polynomials)
    slab_factors = accumulate(
        range(31), lambda factor, _: multiply_polynomials(factor, factor), initial=slab
    )
    return np.array([*products, *word_factors, *slab_factors], np.uint32)
