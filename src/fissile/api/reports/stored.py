"""Which arrays of an optimised program are stored between kernels, and why.

The program itself says which. Only where fusion has weighed the costs does the reason come from
that pass, whose other notes may be of arrays that later passes have removed.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from fissile.ir import array as ir
from fissile.ir.array.nesting import Nesting
from fissile.ir.array.node import Node
from fissile.ir.array.walk import body_of
from fissile.ir.errors import Line

_CONTROL = (ir.Cond, ir.While, ir.For)
_UNFUSED = {
    ir.Scan: "a scan's items depend on each other",
    ir.Filter: "where a filter puts an item depends on the items before it",
    ir.Permute: "it is written by computed index",
    ir.Sort: "a sort's items depend on each other",
    ir.Foreign: "a foreign function returns it",
    ir.Timesteps: "it is the state of a loop",
    ir.ParallelFor: "it is the state of a loop",
}


class StoredArray(NamedTuple):
    #: In the printed program.
    name: str
    line: Line | None
    reason: str


def outside_kernels(nesting: Nesting) -> list[ir.Op]:
    """The operations, other than branches and loops, that only branches and loops are around."""
    outside: set[ir.Lambda | None] = {None}
    found = []
    for node in reversed(nesting.order):
        if isinstance(node, ir.Op) and nesting.home[node] in outside:
            if isinstance(node, _CONTROL) and not isinstance(node, ir.Timesteps | ir.ParallelFor):
                outside.update(node.lambdas)
            else:
                found.append(node)
    return found[::-1]


def stored_arrays(
    program: ir.Program,
    nesting: Nesting,
    names: Mapping[Node, str],
    notes: Iterable[tuple[Line | None, str]],
) -> list[StoredArray]:
    """`notes` is `Plan.stored`."""
    users: dict[Node, list[Node]] = defaultdict(list)
    for node in nesting.order:
        for operand in node.operands:
            if operand.rank:
                users[operand].append(node)
    weighed: dict[Line | None, dict[str, None]] = defaultdict(dict)
    for line, note in notes:
        weighed[line][note] = None
    returned = len(program.results) - len(program.written)
    ends = dict.fromkeys(program.results[returned:], "it is assigned to an argument")
    ends |= dict.fromkeys(program.results[:returned], "it is a result")

    def demanded(array: Node) -> str | None:
        """Why it is needed as a whole, if it is."""
        pending = [array]
        for each in pending:
            if each in ends:
                return ends[each]
            for user in users[each]:
                if isinstance(user, ir.Reinterpret | ir.Reshape):  # passes add these too
                    pending.append(user)
                elif reason := _demand(user, nesting):
                    return reason
        return None

    stored = []
    for op in outside_kernels(nesting):
        arrays = [result for result in op.results if result.rank and result in nesting.home]
        reasons = [demanded(array) for array in arrays]
        otherwise = _UNFUSED.get(type(op)) or _chosen(op, weighed[op.line], any(reasons))
        stored += [StoredArray(names[a], op.line, r or otherwise) for a, r in zip(arrays, reasons)]
    return stored


def _chosen(op: ir.Op, notes: Iterable[str], beside_another: bool) -> str:
    """Why the passes keep an array of `op` that nothing needs whole."""
    if weighed := [note for note in notes if note.startswith(("each item", "a reshape"))]:
        return " or ".join(weighed)
    folds = any(isinstance(node, ir.Fold) for body in op.lambdas for node in body_of(body))
    if folds and not beside_another:
        return "each item is a fold, which runs fastest in a kernel of its own"
    return "it is computed with an array that is stored"


def _demand(user: Node, nesting: Nesting) -> str | None:
    match user:
        case ir.Index() | ir.Extent():
            return None
        case ir.Stored():
            return "fs.compute asks for it"
        case ir.Lambda() if isinstance(nesting.owner[user], ir.Cond):
            return "it is the result of a branch"
        case ir.Lambda() | ir.While() | ir.For():
            return "it is the state of a loop"
        case ir.Permute():
            return "it is then updated by computed index"
        case ir.Foreign():
            return "a foreign function takes it"
    return f"a {user.noun} takes it whole"
