"""Plays a scenario with plain functions and with jitted ones, and compares all that it observes."""

import collections
import contextlib
import io

import numpy as np

import fissile as fs


def described(value):
    """`value` as nested tuples, with the type of every part."""
    if isinstance(value, np.ndarray | np.generic):
        return type(value), value.dtype, value.tolist()
    if isinstance(value, dict):
        return type(value), [(key, described(item)) for key, item in value.items()]
    if isinstance(value, list | tuple | collections.deque):
        return type(value), list(map(described, value))
    if isinstance(value, BaseException):
        return type(value), described(value.args), described(value.__cause__)
    if hasattr(value, "__dict__"):
        return type(value).__name__, described(vars(value))
    return type(value), value


def _unboxed(value):
    if type(value) is tuple:
        return tuple(map(_unboxed, value))
    return value.item() if isinstance(value, np.generic) else value


def _played(scenario, prepare):
    def jit(function):
        prepared = prepare(function)
        return lambda *args: _unboxed(prepared(*args))

    with contextlib.redirect_stdout(io.StringIO()) as output:
        seen = [described(each) for each in scenario(jit)]
    return seen, output.getvalue()


def plays_as_python(scenario, on="reference"):
    """`scenario(jit)` yields what it observes. Only a returned number may differ, in its class."""
    expected = _played(scenario, lambda function: function)
    assert expected[0], "the scenario observes nothing"
    assert _played(scenario, lambda function: fs.jit(function, on=on)) == expected


def error_of(function, *args):
    """The class of the error that the call raises, or else its result."""
    try:
        return function(*args)
    except fs.Unsupported:
        raise
    except Exception as error:
        return type(error).__name__
