"""Seeded inputs for the conformance suite, and the comparison of results with NumPy's."""

import dataclasses

import numpy as np

import fissile as fs

INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
FLOATS = [np.dtype(np.float32), np.dtype(np.float64)]
DTYPES = [np.dtype(np.bool_), *INTEGERS, *FLOATS]

#: Every tail of the widest vector, both sides of unrolled blocks, and enough for all threads.
LENGTHS = [*range(67), 127, 128, 129, 255, 256, 257, 1023, 1025, 4099, 65_537, 300_007]


def sample(shape, dtype=np.float64, seed=0):
    """Small whole numbers, on which sums and products are exact in any order."""
    dtype = np.dtype(dtype)
    low, high = {"b": (0, 2), "u": (0, 10)}.get(dtype.kind, (-9, 10))
    return np.asarray(np.random.default_rng(seed).integers(low, high, shape)).astype(dtype)


def extremes(dtype):
    """The values of `dtype` at which arithmetic tends to go wrong."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "f":
        info = np.finfo(dtype)
        sizes = [0, info.smallest_subnormal, info.tiny, 0.1, 0.5, 1, 1.5, 2.5, 3, 7, 1e10, info.max]
        return np.array([*sizes, *[-float(size) for size in sizes], np.inf, -np.inf, np.nan], dtype)
    info = np.iinfo(dtype)
    values = [0, 1, 2, 3, 7, info.bits - 1, info.bits, 100, info.max // 2 + 1, info.max]
    return np.array(values + [-1, -2, -7, info.min + 1, info.min] * (dtype.kind == "i"), dtype)


def pairs(left, right):
    """Two vectors that hold every pair of an item of `left` and one of `right`."""
    return np.repeat(left, len(right)), np.tile(right, len(left))


def assert_same(got, expected, *, ulps=0, signed_zeros=False, path="result"):
    """`got` has the structure, types, shapes and values of `expected`."""
    options = {"ulps": ulps, "signed_zeros": signed_zeros}
    if dataclasses.is_dataclass(expected):
        assert type(got) is type(expected), path
        assert_same(vars(got), vars(expected), path=path, **options)
    elif isinstance(expected, dict | tuple | list):
        assert (type(got), len(got)) == (type(expected), len(expected)), path
        for key in expected if isinstance(expected, dict) else range(len(expected)):
            assert_same(got[key], expected[key], path=f"{path}[{key!r}]", **options)
    elif expected is None or isinstance(expected, str):
        assert got == expected, path
    else:
        is_view = type(got) is type(expected) is np.ndarray  # as `x[..., 0]` is, with no axes
        expected = np.asarray(expected)
        assert is_view or isinstance(got, np.ndarray if expected.ndim else np.generic), path
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape), path
        if ulps and expected.dtype.kind == "f":
            with np.errstate(all="ignore"):
                close = np.abs(got - expected) <= ulps * np.spacing(np.abs(expected))
            np.testing.assert_array_equal(np.where(close, expected, got), expected, path)
        else:
            np.testing.assert_array_equal(got, expected, path)
        if signed_zeros and expected.dtype.kind == "f":
            zeros = (expected == 0) & (got == 0)
            assert not (zeros & (np.signbit(got) != np.signbit(expected))).any(), path


def agrees(on, function, calls, *, expected=None, **options):
    """Compiles `function(fs, *args)` once, and compares it with NumPy for each `args` in `calls`.

    NumPy's result is `expected(*args)`, or else `function(np, *args)`.
    """
    compiled = fs.jit(lambda *args: function(fs, *args), on=on)
    for args in calls:
        with np.errstate(all="ignore"):
            wanted = expected(*args) if expected else function(np, *args)
        described = ", ".join(str(getattr(arg, "shape", None) or arg) for arg in args)
        assert_same(compiled(*args), wanted, path=f"f({described})", **options)
