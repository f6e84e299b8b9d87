"""Runs plain NumPy code on fissile's arrays, and compares it with the same code on NumPy's."""

import copy
import re
import warnings

import numpy as np
import pytest

import fissile as fs
from support.agreement import assert_same


def reals(*shape, dtype=np.float64, seed=0):
    rng = np.random.default_rng([seed, *shape])
    parts = rng.normal(0, 3, (2, *shape))
    return np.asarray(parts[0] + 1j * parts[1] if np.dtype(dtype).kind == "c" else parts[0], dtype)


def assert_close(got, expected, path="result"):
    """The same structure, types and shapes, and floats that agree but for rounding."""
    if isinstance(expected, tuple | list):
        assert (type(got), len(got)) == (type(expected), len(expected)), path
        for k, pair in enumerate(zip(got, expected)):
            assert_close(*pair, f"{path}[{k}]")
        return
    got, expected = np.asarray(got), np.asarray(expected)
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape), path
    if expected.dtype.kind not in "fc":
        np.testing.assert_array_equal(got, expected, path)
        return
    slack = min(64 * float(np.finfo(expected.dtype).eps), 0.005)
    sizes = abs(expected[abs(expected) < np.finfo(expected.dtype).max])
    np.testing.assert_allclose(got, expected, slack, slack * sizes.max(initial=0), err_msg=path)


def like_numpy(function, *calls, on="reference", compare=assert_close):
    """Jits `function` once, and checks it on each tuple of arguments. Writes to them count too.

    The reference back end also runs it outside `jit`, where extents are constants.
    """
    compiled = fs.jit(function, on=on)
    for args in calls:
        theirs, ours = copy.deepcopy(args), copy.deepcopy(args)
        path = f"f({', '.join(str(getattr(arg, 'shape', arg)) for arg in args)})"
        with np.errstate(all="ignore"):
            expected = function(*theirs)
        compare(compiled(*ours), expected, path=path)
        for pair in zip(ours, theirs):
            np.testing.assert_array_equal(*pair, path)
        if on == "reference":
            compare(fs.run(function(*_lifted(args)), on=on), expected, path=f"eager {path}")


def exactly(function, *args, on="reference"):
    """Under `jit`, `function` gives NumPy's values, signs of zero and kinds of result, and leaves
    its arguments as NumPy does. Or it raises an error of the very same class."""

    def outcome(run):
        given = copy.deepcopy(args)
        try:
            with warnings.catch_warnings(action="ignore"):
                result = run(*given)
        except fs.Unsupported:
            raise
        except Exception as error:
            return type(error).__name__
        parts = result if isinstance(result, tuple) else (result,)
        kinds = [str(isinstance(part, np.ndarray)) for part in parts]
        return [*parts, *kinds, *[x for x in given if isinstance(x, np.ndarray)]]

    assert_same(outcome(fs.jit(function, on=on)), outcome(function), signed_zeros=True)


def refuses(error, words, function, *args, on="reference"):
    """`function(*args)` raises `error` at a line of the test, inside `jit` and outside it."""
    pattern = f"(?s){re.escape(words)}.*\n  at .*test_"
    with pytest.raises(error, match=pattern):
        fs.jit(function, on=on)(*args)
    with pytest.raises(error, match=pattern):
        fs.run(function(*_lifted(args)), on=on)


def _lifted(args):
    return [fs.use(arg) if isinstance(arg, np.ndarray) else arg for arg in args]
