"""Constructors that keep scalars canonical: constants fold, and index arithmetic is normalised.

    (i + 1) + (n - i)         ->  n + 1
    minimum(i, n - 1)         ->  i            where i < n
    Bounded(i + 1, n)         ->  i + 1        where i < n - 1

No rule here changes a floating-point result.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from fissile.ir.array import (
    FALSE,
    TRUE,
    UNKNOWN,
    Affine,
    After,
    Border,
    Bounded,
    Check,
    Cond,
    Const,
    Extent,
    Generate,
    Index,
    IndexVar,
    Lambda,
    Params,
    Prim,
    Var,
    affine,
)
from fissile.ir.array.affine import at_most, index_const
from fissile.ir.array.node import Node, Nodes
from fissile.ir.errors import CompilerError, Site
from fissile.ir.prims import evaluate, result_type
from fissile.ir.types import BOOL, I64, DType

ZERO, ONE = index_const(0), index_const(1)

#: Longer sums stay nested, which keeps building them linear.
_MOST_TERMS = 8
_COMMUTATIVE = frozenset(
    [
        "add",
        "multiply",
        "minimum",
        "maximum",
        "bitwise_and",
        "bitwise_or",
        "bitwise_xor",
        "equal",
        "not_equal",
    ]
)

fresh_id = itertools.count().__next__


def const(value: Any, dtype: DType = I64) -> Const:
    """`value`, which must fit `dtype`."""
    if dtype is I64 and type(value) is int:
        return index_const(value)
    return Const(dtype, np.array(value, dtype).tobytes())


def var(dtype: DType, rank: int = 0) -> Var:
    return Var(fresh_id(), dtype, (UNKNOWN,) * rank)


def token() -> Var:
    return Var(fresh_id(), BOOL, ())


def index_vars(shape: Iterable[Node]) -> tuple[IndexVar, ...]:
    return tuple([IndexVar(fresh_id(), extent) for extent in shape])


def function(params: Params, results: Iterable[Node]) -> Lambda:
    """A lambda with no effects, in which nothing is pinned."""
    return Lambda(token(), params, (), tuple(results))


def generate(anchor: Node, shape: Nodes, element: Callable[[Nodes], Iterable[Node]]) -> Generate:
    indices = index_vars(shape)
    return Generate(anchor, function(indices, element(indices)))


def filled(anchor: Node, shape: Nodes, item: Node) -> Node:
    """An array that holds `item` everywhere; without axes, `item` itself."""
    return generate(anchor, shape, lambda _: [item]).results[0] if shape else item


def zeros(anchor: Node, shape: Nodes, dtype: DType) -> Node:
    return filled(anchor, shape, const(0, dtype))


def blank(dtype: DType, rank: int) -> Node:
    """What stands for a value that is never used: zero, or an array with no items."""
    return zeros(TRUE, (ZERO,) * rank, dtype)


def branch(
    condition: Node,
    then: Callable[[Node], Iterable[Node]],
    otherwise: Callable[[Node], Iterable[Node]],
) -> Nodes:
    """A `Cond` without effects. Each side gets its token, to pin what must stay inside it."""
    tokens = token(), token()
    sides = [Lambda(t, (), (), tuple(f(t))) for t, f in zip(tokens, (then, otherwise), strict=True)]
    return Cond(TRUE, condition, *sides).results


def index(array: Node, indices: Sequence[Node]) -> Node:
    """An element of `array`; a scalar is its own element everywhere."""
    return Index(array, tuple(indices)) if array.rank else array


def after(waits: Iterable[Node], value: Node) -> Node:
    kept: dict[Node, None] = {}
    for wait in waits:
        if isinstance(wait, After) and wait.value is TRUE:
            kept.update(dict.fromkeys(wait.waits))
        elif not isinstance(wait, Const):
            kept[wait] = None
    if isinstance(value, After):
        kept.update(dict.fromkeys(value.waits))
        value = value.value
    needed = [w for w in kept if not (isinstance(w, Var | IndexVar) and w.id in value.free)]
    return After(tuple(needed), value) if needed else value


def anchor(*waits: Node) -> Node:
    """The anchor of an operation that must stay under all of `waits`: tokens, or other anchors."""
    return after(waits, TRUE)


def pin(token: Node, value: Node) -> Node:
    """The scalar `value`, which stays inside the lambda of `token`."""
    return after((token,), value)


def pinned_read(token: Node, array: Node, indices: Iterable[Node]) -> Node:
    """An element of `array`, at `indices` that are in range only inside the lambda of `token`."""
    return index(array, [pin(token, each) for each in indices])


def as_border(choice: Node, rule: str, position: Node, length: Node) -> Node:
    """`choice` as a `Border`, unless it has been simplified to no choice of `position`."""
    match choice:
        case Prim("select", dtype, args) if args[1] is position:
            return Border("select", dtype, args, rule, length)
    return choice


def unpinned(node: Node) -> Node:
    return node.value if isinstance(node, After) else node


def bounded(position: Node, extent: Node, site: Site) -> Node:
    """`position` as a checked index. The check is left out where it can be proved."""
    if at_most(ZERO, position):
        if at_most(position, extent, 1):
            return position
    elif at_most(position, ZERO, 1) and at_most(ZERO, wrapped := prim("add", position, extent)):
        return wrapped
    return Bounded(position, extent, site)


def check(anchor: Node, condition: Node, values: Nodes, site: Site) -> Node:
    return TRUE if condition is TRUE else Check(anchor, condition, values, site)


def cast(value: Node, dtype: DType) -> Node:
    return prim("cast", value, dtype=dtype)


def size(shape: Iterable[Node]) -> Node:
    total: Node = ONE
    for extent in shape:
        total = prim("multiply", total, extent)
    return total


def ravel(indices: Sequence[Node], shape: Sequence[Node]) -> Node:
    """The row-major position of the item at `indices`."""
    position: Node = ZERO
    for each, extent in zip(indices, shape, strict=True):
        position = prim("add", prim("multiply", position, extent), each)
    return position


def unravel(position: Node, shape: Nodes) -> Nodes:
    """The indices of the item at `position` in row-major order."""
    indices = []
    for extent in reversed(shape[1:]):
        indices.append(ZERO if extent is ONE else prim("remainder", position, extent))
        position = prim("floor_divide", position, extent)
    return (position, *reversed(indices))[: len(shape)]


def positions(shape: Sequence[int]) -> Iterator[Nodes]:
    """Every index into `shape`, in row-major order."""
    return itertools.product(*[[const(k) for k in range(extent)] for extent in shape])


def replaced(nodes: Nodes, axis: int, node: Node) -> Nodes:
    return (*nodes[:axis], node, *nodes[axis + 1 :])


def ceiling(count: Node, each: Node) -> Node:
    """`count / each`, rounded up, for a positive `each`. It forms no sum that could wrap."""
    return prim("add", prim("floor_divide", prim("subtract", count, ONE), each), ONE)


def conjunction(conditions: Iterable[Node]) -> Node:
    total: Node = TRUE
    for condition in conditions:
        total = prim("bitwise_and", total, condition)
    return total


def prim(op: str, *args: Node, dtype: DType | None = None) -> Node:
    """The primitive `op` on scalars. Casts take their result type in `dtype`."""
    result = result_type(op, tuple([arg.dtype for arg in args]), dtype)
    if result is None:
        raise CompilerError(f"ill-typed {op} on {[str(arg.dtype) for arg in args]}")
    if result == I64 and op in _LINEAR and (linear := _LINEAR[op](*args)) is not None:
        return linear
    if isinstance(args[0], Const) and all(isinstance(arg, Const) for arg in args):
        values = [np.frombuffer(arg.bits, arg.dtype)[0] for arg in args]  # type: ignore[attr-defined]
        return Const(result, evaluate(op, result, *values).tobytes())
    if op in _COMMUTATIVE and (args[0].dtype.kind in "biu" or op not in ("minimum", "maximum")):
        left, right = args
        if isinstance(left, Const) or (left.serial > right.serial and not isinstance(right, Const)):
            args = right, left
    rule = _RULES.get(op)
    simpler = rule(op, result, *args) if rule else None
    return Prim(op, result, args) if simpler is None else simpler


def _sum(left: Node, right: Node, scale: int) -> Node:
    total = affine.plus(affine.form(left), affine.form(right), scale)
    if len(total[0]) > _MOST_TERMS:
        total = affine.plus(({left: 1}, 0), ({right: 1}, 0), scale)
    return affine.from_form(total)


def _product(left: Node, right: Node) -> Node | None:
    if isinstance(left, Const):
        return _sum(ZERO, right, left.value)
    return _sum(ZERO, left, right.value) if isinstance(right, Const) else None


_LINEAR: dict[str, Callable[..., Node | None]] = {
    "add": lambda left, right: _sum(left, right, 1),
    "subtract": lambda left, right: _sum(left, right, -1),
    "negative": lambda value: _sum(ZERO, value, -1),
    "multiply": _product,
}


def _is(node: Node, value: int) -> bool:
    return isinstance(node, Const) and node.value == value


def _identity(op: str, dtype: DType, left: Node, right: Node) -> Node | None:
    if op in ("multiply", "divide"):
        return left if dtype.kind != "c" and _is(right, 1) else None
    return left if dtype.kind in "iu" and _is(right, 0) else None


def _division(op: str, dtype: DType, left: Node, right: Node) -> Node | None:
    if dtype != I64 or not isinstance(right, Const) or right.value <= 0:
        return None
    if right.value == 1:
        return left if op == "floor_divide" else ZERO
    if not affine.is_small(left):
        return None
    terms, offset = affine.form(left)
    whole = {term: s // right.value for term, s in terms.items() if s % right.value == 0}
    rest = affine.from_form(({t: s for t, s in terms.items() if t not in whole}, offset))
    if at_most(ZERO, rest) and at_most(rest, right, 1):
        return affine.from_form((whole, 0)) if op == "floor_divide" else rest
    return None


def _extreme(op: str, dtype: DType, left: Node, right: Node) -> Node | None:
    if left is right:
        return left
    if dtype != I64:
        return None
    for low, high in ((left, right), (right, left)):
        if at_most(low, high):
            return low if op == "minimum" else high
    match left:  # slices of slices: max(max(e, 0) - c, 0) is max(e - c, 0)
        case Affine((Prim("maximum", _, (inner, floor)),), (1,), offset) if (
            op == "maximum" and right is floor is ZERO and offset <= 0 and affine.is_small(left)
        ):
            return prim("maximum", prim("add", inner, const(offset)), ZERO)
    return None


def _comparison(op: str, dtype: DType, left: Node, right: Node) -> Node | None:
    if left is right and left.dtype.kind in "biu":
        return TRUE if op in ("equal", "less_equal") else FALSE
    if left.dtype != I64:
        return None
    if op in ("equal", "not_equal"):
        apart = at_most(left, right, 1) or at_most(right, left, 1)
        return (FALSE if op == "equal" else TRUE) if apart else None
    strict = int(op == "less")
    if at_most(left, right, strict):
        return TRUE
    return FALSE if at_most(right, left, 1 - strict) else None


def _logic(op: str, dtype: DType, left: Node, right: Node) -> Node | None:
    if left is right:
        return left
    if dtype != BOOL or not isinstance(right, Const):
        return None
    return left if right.value == (op == "bitwise_and") else right


def _involution(op: str, dtype: DType, value: Node) -> Node | None:
    return value.args[0] if isinstance(value, Prim) and value.op == op else None


def _select(op: str, dtype: DType, condition: Node, then: Node, otherwise: Node) -> Node | None:
    if condition is TRUE or then is otherwise:
        return then
    if condition is FALSE:
        return otherwise
    if otherwise is FALSE:
        return prim("bitwise_and", condition, then)
    return prim("bitwise_or", condition, otherwise) if then is TRUE else None


def _cast(op: str, dtype: DType, value: Node) -> Node | None:
    if value.dtype == dtype:
        return value
    if op == "bitcast" and isinstance(value, Prim) and value.op == op:
        return prim(op, value.args[0], dtype=dtype)
    return None


def _part(op: str, dtype: DType, value: Node) -> Node | None:
    if isinstance(value, Prim) and value.op == "complex":
        return value.args[op == "imag"]
    return None


def _sources(extent: Node) -> Nodes:
    return extent.args if isinstance(extent, Prim) and extent.op == "broadcast" else (extent,)


def _broadcast(op: str, dtype: DType, *extents: Node) -> Node:
    sources = {source for extent in extents for source in _sources(extent)} - {ONE}
    ordered = sorted(sources, key=lambda source: source.serial)
    fixed = [source for source in ordered if isinstance(source, Const)]
    if fixed or len(ordered) == 1:
        return (fixed or ordered)[0]
    return Prim(op, dtype, tuple(ordered))


def _fits(op: str, dtype: DType, own: Node, other: Node) -> Node | None:
    fits = own is other or own is ONE or (op == "broadcastable" and other is ONE)
    return TRUE if fits else None


def _stretch(op: str, dtype: DType, position: Node, own: Node, full: Node) -> Node | None:
    # A computed position into an axis that is not stretched may hold the user's bounds check.
    if own is ONE and (full is not ONE or isinstance(position, IndexVar)):
        return ZERO
    return position if own is full or isinstance(own, Const) else None


_RULES: dict[str, Callable[..., Node | None]] = {
    **dict.fromkeys(("add", "subtract", "multiply", "divide"), _identity),
    **dict.fromkeys(("left_shift", "right_shift", "bitwise_xor"), _identity),
    **dict.fromkeys(("floor_divide", "remainder"), _division),
    **dict.fromkeys(("minimum", "maximum"), _extreme),
    **dict.fromkeys(("equal", "not_equal", "less", "less_equal"), _comparison),
    **dict.fromkeys(("bitwise_and", "bitwise_or"), _logic),
    **dict.fromkeys(("negative", "invert"), _involution),
    **dict.fromkeys(("cast", "bitcast"), _cast),
    **dict.fromkeys(("real", "imag"), _part),
    **dict.fromkeys(("broadcastable", "stretchable"), _fits),
    "select": _select,
    "broadcast": _broadcast,
    "stretch": _stretch,
}


def remake(node: Node, change: Callable[[Node], Node]) -> Node:
    """`node` with `change` applied to its operands, and canonical again."""
    for operand in node.operands:
        if change(operand) is not operand:
            break
    else:
        return node
    fields = node.fields(change)
    made: Node
    match node:
        case Border():
            made = as_border(prim("select", *fields[2]), node.rule, fields[2][1], fields[4])
        case Prim():
            made = prim(node.op, *fields[2], dtype=node.dtype)
        case Affine():
            made = const(node.offset)
            for term, scale in zip(fields[0], node.scales, strict=True):
                made = _sum(made, term, scale)
        case Extent():
            made = fields[0].shape[node.axis]
        case After():
            made = after(*fields)
        case Bounded():
            made = bounded(*fields)
        case Check():
            made = check(*fields)
        case Lambda():
            made = Lambda(fields[0], fields[1], live_effects(fields[2]), fields[3])
        case _:
            made = type(node)(*fields)
    return made.mark(node.line)


def live_effects(effects: Iterable[Node]) -> Nodes:
    """`effects` without repeats, and without the checks that have been proved."""
    return tuple([e for e in dict.fromkeys(effects) if not isinstance(e, Const | Var | IndexVar)])
