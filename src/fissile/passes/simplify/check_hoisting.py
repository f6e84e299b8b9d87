"""Takes the checks of Python's arithmetic out of loops, where a test of the arguments proves them.

    for i < n:                              check n * abs(m) + abs(k) < 2**62 and m != 0,
      check multiply_fits(i, m)       ->      or try another variant
      check add_fits(i * m, k)              for i < n:
      check m != 0                            ...

The test is sufficient but not necessary, so the most general variant keeps every check in place.
"""

import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from fissile.ir.array import (
    TRUE,
    Affine,
    Bounded,
    Check,
    Cond,
    Const,
    Extent,
    For,
    IndexVar,
    Input,
    Lambda,
    Measure,
    Prim,
    Program,
    Result,
    Var,
    While,
    affine,
    build,
)
from fissile.ir.array.build import ZERO, const, prim
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import postorder, reachable, redirect_program, rewrite_program
from fissile.ir.errors import WRONG_VARIANT, Message
from fissile.ir.types import BOOL, F64, I64

_FITS = ("add_fits", "subtract_fits", "multiply_fits")
#: Half of what fits, which leaves room for the rounding of the bounds.
_LIMIT = 2.0**62
#: A bound that arguments of this size would break is not worth a variant.
_TYPICAL = 256.0
#: How many operations deep a bound is sought.
_LEVELS = 48


def hoist_checks(program: Program, speculates: bool) -> Program:
    """Leaves no primitive that tells whether an operation fits."""
    nodes = reachable(program.roots)
    tests = [node for node in nodes if isinstance(node, Prim) and node.op in _FITS]
    checks = [node for node in nodes if isinstance(node, Check) and node.free and _is_pythons(node)]
    if speculates and (tests or checks):
        program = _speculated(program, nodes, tests, checks)
    return rewrite_program(program, _expanded) if tests else program


def _is_pythons(check: Check) -> bool:
    """Whether it is for an error of arithmetic, which an ordinary call does not meet."""
    error = check.site.error
    is_domain = isinstance(error, Message) and error.kind is ValueError and not check.values
    return is_domain or (isinstance(error, Message) and issubclass(error.kind, ArithmeticError))


def _speculated(
    program: Program, nodes: list[Node], tests: list[Prim], checks: list[Check]
) -> Program:
    inner = set(reachable(node for node in nodes if isinstance(node, Lambda)))
    bounds, proved, conditions = _Bounds(nodes), dict[Node, Node](), list[Node]()
    for test in tests:
        a, b = map(bounds.magnitude, test.args) if test in inner else (None, None)
        bound = a and b and (a.times(b) if test.op == "multiply_fits" else a.plus(b))
        if bound and bound.typical < _LIMIT:
            proved[test] = TRUE
            conditions.append(prim("less", bound.node, const(_LIMIT, F64)))
    for check in checks:
        condition = bounds.from_arguments(check.condition)
        if condition and not isinstance(condition, Const):
            proved[check] = TRUE
            conditions.append(condition)
    if not proved:
        return program
    program = _without_idle_effects(redirect_program(program, proved))
    guard = build.check(TRUE, build.conjunction(dict.fromkeys(conditions)), (), WRONG_VARIANT)
    return replace(program, effects=build.live_effects((guard, *program.effects)))


class _Bound(NamedTuple):
    #: A `float64` that follows from the arguments alone.
    node: Node
    #: Its value if every argument and extent is `_TYPICAL`.
    typical: float

    @staticmethod
    def of(value: float) -> "_Bound":
        return _Bound(const(float(value), F64), float(value))

    def plus(self, other: "_Bound") -> "_Bound":
        if not (self.typical and other.typical):
            return self if self.typical else other
        return _Bound(prim("add", self.node, other.node), self.typical + other.typical)

    def times(self, other: "_Bound") -> "_Bound":
        return _Bound(prim("multiply", self.node, other.node), self.typical * other.typical)

    def or_(self, other: "_Bound") -> "_Bound":
        if not (self.typical and other.typical):
            return self if self.typical else other
        return _Bound(prim("maximum", self.node, other.node), max(self.typical, other.typical))


def _combined(
    combine: Callable[[_Bound, _Bound], _Bound], parts: Iterable[_Bound | None]
) -> _Bound | None:
    known = []
    for part in parts:
        if part is None:
            return None
        known.append(part)
    return functools.reduce(combine, known)


def _state(function: Lambda) -> list[Var]:
    return [param for param in function.params if isinstance(param, Var)]


def _carriers(nodes: Iterable[Node]) -> dict[Node, tuple[For | While, int]]:
    """For each variable of a loop's state: the loop, and its position there."""
    return {
        var: (loop, position)
        for loop in nodes
        if isinstance(loop, For | While)
        for function in loop.lambdas
        for position, var in enumerate(_state(function))
    }


class _Bounds:
    """Bounds on the magnitudes of integers. Wrapping only ever makes a magnitude smaller."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self._carriers = _carriers(nodes)
        self._known: dict[tuple[Node, Node | None], _Bound | None] = {}
        self._cheap: dict[Node, Node | None] = {}
        self._depth = 0

    def from_arguments(self, node: Node) -> Node | None:
        """`node` without its pins, if it is arithmetic on scalar arguments and extents."""

        def operands(each: Node) -> Nodes:
            inner = build.unpinned(each)
            if each in self._cheap or not isinstance(inner, Prim | Affine):
                return ()
            return inner.operands

        for each in postorder([node], operands):
            inner = build.unpinned(each)
            if each in self._cheap:
                continue
            if isinstance(inner, Prim | Affine) and all(self._cheap[x] for x in inner.operands):
                self._cheap[each] = build.remake(inner, lambda x: self._cheap[x] or x)
            else:
                is_given = isinstance(inner, Const | Measure | Input) and not inner.rank
                self._cheap[each] = inner if is_given else None
        return self._cheap[node]

    def magnitude(self, node: Node, beyond: Node | None = None) -> _Bound | None:
        """How far the magnitude of `node` can exceed that of the variable `beyond`, or zero."""
        node = build.unpinned(node)
        if node is beyond:
            return _Bound.of(0)
        key = node, beyond if beyond is not None and beyond.free <= node.free else None
        if key not in self._known and self._depth < _LEVELS:
            self._known[key] = None  # what depends on itself has no bound
            self._depth += 1
            self._known[key] = self._derived(*key)
            self._depth -= 1
        return self._known.get(key)

    def _derived(self, node: Node, beyond: Node | None) -> _Bound | None:
        match node:
            case Const():
                return _Bound.of(abs(node.value))
            case IndexVar(_, extent) | Bounded(_, extent):
                return self.magnitude(extent) or _Bound.of(affine.LARGEST_EXTENT)
            case Extent():
                return _Bound.of(affine.LARGEST_EXTENT)
            case Prim("cast", _, (narrow,)) if narrow.dtype.kind in "biu" and node.free:
                return _Bound.of(2 ** (8 * narrow.dtype.itemsize) if narrow.dtype != BOOL else 1)
            case Affine(terms, scales, offset):
                parts: list[_Bound | None] = [_Bound.of(abs(offset))]
                for term, scale in zip(terms, scales, strict=True):
                    grows = beyond is not None and beyond.free <= term.free and abs(scale) == 1
                    size = self.magnitude(term, beyond if grows else None)
                    parts.append(size and size.times(_Bound.of(abs(scale))))
                    beyond = None if grows else beyond
                return _combined(_Bound.plus, parts)
            case Prim("minimum" | "maximum" | "broadcast" | "absolute", _, args) | Prim(
                "select", _, (_, *args)
            ):
                return _combined(_Bound.or_, (self.magnitude(arg, beyond) for arg in args))
            case Prim("multiply", _, args):
                return _combined(_Bound.times, map(self.magnitude, args))
            case Prim("floor_divide" | "right_shift" | "stretch", _, (arg, *_)) | Prim(
                "remainder", _, (_, arg)
            ):
                return self.magnitude(arg, beyond)
            case Prim("bitwise_and", _, (_, Const() as mask)) if mask.value >= 0:
                return _Bound.of(mask.value)
            case Result(Cond() as choice, position):
                sides = (self.magnitude(side.results[position], beyond) for side in choice.lambdas)
                return _combined(_Bound.or_, sides)
            case Result(For() | While() as loop, position):
                return self._carried(loop, position, beyond)
            case Var() if node in self._carriers:
                return self._carried(*self._carriers[node], None)
        if (given := self.from_arguments(node)) is None:
            return None
        return _Bound(prim("absolute", build.cast(given, F64)), _TYPICAL)

    def _carried(self, loop: For | While, position: int, beyond: Node | None) -> _Bound | None:
        growth = self.magnitude(loop.body.results[position], _state(loop.body)[position])
        total = _combined(_Bound.times, (growth, growth and self._steps(loop)))
        return _combined(_Bound.plus, (total, self.magnitude(loop.init[position], beyond)))

    def _steps(self, loop: For | While) -> _Bound | None:
        if isinstance(loop, For):
            return self.magnitude(loop.body.params[0])
        for test in _conjuncts(loop.test.results[0]):
            match test:
                case Prim("less", _, (Var() as count, limit)) if count in loop.test.params:
                    position = loop.test.params.index(count)
                    new, old = loop.body.results[position], loop.body.params[position]
                    if count.dtype == I64 and affine.difference(new, old) == ({}, 1):
                        ends = (self.magnitude(end) for end in (limit, loop.init[position]))
                        return _combined(_Bound.plus, ends)
        return _Bound.of(affine.LARGEST_EXTENT)


def _conjuncts(condition: Node) -> Iterator[Node]:
    def is_both(node: Node) -> bool:
        return isinstance(node, Prim) and node.op == "bitwise_and"

    nodes = postorder([condition], lambda node: node.operands if is_both(node) else ())
    return (node for node in nodes if not is_both(node))


def _always_true(order: list[Node]) -> set[Node]:
    """The booleans of `order`, a postorder, that hold if the flags that loops carry start so."""
    carriers = _carriers(order)
    flags = {place for var, place in carriers.items() if var.dtype == BOOL and not var.rank}
    booleans = [
        node for node in order if isinstance(node, Prim | Result | Var) and node.dtype == BOOL
    ]
    while True:
        known: set[Node] = {TRUE}
        for node in booleans:
            match node:
                case Prim("bitwise_and", _, args) | Prim("select", _, (_, *args)):
                    holds = known.issuperset(args)
                case Prim("bitwise_or", _, args):
                    holds = not known.isdisjoint(args)
                case Result(Cond() as choice, position):
                    holds = known.issuperset(side.results[position] for side in choice.lambdas)
                case Result(loop, position):
                    holds = (loop, position) in flags
                case _:
                    holds = carriers.get(node) in flags
            if holds:
                known.add(node)
        kept = {(op, at) for op, at in flags if {op.init[at], op.body.results[at]} <= known}
        if kept == flags:
            return known
        flags = kept


def _without_idle_effects(program: Program) -> Program:
    """A branch or a loop stands as an effect only for the checks in it."""
    order = postorder(program.roots)
    known = _always_true(order)
    passed = [node for node in order if isinstance(node, Check) and node.condition in known]
    program = redirect_program(program, dict.fromkeys(passed, TRUE))

    def busy(effects: Nodes) -> Nodes:
        return tuple(
            effect
            for effect in effects
            if not isinstance(effect, Cond | For | While) or any(f.effects for f in effect.lambdas)
        )

    def rule(node: Node) -> Node | None:
        if isinstance(node, Lambda) and node.effects:
            return Lambda(node.token, node.params, busy(node.effects), node.results)
        return None

    program = rewrite_program(program, rule)
    return replace(program, effects=busy(program.effects))


def _between(low: int, value: Node, high: int) -> Node:
    above = prim("less_equal", const(low), value) if low > -(1 << 63) else TRUE
    below = prim("less_equal", value, const(high)) if high < (1 << 63) - 1 else TRUE
    return prim("bitwise_and", above, below)


def _expanded(node: Node) -> Node | None:
    if not (isinstance(node, Prim) and node.op in _FITS):
        return None
    op, (a, b), least, most = node.op.removesuffix("_fits"), node.args, -(1 << 63), (1 << 63) - 1
    if isinstance(a, Const) and op != "subtract":
        a, b = b, a
    if isinstance(b, Const) and op == "multiply":
        low, high = (least, most) if b.value > 0 else (most, least)
        return _between(-(-low // b.value), a, high // b.value) if b.value else TRUE
    if isinstance(b, Const):
        added = b.value if op == "add" else -b.value
        return _between(least - added, a, most - added)
    result = prim(op, a, b)
    if op == "multiply":  # a wrapped product is at least 2**64 off
        estimate = prim("multiply", build.cast(a, F64), build.cast(b, F64))
        error = prim("absolute", prim("subtract", estimate, build.cast(result, F64)))
        return prim("less", error, const(_LIMIT, F64))
    other = prim("bitwise_xor", b, result) if op == "add" else prim("bitwise_xor", a, b)
    return prim("less_equal", ZERO, prim("bitwise_and", prim("bitwise_xor", a, result), other))
