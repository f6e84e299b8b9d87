"""Calls a script's function three times, plain and jitted, and compares all that can be seen."""

import collections
import contextlib
import io
import itertools
import logging
import sys
import textwrap
import warnings
from typing import NamedTuple

import numpy as np

import fissile as fs
from fuzz.checking import Invalid, time_limit
from fuzz.scripts.programs import Script

CALLS = 3
_GLOBALS = ("STEP", "WEIGHTS", "HISTORY", "BUFFER")
#: Only a script that the shrinker has broken raises one of these.
_BROKEN = (NameError, TypeError, AttributeError, KeyError, OverflowError, TimeoutError)


class Interpreted(fs.Unsupported):
    """The script's own code has run as Python's, which counts as a refusal."""


class Observed(NamedTuple):
    error: object
    output: str
    #: The arguments and the globals, and then the result.
    state: list
    result: object
    #: The pairs of arrays in those that share memory.
    sharing: list


class _Picture:
    """Objects as plain data, in which a second name for an object is the number of the first."""

    def __init__(self):
        self._numbers, self.arrays = {}, []

    def of(self, value, is_result=False):
        """A result may have NumPy's numbers for Python's, and a new array for a new list."""
        if isinstance(value, np.generic | int | float | str | None):
            number = value.item() if isinstance(value, np.generic) else value
            return number if is_result else (type(value).__name__, number)
        if isinstance(value, tuple):
            return tuple([self.of(item, is_result) for item in value])
        if id(value) in self._numbers:
            return f"object {self._numbers[id(value)][0]}"
        if not is_result:
            self._numbers[id(value)] = len(self._numbers), value
        if isinstance(value, np.ndarray):
            self.arrays.append(value)
            return value.tolist() if is_result else (str(value.dtype), value.tolist())
        if isinstance(value, list | collections.deque):
            if is_result:
                self.arrays.append(value)  # it keeps the place of an array that may stand for it
                count = len(self.arrays)
                found = [self.of(item, True) for item in value]
                del self.arrays[count:]
                return found
            return [self.of(item) for item in value]
        parts = value if isinstance(value, dict) else vars(value)
        return type(value).__name__, [(k, self.of(v, is_result)) for k, v in parts.items()]

    def sharing(self):
        pairs = itertools.combinations(enumerate(self.arrays), 2)
        return [(i, j) for (i, a), (j, b) in pairs if a is b or _overlap(a, b)]


def _overlap(a, b):
    return isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and np.shares_memory(a, b)


def _observed(module, args, error=None, output="", result=None):
    picture = _Picture()
    roots = [*args, *[module[name] for name in _GLOBALS], module["Settings"].scale]
    state = [picture.of(root) for root in roots]
    return Observed(error, output, state, picture.of(result, True), picture.sharing())


@contextlib.contextmanager
def _captured(log):
    """Prints, log records and warnings, in their order."""
    text = io.StringIO()
    log.handlers, log.propagate = [logging.StreamHandler(text)], False
    with contextlib.redirect_stdout(text), warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        warnings.filterwarnings("always", "careful")
        warnings.showwarning = lambda message, *_: print("warning:", message)
        yield text


def _call(function, module, args):
    error = result = None
    with _captured(module["LOG"]) as text:
        try:
            result = function(*args)
        except module["Problem"] as problem:
            error = "Problem", _Picture().of(problem.args)
        except (ValueError, IndexError, ZeroDivisionError) as mistake:
            error = type(mistake).__name__
        except fs.Unsupported as refusal:
            refusal.has_printed = bool(text.getvalue())
            raise
    return _observed(module, args, error, text.getvalue(), result)


def _expected(script):
    try:
        with time_limit():
            module = script.module()
            args, found = module["arguments"](), []
            for call in range(CALLS):
                found.append(_call(module["f"], module, args))
                args = module["between"](call, *args)
    except (*_BROKEN, SyntaxError, ValueError, IndexError) as error:
        raise Invalid(repr(error)) from error
    return found


@contextlib.contextmanager
def _not_interpreting(module):
    """Converted code has the script's file too, but also a free variable of fissile's."""
    file, seen = module["f"].__code__.co_filename, []
    own = {id(code) for code in _codes(module)}

    def on_call(frame, event, argument):
        if frame.f_code.co_filename == file and id(frame.f_code) in own:
            seen.append(frame.f_code.co_name)

    before = sys.gettrace()
    sys.settrace(on_call)
    try:
        yield
    finally:
        sys.settrace(before)
    if seen:
        raise Interpreted(f"the interpreter has run `{seen[0]}`")


def _codes(module):
    members = [m for name in ("Base", "Box") for m in vars(module[name]).values()]
    functions = [getattr(each, "fget", each) for each in (*module.values(), *members)]
    return [each.__code__ for each in functions if hasattr(each, "__code__")]


def _without_arrays(picture):
    if isinstance(picture, tuple) and picture[:1] in (("float64",), ("int64",)):
        return picture[0] if isinstance(picture[1], list) else picture
    if isinstance(picture, tuple | list):
        return [_without_arrays(part) for part in picture]
    return picture


def compare(script, on):
    expected, module = _expected(script), script.module()
    args, jitted = module["arguments"](), fs.jit(module["f"], on=on)
    for call, theirs in enumerate(expected):
        before = _observed(module, args)
        watch = _not_interpreting(module) if call == CALLS - 1 else contextlib.nullcontext()
        try:
            with watch:
                ours = _call(jitted, module, args)
        except Interpreted:
            raise
        except fs.Unsupported as refusal:
            # One that is found after a host call leaves the state as Python had it there.
            if not (refusal.has_printed or "TICKETS" in script.source):
                assert _observed(module, args) == before, (
                    f"call {call} is refused, and changes state"
                )
            raise
        if theirs.error == "IndexError" and ours.error != theirs.error:
            return  # a bad index that no result needs may go unreported
        if theirs.error:  # arrays may be partly written, so the next calls may differ
            is_same = ours.state == theirs.state
            ours, theirs = (x._replace(state=_without_arrays(x.state)) for x in (ours, theirs))
        for name, got, wanted in zip(Observed._fields, ours, theirs):
            assert got == wanted, f"call {call}, {name}: {_difference(got, wanted)}"
        if theirs.error and not is_same:
            return
        args = module["between"](call, *args)


def _difference(got, wanted):
    if type(got) is type(wanted) in (list, tuple) and len(got) == len(wanted):
        at = next(at for at, pair in enumerate(zip(got, wanted)) if pair[0] != pair[1])
        return f"[{at}] {_difference(got[at], wanted[at])}"
    return f"{got!r:.200}, where Python has {wanted!r:.200}"


def check(on, source):
    """For the tests that the shrinker prints."""
    compare(Script(textwrap.dedent(source)), on)
