"""Data with known overlaps, for the tests of the archive and of the report."""

import os

import numpy as np

MIB = 1 << 20


def noise(size, seed=0):
    return np.random.default_rng(seed).bytes(size)


def shuffled(data, piece=32 << 10):
    """The same bytes, in pieces too small to hold a coarse chunk."""
    pieces = [data[at : at + piece] for at in range(0, len(data), piece)]
    return b"".join(pieces[i] for i in np.random.default_rng(0).permutation(len(pieces)))


def write(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


def tree(root):
    """Everything that a pull restores below `root`."""

    def described(path):
        if path.is_symlink():
            return os.readlink(path)  # noqa: PTH115
        status = path.stat()
        return status.st_mode, status.st_mtime_ns, path.is_file() and path.read_bytes()

    return {path.relative_to(root).as_posix(): described(path) for path in root.rglob("*")}
