"""What the benchmarks share: a row of the table, a new process, and a watch on memory."""

import threading
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context
from typing import NamedTuple

import psutil


class Row(NamedTuple):
    what: str
    figure: str
    goal: str = ""
    met: bool | None = None
    """None where there is no goal."""


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


@contextmanager
def resident_bytes():
    """Yields a list of this process's size: at the start, every 10 ms, and at the end."""
    process, finished = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def watch():
        while not finished.wait(0.01):
            sizes.append(process.memory_info().rss)

    (watcher := threading.Thread(target=watch)).start()
    try:
        yield sizes
    finally:
        finished.set()
        watcher.join()
        sizes.append(process.memory_info().rss)
