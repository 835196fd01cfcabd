"""Limits on the files that users supply, checked before anything expands them in memory."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from itertools import accumulate, chain
from pathlib import Path
from typing import Any

from napari_chucky._writer.sizes import format_bytes

MAX_DEPTH = 32
MAX_VALUE_COUNT = 1_000_000
MAX_TEXT_BYTES = 16 << 20
# No codec reaches this ratio: only a file whose chunks are nearly all absent does.
MAX_EXPANSION_RATIO = 1_000_000
UNCHECKED_ARRAY_BYTES = 2 << 30


class LimitError(ValueError):
    """An input exceeds a limit, which the message names."""


def read_limited(file: Path, limit_bytes: int) -> bytes:
    """Return the contents of `file`, or raise `LimitError` if they exceed `limit_bytes`."""
    with file.open("rb") as stream:
        data = stream.read(limit_bytes + 1)
    if len(data) > limit_bytes:
        raise LimitError(
            f"{file} is larger than the limit of {limit_bytes >> 20} MiB. Check that it is the "
            "right file."
        )
    return data


def check_declared_bytes(path: Path, declared_bytes: int, other_files: Iterable[Path] = ()) -> None:
    """Refuse a header that declares far more data than `path` and `other_files` can hold."""
    if declared_bytes <= UNCHECKED_ARRAY_BYTES:
        return
    nested = (
        Path(top, name) for top, _, names in os.walk(path, followlinks=True) for name in names
    )
    files = chain({path, *other_files}, nested)
    totals = accumulate(file.stat().st_size for file in files if file.is_file())
    if not any(total * MAX_EXPANSION_RATIO >= declared_bytes for total in totals):
        raise LimitError(
            f"{path} declares {format_bytes(declared_bytes)} of data, and the limit is "
            f"{MAX_EXPANSION_RATIO:,} times its size on disk. Its header is damaged, or its data "
            "was never written: copy it again from the original."
        )


def describe_memory_error(path: Path, error: MemoryError) -> str:
    detail = f" ({error})" if str(error) else ""
    return (
        f"A plane or chunk of {path} is over the limit of the available memory{detail}. "
        "Check the shape in its header, or use a computer with more memory."
    )


def create_depth_error(name: object) -> LimitError:
    return LimitError(
        f"{name} is nested deeper than the limit of {MAX_DEPTH} levels. Remove some of the nesting."
    )


def check_expanded_size(
    name: object, root: Any, get_value: Callable[[Any], Any] = lambda node: node
) -> None:
    """Refuse a document that is too deep or too large, counting each alias as a copy.

    The time taken is proportional to the unexpanded size. `get_value` converts a parser's node to
    a mapping, a list or a scalar.
    """
    sizes: dict[int, tuple[int, int, int]] = {}

    def measure(node: Any, depth: int) -> tuple[int, int, int]:
        """Return the height, the value count and the text length of `node`."""
        value = get_value(node)
        if not isinstance(value, Mapping | list | tuple):
            return 0, 1, len(value) if isinstance(value, str | bytes) else 0
        if id(node) not in sizes and depth < MAX_DEPTH:
            items: Iterable[Any] = chain(*value.items()) if isinstance(value, Mapping) else value
            height, value_count, text_length = 1, 1, 0
            for item in items:
                item_height, item_count, item_length = measure(item, depth + 1)
                height = max(height, item_height + 1)
                value_count, text_length = value_count + item_count, text_length + item_length
                if value_count > MAX_VALUE_COUNT or text_length > MAX_TEXT_BYTES:
                    raise LimitError(
                        f"{name} expands beyond the limit of {MAX_VALUE_COUNT:,} values and "
                        f"{MAX_TEXT_BYTES >> 20} MiB of text. Remove nested aliases, or split it."
                    )
            sizes[id(node)] = height, value_count, text_length
        if id(node) not in sizes or depth + sizes[id(node)][0] > MAX_DEPTH:
            raise create_depth_error(name)
        return sizes[id(node)]

    measure(root, 0)
