"""Watches, or fails, the calls that native host steps make of a GPU's driver."""

import ctypes
import itertools
from contextlib import contextmanager

#: No function takes more than eleven words, and a C function ignores those that it does not take.
_FUNCTION = ctypes.PYFUNCTYPE(ctypes.c_int32, *[ctypes.c_int64] * 11)
_QUERIES = ("cuEventQuery", "clGetEventInfo")
#: They are also called with an exception set, when no Python code may run.
_LAST = ("cuCtxPopCurrent", "clFlush")


@contextmanager
def watched(context, failure=lambda name: 0):
    """Gives the list of the functions called. If `failure` gives a code, one fails with it."""
    table, calls = context.driver.queue.runtime.driver, []
    real = {name: getattr(table, name) for name, _ in table._fields_ if name not in _LAST}

    def wrapper(name):
        def call(*words):
            calls.append(name)
            return int(failure(name)) or _FUNCTION(real[name])(*words)

        return _FUNCTION(call)

    wrappers = {name: wrapper(name) for name in real}
    try:
        for name, each in wrappers.items():
            setattr(table, name, ctypes.cast(each, ctypes.c_void_p).value)
        yield calls
    finally:
        for name, address in real.items():
            setattr(table, name, address)


def waits(calls):
    return sum(name in _QUERIES for name, _ in itertools.groupby(calls))
