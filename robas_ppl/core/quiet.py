"""Silence a library's warnings in one thread, and leave the user's filters as they were.

`warnings.catch_warnings` saves the process's filters and puts them back. When two threads overlap,
the later one saves the earlier one's "ignore", and restores it for good. So each block here adds
one filter of its own, which matches in no other thread, and removes only that filter.
"""

import re
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import cast


class _ThreadPattern(threading.local):
    """A filter's pattern for messages. It matches none, but in a thread that sets `match`."""

    match: Callable[[str], object] = re.compile("(?!)").match


@contextmanager
def ignoring(category: type[Warning] = Warning) -> Iterator[None]:
    """Drop the warnings of this category that the calling thread raises within the block."""
    pattern = _ThreadPattern()
    pattern.match = re.compile("").match
    entry, filters = ("ignore", pattern, category, None, 0), cast(list[object], warnings.filters)
    filters.insert(0, entry)
    try:
        yield
    finally:
        del pattern.match  # a copy of the filters may outlive the block
        with suppress(ValueError):  # the user has reset the filters meanwhile
            filters.remove(entry)
