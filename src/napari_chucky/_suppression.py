"""Hide a dependency's messages during one call, and leave the host's configuration as it was."""

from __future__ import annotations

import logging
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any


@contextmanager
def suppress_warnings(message: str = "", category: type[Warning] = Warning) -> Iterator[None]:
    """Ignore the warnings of `category` whose start matches the pattern `message`.

    `warnings.catch_warnings` restores the whole list of filters, and so undoes, or makes
    permanent, the changes of other threads. This removes only the entry that it added.
    """
    filters: Any = warnings.filters
    # The empty comment keeps the entry from being equal to one of the host's.
    entry = "ignore", re.compile(f"(?#){message}"), category, None, 0
    filters.insert(0, entry)
    try:
        yield
    finally:
        # Another thread's `catch_warnings` may have replaced the list with a copy.
        current_filters: Any = warnings.filters
        for each in [filters] if current_filters is filters else [filters, current_filters]:
            with suppress(ValueError):
                each.remove(entry)


@contextmanager
def suppress_debug_logs(package: str) -> Iterator[None]:
    """Drop this thread's debug records from the existing loggers below `package`."""
    thread_id = threading.get_ident()

    def is_allowed(record: logging.LogRecord) -> bool:
        return record.levelno > logging.DEBUG or threading.get_ident() != thread_id

    names = [name for name in logging.root.manager.loggerDict.copy() if name.startswith(package)]
    loggers = [logging.getLogger(name) for name in names]
    for logger in loggers:
        logger.addFilter(is_allowed)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeFilter(is_allowed)
