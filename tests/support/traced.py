"""Traces a function, checks its IR, and interprets it: the language without the compiler."""

import numpy as np

import fissile as fs
from fissile.backends import reference
from fissile.ir.array.check import check
from fissile.ir.guards import Fetch
from fissile.language.pytrees import flatten
from fissile.language.tracing import Call, Effects, close, trace


def _spelling(args):
    return Call(tuple([f"arg{at}" for at in range(len(args))]), (False,) * len(args))


def traced(function, *args):
    found, _ = trace(function, _spelling(args), args, may_share=False)
    check(found.program, "tracing")
    return found


def compiled(function, *args):
    """`function`, traced once for arguments like `args`."""
    found, values = trace(function, _spelling(args), args, may_share=False)
    check(found.program, "tracing")
    if found.structure is None or found.effects != Effects():
        return fs.jit(function, on="reference")
    places = [guard.number for guard in found.guards if guard.fetch == Fetch.ARGUMENT]

    def run(*now):
        for place, value in zip(places, now, strict=True):
            values[place] = value
        return found.structure.build(reference.run(found.program, found.inputs(values)))

    return run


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
