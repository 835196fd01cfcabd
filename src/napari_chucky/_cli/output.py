"""What the commands print. Reports go to stdout, and everything else to stderr."""

from __future__ import annotations

import io
import json
import logging
import re
import sys
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import typer

JsonFlag = Annotated[bool, typer.Option("--json", help="Print the report as JSON.")]

RANGES_SHOWN = 8


class _Diagnostics(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage(), err=True)


def prepare_terminal() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    logging.getLogger("napari_chucky").addHandler(_Diagnostics(logging.WARNING))
    # A damaged file gets one message of ours, rather than tifffile's account of each tag.
    logging.getLogger("tifffile").setLevel(logging.CRITICAL)


def say(text: str, *, err: bool = False) -> None:
    """Print with no markup, and with no control codes from a name in a file."""
    shown = re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda code: ascii(code[0])[1:-1], text)
    print(shown, file=sys.stderr if err else sys.stdout, flush=True)


def say_json(report: Mapping[str, Any]) -> None:
    say(json.dumps(report, indent=2))


def say_rows(title: str, rows: Mapping[str, object]) -> None:
    width = max(map(len, rows))
    say("\n".join([title, *(f"  {name:<{width}}  {value}" for name, value in rows.items())]))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def ranges_text(ranges: Sequence[Sequence[int]]) -> str:
    """Half-open ranges as people write them: 3, 10–14."""
    parts = [str(a) if b == a + 1 else f"{a}–{b - 1}" for a, b in ranges[:RANGES_SHOWN]]
    return ", ".join(parts) + (", …" if len(ranges) > RANGES_SHOWN else "")
