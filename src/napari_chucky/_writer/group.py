"""A store that holds several recordings, such as those of two cameras, each in a folder."""

from __future__ import annotations

import os
import threading
from contextlib import suppress

from napari_chucky._writer import collection
from napari_chucky._writer.documents import Document, document_key, encode_document, group_document
from napari_chucky._writer.merging import merge_attributes
from napari_chucky._writer.metadata import ATTRIBUTE, FORMAT_VERSION
from napari_chucky._writer.sinks import system
from napari_chucky._writer.sinks.filesystem import PARTIAL_SUFFIX, write_and_close
from napari_chucky._writer.sinks.places import Place, children
from napari_chucky._writer.sinks.s3_client import S3Error
from napari_chucky._writer.sinks.s3_path import S3Path
from napari_chucky._writer.stored import damage_in, read_attributes, read_document


def member_names(root: Place) -> list[str] | None:
    """The recordings in the group at `root`; None if it is no such group."""
    if not (root / document_key("")).is_file():
        return None
    attributes = read_document(root, "").get("attributes")
    with damage_in(root / document_key("")):
        return list(_members(root)) if "arrays" in (attributes or {}).get(ATTRIBUTE, ()) else None


def check_parent(path: Place) -> bool:
    """Whether a recording at `path` joins a group: its folder is one, or is named like one."""
    parent = path.parent
    try:
        is_zarr, is_old_zarr = ((parent / key).is_file() for key in (document_key(""), ".zgroup"))
    except S3Error:  # the credentials may reach only this recording's keys
        return False
    if not is_zarr:
        joins = parent.suffix == ".zarr" and not is_old_zarr
    elif not (joins := member_names(parent) is not None) and _ours(parent) is not None:
        raise FileExistsError(f"{parent} is itself a recording. Choose a path outside it.")
    if joins and path.name.upper() == "OME":
        raise ValueError("OME-Zarr keeps the name OME for its own use. Choose another.")
    return joins


def list_members(root: Place) -> None:
    """Write the group's documents. Two writers may do so at once, so look again afterwards."""
    listed = None
    while (members := _members(root)) != listed:
        attributes: Document = {
            ATTRIBUTE: {"format_version": FORMAT_VERSION, "arrays": list(members)}
        }
        if series := [name for name, is_image in members.items() if is_image]:
            attributes["ome"] = collection.SERIES_ROOT
            _update_document(root, "OME", collection.series_document(series))
        _update_document(root, "", group_document(attributes))
        listed = members


def _ours(root: Place) -> Document | None:
    """The attributes of a recording."""
    with suppress(ValueError), damage_in(root):
        attributes: Document = read_document(root, "")["attributes"]
        if "frames" in attributes[ATTRIBUTE]:
            return attributes
    return None


def _members(root: Place) -> dict[str, bool]:
    """Each recording, and whether it is one OME image, as it will be if it has no axes yet."""
    members = {}
    for folder in children(root):
        if (folder / "frames" / "status").is_dir():
            found = _ours(folder) or {ATTRIBUTE: {}}
            is_image = "multiscales" in found.get("ome", ()) or "axes" not in found[ATTRIBUTE]
            members[folder.name] = is_image
    return members


def _update_document(root: Place, node: str, generated: Document) -> None:
    """Replace the document of `node` in one step, and preserve the user's attributes in it."""
    file, stored = root / document_key(node), read_attributes(root, node)
    if "ome" not in generated["attributes"] and stored.get("ome") == collection.SERIES_ROOT:
        del stored["ome"]  # The members have turned out not to be OME images.
    document = group_document(merge_attributes(stored, generated["attributes"]))
    if isinstance(file, S3Path):
        file.write_bytes(encode_document(document))
        return
    file.parent.mkdir(exist_ok=True)
    partial = file.with_name(f"{os.getpid()}-{threading.get_ident()}{PARTIAL_SUFFIX}")
    write_and_close(partial.open("wb"), encode_document(document))
    system.replace(partial, file)
    system.sync_folder(file.parent)
