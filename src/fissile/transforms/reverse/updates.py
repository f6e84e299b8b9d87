"""Which arrays of a loop are updated in a few places, and which are as good as made anew."""

from fissile.ir.array import Cond, For, Permute, Result, While
from fissile.ir.array.node import Node
from fissile.transforms.shapes import covers


def is_partial(op: Permute) -> bool:
    """Whether `op` may well leave most of its arrays as they are."""
    extents, shape = op.element.extents, op.defaults[0].shape
    return len(extents) != len(shape) or not all(map(covers, extents, shape))


def origin(array: Node) -> Node:
    """The array of which `array` is a partial update, whichever branches are taken."""
    while isinstance(array, Result):
        op, position = array.op, array.position
        if isinstance(op, Permute) and is_partial(op):
            array = op.defaults[position]
        elif isinstance(op, While | For) and is_updated(op, position):
            array = op.init[position]
        elif isinstance(op, Cond):
            one, other = (origin(side.results[position]) for side in op.lambdas)
            return one if one is other else array
        else:
            break
    return array


def is_updated(op: While | For, position: int) -> bool:
    return origin(op.body.results[position]) is op.body.params[position - len(op.init)]
