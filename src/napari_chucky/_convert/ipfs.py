"""Publish with the user's own Kubo, and look at the blocks that it made."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from napari_chucky._convert.car import read_car
from napari_chucky._writer.sinks.claim import local_path

DEFAULT_BLOCK_BYTES = 1 << 18
LARGEST_BLOCK_BYTES = 1 << 20
NOTICE = (
    "What is added to IPFS may become public: while your node is online anyone can fetch it, "
    "hidden files included, and their copies cannot be taken back."
)


@dataclass(frozen=True)
class Block:
    cid: str
    path: str
    """Of the file or folder that it belongs to, below the root."""
    size: int
    kind: str
    """`data`, `file` for the list of a file that takes several blocks, or `folder`."""
    depth: int


def add(path: str | os.PathLike[str], *, offline: bool = False, only_hash: bool = False) -> str:
    """Return the CID. A file of up to 1 MiB becomes one block."""
    root = local_path(path)
    if not root.exists():
        raise FileNotFoundError(f"{root} does not exist. Check the path.")
    flags = ["--recursive", "--hidden", "--quieter", "--cid-version=1", "--raw-leaves"]
    flags += [f"--chunker=size-{LARGEST_BLOCK_BYTES}", *["--only-hash"] * only_hash]
    with _kubo(["add", *flags, "--", str(root.resolve())], offline) as output:
        printed = output.read().decode()
    return printed.strip()


def blocks(cid: str, *, offline: bool = False) -> list[Block]:
    """Depth first. A block that several files share is listed for each."""
    name = cid.strip().removeprefix("ipfs://").removeprefix("/ipfs/")
    if not re.match(r"[0-9A-Za-z]{40,}(/|$)", name):
        hint = "Add it first, and give" if Path(cid).exists() else "Give"
        raise ValueError(f"{cid!r} is not a CID. {hint} the one that `ipfs add` printed.")
    with _kubo(["dag", "export", "--", name], offline) as output:
        nodes = read_car(output)
    found, waiting = [], [(next(iter(nodes)), "", 0)]
    while waiting:
        key, path, depth = waiting.pop()
        node = nodes[key]
        found.append(Block(key, path, node.size, node.kind, depth))
        for link, child in reversed(node.links):
            waiting.append((child, f"{path}/{link}".strip("/"), depth + 1))
    return found


@contextmanager
def _kubo(arguments: list[str], offline: bool) -> Iterator[IO[bytes]]:
    program = shutil.which("ipfs")
    if program is None:
        raise FileNotFoundError(
            "The ipfs program was not found. Install Kubo, for example with "
            "`conda install -c conda-forge kubo`, and run `ipfs init` once."
        )
    command = [program, *["--offline"] * offline, *arguments]
    with tempfile.TemporaryFile() as errors:
        with subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=errors
        ) as kubo:
            assert kubo.stdout is not None
            try:
                yield kubo.stdout
            except BaseException:
                kubo.terminate()
                raise
        if kubo.returncode:
            errors.seek(0)
            said = errors.read().decode(errors="replace").split("Error: ")[-1]
            raise RuntimeError(f"ipfs {arguments[0]} failed: {' '.join(said.split())[-600:]}")
