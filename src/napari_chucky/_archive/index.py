"""The store's SQLite index: where each chunk is, and what each version holds."""

from __future__ import annotations

import json
import os
import shutil
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from napari_chucky._writer.sinks import system
from napari_chucky._writer.sinks.filesystem import PARTIAL_SUFFIX
from napari_chucky._writer.sinks.locking import supports_record_locks

FORMAT_VERSION = 1
APPLICATION_ID = int.from_bytes(b"CHKY")
INDEX_NAME = "index.sqlite"
LOCK_NAME = "writer.lock"
DIGEST_BYTES = 32
CACHE_KIB = 4096
ROWS_AT_ONCE = 1000
BUSY_SECONDS = 600

SCHEMA = """
CREATE TABLE policy (coarse_bytes INTEGER, fine_bytes INTEGER, sub_min_file INTEGER);
CREATE TABLE pack (number INTEGER PRIMARY KEY, size INTEGER);
CREATE TABLE chunk (digest BLOB PRIMARY KEY, extents BLOB) WITHOUT ROWID;
CREATE TABLE fine (key INTEGER PRIMARY KEY, address INTEGER);
CREATE TABLE list (digest BLOB PRIMARY KEY, chunks BLOB);
CREATE TABLE version (
    id INTEGER PRIMARY KEY, name BLOB, number INTEGER, pushed TEXT, source BLOB,
    files INTEGER, size INTEGER, new_bytes INTEGER, digest BLOB
);
CREATE TABLE entry (
    version INTEGER, path BLOB, kind TEXT, mode INTEGER, mtime_ns INTEGER, size INTEGER,
    content BLOB, PRIMARY KEY (version, path)
) WITHOUT ROWID;
"""


class Damaged(ValueError):
    """Something stored no longer has its hash."""


class Entry(NamedTuple):
    path: bytes
    """Below what was pushed, with `/` between the parts. Empty for that thing itself."""
    kind: str
    """`file`, `folder` or `link`."""
    mode: int
    mtime_ns: int
    size: int
    content: bytes
    """The digests of a file's lists of chunks, or a link's target."""


class Version(NamedTuple):
    id: int
    name: bytes
    number: int
    pushed: str
    source: bytes
    files: int
    size: int
    new_bytes: int
    digest: bytes

    def as_dict(self) -> dict[str, object]:
        return {
            "name": os.fsdecode(self.name),
            "version": self.number,
            "pushed": self.pushed,
            "files": self.files,
            "size": self.size,
            "new_bytes": self.new_bytes,
        }


def digests_in(joined: bytes) -> list[bytes]:
    return [joined[at : at + DIGEST_BYTES] for at in range(0, len(joined), DIGEST_BYTES)]


def digest_of(entries: Iterable[Entry]) -> bytes:
    digest = sha256()
    for entry in entries:
        for value in entry:
            encoded = value if isinstance(value, bytes) else str(value).encode()
            digest.update(b"%d:%b" % (len(encoded), encoded))
    return digest.digest()


def get_database_uri(file: Path, use_locks: bool) -> str:
    return f"file:{quote(os.fsencode(file), safe='')}?nolock={int(not use_locks)}"


class Index:
    """No read outlives its call, so that a long pull never holds up a push."""

    def __init__(self, file: Path, use_locks: bool = True) -> None:
        self._file, self._use_locks = file.absolute(), use_locks
        self.db = self._connect(self._file)

    def _connect(self, file: Path) -> sqlite3.Connection:
        uri = get_database_uri(file, self._use_locks)
        return sqlite3.connect(uri, timeout=BUSY_SECONDS, isolation_level=None, uri=True)

    @contextmanager
    def open_for_update(self) -> Iterator[sqlite3.Connection]:
        """Yield a connection whose changes are durable, and never seen in part by a reader."""
        if self._use_locks:
            yield _configure_durability(self.db)
            return
        # Without locks a reader would roll back the journal of a live update, so a copy is updated.
        copy = self._file.with_name(self._file.name + PARTIAL_SUFFIX)
        try:
            shutil.copyfile(self._file, copy)
            with closing(self._connect(copy)) as db:
                db.execute("PRAGMA journal_mode = MEMORY")
                yield _configure_durability(db)
            self.db.close()
            try:
                system.replace(copy, self._file)
            finally:
                self.db = self._connect(self._file)
            system.sync_folder(self._file.parent)
        finally:
            copy.unlink(missing_ok=True)

    def close(self) -> None:
        self.db.close()

    def number(self, query: str) -> int:
        return int(self.db.execute(query).fetchall()[0][0] or 0)

    @property
    def sub_min_file(self) -> int:
        return self.number("SELECT max(sub_min_file) FROM policy")

    def versions(self) -> list[Version]:
        rows = self.db.execute("SELECT * FROM version ORDER BY name, number")
        return list(map(Version._make, rows))

    def entries(self, version: int, condition: str = "1") -> Iterator[Entry]:
        """In the order of their paths, so a folder comes before what it holds."""
        query = (
            f"SELECT {', '.join(Entry._fields)} FROM entry WHERE version = ? AND path >= ? "
            f"AND {condition} ORDER BY path LIMIT {ROWS_AT_ONCE}"
        )
        start = b""
        while rows := self.db.execute(query, (version, start)).fetchall():
            yield from map(Entry._make, rows)
            start = rows[-1][0] + b"\0"

    def chunks_of(self, entry: Entry) -> Iterator[list[bytes]]:
        for digest in digests_in(entry.content):
            rows = self.db.execute("SELECT chunks FROM list WHERE digest = ?", [digest]).fetchall()
            if not rows or sha256(rows[0][0]).digest() != digest:
                raise Damaged
            yield digests_in(rows[0][0])

    def extents(self, digests: Sequence[bytes]) -> dict[bytes, bytes]:
        marks = ",".join("?" * len(digests))
        return dict(self.db.execute(f"SELECT * FROM chunk WHERE digest IN ({marks})", digests))

    # Fine chunks travel as JSON: one step of one statement is far cheaper than a step for each.

    def addresses(self, keys: Sequence[int]) -> dict[int, int]:
        query = "SELECT fine.* FROM json_each(?) AS asked CROSS JOIN fine ON fine.key = asked.value"
        return dict(self.db.execute(query, [json.dumps(keys)]))

    def add_addresses(self, addresses: Mapping[int, int]) -> None:
        query = "REPLACE INTO fine SELECT CAST(key AS INTEGER), value FROM json_each(?)"
        self.db.execute(query, [json.dumps(addresses)])


def _configure_durability(db: sqlite3.Connection) -> sqlite3.Connection:
    db.execute("PRAGMA synchronous = EXTRA")
    db.execute("PRAGMA fullfsync = ON")
    return db


@contextmanager
def open_index(store: Path, *, may_be_new: bool = False) -> Iterator[Index]:
    """Check the format, and turn SQLite's errors into ones that give a remedy."""
    file = store / INDEX_NAME
    not_a_store = ValueError(
        f"{store} is not an archive. Give the folder that `archive push` wrote to."
    )
    if not (may_be_new or file.is_file()):
        raise not_a_store
    # A push in this process may hold locks on the index, which a probe of it would release.
    use_locks = supports_record_locks(store / LOCK_NAME if (store / LOCK_NAME).exists() else file)
    try:
        with closing(Index(file, use_locks)) as index:
            index.db.execute(f"PRAGMA cache_size = -{CACHE_KIB}")
            is_new = may_be_new and not index.number("SELECT count(*) FROM sqlite_master")
            if not is_new and index.number("PRAGMA application_id") != APPLICATION_ID:
                raise not_a_store
            if (version := index.number("PRAGMA user_version")) > FORMAT_VERSION:
                raise ValueError(
                    f"{store} has format version {version}, and this napari-chucky reads up to "
                    f"{FORMAT_VERSION}. Upgrade napari-chucky."
                )
            yield index
    except sqlite3.Error as error:
        code = getattr(error, "sqlite_errorname", "")
        if code.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR")) or not code:
            raise Damaged(f"{file} is damaged: {error}. Restore it from a copy.") from error
        raise OSError(
            f"Cannot use {file}: {error}. Check the drive's free space and your permissions. "
            "Every earlier version is intact."
        ) from error
