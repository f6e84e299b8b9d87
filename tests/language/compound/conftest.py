import copy
import warnings

import numpy as np
import pytest

import fissile as fs


def _same(got, expected):
    if isinstance(expected, tuple | list):
        assert len(got) == len(expected)
        for pair in zip(got, expected):
            _same(*pair)
    elif isinstance(expected, np.ndarray | np.generic):
        assert type(got) in (type(expected), np.int64 if type(expected) is np.longlong else None)
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
        assert repr(got.tolist()) == repr(expected.tolist())
    else:
        assert got == expected


@pytest.fixture
def check():
    """Compares results and arguments with NumPy's, over two calls. Gives the host calls' names."""

    def check(function, *args, on="reference"):
        compiled, ours, theirs = fs.jit(function, on=on), copy.deepcopy(args), copy.deepcopy(args)
        for _ in range(2):
            with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
                _same((compiled(*ours), ours), (function(*theirs), theirs))
        return [name for name, _ in fs.explain(compiled, *ours).host_calls]

    return check
