"""One writer's turn at a store: all of a push is kept, or none of it.

A push writes new packs, and stages its index rows in a file of their own. One SQLite transaction
then copies those rows into the index. Until that commits, nothing earlier has been touched.
"""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from napari_chucky._archive.index import (
    APPLICATION_ID,
    CACHE_KIB,
    FORMAT_VERSION,
    INDEX_NAME,
    LOCK_NAME,
    SCHEMA,
    Damaged,
    Index,
    get_database_uri,
    open_index,
)
from napari_chucky._archive.packs import PACKS_NAME, PackWriter, pack_numbers, pack_path
from napari_chucky._archive.policy import (
    COARSE_BYTES,
    FINE_BYTES,
    SUB_MIN_FILE,
    describe_sub_min_file,
)
from napari_chucky._writer.sinks import system
from napari_chucky._writer.sinks.lease import LEASE_SUFFIX
from napari_chucky._writer.sinks.locking import check_lock_is_held, locked

STAGED_NAME = "incoming.sqlite"
# What a system leaves on a drive or in a folder that its owner thinks of as empty.
_LITTER = ("lost+found", ".DS_Store", "Thumbs.db", "desktop.ini", LOCK_NAME)


@dataclass(frozen=True)
class Transaction:
    store: Path
    index: Index
    staged: Index
    packs: PackWriter
    lock_marker: Path

    def commit(self) -> None:
        """The packs must be finished."""
        self.staged.db.executemany("INSERT INTO pack VALUES (?, ?)", self.packs.sizes.items())
        self.staged.db.execute("COMMIT")
        check_lock_is_held(self.lock_marker)
        staged_uri = get_database_uri(self.store.absolute() / STAGED_NAME, use_locks=False)
        with self.index.open_for_update() as db:
            db.execute("ATTACH ? AS staged", [staged_uri])
            try:
                db.execute("BEGIN IMMEDIATE")
                for table in ("pack", "chunk", "fine", "version", "entry"):
                    db.execute(f"REPLACE INTO main.{table} SELECT * FROM staged.{table}")
                db.execute(
                    "REPLACE INTO main.list SELECT * FROM staged.list AS new WHERE chunks IS NOT "
                    "(SELECT chunks FROM main.list WHERE digest = new.digest)"
                )
                db.execute("COMMIT")
            finally:
                db.rollback()
                db.execute("DETACH staged")


@contextmanager
def transaction(store: Path, sub_min_file: int | None) -> Iterator[Transaction]:
    """Creates the store if need be. `sub_min_file` is None to accept whichever it has."""
    with _locked(store) as lock_marker, open_index(store, may_be_new=True) as index:
        if not index.number("PRAGMA user_version"):
            _create(store, index, SUB_MIN_FILE if sub_min_file is None else sub_min_file)
        if sub_min_file not in (None, index.sub_min_file):
            raise ValueError(
                f"{store} was created with --sub-min-file "
                f"{describe_sub_min_file(index.sub_min_file)}, and keeps that policy. "
                "Leave the flag out, or push to a new store."
            )
        _clear_unfinished(store, index)
        _check_no_strays(store, last := _last_pack(index))
        (store / PACKS_NAME).mkdir(exist_ok=True)
        try:
            with (
                closing(Index(store / STAGED_NAME, use_locks=False)) as staged,
                closing(PackWriter(store, last + 1)) as packs,
            ):
                staged.db.executescript(
                    f"PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; "
                    f"PRAGMA cache_size = -{CACHE_KIB}; {SCHEMA} BEGIN;"
                )
                system.sync_folder(store)
                yield Transaction(store, index, staged, packs, lock_marker)
        finally:
            with suppress(OSError, sqlite3.Error):  # the next push tries again
                check_lock_is_held(lock_marker)
                _clear_unfinished(store, index)


def _locked(store: Path) -> AbstractContextManager[Path]:
    if store.exists() and not (
        store.is_dir()
        and (
            (store / INDEX_NAME).is_file()
            or all(file.name in _LITTER or file.suffix == LEASE_SUFFIX for file in store.iterdir())
        )
    ):
        raise FileExistsError(
            f"{store} exists and is not an archive, so it is left alone. "
            "Give a new or empty folder as STORE, before the path to push."
        )
    store.mkdir(parents=True, exist_ok=True)
    return locked(
        store / LOCK_NAME, f"Another push is writing to {store}. Try again when it has finished."
    )


def _create(store: Path, index: Index, sub_min_file: int) -> None:
    _check_no_strays(store, 0)
    with index.open_for_update() as db:
        db.executescript(
            f"BEGIN; {SCHEMA} "
            f"INSERT INTO policy VALUES ({COARSE_BYTES}, {FINE_BYTES}, {sub_min_file});"
            f"PRAGMA application_id = {APPLICATION_ID}; "
            f"PRAGMA user_version = {FORMAT_VERSION}; COMMIT;"
        )
    with suppress(PermissionError):  # a parent that we may enter but not list
        system.sync_folder(store.absolute().parent)


def _last_pack(index: Index) -> int:
    return index.number("SELECT max(number) FROM pack")


def _check_no_strays(store: Path, last: int) -> None:
    if strays := [number for number in pack_numbers(store) if number > last]:
        raise Damaged(
            f"{store / INDEX_NAME} is older than {pack_path(store, strays[0])}. "
            "Restore the newest index from a copy, or push to a new store."
        )


def _clear_unfinished(store: Path, index: Index) -> None:
    """Only the staging file shows that packs unknown to the index are an unfinished push's."""
    if (staged := store / STAGED_NAME).exists():
        last = _last_pack(index)
        for number in pack_numbers(store):
            if number > last:
                pack_path(store, number).unlink()
                system.sync_folder(store / PACKS_NAME)
        staged.unlink()
