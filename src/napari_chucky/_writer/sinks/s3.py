"""A store in a bucket. A shard is one upload, which readers see only once it is closed."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from contextlib import suppress

from napari_chucky._writer.buffers import Bytes
from napari_chucky._writer.sinks.base import LOCK_KEY, already_exists
from napari_chucky._writer.sinks.s3_client import S3Error
from napari_chucky._writer.sinks.s3_lease import Lease, wait_until_idle
from napari_chucky._writer.sinks.s3_path import S3Path

log = logging.getLogger("napari_chucky")


class S3Sink:
    def __init__(self, root: S3Path, overwrite: bool, resume: bool) -> None:
        """Holds the store's lock until it is closed."""
        self.root = root
        self.unfinished: set[str] = set()
        """The keys that may have parts on the server."""
        keys = [key for key, _ in root.files()] if overwrite or resume else []
        for key in keys if overwrite else ():
            if key.endswith(f"/{LOCK_KEY}"):  # a group's recordings go with it
                wait_until_idle(root / key, root)
        self.lease = Lease(root / LOCK_KEY, root, take_over=overwrite or resume)
        try:
            if overwrite:
                self._empty()
            elif not resume and any(key != LOCK_KEY for key, _ in root.files()):
                raise already_exists(root)
            if keys:
                self._abort([f"{root.key}/"])
        except BaseException:
            self.lease.release()
            raise

    def _empty(self) -> None:
        # Metadata first, so that a half-deleted store never reads as a recording full of zeros.
        keys = {key for key, _ in self.root.files()} - {LOCK_KEY}
        documents = {key for key in keys if key.endswith(("zarr.json", ".zarray", ".zgroup"))}
        for some in (documents, keys - documents):
            self._delete(sorted(some))

    def _delete(self, keys: Sequence[str]) -> None:
        self.lease.confirm()
        with self.root.bucket.asking(self.root.key):
            self.root.bucket.patient.delete([(self.root / key).key for key in keys])

    def _abort(self, prefixes: Sequence[str]) -> None:
        try:
            self.lease.confirm(patiently=False)  # never those of a writer that has taken over
            self.root.bucket.abort_uploads(prefixes)
        except S3Error as error:
            log.warning(
                "Unfinished uploads may be left under %s, since %s. Abort them on the server.",
                self.root,
                error.reason,
            )

    def upload(self, key: str, part_bytes: int, parts_at_once: int) -> S3Upload:
        return S3Upload(self, self.root / key, part_bytes, parts_at_once)

    def delete(self, key: str) -> None:
        self._delete([key])

    def put(self, key: str, data: bytes) -> None:
        self.lease.confirm()
        (self.root / key).write_bytes(data)

    def read(self, key: str, start: int = 0, stop: int | None = None) -> bytes:
        bucket, key = self.root.bucket, (self.root / key).key
        with bucket.asking(key):
            if stop is None:
                return bytes(bucket.patient.get(key, options={"range": {"offset": start}}).bytes())
            return bytes(bucket.patient.get_range(key, start=start, end=stop))

    def settle(self, threads: object = None) -> None:
        """What the server has answered for is durable."""

    def check(self) -> None:
        self.lease.check()

    def close(self) -> None:
        try:
            # Key by key, since MinIO lists no uploads by folder.
            with suppress(FileNotFoundError):
                if self.unfinished:
                    self._abort(sorted(self.unfinished))
        finally:
            self.lease.release()


class S3Upload:
    """A single put if it stays under one part."""

    def __init__(self, sink: S3Sink, path: S3Path, part_bytes: int, parts_at_once: int) -> None:
        import obstore

        self._sink, self._path, self._part_bytes, self._size = sink, path, part_bytes, 0
        self._file = obstore.open_writer(
            path.bucket.patient, path.key, buffer_size=part_bytes, max_concurrency=parts_at_once
        )

    def write(self, data: Bytes | bytes) -> None:
        if self._size + len(data) >= self._part_bytes:
            self._sink.unfinished.add(self._path.key)
        self._size += len(data)
        view = memoryview(data)  # type: ignore[arg-type, unused-ignore]
        with self._path.bucket.asking(self._path.key):
            # obstore waits for room only between writes, and keeps what it is given uncopied.
            for at in range(0, len(view), self._part_bytes):
                self._file.write(bytes(view[at : at + self._part_bytes]))

    def close(self, ending: bytes) -> None:
        self.write(ending)
        self._sink.lease.confirm()
        path = self._path
        try:
            with path.bucket.asking(path.key):
                self._file.close()
        except FileNotFoundError:
            # If the answer to the last request was lost, its repeat finds no upload.
            if not self._arrived(ending):
                raise S3Error(
                    str(path), "the server dropped an upload", "Check its lifecycle rules."
                ) from None
        finally:
            del self._file
        self._sink.unfinished.discard(path.key)

    def _arrived(self, ending: bytes) -> bool:
        path, start = self._path, self._size - len(ending)
        if not path.is_file() or path.head()["size"] != self._size:
            return False
        with path.bucket.asking(path.key):
            return (
                bytes(path.bucket.patient.get_range(path.key, start=start, end=self._size))
                == ending
            )
