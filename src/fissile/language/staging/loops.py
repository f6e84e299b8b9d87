"""Tracing a run-time loop: its body is traced again until it keeps the layout of its state.

It takes one attempt to find the arrays that a body writes, and another to carry them. So that a
nest does not double that at each level, an inner loop starts from what it changed last time.
"""

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from fissile.ir.array import FALSE, TRUE, Affine, Const, For, Lambda, Prim, Var, While, build
from fissile.ir.array.affine import is_small
from fissile.ir.array.build import ZERO, prim
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import inside, postorder, substitute
from fissile.ir.errors import Unsupported
from fissile.ir.types import BOOL, I64
from fissile.language.joins.type_join import (
    Capture,
    JoinedType,
    Key,
    Refusal,
    nests,
    refuse,
    shared,
)
from fissile.language.memory.storage import Cell, Journal, set_together
from fissile.language.mutation import aliases
from fissile.language.mutation.origins import Pair, Tie
from fissile.language.numbers.unions import Alternative, Union
from fissile.language.operands import convert
from fissile.language.pytrees import flatten
from fissile.language.staging import raises
from fissile.language.staging.branches import finish, truth
from fissile.language.trace import speculation
from fissile.language.trace.scope import Scope, mistake
from fissile.language.trace.state import current
from fissile.language.values import Traced

#: From the loop's indices and its state to the next state, less what nothing will read.
Step: TypeAlias = Callable[[Nodes, dict[Key, Any]], Mapping[Key, Capture]]


def trips(start: Node, stop: Node) -> Node:
    """The length of `range(start, stop)`."""
    if start is not ZERO and not (is_small(start) and is_small(stop)):
        stop = prim("maximum", start, stop)  # or the difference could wrap to a positive count
    return prim("maximum", prim("subtract", stop, start), ZERO)


class _Precedent:
    """What one loop did in the last attempt at the loop around it."""

    def __init__(self) -> None:
        self.cells: list[Cell] = []
        #: The positions of the variables that it bound anew.
        self.rebound: set[int] = set()
        #: How often the present attempt has begun a loop at each place.
        self.visits: Counter[object] = Counter()
        self._inner: defaultdict[object, _Precedent] = defaultdict(_Precedent)

    def next_inner(self) -> "_Precedent":
        place = speculation.here()
        self.visits[place] += 1
        return self._inner[place, self.visits[place]]


class Loop:
    """The state of a loop: named values, and the older arrays into which its body assigns.

    `first` gives each value before the loop, or None if nothing reads that. The state grows when
    the body gives a new key, and its types only ever widen. If it `promotes`, each value has one.
    """

    def __init__(
        self,
        first: Callable[[Key], Capture | None],
        on_mismatch: Refusal = refuse,
        promotes: bool = False,
    ) -> None:
        self._type_of = functools.partial(JoinedType.of, is_carried=True, promotes=promotes)
        self._first, self._on_mismatch = first, on_mismatch
        self._layouts: dict[Key, JoinedType] = {}
        self._refused: set[Key] = set()
        #: The keys for which a step leaves no value. The first step still starts with theirs.
        self.dropped: dict[Key, None] = {}
        self._precedent = current.precedent.next_inner() if current.precedent else _Precedent()
        self._cells = [cell for cell in self._precedent.cells if _may_carry(cell)]
        #: Those of them that no attempt has been seen to write.
        self._guessed = set(self._cells)
        self._pairs: list[Pair] = []
        #: Those of the unions that the body takes, by the variable that is their flag.
        self._alternatives: dict[Node, Alternative] = {}

    @property
    def rebound(self) -> set[int]:
        """For its maker to keep from one attempt at the loop around it to the next."""
        return self._precedent.rebound

    def vary(self, key: Key) -> None:
        """Makes the value `key` a run-time one from the start, whatever the body does with it."""
        if (first := self._first(key)) is not None:
            self._layouts[key] = self._type_of(first, varying=True)

    def keep(self, key: Key) -> None:
        """Gives the body the value `key` from the start."""
        if (first := self._first(key)) is not None:
            self._layouts[key] = self._type_of(first)

    def _add_first(self, key: Key) -> bool:
        if key not in self._refused:
            self.keep(key)
        return key in self._layouts

    def _variables(self) -> tuple[Var, ...]:
        named = [var for layout in self._layouts.values() for var in layout.variables()]
        flags = [build.var(BOOL) for _ in self._pairs]
        return (*[cell.variable() for cell in self._cells], *named, *flags)

    def _take(self, nodes: Nodes) -> dict[Key, Any]:
        rest = iter(nodes)
        set_together(self._cells, rest)
        return nests(self._layouts, self._pairs, rest)

    def _nodes(self, values: Callable[[Key], Capture | None]) -> list[Node]:
        return [n for key, layout in self._layouts.items() for n in layout.nodes(values(key))]

    def attempt(self, extents: Nodes, step: Step) -> Lambda | None:
        """The body, for indices over `extents`; or None if the state had to grow."""
        self._pairs = self._pairs or list(shared(self._layouts, self._first))
        indices, variables = build.index_vars(extents), self._variables()
        self._precedent.visits.clear()
        remembering = current.given(precedent=self._precedent)
        with remembering, Journal() as journal, Scope("guarded", (*indices, *variables)) as body:
            state = self._take(variables)
            carried = list(zip(self._cells, variables))
            self._alternatives = _alternatives_in(state)
            new: Mapping[Key, Capture] = raises.guarded(lambda: step(indices, state))[1] or {}
            new = {key: value for key, value in new.items() if key not in self._refused}
            aliases.write_back(journal, (cell for value in new.values() for cell in value.cells))
        written = journal.snapshot()
        journal.restore()
        guessed, self._guessed = self._guessed, set()
        if any(cell in guessed and written.get(cell, var) is var for cell, var in carried):
            self._cells = []
            return None
        arrays = self._arrays()
        grew = [self._widen(key, value) for key, value in new.items()]
        grew += [self._add_first(key) for key in self.dropped if key not in self._layouts]
        # A variable that is bound anew no longer writes to the array that it began with.
        cells = list(written) if self._arrays() == arrays else []
        flags = shared(self._layouts, new.get)
        known = {} if any(grew) else dict.fromkeys(self._pairs)
        pairs = list(known | shared(self._layouts, self._first) | flags)
        if any(grew) or cells != self._cells or pairs != self._pairs:
            self._cells, self._pairs = cells, pairs
            return None
        self._precedent.cells = cells
        with body:
            results = [*written.values(), *self._nodes(new.get), *self._flags(flags)]
            both = zip(map(self._alternatives.get, variables), results, strict=True)
            return body.function([_next_flag(x, new) if x else new for x, new in both])

    def has_first_step_type(self, body: Lambda) -> bool:
        """Whether `body` does work of its own for a type that no step leaves behind."""
        steps = list(zip(body.params[-len(body.results) :], body.results, strict=False))
        work = [*body.effects, *[new for old, new in steps if old not in self._alternatives]]
        first = [old for old, new in steps if old in self._alternatives and new is FALSE]
        return any(flag.free <= node.free for flag in first for node in work)

    def _flags(self, found: Mapping[Pair, Node]) -> list[Node]:
        return [found.get(pair, FALSE) for pair in self._pairs]

    def _arrays(self) -> int:
        return sum(bool(x.extents) for layout in self._layouts.values() for x in layout.varying)

    def _widen(self, key: Key, value: Capture) -> bool:
        known = self._layouts.get(key)
        try:
            layout = known or self._type_of(self._first(key) or value)
            self._layouts[key] = layout.widened(value, key)
        except TypeError as error:
            self._on_mismatch(key, error)
            self._layouts.pop(key, None)
            self._refused.add(key)
            return True
        return self._layouts[key] is not known

    def keeps_form(self, key: Key) -> bool:
        """Whether the value `key` was a run-time one already, of its present type and shape."""
        first, layout = self._first(key), self._layouts.get(key)
        return first is not None and layout is not None and layout.is_as_given(first)

    @property
    def is_tangled(self) -> bool:
        return any(pair.tie is Tie.MAY_ALIAS for pair in self._pairs)

    @property
    def starts_with_large_integer(self) -> bool:
        """Whether the product of two of its first values could need more than 64 bits."""
        integers = [x for x in self._init() if isinstance(x, Const) and x.dtype == I64]
        return any(abs(x.value) >= 1 << 31 for x in integers)

    def settle(self, extents: Nodes, step: Step) -> Lambda:
        while (body := self.attempt(extents, step)) is None:
            pass
        return body

    def _init(self) -> Nodes:
        flags = self._flags(shared(self._layouts, self._first))
        return (*[cell.node for cell in self._cells], *self._nodes(self._first), *flags)

    def count(self, body: Lambda, kind: type[For] = For) -> dict[Key, Any]:
        """The state after `body` has run for each index."""
        init = self._init()
        results = finish(lambda at: kind(at, init, body), body)
        # What every step makes false, such as the flag of an alias or of a first type.
        is_empty = prim("less_equal", body.extents[0], ZERO)
        results = tuple(
            prim("bitwise_and", first, is_empty) if new is FALSE else result
            for first, new, result in zip(init, body.results, results, strict=True)
        )
        return self._take(results)

    def repeat(
        self, test: Callable[[dict[Key, Any]], Any], body: Lambda, has_step: bool = False
    ) -> dict[Key, Any]:
        """The state after `body` has run for as long as `test` holds."""
        variables = self._variables()
        with Journal() as outer, Scope("guarded", variables) as head:
            state = self._take(variables)
            with Journal() as journal:
                goes_on = head.function([truth(test(state))])
            if journal.written:
                message = "the test of fs.while_loop assigns into an array: do that in its body"
                raise mistake(Unsupported, message)
        outer.restore()
        init = self._init()
        goes_on = _unrotated(goes_on, body, init)
        results = finish(lambda at: While(at, init, goes_on, body), goes_on, body)
        if has_step:  # no first type is left, nor a first None
            both = zip(body.results, results, strict=True)
            results = tuple(new if new is TRUE or new is FALSE else last for new, last in both)
        return self._take(results)


def _may_carry(cell: Cell) -> bool:
    """Whether a wrong guess that it is written would leave no trace."""
    return cell.is_open and cell.obstacle is None and not cell.alias_set


def _alternatives_in(state: dict[Key, Any]) -> dict[Node, Alternative]:
    unions = [leaf for leaf in flatten(state)[0] if isinstance(leaf, Union)]
    return {x.flag: x for union in unions for x in union.alternatives if isinstance(x.flag, Var)}


def _next_flag(alternative: Alternative, new: Node) -> Node:
    """`new`, for a flag that once false stays so, with all that is known while it holds.

    is_zero & ~(best < x[i])    ->  is_zero & ~(0.0 < x[i]), which is a reduction of its own
    """
    flag, slot = alternative.flag, alternative.slot
    assert isinstance(flag, Var)
    known: dict[int, Node] = {flag.id: TRUE}
    if isinstance(slot, Var) and not isinstance(alternative.value, Traced):
        known[slot.id] = convert(alternative.value, slot.dtype)
    is_plain = all(isinstance(node, Prim | Affine | Var) for node in inside([new], known))
    if not is_plain or substitute([new], {flag.id: FALSE})[0] is not FALSE:
        return new
    return prim("bitwise_and", flag, substitute([new], known)[0])


def _unrotated(test: Lambda, body: Lambda, init: Nodes) -> Lambda:
    """A test that only reads a flag, as the arithmetic on the state from which that flag comes.

    going = p(x); while going: x = f(x); going = p(x)    ->  while p(x): x = f(x)
    """
    if test.effects or test.results[0] not in test.params:
        return test
    position = test.params.index(test.results[0])
    own = frozenset(body.ids)
    others = {new: var for new, var in zip(body.results, test.params) if new.free & own}
    others.pop(body.results[position], None)

    def is_arithmetic(node: Node) -> bool:
        return isinstance(node, Prim | Affine) and node not in others

    order = postorder([body.results[position]], lambda n: n.operands if is_arithmetic(n) else ())
    if any(node.free & own and not is_arithmetic(node) and node not in others for node in order):
        return test
    done: dict[Node, Node] = {}
    for node in order:
        is_kept = not is_arithmetic(node)
        done[node] = others.get(node, node) if is_kept else build.remake(node, done.__getitem__)
    found = done[body.results[position]]
    (first,) = substitute([found], {var.id: node for var, node in zip(test.params, init)})
    return Lambda(test.token, test.params, (), (found,)) if first is init[position] else test
