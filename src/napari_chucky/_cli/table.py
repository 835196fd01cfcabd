"""Reports with columns."""

from __future__ import annotations

from collections.abc import Sequence

from napari_chucky._cli.output import say


def say_table(rows: Sequence[Sequence[str]]) -> None:
    """The last column is a name, of any length. The others are aligned to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for *cells, name in rows:
        aligned = [cell.rjust(width) for cell, width in zip(cells, widths, strict=False)]
        say("  ".join([*aligned, one_line(name)]))


def one_line(name: str) -> str:
    return name.replace("\n", "\\n")
