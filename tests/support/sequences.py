"""Compares a jitted function with the plain one, where a list may come back as an array."""

import collections
import copy

import numpy as np
import pytest

import fissile as fs

_SEQUENCES = (list, tuple, collections.deque, np.ndarray)


def plain(value):
    """`value` as nested lists of Python's numbers."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return list(map(plain, value)) if isinstance(value, _SEQUENCES) else value


def agrees(function, calls, on="reference"):
    """For each of `calls`: the same result or class of error, and the same arguments afterwards."""
    jitted = fs.jit(function, on=on)
    for args in calls:
        theirs, ours = copy.deepcopy(args), copy.deepcopy(args)
        try:
            expected = function(*theirs)
        except (IndexError, ValueError, TypeError, StopIteration, ZeroDivisionError) as error:
            with pytest.raises(type(error)):
                jitted(*ours)
        else:
            assert plain(jitted(*ours)) == plain(expected), args
            assert plain(ours) == plain(theirs), args
