"""Read Zstandard that may be damaged."""

import zstandard


def decompress(data: bytes, most_bytes: int) -> bytes:
    """Reads as a stream, since `zstandard.decompress` allocates whatever a header says."""
    try:
        return zstandard.ZstdDecompressor().stream_reader(data).read(most_bytes)
    except zstandard.ZstdError as error:
        raise ValueError(str(error)) from None
