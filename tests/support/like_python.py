"""Compares a jitted function with the plain one: by value, by kind of number, and by error."""

import copy
import math

import numpy as np

import fissile as fs

_KINDS = {"b": "b", "i": "i", "u": "i", "f": "f", "c": "c"}


def outcome(function, args):
    """The result or the error of a call, and what it leaves in the arguments."""
    args = copy.deepcopy(args)
    try:
        with np.errstate(all="ignore"):
            return function(*args), args
    except fs.Unsupported:
        raise
    except (ArithmeticError, ValueError, TypeError, IndexError, AttributeError, NameError) as error:
        return error, None


def _is_huge(value):
    if isinstance(value, tuple | list):
        return any(map(_is_huge, value))
    return type(value) is int and not -(2**63) <= value < 2**63


def _is_same(got, expected, ulps, may_widen):
    if isinstance(expected, tuple | list):
        pairs = zip(got, expected, strict=True)
        return all(_is_same(a, b, ulps, may_widen) for a, b in pairs)
    if expected is None:
        return got is None
    if isinstance(expected, np.ndarray | np.generic):
        is_alike = (got.dtype, got.shape) == (expected.dtype, expected.shape)
        return is_alike and np.array_equal(got, expected, equal_nan=True)
    got = got.item() if isinstance(got, np.generic) else got
    if type(got) is not type(expected):
        return may_widen and got == expected
    if isinstance(expected, complex):
        return got == expected or not abs(got - expected) > 1e-12 * abs(expected)
    if not isinstance(expected, float) or (
        ulps and abs(got - expected) <= ulps * math.ulp(expected)
    ):
        return got == expected or isinstance(expected, float)
    return repr(got) == repr(expected)


def behaves(function, calls, on="reference", *, ulps=0, may_widen=False, may_overflow=False):
    """Each call gives what plain Python gives.

    A result that is no `int64` may be an `OverflowError` instead; with `may_overflow`, any may.
    """
    compiled = fs.jit(function, on=on)
    for args in calls:
        (expected, theirs), (got, ours) = outcome(function, args), outcome(compiled, args)
        note = f"{args}: {got!r}, not {expected!r}"
        if isinstance(got, OverflowError) and "more than 64 bits" in str(got):
            assert may_overflow or _is_huge(expected), note
        elif isinstance(expected, Exception):
            assert type(got) is type(expected), note
            if isinstance(expected, ArithmeticError | ValueError):
                assert str(got).partition("\n  at ")[0] == str(expected), note
        else:
            assert not isinstance(got, Exception), note
            assert _is_same(got, expected, ulps, may_widen), note
            arrays = [(a, b) for a, b in zip(ours, theirs) if isinstance(b, np.ndarray)]
            assert all(np.array_equal(a, b, equal_nan=True) for a, b in arrays), note
