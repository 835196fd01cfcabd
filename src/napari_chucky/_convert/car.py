"""The sizes and links in the archive that `ipfs dag export` streams: CAR version 1 of UnixFS."""

from __future__ import annotations

import io
from base64 import b32encode
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

_DAG_PB = 0x70
_FOLDER, _LARGE_FOLDER = 1, 5
_VERSION_0 = b"\x12\x20"


@dataclass(frozen=True)
class Node:
    size: int
    kind: str
    links: list[tuple[str, str]]
    """Each child's name, which is empty for a part of this file or folder, and its CID."""


def read_car(stream: IO[bytes]) -> dict[str, Node]:
    """By CID, the root first. It holds one block at a time."""
    stream.read(_varint(stream))  # the header
    nodes = {}
    while (length := _varint(stream)) and len(section := stream.read(length)) == length:
        rest = io.BytesIO(section)
        cid, codec = _cid(rest)
        data = rest.read()
        nodes[cid] = _node(data) if codec == _DAG_PB else Node(len(data), "data", [])
    return nodes


def _node(data: bytes) -> Node:
    fields = list(_fields(data))
    unixfs = dict(_fields(dict(fields).get(1, b"")))
    # A large folder is a hash table, and the name of each link begins with its slot.
    slot_digits = len(f"{unixfs[6] - 1:X}") if unixfs.get(1) == _LARGE_FOLDER else 0
    links = [
        (link.get(2, b"")[slot_digits:].decode(errors="replace"), _cid(io.BytesIO(link[1]))[0])
        for link in (dict(_fields(value)) for number, value in fields if number == 2)
    ]
    folder = unixfs.get(1) in (_FOLDER, _LARGE_FOLDER)
    return Node(len(data), "folder" if folder else "file" if links else "data", links)


def _cid(stream: io.BytesIO) -> tuple[str, int]:
    """As version 1 text, and its codec."""
    if stream.getvalue().startswith(_VERSION_0):
        raw, codec = bytes([1, _DAG_PB]) + stream.read(34), _DAG_PB
    else:
        _, codec, _, digest_bytes = (_varint(stream) for _ in range(4))
        stream.read(digest_bytes)
        raw = stream.getvalue()[: stream.tell()]
    return "b" + b32encode(raw).decode().lower().rstrip("="), codec


def _fields(message: bytes) -> Iterator[tuple[int, Any]]:
    """Of a protocol buffer that has only numbers and strings of bytes."""
    stream = io.BytesIO(message)
    while key := _varint(stream):
        value = _varint(stream)
        yield key >> 3, stream.read(value) if key & 7 == 2 else value


def _varint(stream: IO[bytes]) -> int:
    """0 at the end of the stream."""
    number = shift = 0
    while byte := stream.read(1):
        number |= (byte[0] & 0x7F) << shift
        shift += 7
        if byte[0] < 0x80:
            break
    return number
