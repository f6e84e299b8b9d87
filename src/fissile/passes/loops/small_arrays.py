"""Keeps the small arrays of a loop in registers, and writes out the short loops over them.

for t, x: f64[2]:  generate(2, i -> fold(2, k -> m[i, k] * x[k]))
->  for t, (x0, x1):  (m[0, 0] * x0 + m[0, 1] * x1,  m[1, 0] * x0 + m[1, 1] * x1)

A step then allocates and launches nothing, and can run in a lane. It is a partial evaluator, which
works only inside loops that hold no long collective operation.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple, TypeAlias, TypeVar, cast

from fissile.analysis.dependence.invariants import checks_in
from fissile.analysis.effects import is_self_checked
from fissile.analysis.extents import SHORT, constant_extent, is_always_short
from fissile.analysis.versions import is_single_write, is_updated, state_of
from fissile.ir.array import (
    Bounded,
    Check,
    Cond,
    Const,
    Extent,
    Fold,
    For,
    Foreign,
    Generate,
    Index,
    IndexVar,
    Lambda,
    Op,
    Permute,
    Program,
    Reshape,
    Result,
    Stored,
    Var,
    While,
    affine,
    build,
)
from fissile.ir.array.build import const, prim
from fissile.ir.array.nesting import Nesting
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import body_of, nodes_of, pinned, with_roots
from fissile.passes.building import chosen, write
from fissile.passes.simplify.algebraic import simplify
from fissile.passes.simplify.dce import prune

#: The most items of an array that are held as scalars; and the most, should that be too much code.
_LIMITS = 64, SHORT
#: The most nodes that may be evaluated in copies of a body, for each loop that is not in another.
_MOST_CODE = 12_000


class _Items(NamedTuple):
    shape: tuple[int, ...]
    #: In row-major order.
    items: Nodes


_Value: TypeAlias = Node | _Items
_Made = TypeVar("_Made", bound=Node)


class _TooMuchCode(Exception):
    pass


def scalarise_small_arrays(program: Program) -> Program:
    loops = [node for node in nodes_of(program) if isinstance(node, For | While)]
    for most in _LIMITS:
        if small := {loop for loop in loops if _has_only_small_work(loop, most)}:
            try:
                evaluated = with_roots(program, partial(_evaluated, small, most))
                return prune(simplify(evaluated))
            except _TooMuchCode:
                continue
    return program


def _evaluated(loops: set[For | While], most: int, roots: Nodes) -> Nodes:
    return _Evaluator(roots, loops, most).run()


def _shape(extents: Iterable[Node], most: int) -> tuple[int, ...] | None:
    shape = [constant_extent(build.unpinned(extent)) for extent in extents]
    known = tuple([extent for extent in shape if extent])
    return known if len(known) == len(shape) and math.prod(known) <= most else None


def _has_only_small_work(loop: For | While, most: int) -> bool:
    found = False
    for op in (loop, *[node for function in loop.lambdas for node in body_of(function)]):
        if isinstance(op, Generate | Fold | Permute) and not is_single_write(op):
            if not _shape(op.element.extents, most) and not is_always_short(op.element.extents):
                return False
            found = found or _shape(op.element.extents, most) is not None
        elif isinstance(op, For):
            found = found or _shape(op.body.extents, SHORT) is not None
        elif isinstance(op, Op) and not isinstance(op, Cond | While | Permute | Foreign):
            return False
    return found


def _known(index: Node) -> int | None:
    terms, offset = affine.unpinned_form(index)
    return None if terms else offset


class _Evaluator:
    def __init__(self, roots: Nodes, loops: set[For | While], most: int) -> None:
        self._roots, self._loops, self._most = roots, loops, most
        self._bodies = Nesting(roots).bodies
        #: What each node is in the present copy of its function.
        self._now: dict[Node, _Value] = {}
        self._wholes: dict[_Items, Node] = {}
        #: What holds a node in the function that is being built, and the ids that this binds.
        self._anchor: Node = build.anchor()
        self._ids: frozenset[int] = frozenset()
        self._is_small = self._in_kernel = self._is_copy = False
        self._code = 0

    def run(self) -> Nodes:
        for node in self._bodies[None]:
            self._visit(node)
        return self._nodes(self._roots)

    # Values

    def _node(self, node: Node) -> Node:
        return self._whole(self._now[node])

    def _nodes(self, nodes: Nodes) -> Nodes:
        return tuple(map(self._node, nodes))

    def _whole(self, value: _Value) -> Node:
        if isinstance(value, Node):
            return value
        if value not in self._wholes:
            shape, anchor = tuple(map(const, value.shape)), build.anchor()
            if len(value.items) <= SHORT:
                [array] = build.generate(anchor, shape, lambda at: [chosen(*value, at)]).results
            else:
                [array] = build.generate(anchor, shape, lambda _: value.items[:1]).results
                for at, item in zip(build.positions(value.shape), value.items):
                    array = write(anchor, array, at, item)
            self._wholes[value] = array
        return self._wholes[value]

    @staticmethod
    def _items(value: _Value, shape: tuple[int, ...]) -> _Items:
        if isinstance(value, _Items):
            return value
        return _Items(shape, tuple([Index(value, at) for at in build.positions(shape)]))

    def _read(self, array: _Items, indices: Nodes) -> Node:
        unknown = [n for n, index in zip(array.shape, indices) if _known(index) is None]
        if unknown and (math.prod(unknown) > SHORT or not (self._is_small or self._in_kernel)):
            return Index(self._whole(array), indices)
        return build.after(checks_in(indices), chosen(*array, indices))

    # Functions

    @contextmanager
    def _with(self, **state: object) -> Iterator[None]:
        before = {f"_{name}": getattr(self, f"_{name}") for name in state}
        vars(self).update({f"_{name}": value for name, value in state.items()})
        yield
        vars(self).update(before)

    def _evaluate(self, function: Lambda, args: Sequence[_Value]) -> tuple[Nodes, list[_Value]]:
        self._now.update(
            zip((function.token, *function.params), (self._anchor, *args), strict=True)
        )
        for node in self._bodies[function]:
            self._visit(node)
        effects = build.live_effects(self._nodes(function.effects))
        return effects, [self._now[result] for result in function.results]

    def _inline(self, function: Lambda, args: Sequence[_Value]) -> tuple[Nodes, list[_Value]]:
        with self._with(is_copy=True, ids=self._anchor.free):
            return self._evaluate(function, args)

    def _scalars(self, function: Lambda, args: Sequence[_Value]) -> Nodes:
        effects, results = self._inline(function, args)
        return tuple([build.after(effects, self._whole(result)) for result in results])

    def _open(
        self, function: Lambda, shapes: Sequence[tuple[int, ...] | None] = ()
    ) -> tuple[Lambda, list[_Value]]:
        """A copy of `function` without its results, and those. Its last parameters are held as
        items where they have `shapes`."""
        params: list[Var | IndexVar] = []
        args: list[_Value] = []
        for param, shape in zip(
            function.params, [*[None] * (len(function.params) - len(shapes)), *shapes]
        ):
            if shape is None:
                params.append(type(param)(build.fresh_id(), *param.fields(self._node)[1:]))
                args.append(params[-1])
            else:
                items = [build.var(param.dtype) for _ in range(math.prod(shape))]
                params, args = [*params, *items], [*args, _Items(shape, tuple(items))]
        token = build.token()
        with self._with(anchor=token, ids=token.free.union(param.id for param in params)):
            effects, results = self._evaluate(function, args)
        return Lambda(token, tuple(params), effects, ()), results

    def _flat(self, values: Sequence[_Value], shapes: Sequence[tuple[int, ...] | None]) -> Nodes:
        parts = [
            (self._whole(value),) if shape is None else self._items(value, shape).items
            for value, shape in zip(values, shapes, strict=True)
        ]
        return tuple([node for part in parts for node in part])

    def _define(self, op: Op, effects: Nodes, results: Iterable[_Value]) -> None:
        self._now[op] = effects[0] if len(effects) == 1 else build.anchor(*effects)
        self._now.update(zip(op.results, results, strict=True))

    def _replace(self, op: Op, made: Op, shapes: Sequence[tuple[int, ...] | None]) -> None:
        made = self._held(made.mark(op.line))
        rest = iter(made.results)
        results = [
            next(rest)
            if shape is None
            else _Items(shape, tuple(itertools.islice(rest, math.prod(shape))))
            for shape in shapes
        ]
        self._define(op, (made,), results)

    def _held(self, made: _Made) -> _Made:
        """What may fail stays in its function, though constants have replaced its variables."""
        if not self._ids or not self._ids.isdisjoint(made.free):
            return made
        if isinstance(made, Index) and not is_self_checked(made):
            return made.replace(
                indices=tuple([build.after((self._anchor,), x) for x in made.indices])
            )
        is_risky = isinstance(made, Bounded | Check | Op)
        return cast(_Made, pinned(made, [self._anchor])) if is_risky else made

    # Nodes

    def _visit(self, node: Node) -> None:
        if isinstance(node, Var | IndexVar | Result):
            return
        self._code += self._is_copy
        if self._code > _MOST_CODE:
            raise _TooMuchCode
        if isinstance(node, Op):
            self._code = self._code if self._is_small else 0
            with self._with(is_small=self._is_small or node in self._loops):
                self._operation(node)
            return
        array = self._now[node.operands[0]] if node.operands else None
        if isinstance(node, Reshape):
            array = self._now[node.array]
        if isinstance(array, _Items) and (found := self._of_items(node, array)) is not None:
            self._now[node] = found
        else:
            self._now[node] = self._held(build.remake(node, self._node))

    def _of_items(self, node: Node, array: _Items) -> _Value | None:
        match node:
            case Index(_, indices):
                return self._read(array, self._nodes(indices))
            case Extent(_, axis):
                return const(array.shape[axis])
            case Stored():
                return array
            case Reshape(_, _, extents) if shape := _shape(self._nodes(extents), self._most):
                return array._replace(shape=shape) if math.prod(shape) == len(array.items) else None
        return None

    def _operation(self, op: Op) -> None:
        if isinstance(op, Cond):
            return self._cond(op)
        if isinstance(op, For | While):
            return self._loop(op)
        shape = None
        if self._is_small and isinstance(op, Generate | Fold | Permute):
            shape = _shape(self._nodes(op.element.extents), self._most)
        if shape and isinstance(op, Generate):
            rows = [self._scalars(op.element, at) for at in build.positions(shape)]
            effects = tuple([row[0] for row in rows if op.element.effects])
            return self._define(op, effects, [_Items(shape, items) for items in zip(*rows)])
        if shape and isinstance(op, Fold):
            first, *rest = (self._scalars(op.element, at) for at in build.positions(shape))
            for item in rest:
                first = self._scalars(op.combine, first + item)
            return self._define(op, first[:1] if op.element.effects else (), first)
        if shape and isinstance(op, Permute) and len(op.defaults) == 1 and self._permute(op, shape):
            return None
        return self._replace(op, self._copied(op), [None] * len(op.outputs))

    def _copied(self, op: Op) -> Op:
        def copy(operand: Node) -> Node:
            if not isinstance(operand, Lambda):
                return self._node(operand)
            with self._with(in_kernel=True):
                function, results = self._open(operand)
            return function.replace(results=tuple(map(self._whole, results)))

        return type(op)(*op.fields(copy))

    def _permute(self, op: Permute, shape: tuple[int, ...]) -> bool:
        array = self._now[op.defaults[0]]
        own = (
            _shape(self._nodes(op.defaults[0].shape), self._most)
            if isinstance(array, Result)
            else None
        )
        if isinstance(array, Result) and isinstance(array.op, Generate) and array.free and own:
            array = self._items(array, own)
        if isinstance(array, Node) and (
            is_single_write(op) or math.prod(shape) > SHORT or op.collisions != "none"
        ):
            return False
        effects: Nodes = ()
        for at in build.positions(shape):
            keep, *target, item = self._scalars(op.element, at)
            if isinstance(array, _Items):
                array = self._stored(array, op.combine, keep, tuple(target), item)
            else:
                new = self._scalars(op.combine, (item, self._held(Index(array, tuple(target)))))[0]
                array = write(self._anchor, array, tuple(target), new, keep)
                array.operands[0].mark(op.line)
            effects += (keep,) if op.element.effects else ()
        self._define(op, effects, [array])
        return True

    def _stored(
        self, array: _Items, combine: Lambda, keep: Node, target: Nodes, item: Node
    ) -> _Items:
        known, checks, items = [*map(_known, target)], checks_in(target), list(array.items)
        for number, at in enumerate(itertools.product(*map(range, array.shape))):
            if all(index in (None, own) for index, own in zip(known, at)):
                hits = [
                    prim("equal", x, const(k))
                    for x, k, own in zip(target, at, known)
                    if own is None
                ]
                [new] = self._scalars(combine, (item, items[number]))
                item_now = prim("select", build.conjunction([keep, *hits]), new, items[number])
                items[number] = build.after(checks, item_now)
        return array._replace(items=tuple(items))

    def _cond(self, op: Cond) -> None:
        condition = self._node(op.condition)
        if isinstance(condition, Const):
            return self._define(op, *self._inline(op.then if condition.value else op.otherwise, ()))
        (then, ours), (otherwise, theirs) = map(self._open, op.lambdas)
        shapes = [self._common_shape(a, b) for a, b in zip(ours, theirs)]
        sides = (
            then.replace(results=self._flat(ours, shapes)),
            otherwise.replace(results=self._flat(theirs, shapes)),
        )
        return self._replace(op, Cond(self._node(op.operands[0]), condition, *sides), shapes)

    def _common_shape(self, *values: _Value) -> tuple[int, ...] | None:
        shapes = {x.shape if isinstance(x, _Items) else _shape(x.shape, self._most) for x in values}
        return (
            shapes.pop()
            if len(shapes) == 1 and any(isinstance(x, _Items) for x in values)
            else None
        )

    def _state_shape(
        self, op: For | While, position: int, is_unrolled: bool
    ) -> tuple[int, ...] | None:
        """An array that is updated item by item stays in memory, unless it is a step's own."""
        first, var = self._now[op.init[position]], state_of(op)[position]
        if not (self._is_small and isinstance(var, Var) and var.rank):
            return None
        if not is_updated(op, position):
            return _shape(self._nodes(var.extents), self._most)
        is_own = isinstance(first, _Items) or (
            isinstance(first, Result) and isinstance(first.op, Generate) and bool(first.free)
        )
        return (
            _shape(self._nodes(var.extents), self._most if is_unrolled else SHORT)
            if is_own
            else None
        )

    def _loop(self, op: For | While) -> None:
        count = _known(self._node(op.body.extents[0])) if isinstance(op, For) else None
        is_unrolled = self._is_small and count is not None and count <= SHORT and _is_flat(op)
        shapes = [self._state_shape(op, at, is_unrolled) for at in range(len(op.init))]
        state = [self._now[first] for first in op.init]
        if is_unrolled:
            effects: Nodes = ()
            state = [self._items(x, shape) if shape else x for x, shape in zip(state, shapes)]
            for index in range(count or 0):
                more, state = self._inline(op.body, (const(index), *state))
                effects += more
            return self._define(op, effects, state)
        functions = []
        for function in op.lambdas:
            made, results = self._open(function, shapes)
            flat = self._flat(results, shapes if function is op.body else [None])
            functions.append(made.replace(results=flat))
        made_loop = type(op)(self._node(op.operands[0]), self._flat(state, shapes), *functions)
        return self._replace(op, made_loop, shapes)


def _is_flat(op: For | While) -> bool:
    """Whether the copies of its body hold no loop, nor host calls that could merge."""
    inner = [node for node in body_of(op.body) if isinstance(node, For | While | Foreign)]
    return all(isinstance(x, For) and is_always_short(x.body.extents) for x in inner)
