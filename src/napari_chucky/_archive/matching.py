"""Count the bytes of each file that other files hold too, in a temporary database on disk."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from hashlib import sha256
from itertools import accumulate, pairwise

import numpy as np

from napari_chucky._archive.chunking import Block, fine_chunks
from napari_chucky._archive.index import CACHE_KIB
from napari_chucky._archive.policy import Tally

KEY_BYTES = 16
# A value of 1, 2, 3, 4, 6, 8 or 12 bytes repeats at this distance: any pixel, grey or colour.
PERIOD_BYTES = 24
RUN_BYTES = 64
_REPEATS = b"\1" * (RUN_BYTES - PERIOD_BYTES)

_SCHEMA = """
CREATE TABLE file (id INTEGER PRIMARY KEY, row INTEGER, asked INTEGER, reference INTEGER);
CREATE TABLE chunk (id INTEGER PRIMARY KEY, key BLOB UNIQUE, size, varied, split);
CREATE TABLE use (file INTEGER, chunk INTEGER);
CREATE TABLE part (chunk INTEGER, key BLOB, size, varied);
"""

# A chunk is in two files if the lowest and the highest file that hold it differ.
_MATCH = """
CREATE TABLE holders (chunk INTEGER PRIMARY KEY, file0, file1, row0, row1, ref0, ref1,
    ref_row0, ref_row1, asked);
INSERT INTO holders SELECT chunk, min(file), max(file), min(row), max(row),
    min(file) FILTER (WHERE reference), max(file) FILTER (WHERE reference),
    min(row) FILTER (WHERE reference), max(row) FILTER (WHERE reference), max(asked)
    FROM use CROSS JOIN file ON file.id = use.file GROUP BY chunk;
CREATE TABLE fine (key BLOB PRIMARY KEY, size, files, rows, asked) WITHOUT ROWID;
INSERT INTO fine SELECT key, size, min(file0) < max(file1), min(row0) < max(row1), max(asked)
    FROM part CROSS JOIN holders USING (chunk) GROUP BY key;
CREATE TABLE found (chunk INTEGER PRIMARY KEY, files, rows);
INSERT INTO found SELECT chunk, sum(varied * files), sum(varied * rows)
    FROM part CROSS JOIN fine USING (key) GROUP BY chunk;
"""
_TALLY = """
SELECT use.file, sum(size), sum(size - varied), sum(varied * ({unit}0 < {unit}1)),
    sum(CASE WHEN {unit}0 < {unit}1 THEN varied ELSE ifnull(found.{unit}s, 0) END),
    sum(varied * ifnull({ref}0 != {own} OR {ref}1 != {own}, 0))
FROM use CROSS JOIN file ON file.id = use.file CROSS JOIN chunk ON chunk.id = use.chunk
    CROSS JOIN holders USING (chunk) LEFT JOIN found USING (chunk)
WHERE file.asked GROUP BY use.file
"""


@contextmanager
def scratch_database() -> Iterator[sqlite3.Connection]:
    """SQLite keeps it in the temporary folder, and nothing is left even after a kill."""
    try:
        with closing(sqlite3.connect("")) as db:
            db.executescript(f"PRAGMA journal_mode = OFF; PRAGMA cache_size = -{CACHE_KIB};")
            yield db
    except sqlite3.OperationalError as error:
        raise OSError(
            f"Cannot keep the report's temporary index: {error}. It needs about 3% of the data's "
            "size. Set TMPDIR (TMP on Windows) to a folder with room."
        ) from error


def varied_bytes(chunk: memoryview, lengths: list[int]) -> list[int]:
    """For each consecutive part of `chunk`, how many bytes lie outside constant runs."""
    if len(chunk) < RUN_BYTES:  # too short to hold a run, but it may be the end of one
        periods = range(1, max(len(chunk) // 2, 1) + 1)
        is_run = any(chunk[n:] == chunk[:-n] for n in periods if PERIOD_BYTES % n == 0)
        return [0] * len(lengths) if is_run else lengths
    data = np.frombuffer(chunk, np.uint8)
    repeats = (data[PERIOD_BYTES:] == data[:-PERIOD_BYTES]).tobytes() + b"\0"
    if (start := repeats.find(_REPEATS)) < 0:
        return lengths
    varied = bytearray(b"\1") * len(data)
    while start >= 0:
        stop = repeats.index(0, start)
        varied[start : stop + PERIOD_BYTES] = bytes(stop + PERIOD_BYTES - start)
        start = repeats.find(_REPEATS, stop)
    return [varied.count(1, *span) for span in pairwise(accumulate(lengths, initial=0))]


class Matcher:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        db.executescript(_SCHEMA)

    def add(self, block: Block, split: bool) -> None:
        db = self._db
        for digest, chunk in zip(block.digests, block.chunks, strict=True):
            key = digest[:KEY_BYTES]
            known = db.execute("SELECT id, split FROM chunk WHERE key = ?", [key]).fetchone()
            number = known[0] if known else None
            if not known or (split and not known[1]):
                parts = fine_chunks(chunk) if split else [chunk]
                varied = varied_bytes(chunk, [len(part) for part in parts])
                row = (number, key, len(chunk), sum(varied), split)
                number = db.execute("REPLACE INTO chunk VALUES (?, ?, ?, ?, ?)", row).lastrowid
                if split:
                    rows = [
                        (number, sha256(part).digest()[:KEY_BYTES], len(part), count)
                        for part, count in zip(parts, varied, strict=True)
                    ]
                    db.executemany("INSERT INTO part VALUES (?, ?, ?, ?)", rows)
            db.execute("INSERT INTO use VALUES (?, ?)", (block.file, number))

    def match(self, files: Iterable[tuple[int, int, bool, bool]]) -> None:
        """Takes each file's number, its row's, and whether it is asked about or a reference."""
        self._db.executemany("INSERT INTO file VALUES (?, ?, ?, ?)", files)
        self._db.executescript(_MATCH)

    def tallies(self, *, outside_row: bool) -> dict[int, Tally]:
        """By file: what any other file holds, or only what the files of other rows hold."""
        query = (
            _TALLY.format(unit="row", ref="ref_row", own="file.row")
            if outside_row
            else _TALLY.format(unit="file", ref="ref", own="use.file")
        )
        return {file: Tally(*counts) for file, *counts in self._db.execute(query)}

    def distinct_bytes(self) -> int:
        """The size of the files asked about, with each repeated chunk counted once."""
        [[size]] = self._db.execute(
            "SELECT (SELECT total(size) FROM fine WHERE asked) + (SELECT total(size) FROM chunk "
            "JOIN holders ON chunk = id WHERE asked AND NOT split)"
        )
        return int(size)
