"""Where the work runs: on threads, in processes, or on a Dask cluster."""

from __future__ import annotations

import signal
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from napari_chucky._extras import library
from napari_chucky._writer.budget import usable_cores

K = TypeVar("K")
T = TypeVar("T")

CONNECT_SECONDS = 10
POLL_SECONDS = 0.2


@dataclass(frozen=True)
class Workers:
    submit: Callable[..., Any]
    count: Callable[[], int]
    waiting: Callable[[], None]
    """Called now and then during a wait. It raises to cancel."""
    cluster: bool = False

    def map(
        self, work: Callable[[Any], T], jobs: Iterable[tuple[K, Any]], *, ahead: int = 2
    ) -> Iterator[tuple[K, T]]:
        """Each job's key and result, in order, with at most `ahead` jobs in flight per worker."""
        pending: deque[tuple[K, Any]] = deque()

        def collect(leave: int) -> Iterator[tuple[K, T]]:
            while len(pending) > leave:
                key, future = pending[0]
                while not future.done():
                    self.waiting()
                    with suppress(TimeoutError):
                        future.exception(POLL_SECONDS)
                yield key, future.result()
                pending.popleft()

        try:
            for key, argument in jobs:
                pending.append((key, self.submit(work, argument)))
                yield from collect(ahead * self.count())
            yield from collect(0)
        finally:
            for _, future in pending:
                future.cancel()


@contextmanager
def local_workers(waiting: Callable[[], None], processes: bool) -> Iterator[Workers]:
    cores = usable_cores()
    if not processes:
        with ThreadPoolExecutor(cores, "chucky-convert") as threads:
            yield Workers(threads.submit, lambda: cores, waiting)
        return
    # Unlike multiprocessing, loky does not run the user's script again in each worker.
    pool = library("loky", "convert").ProcessPoolExecutor(
        cores,
        timeout=30,
        initializer=partial(signal.signal, signal.SIGINT, signal.SIG_IGN),
        env={"OMP_NUM_THREADS": "1"},
    )
    try:
        yield Workers(pool.submit, lambda: cores, waiting)
    except BrokenExecutor as error:
        raise RuntimeError(
            "A SPERR worker died, most often for lack of memory. Try smaller chunks."
        ) from error
    finally:
        pool.shutdown(kill_workers=True)


@contextmanager
def cluster_workers(waiting: Callable[[], None], address: str) -> Iterator[Workers]:
    distributed = library("distributed", "cluster")
    try:
        client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ConnectionError(
            f"No Dask scheduler answers at {address} ({error}). Give the address that "
            "`dask scheduler` prints, like tcp://127.0.0.1:8786."
        ) from error
    # Chunks to compress travel in the tasks, on purpose.
    large_tasks = {"distributed.admin.large-graph-warning-threshold": "1TB"}
    with client, library("dask.config", "cluster").set(large_tasks):
        count = max(sum(client.nthreads().values()), 4)
        try:
            yield Workers(partial(client.submit, pure=False), lambda: count, waiting, cluster=True)
        except distributed.KilledWorker as error:
            raise RuntimeError(
                "One task killed every worker that tried it, most often for lack of memory. "
                "Give the workers more, or lower memory_bytes."
            ) from error
        except distributed.client.FutureCancelledError as error:
            raise ConnectionError(
                f"The scheduler at {address} dropped the work ({error.reason}). Run it again."
            ) from error
