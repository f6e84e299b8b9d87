"""Short ways to write array IR by hand."""

from fissile.ir.array import TRUE, UNKNOWN, Fold, Index, Input, Program, build
from fissile.ir.errors import message_site
from fissile.ir.types import I64

OUT_OF_RANGE = message_site(IndexError, "index {} of {}", None)


def argument(rank, dtype=I64):
    return Input(object(), dtype, (UNKNOWN,) * rank)


def program(inputs, *results, effects=()):
    return Program(tuple(inputs), tuple(effects), results)


def over(shape, element):
    """A lambda over the indices of `shape`."""
    indices = build.index_vars(shape)
    return build.function(indices, element(*indices))


def elements(*arrays):
    return over(arrays[0].shape, lambda *indices: [Index(array, indices) for array in arrays])


def on_scalars(dtypes, body):
    params = tuple(build.var(dtype) for dtype in dtypes)
    return build.function(params, body(*params))


def adder(dtype=I64):
    return on_scalars([dtype] * 2, lambda a, b: [build.prim("add", a, b)])


def total(element):
    dtype = element.results[0].dtype
    return Fold(TRUE, (build.const(0, dtype),), (), element, adder(dtype), True).results[0]


def tabulate(shape, element):
    return build.generate(TRUE, tuple(shape), lambda indices: [element(*indices)]).results[0]


def add(a, b):
    return build.prim("add", a, build.const(b) if isinstance(b, int) else b)


def times(a, b):
    return build.prim("multiply", a, build.const(b) if isinstance(b, int) else b)
