"""Traces a function, checks its IR, and interprets it: the language without the compiler."""

import numpy as np

from fissile.backends import reference
from fissile.ir.array.check import check
from fissile.language.pytrees import flatten
from fissile.language.trace.tracing import Leaf, close, trace


def traced(function, *args):
    weak = [type(arg) in (bool, int, float, complex) for arg in args]
    leaves = [Leaf(np.asarray(a).dtype, np.ndim(a), w) for a, w in zip(args, weak, strict=True)]
    found = trace(function, leaves)
    check(found.program, "tracing")
    return found


def compiled(function, *args):
    """`function`, traced once for arguments like `args`."""
    found = traced(function, *args)
    return lambda *now: found.structure.build(reference.run(found.program, [*now, *found.hidden]))


def call(function, *args):
    return compiled(function, *args)(*args)


def value(nest):
    found = close(nest)
    check(found.program, "tracing")
    return found.structure.build(reference.run(found.program, found.hidden))


def same(got, expected):
    np.testing.assert_array_equal(got, expected, strict=True)


def agrees_with_python(function, calls):
    """Traces `function` once, and compares its values with those of the plain function."""
    run = compiled(function, *calls[0])
    for args in calls:
        got, expected = flatten(run(*args)), flatten(function(*args))
        assert got[1] == expected[1], args
        for position, pair in enumerate(zip(got[0], expected[0], strict=True)):
            assert np.shape(pair[0]) == np.shape(pair[1]), (args, position)
            np.testing.assert_array_equal(*pair, f"result {position} of {args}")
