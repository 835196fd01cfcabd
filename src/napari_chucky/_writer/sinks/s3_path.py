"""`S3Path`: a place in a bucket, with as much of `pathlib.Path` as reading a store needs."""

from __future__ import annotations

import copy
import io
import os
import re
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any

from napari_chucky._writer.sinks.s3_client import Bucket, checked_endpoint

if TYPE_CHECKING:
    from obstore import ObjectMeta

# With one slash too, which is what `pathlib.Path` makes of such a URL.
S3_SCHEME = re.compile(r"\s*s3:[/\\]+", re.IGNORECASE)


class S3Path:
    """`s3://bucket/key`, on the server at `endpoint`. Give it wherever a path goes.

    Without `endpoint` it means the same as the plain text: the server is that of
    `AWS_ENDPOINT_URL` or the AWS profile, and otherwise AWS.
    """

    def __init__(self, url: str, endpoint: str | None = None) -> None:
        scheme = S3_SCHEME.match(url)
        bucket, *parts = re.split(r"[/\\]+", url[scheme.end() :].strip()) if scheme else [""]
        parts = list(filter(None, parts))
        # No message repeats the URL, since it may hold a secret.
        if re.search("[:@]", bucket) or "?" in url:
            raise ValueError(
                "An S3 path is s3://bucket/key, with no credentials, server or query. Give those "
                "in AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL."
            )
        if not parts or not re.fullmatch(r"[A-Za-z0-9][\w.-]{1,254}", bucket, re.ASCII):
            raise ValueError("An S3 path needs a bucket and a key, like s3://lab/run.ome.zarr.")
        if {".", ".."} & set(parts) or not "".join(parts).isprintable():
            raise ValueError("An S3 key cannot hold '.', '..' or control characters. Rename it.")
        self.endpoint = None if endpoint is None else checked_endpoint(endpoint)
        self.bucket, self.key = Bucket(bucket, self.endpoint), "/".join(parts)

    def __str__(self) -> str:
        return f"s3://{self.bucket.name}/{self.key}"

    def __repr__(self) -> str:
        return f"S3Path({str(self)!r}, endpoint={self.endpoint!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, S3Path) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds no connection, and so no credentials."""
        return S3Path, (str(self), self.endpoint)

    def __copy__(self) -> S3Path:
        twin = object.__new__(S3Path)
        vars(twin).update(vars(self))
        return twin

    def _at(self, key: str) -> S3Path:
        other = copy.copy(self)
        other.key = key.strip("/")
        return other

    def __truediv__(self, name: str) -> S3Path:
        return self._at(f"{self.key}/{name}")

    @property
    def parent(self) -> S3Path:
        return self._at(self.key.rpartition("/")[0])

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2]

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.key).suffix

    def with_name(self, name: str) -> S3Path:
        return self.parent / name

    def head(self) -> ObjectMeta:
        with self.bucket.asking(self.key):
            return self.bucket.brisk.head(self.key)

    def is_file(self) -> bool:
        try:
            return bool(self.head())
        except FileNotFoundError:
            return False

    def is_dir(self) -> bool:
        return next(self.files(), None) is not None

    def exists(self) -> bool:
        return self.is_dir() or self.is_file()

    def iterdir(self) -> list[S3Path]:
        with self.bucket.asking(self.key):
            found = self.bucket.brisk.list_with_delimiter(self.key)
        keys = {*found["common_prefixes"], *(meta["path"] for meta in found["objects"])}
        return [self._at(key) for key in sorted(keys - {self.key})]

    def files(self) -> Iterator[tuple[str, int]]:
        """The key below this one, and the size, of each object at any depth."""
        with self.bucket.asking(self.key):
            for page in self.bucket.brisk.list(self.key):
                for meta in page:
                    if below := meta["path"][len(self.key) + 1 :]:
                        yield below, meta["size"]

    def read_bytes(self, most_bytes: int | None = None) -> bytes:
        """Of a larger object, one byte more than `most_bytes`."""
        data = bytearray()
        with self.bucket.asking(self.key):
            for some in self.bucket.brisk.get(self.key).stream(1 << 20):
                data += some
                if most_bytes is not None and len(data) > most_bytes:
                    return bytes(data[: most_bytes + 1])
        return bytes(data)

    def write_bytes(self, data: bytes) -> None:
        with self.bucket.asking(self.key):
            self.bucket.patient.put(self.key, data, use_multipart=False)

    def unlink(self) -> None:
        with self.bucket.asking(self.key):
            self.bucket.patient.delete(self.key)


class ObjectReader(io.RawIOBase):
    """One version of an object. Each read is a request."""

    def __init__(self, path: S3Path) -> None:
        self._path, self._meta, self._at = path, path.head(), 0

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self._meta["size"])[whence]
        return self._at

    def read(self, size: int = -1) -> bytes:
        end, bucket, key = self._meta["size"], self._path.bucket, self._path.key
        span = self._at, end if size < 0 else min(self._at + size, end)
        if span[0] >= span[1]:
            return b""
        with bucket.asking(key):
            found = bucket.brisk.get(key, options={"range": span, "if_match": self._meta["e_tag"]})
            self._at = span[1]
            return bytes(found.bytes())
