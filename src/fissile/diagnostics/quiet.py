"""Hides the warnings of one thread.

`warnings.catch_warnings` swaps the filters of the whole process. Two threads that trace at once
could leave its "ignore" in place for good, and it makes Python repeat the warnings already given.
"""

import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any


class _AnyMessageOf(int):
    """Takes the place of a filter's pattern, for the thread with this identifier."""

    def match(self, message: str) -> bool:
        return self == threading.get_ident()


@contextmanager
def unwarned(category: type[Warning] = Warning) -> Iterator[None]:
    if getattr(sys.flags, "context_aware_warnings", False):  # each thread has its own filters
        with warnings.catch_warnings(action="ignore", category=category):
            yield
        return
    entry = "ignore", _AnyMessageOf(threading.get_ident()), category, None, 0
    filters: Any = warnings.filters
    try:
        filters.insert(0, entry)
        yield
    finally:
        with suppress(ValueError):  # another thread may have reset them
            filters.remove(entry)
