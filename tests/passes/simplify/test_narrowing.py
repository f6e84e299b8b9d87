"""Integer arithmetic runs in the narrowest type that keeps the bits of its result."""

import itertools

import numpy as np
import pytest

import fissile as fs
from fissile.backends import reference
from fissile.ir.array import Affine, Input, Prim, Program, build
from fissile.ir.array.build import prim
from fissile.ir.array.walk import nodes_of
from fissile.passes.simplify.narrowing import narrow_integers
from support.agreement import assert_same

PAIRS = np.array(list(itertools.product(range(256), repeat=2))).T


def program_of(expression, given, wide, result):
    """`expression` of two items of the type `given`, computed in `wide`."""
    given, wide, result = map(np.dtype, (given, wide, result))
    first = Input(object(), given, (build.const(PAIRS.shape[1]),))
    inputs = first, first.replace(source=object())

    def op(name, *args):
        return prim(name, *[build.const(x, wide) if isinstance(x, int) else x for x in args])

    def element(at):
        return [
            build.cast(
                expression(op, *[build.cast(build.index(x, at), wide) for x in inputs]), result
            )
        ]

    return Program(inputs, (), build.generate(build.anchor(), first.shape, element).results)


def widest(program):
    """The bytes of its widest arithmetic."""
    return max(n.dtype.itemsize for n in nodes_of(program) if isinstance(n, Prim | Affine))


#: With the bytes that each needs for unsigned operands, and for signed ones; None for all.
CASES = {
    "weighted": (lambda op, a, b: op("right_shift", op("add", op("multiply", a, 77), b), 8), 2, 2),
    "mean": (lambda op, a, b: op("floor_divide", op("add", op("add", a, b), a), 3), 2, None),
    "saturated": (lambda op, a, b: op("minimum", op("add", a, b), 255), 2, None),
    "negative at times": (lambda op, a, b: op("maximum", op("subtract", a, b), 0), None, None),
    "high bits": (lambda op, a, b: op("right_shift", op("multiply", a, b), 12), 2, 4),
    "masked": (
        lambda op, a, b: op("minimum", op("bitwise_and", a, 15), op("bitwise_and", b, 7)),
        1,
        1,
    ),
    "too large": (
        lambda op, a, b: op("remainder", op("left_shift", op("multiply", a, b), 1), 7),
        4,
        None,
    ),
}


@pytest.mark.parametrize("wide", ["i4", "i8"])
@pytest.mark.parametrize("given", ["u1", "i1"])
@pytest.mark.parametrize("name", CASES)
def test_every_pair_of_bytes_keeps_its_result(name, given, wide):
    expression, *sizes = CASES[name]
    program, args = program_of(expression, given, wide, "u1"), list(PAIRS.astype(given))
    narrowed = narrow_integers(program)
    assert widest(narrowed) == (sizes[given == "i1"] or np.dtype(wide).itemsize)
    np.testing.assert_array_equal(reference.run(narrowed, args), reference.run(program, args))


def test_narrow_division_and_saturation_agree_with_numpy(on):
    def blend(a, b):
        total = a.astype(np.int64) + b
        return (total // 3).astype(np.uint8), np.minimum(total, 255).astype(np.uint8)

    a, b = PAIRS[:, ::97].astype(np.uint8)
    assert_same(fs.jit(blend, on=on)(a, b), blend(a, b))
