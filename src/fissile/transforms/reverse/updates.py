"""Which arrays of a loop are updated in a few places, and which are as good as made anew."""

from fissile.analysis import versions
from fissile.ir.array import Cond, For, Permute, Result, While
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import postorder
from fissile.transforms.shapes import covers


def is_partial(op: Permute) -> bool:
    """Whether `op` may well leave most of its arrays as they are."""
    extents, shape = op.element.extents, op.defaults[0].shape
    return len(extents) != len(shape) or not all(map(covers, extents, shape))


def origin(array: Node) -> Node:
    """The oldest version of `array`, or the state of a loop from which it comes."""
    while (older := versions.previous(array)) is not None:
        array = older
    return array


def is_patched(op: While | For, position: int) -> bool:
    """Whether a step changes the array at `position`, and only by partial updates."""
    if not (op.init[position].rank and versions.is_updated(op, position)):
        return False
    arrays = postorder(
        [op.body.results[position]], lambda a: _made_of(a) if a.free - op.free else ()
    )
    writes = [a.op for a in arrays if isinstance(a, Result) and isinstance(a.op, Permute)]
    return bool(writes) and all(map(is_partial, writes))


def _made_of(array: Node) -> Nodes:
    match array:
        case Result(Permute() as op, at):
            return (op.defaults[at],)
        case Result(While() | For() as op, at):
            return op.init[at], op.body.results[at]
        case Result(Cond() as op, at):
            return tuple([side.results[at] for side in op.lambdas])
    return ()
