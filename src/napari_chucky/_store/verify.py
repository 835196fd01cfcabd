"""Decode and check everything that a store claims to hold."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import PurePosixPath
from typing import Any

from napari_chucky._store.damage import MISSING_FILE, Damage
from napari_chucky._store.opening import read_store
from napari_chucky._store.pixel_check import PixelCheck
from napari_chucky._store.ranges import Ranges, merged
from napari_chucky._store.table_check import table_damage
from napari_chucky._writer.documents import document_key
from napari_chucky._writer.frame_table import GROUP
from napari_chucky._writer.group import member_names
from napari_chucky._writer.metadata import ATTRIBUTE
from napari_chucky._writer.sinks.places import GivenPath, Place, locate
from napari_chucky._writer.stored import damage_in, read_document


@dataclass(frozen=True)
class Verification:
    """What `verify` returns."""

    complete: bool
    frames: int
    chunks: int
    """How many were decoded without fault."""
    checksums: bool
    """Without them, only damage that breaks the decoding is found."""
    damage: list[Damage]

    @property
    def ok(self) -> bool:
        return not self.damage

    @property
    def damaged_ranges(self) -> Ranges:
        """The frames whose pixels are damaged at any level."""
        return merged(r for d in self.damage if d.level is not None for r in d.frame_ranges)

    def as_dict(self) -> dict[str, Any]:
        return {"ok": self.ok, "damaged_ranges": self.damaged_ranges, **asdict(self)}


def verify(path: GivenPath, progress: Callable[[float], None] = lambda share: None) -> Verification:
    """Check every committed chunk of a recording, finished or not, or of an export.

    `progress` is called with the share that is done. A `zarr.json` that is too damaged to say
    what the store should hold raises `ValueError`.
    """
    root = locate(path)
    if (names := member_names(root)) is not None:
        return _of_group(root, names, progress)
    stored = read_store(root, every_image=True)
    claimed, layout = stored.progress, stored.layout
    damage, chunks = list[Damage](), 0
    if claimed.frames:
        damage = [*table_damage(root, claimed), *_group_damage(root, stored.images)]
    if layout is not None:
        pixels = PixelCheck(root, stored)
        pixels.check(progress)
        damage, chunks = pixels.damage() + damage, pixels.sound
    progress(1.0)
    checksums = layout is None or layout.settings.checksum
    return Verification(claimed.complete, claimed.frames, chunks, checksums, damage)


def _of_group(root: Place, names: list[str], progress: Callable[[float], None]) -> Verification:
    def report(share: float) -> None:
        progress((len(found) + share) / len(names))

    with damage_in(root / document_key("")):
        listed = read_document(root, "")["attributes"][ATTRIBUTE]["arrays"]
        lost = [
            Damage(name, None, "the recording is missing", [])
            for name in listed
            if name not in names
        ]
    found: dict[str, Verification] = {}
    for name in names:
        found[name] = verify(root / name, report)
    inside = [replace(d, file=f"{name}/{d.file}") for name in found for d in found[name].damage]
    return Verification(
        complete=all(each.complete for each in found.values()),
        frames=sum(each.frames for each in found.values()),
        chunks=sum(each.chunks for each in found.values()),
        checksums=all(each.checksums for each in found.values()),
        damage=lost + inside,
    )


def _group_damage(root: Place, images: list[str]) -> Iterator[Damage]:
    """A reader finds an image through its own document, its well's and its row's."""
    above = (str(parent) for image in images for parent in PurePosixPath(image).parents[:-1])
    for node in dict.fromkeys([GROUP, *above, *images]):
        try:
            if read_document(root, node).get("node_type") == "group":
                continue
        except ValueError:
            pass
        exists = (root / (key := document_key(node))).is_file()
        yield Damage(key, None, "it does not describe a group" if exists else MISSING_FILE, [])
