"""Values on demand: outside `jit`, an expression is computed when Python needs its value.

    x = fs.asarray(a) * 2        # nothing runs
    while (x * x).sum() > 1:     # one program gives the sum, and `x` too, since a name holds it
        x = x / 2                # so this starts from an input, and each step has the same form

A result is kept only if it cannot change, which is if the expression borrows nothing.
"""

import sys
import weakref
from collections.abc import Iterator
from inspect import CO_VARARGS, CO_VARKEYWORDS
from types import FrameType
from typing import Any

import numpy as np

from fissile.ir.array import Const, Index, Input
from fissile.ir.array.node import Node
from fissile.ir.array.walk import postorder, redirect
from fissile.ir.contents import Contents
from fissile.language.interop.data import Array, borrow, copy_of
from fissile.language.interop.inputs import Source, input_of
from fissile.language.memory.places import root_of
from fissile.language.memory.storage import Cell, cells_holding
from fissile.language.notation import METHODS, Notation
from fissile.language.trace import scope
from fissile.language.trace.state import current

#: An operand whose graph is deeper than this is computed first. Most operations add one level.
DEEPEST = 128
#: So is any operand, once more arrays and bytes than these have been copied since a run.
MOST_COPIES, MOST_COPIED = 8, 1 << 28

_copies = _copied = 0
_borrows: weakref.WeakKeyDictionary[Node, bool] = weakref.WeakKeyDictionary()
#: The input that holds the value of each node that has been computed.
_kept: weakref.WeakKeyDictionary[Node, Input] = weakref.WeakKeyDictionary()


def borrows(root: Node) -> bool:
    """Whether `root` reads memory that its owner may change."""
    for node in postorder([root], lambda node: () if node in _borrows else node.operands):
        if type(node) is Input:
            _borrows[node] = getattr(node.source, "is_borrowed", True)
        elif node not in _borrows:
            _borrows[node] = any(_borrows[operand] for operand in node.operands)
    return _borrows[root]


def _at_hand(node: Node) -> Array | None:
    """The value of `node`, if it needs no program: a constant, a kept array or an item of one."""
    match _kept.get(node, node):
        case Const() as constant:
            return copy_of(constant.value, constant.dtype)
        case Input(source=Source(data=Array() as array)):
            return array
        case Input(source=Source(data=data, is_borrowed=False)):
            return Array(Contents.of(data)) if data.flags.c_contiguous else None
        case Index(array=whole, indices=at):
            known = tuple([index.value for index in at if isinstance(index, Const)])
            found = _at_hand(whole) if len(known) == len(at) else None
            if found is not None and found._contents.home is None:
                return copy_of(np.asarray(found)[known])
    return None


def computed(root: Node) -> Array:
    """The value of `root`. The arrays on the way to it that the user still holds are kept too."""
    global _copies, _copied
    if (ready := _at_hand(root)) is not None:
        return ready
    order = postorder([root], lambda node: () if node in _kept else node.operands)
    known = {node: _kept[node] for node in order if node in _kept}
    held = [n for n in order if n not in known and cells_holding(n) and not borrows(n)]
    wanted = list(dict.fromkeys([root, *held]))
    results: list[Array] = METHODS["compute"](redirect(wanted, known) if known else wanted)
    _copies = _copied = 0
    for node, result in zip(wanted, results, strict=True):
        if node.operands and type(node) is not Input and not borrows(node):
            kept = _kept[node] = input_of(result)
            for cell in cells_holding(node):
                cell.settle(kept)
    return results[0]


def is_asked_by_user() -> bool:
    """Whether the caller's caller is outside fissile, and nothing is being traced."""
    return not current.scopes and not _is_ours(sys._getframe(2))


def _is_ours(frame: FrameType) -> bool:
    return bool(frame.f_globals.get("__name__", "").startswith("fissile."))


def _operands() -> Iterator[Any]:
    """The fissile arrays among the arguments of the operation that the user has called.

    Library functions call each other and convert their arguments one at a time, so only the stack
    tells which arrays are the user's, and which of them meet in one operation.
    """
    frame = sys._getframe(1)
    while frame.f_back is not None and not scope.is_users(frame.f_back.f_code.co_filename):
        frame = frame.f_back
    if frame.f_globals.get("__name__", "").startswith("fissile.api"):
        return  # `run` and its kin are no operations, and choose their own device
    code, values = frame.f_code, frame.f_locals
    count = code.co_argcount + code.co_kwonlyargcount + bool(code.co_flags & CO_VARARGS)
    given = [values.get(name) for name in code.co_varnames[:count]]
    if code.co_flags & CO_VARKEYWORDS:
        given += values.get(code.co_varnames[count], {}).values()
    for _ in range(3):  # as deep as the arrays of `np.concatenate` lie in NumPy's protocol
        yield from (x for x in given if isinstance(x, Notation))
        if not (given := [item for x in given if isinstance(x, list | tuple) for item in x]):
            return


def own_copy(data: np.ndarray) -> Input:
    """The input that reads what `data` holds now."""
    global _copies, _copied
    _copies, _copied = _copies + 1, _copied + data.nbytes
    return input_of(np.array(borrow(data)), is_borrowed=False)


def entered(data: Any) -> Input:
    """The input for an operand from outside. One that joins a fissile array is copied."""
    if isinstance(data, np.ndarray) and not current.scopes:
        arrays = [x for x in _operands() if not getattr(x, "weak", False)]
        lent = [x for x in arrays if not isinstance(x, Array) and borrows(x.node)]
        if arrays and not lent:
            return own_copy(data)
    return input_of(data)


def bound(array: Any) -> None:
    """Computes the `Acc` `array` if it has put off too much, so that a long loop stays small."""
    root = root_of(array._place)
    if not isinstance(root, Cell):
        return
    node = root.stored
    has_piled_up = _copies > MOST_COPIES and _copied > MOST_COPIED
    is_due = node.depth > DEEPEST or (has_piled_up and type(node) is not Input)
    if (
        is_due
        and not current.journals
        and not borrows(node)
        and any(x is array for x in _operands())
    ):
        computed(node)
