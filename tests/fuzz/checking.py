"""Runs a case, and compares every call with NumPy's."""

import contextlib
import dataclasses
import inspect
import re
import signal
from unittest import mock

import numpy as np

import fissile as fs
from fissile.backends.cpu import targets
from fissile.runtime.hosts import CpuContext
from fuzz import plain
from fuzz.cases import arguments
from fuzz.derivatives import compare as compare_derivatives
from support.agreement import assert_same

#: Sizes that only tune the CPU's algorithms, and far smaller ones that must work as well.
SQUEEZED = {
    "schedule.cpu.contraction._RUN_BYTES": 1024,
    "schedule.cpu.folds._MOST_TASKS": 7,
    "schedule.cpu.folds._FEWEST_STEPS": 128,
    "schedule.cpu.folds._LONG": 512,
    "schedule.cpu.folds._WIDEST_BYTES": 2048,
    "schedule.cpu.grain_size._UNIT": 1.0,
    "schedule.cpu.memory._STACK_ROW_BYTES": 256,
    "schedule.cpu.memory._STREAMED_BYTES": 4096,
    "schedule.cpu.scans._BLOCK_BYTES": 4096,
    "schedule.cpu.scatter._SMALLEST_RANGE": 64,
    "schedule.cpu.sorting._LONG": 1024,
    "schedule.cpu.stencils._LINE_BYTES": 1024,
    "schedule.cpu.stencils._ROW_BYTES": 1024,
    "schedule.cpu.transposes._TARGET_BYTES": 512,
}
_SQUEEZED_CACHE = 32 << 10
#: Seconds of processor time. Only a program that the shrinker has made endless takes so long.
_NUMPY_LIMIT = 3
_MISTAKES = (ValueError, IndexError)


class Invalid(Exception):
    """The case is not a program that NumPy runs."""


@contextlib.contextmanager
def _squeezed():
    target = dataclasses.replace(targets.default(), cache_bytes=_SQUEEZED_CACHE)
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.object(targets, "default", lambda: target))
        for name, value in SQUEEZED.items():
            stack.enter_context(mock.patch(f"fissile.{name}", value))
        yield


def _too_slow(*_):
    raise TimeoutError


@contextlib.contextmanager
def time_limit():
    signal.signal(signal.SIGVTALRM, _too_slow)
    signal.setitimer(signal.ITIMER_VIRTUAL, _NUMPY_LIMIT)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def _expected(f, args):
    """What `f` gives and leaves in its arguments; or the exception that it raises."""
    try:
        with time_limit(), np.errstate(all="ignore"):
            return f(plain, *args), args
    except (plain.Inexact, KeyError, *_MISTAKES) as error:
        return error
    except Exception as error:
        raise Invalid(repr(error)) from error


def _same(got, expected, path):
    """Python's own integers count as NumPy's."""
    for name, ours, theirs in zip(("result", "argument"), got, expected):
        ours, theirs = ([np.asarray(x)[()] for x in each] for each in (ours, theirs))
        assert_same(ours, theirs, path=f"{path} {name}")


def _outcomes(compiled, context, recipes, call, caught):
    """A CPU runs each call on one thread, and on all."""
    for threads in (1, 1 << 10) if isinstance(context, CpuContext) else (None,):
        if threads:
            context._control._set("threads", threads)
        args = arguments(recipes, call)
        try:
            yield compiled(fs, *args), args
        except caught as error:
            yield error


def compare(f, on, recipes, calls, squeezed=False, fast_math=False, repeatable=True):
    """Gives the number of calls whose results were compared with NumPy's."""
    compared = 0
    with contextlib.ExitStack() as stack:
        if squeezed:
            stack.enter_context(_squeezed())
        context = stack.enter_context(fs.Context(on)) if on == "cpu" else on
        compiled = fs.jit(f, on=context, static=0, fast_math=fast_math)
        for call in calls:
            expected = _expected(f, arguments(recipes, call))
            # A mistake may go unreported if no result depends on it, and a later one be met.
            caught = KeyError if isinstance(expected, KeyError) else (*_MISTAKES, OverflowError)
            caught = caught if isinstance(expected, Exception) else ()
            outcomes = list(_outcomes(compiled, context, recipes, call, caught))
            for got in outcomes:
                if isinstance(expected, tuple):
                    _same(got, expected, f"call {call}")
                elif isinstance(expected, KeyError):
                    assert isinstance(got, KeyError), f"call {call} raised nothing"
                    assert int(got.args[0]) == int(expected.args[0]), f"call {call}"
                elif isinstance(expected, plain.Inexact) and repeatable and type(got) is tuple:
                    _same(got, outcomes[0], f"call {call} on several threads")
            compared += isinstance(expected, tuple | KeyError)
    return compared


def is_repeatable(source):
    return not re.search(r"permute\(xp.add", source)


def check(f, on, recipes, calls, derivatives=False, **options):
    """For the tests that the shrinker prints."""
    if derivatives:
        assert compare_derivatives(f, on, recipes, calls)
        return
    compare(f, on, recipes, calls, repeatable=is_repeatable(inspect.getsource(f)), **options)
