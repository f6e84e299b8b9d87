"""Programs that cut, join and reshape arrays on the device that holds them."""

from functools import cache

from fissile.ir.array import TRUE, UNKNOWN, Index, Input, Program, Reshape, build
from fissile.ir.array.build import prim, replaced
from fissile.ir.array.node import Node, Nodes
from fissile.ir.types import DType
from fissile.passes.fission.outlining import slot

#: The most runs that one program joins: a piece, and a halo on each side.
MOST_RUNS = 3


@cache
def joined(dtype: DType, rank: int, axis: int, runs: int) -> Program:
    """Takes an array, a start and a count for each run of items along `axis`."""
    given = [(slot(dtype, (UNKNOWN,) * rank), slot(), slot()) for _ in range(runs)]

    def item(rest: list[tuple[Input, Input, Input]], at: Nodes, pins: Nodes) -> Nodes:
        (array, start, count), position = rest[0], at[axis]

        def own(*tokens: Node) -> Nodes:
            return (
                Index(array, replaced(at, axis, build.after(tokens, prim("add", position, start)))),
            )

        if len(rest) == 1:
            return own(*pins)
        later = replaced(at, axis, prim("subtract", position, count))
        test = build.after(pins, prim("less", position, count))
        return build.branch(test, own, lambda token: item(rest[1:], later, (token,)))

    total: Node = build.ZERO
    for _, _, count in given:
        total = prim("add", total, count)
    shape = replaced(given[0][0].shape, axis, total)
    made = build.generate(TRUE, shape, lambda at: item(given, at, ()))
    return Program(tuple([each for run in given for each in run]), (), made.results)


@cache
def reshaped(dtype: DType, rank: int, new_rank: int) -> Program:
    """Takes an array, and each new extent."""
    array, extents = slot(dtype, (UNKNOWN,) * rank), tuple([slot() for _ in range(new_rank)])
    return Program((array, *extents), (), (Reshape(TRUE, array, extents),))
