"""Add a version of a file or a folder to a store."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path

from napari_chucky._archive.chunking import read_blocks
from napari_chucky._archive.index import DIGEST_BYTES, ROWS_AT_ONCE, Entry, Version, digest_of
from napari_chucky._archive.policy import Progress, unwatched
from napari_chucky._archive.storing import ChunkStore
from napari_chucky._archive.transaction import Transaction, transaction
from napari_chucky._archive.walking import existing, given_path, identity, walk
from napari_chucky._writer.workers import batches

LIST_BYTES = 1024 * DIGEST_BYTES
READINGS = 3
MAX_NS = (1 << 63) - 1
_KINDS = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "link"}


@dataclass(frozen=True)
class Pushed:
    version: Version
    links: int
    repaired_chunks: int
    skipped: list[str]
    """Pipes, sockets and devices, which hold no data."""


def push(
    store: str | os.PathLike[str],
    path: str | os.PathLike[str],
    *,
    name: str | None = None,
    sub_min_file: int | None = None,
    progress: Progress = unwatched,
) -> Pushed:
    root, source = given_path(store), existing(path)
    last_part = Path(os.path.abspath(source)).name  # noqa: PTH100 - a link keeps its own name
    name = last_part if name is None else name
    if not name.strip():
        raise ValueError("The name is empty. Give one with --name.")
    if not (source.is_file() or source.is_dir()):
        raise ValueError(f"{source} is neither a file nor a folder. Push one of those.")
    if source.resolve().is_relative_to(root.resolve()):
        raise ValueError(f"{source} is part of the store {root}. Give another folder as STORE.")
    try:
        with transaction(root, sub_min_file) as turn:
            return _Push(turn, source, progress).run(os.fsencode(name), os.fsencode(last_part))
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(
            f"Cannot write to {root}: {error.strerror}. Check the drive's free space and your "
            "permissions, then push again. Every earlier version is intact."
        ) from error


class _Push:
    def __init__(self, turn: Transaction, source: Path, progress: Progress) -> None:
        self._turn, self._source, self._progress = turn, source, progress
        self._db = turn.staged.db
        self._chunks = ChunkStore(turn.index, turn.staged, turn.packs)
        self._sub_min_file = turn.index.sub_min_file
        self._id = turn.index.number("SELECT max(id) FROM version") + 1
        self._skipped: list[str] = []
        self._changed = source

    def run(self, name: bytes, last_part: bytes) -> Pushed:
        # A version is the folder at one instant. Shards from before a commit, with the metadata
        # from after it, would read as a recording that ends in blank frames.
        readings = 0
        while self._survey():
            if (readings := readings + 1) > READINGS:
                raise OSError(
                    f"{self._changed} keeps changing while it is read, so nothing was pushed. "
                    "Push again when the program that writes it has stopped or paused."
                )
            self._read_files()
        turn, count = self._turn, self._turn.staged.number
        turn.packs.finish()
        version = Version(
            self._id,
            name,
            number=1 + max((v.number for v in turn.index.versions() if v.name == name), default=0),
            pushed=datetime.now(UTC).isoformat(timespec="seconds"),
            source=last_part,
            files=count("SELECT count(*) FROM entry WHERE kind = 'file'"),
            size=count("SELECT sum(size) FROM entry"),
            new_bytes=sum(turn.packs.sizes.values()),
            digest=digest_of(turn.staged.entries(self._id)),
        )
        self._db.execute(f"INSERT INTO version VALUES ({','.join('?' * len(version))})", version)
        links = count("SELECT count(*) FROM entry WHERE kind = 'link'")
        turn.commit()
        return Pushed(version, links, self._chunks.repaired, self._skipped)

    def _survey(self) -> bool:
        """List the source, and say whether it differs from what has been read.

        Files that need reading are left with no content.
        """
        db, changed = self._db, False
        db.execute("DROP TABLE IF EXISTS seen")
        db.execute("CREATE TABLE seen (path BLOB PRIMARY KEY) WITHOUT ROWID")
        for path, entry in self._entries():
            db.execute("INSERT INTO seen VALUES (?)", [entry.path])
            if entry.kind != "file":
                db.execute("REPLACE INTO entry VALUES (?, ?, ?, ?, ?, ?, ?)", (self._id, *entry))
            elif not db.execute(
                "SELECT 1 FROM entry WHERE (version, path, kind, mode, mtime_ns, size) = "
                "(?, ?, ?, ?, ?, ?) AND content NOT NULL",
                (self._id, *entry[:-1]),
            ).fetchall():
                row = (self._id, *entry[:-1])
                db.execute("REPLACE INTO entry VALUES (?, ?, ?, ?, ?, ?, NULL)", row)
                changed, self._changed = True, path
        db.execute("DELETE FROM entry WHERE path NOT IN (SELECT path FROM seen)")
        return changed

    def _entries(self) -> Iterator[tuple[Path, Entry]]:
        self._skipped.clear()
        store, depth = identity(self._turn.store, self._turn.store.stat()), len(self._source.parts)
        # A folder that is mounted in two places is kept in both.
        for path, status in walk(self._source, self._fail, lambda folder: folder != store):
            if (kind := _KINDS.get(stat.S_IFMT(status.st_mode))) is None:
                self._skipped.append(str(path))
                continue
            # Not Path.readlink, which would tidy the target's spelling.
            target = os.readlink(path) if kind == "link" else ""  # noqa: PTH115
            entry = Entry(
                os.fsencode("/".join(path.parts[depth:])),
                kind,
                mode=status.st_mode & 0o777,
                mtime_ns=max(-MAX_NS, min(status.st_mtime_ns, MAX_NS)),
                size=status.st_size if kind == "file" else 0,
                content=os.fsencode(target),
            )
            yield path, entry

    def _fail(self, path: Path, error: OSError) -> None:
        # What has just been removed is no part of the version, and the next survey drops it.
        if not isinstance(error, FileNotFoundError) or not self._source.exists():
            raise OSError(
                f"Cannot read {path}: {error.strerror}. Nothing was pushed. "
                "Make it readable or move it away, then push again."
            ) from error

    def _read_files(self) -> None:
        staged = self._turn.staged
        total, done = staged.number("SELECT sum(size) FROM entry WHERE content IS NULL"), 0
        unread = staged.entries(self._id, "content IS NULL")
        for entries in batches(unread, ROWS_AT_ONCE):
            paths = [self._source / os.fsdecode(entry.path) for entry in entries]
            lists, digests, size = b"", b"", 0
            with read_blocks(zip(paths, (e.size for e in entries), strict=True)) as blocks:
                for block in blocks:
                    entry = entries[block.file]
                    if block.error:
                        self._fail(paths[block.file], block.error)
                    self._chunks.add(block, split=entry.size >= self._sub_min_file)
                    digests += b"".join(block.digests)
                    while len(digests) >= LIST_BYTES or (digests and block.last):
                        lists += self._add_list(digests[:LIST_BYTES])
                        digests = digests[LIST_BYTES:]
                    size += block.size
                    self._progress(done := done + block.size, total)
                    if block.last:
                        self._db.execute(
                            "UPDATE entry SET content = ?, size = ? WHERE version = ? AND path = ?",
                            (None if block.error else lists, size, self._id, entry.path),
                        )
                        lists, size = b"", 0

    def _add_list(self, chunks: bytes) -> bytes:
        digest = sha256(chunks).digest()
        self._db.execute("INSERT OR IGNORE INTO list VALUES (?, ?)", (digest, chunks))
        return digest
