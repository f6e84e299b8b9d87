"""A loop that fills tapes, and the loop that reads them on the way back.

Tapes that would pass `TAPE_BYTES` hold only one segment of the steps. The way forward then keeps
the state at the start of each segment, and the way back runs each but the last once more. With
segments of about the square root of the steps, memory grows as that root.
"""

from collections.abc import Mapping, Sequence

from fissile.analysis.versions import state_of
from fissile.ir.array import (
    TRUE,
    UNKNOWN,
    Cond,
    For,
    IndexVar,
    Lambda,
    Stored,
    Var,
    While,
    build,
)
from fissile.ir.array.build import ONE, ZERO, prim
from fissile.ir.array.node import Node, Nodes
from fissile.ir.errors import Unsupported, message_site
from fissile.ir.types import BOOL, F64, I64
from fissile.transforms.activity import TOP
from fissile.transforms.building import calls_host, fresh, plus, transplant, variable
from fissile.transforms.reverse.sequences import Backward
from fissile.transforms.reverse.sweep import Sweep
from fissile.transforms.reverse.tapes import Rows, Stack, Tape
from fissile.transforms.shapes import is_read, resolved
from fissile.transforms.tags import superseding

#: A longer tape is far out of cache and is fresh memory, so its steps are as cheap to run again.
TAPE_BYTES = 64 << 20

_RESHAPED = (
    "an axis of this loop's state goes from {} to {} items, which its derivative cannot follow: "
    "give the array its full shape before the loop, as np.broadcast_to does"
)


class Steps:
    """The steps of `op`, of which the way back needs the values `kept`."""

    def __init__(
        self,
        sweep: Sweep,
        op: For | While,
        index: IndexVar,
        steady: Mapping[Node, Node],
        known: Mapping[Node, Node],
        kept: Sequence[Node],
    ) -> None:
        self.sweep, self.op, self.index, self.count = sweep, op, index, index.extent
        body = op.body
        self.state = state_of(op)
        self.extents = [
            tuple([steady.get(a, b) for a, b in zip(v.shape, v.operands)]) for v in self.state
        ]
        #: The state that never changes is not kept.
        self.fixed = {
            v: first for v, first, new in zip(self.state, op.init, body.results) if new is v
        }
        self.kept = [node for node in kept if node not in self.fixed]
        self.tapes: list[Tape] = []
        #: Pairs of an extent and the value that is assumed for it.
        self.assumed = [
            (after, steady[own])
            for var, new in zip(self.state, body.results)
            for own, after in zip(var.shape, new.shape)
            if own in steady
        ]
        for node in self.kept:
            shape = tuple([resolved(extent, known) for extent in node.shape])
            if all(extent.free.isdisjoint([*body.ids, index.id]) for extent in shape):
                self.tapes.append(Rows(node.dtype, shape))
                self.assumed += zip(node.shape, shape)
            else:
                self.tapes.append(Stack(node.dtype, node.rank))
        self.assumed = [(a, b) for a, b in self.assumed if resolved(a, steady) is not b]
        #: Whether the loop that fills the tapes takes the place of `op`.
        self.supersedes = isinstance(op, For) and not calls_host(op)
        self._site = message_site(Unsupported, _RESHAPED, op.line)

    def reverse(self, backward: Backward) -> None:
        length = self._segment_length()
        made = (
            self._in_one(backward) if length is self.count else self._in_segments(backward, length)
        )
        backward.deliver(made.mark(self.op.line))

    def _segment_length(self) -> Node:
        rows = [tape for tape in self.tapes if isinstance(tape, Rows)]
        sweep, is_inner = self.sweep, self.sweep.level != TOP
        is_ragged = any(UNKNOWN in each.shape for each in self._checkpoints().values())
        if not rows or len(rows) < len(self.tapes) or is_ragged:
            return self.count
        # An outer loop may keep these tapes whole, and a small one is not worth more code.
        if (
            sweep.barrier != TOP
            or sweep.shared.updated
            or (is_inner and not any(r.shape for r in rows))
        ):
            return self.count
        step, whole = (
            build.cast(plus([ONE, *[each.bytes for each in tapes]]), F64)
            for tapes in (rows, self._checkpoints().values())
        )
        steps = build.cast(self.count, F64)
        balanced = prim("sqrt", prim("divide", prim("multiply", steps, whole), step))
        affordable = prim("divide", build.const(TAPE_BYTES, F64), step)
        length = prim("maximum", build.cast(prim("maximum", balanced, affordable), I64), ONE)
        return prim("minimum", self.count, length)

    def _checkpoints(self) -> dict[int, Rows]:
        """For each position of the state that a segment needs to start from."""
        return {
            k: Rows(var.dtype, self.extents[k])
            for k, var in enumerate(self.state)
            if var not in self.fixed
            and (is_read(self.op, var) or any(var.id in n.free for n in self.kept))
        }

    def _empty(self, slots: Node) -> list[Nodes]:
        return [tape.empty(self.op.anchor, slots) for tape in self.tapes]

    def _variables(self, tapes: list[Nodes]) -> tuple[list[Var], list[Nodes]]:
        state = [Var(build.fresh_id(), v.dtype, e) for v, e in zip(self.state, self.extents)]
        held: list[Nodes] = [tuple(map(variable, each)) for each in tapes]
        for k, tape in enumerate(self.tapes):
            if isinstance(tape, Stack):
                held[k] = (build.var(tape.dtype, 1), *held[k][1:])
        return state, held

    def _forward(
        self,
        anchor: Node,
        first: Node,
        count: Node,
        init: Nodes,
        tapes: list[Nodes],
        keep: Node,
        is_first_run: bool,
    ) -> For:
        """`count` steps from step `first`. They fill `tapes` from slot 0, if `keep`."""
        body, shared = self.op.body, self.sweep.shared
        token, (slot,) = build.token(), build.index_vars((count,))
        state, held = self._variables(tapes)
        values = {body.ids[0]: token, self.index.id: prim("add", first, slot)}
        values |= {old.id: self.fixed.get(old, new) for old, new in zip(self.state, state)}
        effects = list(body.effects if self.supersedes and is_first_run else ())
        for real, assumed in self.assumed if is_first_run else ():
            effects.append(
                build.check(body.token, prim("equal", real, assumed), (assumed, real), self._site)
            )
        # What is read from an array that the step updates is stored first, or the array is copied.
        kept = [
            Stored(n) if n.rank and shared.updated and not isinstance(n, Var) else n
            for n in self.kept
        ]
        copies = iter(transplant((*effects, *body.results, *kept), values))
        effects = [next(copies) for _ in effects]
        results = [next(copies) for _ in body.results]
        results = [
            var if old in self.fixed else new for old, var, new in zip(self.state, state, results)
        ]
        for tape, each in zip(self.tapes, held):
            results += tape.push(token, each, slot, next(copies), keep)
        params = (slot, *state, *_flat(held))
        function = Lambda(token, params, build.live_effects(effects), tuple(results))  # type: ignore[arg-type]
        return For(anchor, (*init, *_flat(tapes)), function).mark(self.op.line)

    def _finished(self, made: For) -> Nodes:
        """The tapes from `made`, which has run all the steps for the first time."""
        flag = build.var(BOOL)
        body = made.body.replace(
            params=(*made.body.params, flag), results=(*made.body.results, flag)
        )
        made = made.replace(init=(*made.init, TRUE), body=body)
        *tapes, done = (
            superseding(self.op, made) if self.supersedes else made.results[len(self.state) :]
        )
        if self.assumed:
            self.sweep.effects.append(done)
        return tuple(tapes)

    def _back(
        self,
        backward: Backward,
        anchor: Node,
        first: Node,
        count: Node,
        init: list[Node],
        tapes: list[Nodes],
    ) -> For:
        """The adjoint of `count` steps from step `first`."""

        def bindings(step: Node, token: Node) -> tuple[dict[int, Node], dict[Node, Node]]:
            slot = prim("subtract", prim("subtract", count, ONE), step)
            reads = {
                n: tape.read(token, each, slot)
                for n, tape, each in zip(self.kept, self.tapes, tapes)
            }
            values = {var.id: self.fixed.get(var) or reads.get(var, var) for var in self.state}
            return values | {self.index.id: prim("add", first, slot)}, reads

        return backward.loop(anchor, count, init, bindings)

    def _in_one(self, backward: Backward) -> For:
        op, tapes = self.op, self._empty(self.count)
        if tapes or self.assumed:
            made = self._forward(op.anchor, ZERO, self.count, op.init, tapes, TRUE, True)
            tapes = _grouped(self._finished(made), tapes)
        anchor = build.anchor(self.sweep.anchor, op.anchor)
        return self._back(backward, anchor, ZERO, self.count, backward.init, tapes)

    def _in_segments(self, backward: Backward, length: Node) -> For:
        """The first segment is the short one, so that as few steps as can be run twice."""
        op, divisor = self.op, prim("maximum", length, ONE)
        last = prim(
            "floor_divide", prim("maximum", prim("subtract", self.count, ONE), ZERO), divisor
        )
        last = prim("maximum", last, ZERO)
        segments = prim("add", last, ONE)
        varying, rows = list(self._checkpoints()), list(self._checkpoints().values())

        def steps_of(segment: Node) -> tuple[Node, Node]:
            later = prim("multiply", prim("subtract", last, segment), length)
            stop = prim("subtract", self.count, later)
            first = prim("maximum", prim("subtract", stop, length), ZERO)
            return first, prim("maximum", prim("subtract", stop, first), ZERO)

        tapes, saved = self._empty(length), [each.empty(op.anchor, last)[0] for each in rows]
        token, (segment,) = build.token(), build.index_vars((segments,))
        (state, held), stores = self._variables(tapes), list(map(variable, saved))
        is_last = prim("equal", segment, last)
        stored = [
            each.push(token, (store,), segment, state[k], prim("invert", is_last))[0]
            for each, store, k in zip(rows, stores, varying)
        ]
        run = self._forward(token, *steps_of(segment), tuple(state), held, is_last, True)
        params = (segment, *state, *_flat(held), *stores)
        effects = (run,) if run.body.effects else ()
        body = Lambda(token, params, effects, (*run.results, *stored))  # type: ignore[arg-type]
        filled = self._finished(
            For(op.anchor, (*op.init, *_flat(tapes), *saved), body).mark(op.line)
        )
        tapes, saved = _grouped(filled, tapes), list(filled[len(filled) - len(saved) :])

        token, (turn,) = build.token(), build.index_vars((segments,))
        cotangents, held = list(map(fresh, backward.variables)), self._variables(tapes)[1]
        segment_back = prim("subtract", last, turn)
        first, count = steps_of(segment_back)
        again, start = build.token(), list(op.init)
        for each, store, k in zip(rows, saved, varying):
            start[k] = each.read(again, (store,), build.pin(again, segment_back))
        rerun = self._forward(again, first, count, tuple(start), held, TRUE, False)
        sides = build.function((), _flat(held)), Lambda(again, (), (), rerun.results[len(start) :])
        refilled = Cond(token, prim("equal", turn, ZERO), *sides).results
        back = self._back(backward, token, first, count, list(cotangents), _grouped(refilled, held))
        params = (turn, *cotangents, *_flat(held))
        body = Lambda(token, params, (back,) if back.body.effects else (), back.results + refilled)  # type: ignore[arg-type]
        return For(
            build.anchor(self.sweep.anchor, op.anchor), (*backward.init, *_flat(tapes)), body
        )


def _flat(groups: list[Nodes]) -> list[Node]:
    return [node for group in groups for node in group]


def _grouped(nodes: Nodes, like: list[Nodes]) -> list[Nodes]:
    rest = iter(nodes)
    return [tuple([next(rest) for _ in group]) for group in like]
