"""What a store holds."""

from __future__ import annotations

import os
from dataclasses import dataclass

from napari_chucky._archive.index import INDEX_NAME, Version, open_index
from napari_chucky._archive.walking import existing


@dataclass(frozen=True)
class Listing:
    format_version: int
    policy: dict[str, int]
    versions: list[Version]
    data_bytes: int
    metadata_bytes: int


def listing(store: str | os.PathLike[str]) -> Listing:
    root = existing(store)
    with open_index(root) as index:
        names = ("coarse_bytes", "fine_bytes", "sub_min_file")
        return Listing(
            index.number("PRAGMA user_version"),
            {name: index.number(f"SELECT max({name}) FROM policy") for name in names},
            index.versions(),
            index.number("SELECT sum(size) FROM pack"),
            (root / INDEX_NAME).stat().st_size,
        )
