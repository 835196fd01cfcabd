"""Build the constant `ZstdTables` struct of zstd_encoder.cu. Section numbers refer to RFC 8878."""

from __future__ import annotations

from functools import cache

import numpy as np
from numpy.typing import NDArray

FSE_LOG = 6
STATE_COUNT = 1 << FSE_LOG

# Predefined distributions (3.1.1.3.2.2). -1 is a probability of less than 1 in STATE_COUNT.
LITERAL_LENGTH_COUNTS = [4, 3] + [2] * 11 + [1] * 3 + [2] * 9 + [3, 2] + [1] * 5 + [-1] * 4
MATCH_LENGTH_COUNTS = [1, 4, 3] + [2] * 6 + [1] * 37 + [-1] * 7
LITERAL_LENGTH_BITS = [0] * 16 + [1, 1, 1, 1, 2, 2, 3, 3, 4, *range(6, 17)]
MATCH_LENGTH_BITS = [0] * 32 + [1, 1, 1, 1, 2, 2, 3, 3, 4, 4, 5, *range(7, 17)]
# Fixed distribution of Huffman weights. Any 255 weights fit in the format's limit of 127 bytes.
WEIGHT_COUNTS = [8] * 7 + [3, 2, 1, 1, 1]


def build_transitions(counts: list[int], row_count: int) -> NDArray[np.uint16]:
    """Invert the FSE decoding table (4.1.1): `[symbol, next_state]` is `state | bit_count << 8`."""
    symbols, limit, position = [0] * STATE_COUNT, STATE_COUNT, 0
    for symbol, count in enumerate(counts):
        if count == -1:
            limit -= 1
            symbols[limit] = symbol
    step = STATE_COUNT // 2 + STATE_COUNT // 8 + 3
    for symbol, count in enumerate(counts):
        for _ in range(count):
            symbols[position] = symbol
            while (position := (position + step) % STATE_COUNT) >= limit:
                pass
    transitions = np.zeros((row_count, STATE_COUNT), "<u2")
    occurrences = [abs(count) for count in counts]
    for state, symbol in enumerate(symbols):
        bit_count = FSE_LOG + 1 - occurrences[symbol].bit_length()
        baseline = (occurrences[symbol] << bit_count) - STATE_COUNT
        transitions[symbol, baseline : baseline + (1 << bit_count)] = state | bit_count << 8
        occurrences[symbol] += 1
    return transitions


def serialize_distribution(counts: list[int]) -> bytes:
    """Return the FSE table description (4.1.1) of `counts`, which must all be positive."""
    bits, bit_offset, remaining = FSE_LOG - 5, 4, STATE_COUNT
    for count in counts:
        value, width = count + 1, (remaining + 1).bit_length()
        short_value_count = (1 << width) - 1 - (remaining + 1)
        if value < short_value_count:
            width -= 1
        elif value >= 1 << (width - 1):
            value += short_value_count
        bits |= value << bit_offset
        bit_offset += width
        remaining -= count
    return bits.to_bytes((bit_offset + 7) // 8, "little")


def build_length_coder(counts: list[int], extra_bits: list[int]) -> bytes:
    widths = np.pad(extra_bits, (0, 64 - len(extra_bits)))
    baselines = np.cumsum(1 << widths) - (1 << widths)
    codes = np.searchsorted(baselines, np.arange(128), "right") - 1
    fields = (
        build_transitions(counts, 64),
        baselines.astype("<u4"),
        widths.astype("u1"),
        codes.astype("u1"),
    )
    return b"".join(field.tobytes() for field in fields)


@cache
def build_zstd_tables() -> NDArray[np.uint8]:
    header = serialize_distribution(WEIGHT_COUNTS)
    fields = (
        build_length_coder(LITERAL_LENGTH_COUNTS, LITERAL_LENGTH_BITS),
        build_length_coder(MATCH_LENGTH_COUNTS, MATCH_LENGTH_BITS),
        build_transitions(WEIGHT_COUNTS, 16).tobytes(),
        len(header).to_bytes(4, "little"),
        header.ljust(28, b"\0"),
    )
    return np.frombuffer(b"".join(fields), np.uint8)
