"""Work on several threads, in bounded memory."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def threaded(
    work: Callable[[T], R],
    items: Iterable[T],
    threads: int,
    is_light: Callable[[T], bool] = lambda _: False,
) -> closing[Generator[tuple[T, R]]]:
    """Each item with its result, in order. Leaving the `with` waits for the work under way.

    A light item is done on the caller's thread: work that is mostly Python takes twice as long
    when threads pass the GIL around.
    """

    def results() -> Generator[tuple[T, R]]:
        pool = ThreadPoolExecutor(threads, "chucky-offline")
        pending: deque[tuple[T, Callable[[], R]]] = deque()
        try:
            for item in items:
                result = partial(work, item) if is_light(item) else pool.submit(work, item).result
                pending.append((item, result))
                if len(pending) > threads + 1:
                    yield pending[0][0], pending.popleft()[1]()
            while pending:
                yield pending[0][0], pending.popleft()[1]()
        finally:
            pool.shutdown(cancel_futures=True)

    return closing(results())
