"""Leaves out of a plan the loops that its first call cannot reach, which spares LLVM their code.

    if n <= 64: for i < n: ...                  check n <= 64, or compile the whole plan
    else:       for i < n: ...          ->      for i < n: ...

Most are versions of a loop for other sizes. Only a condition that follows from the arguments alone
counts, so it can be tested before any work is done. What is left is the very same code.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fissile.ir import kernel
from fissile.ir.array import Input
from fissile.ir.errors import WRONG_VARIANT
from fissile.ir.kernel import Block, If, Let, Load
from fissile.ir.kernel.builder import Value
from fissile.ir.prims import PRIMITIVES, evaluate
from fissile.ir.types import POINTER
from fissile.lower.plan import Plan

#: A side of fewer statements is not worth the risk of a second compile. Each takes about 0.1 ms.
_FEWEST_STATEMENTS = 250
#: These trap on a zero, so they must stay under their own tests.
_DIVISIONS = ("quotient", "fmod")
_SLOT_BYTES = 8


def pruned(plan: Plan, inputs: Sequence[Input], args: Sequence[Any]) -> Plan | None:
    """A plan that gives way unless a call takes the sides of `args`. None if it saves little."""
    main, *routines = plan.module.functions
    steps = list(kernel.statements(main.body))
    if not any(map(kernel.is_programs_loop, steps)):
        return None
    known = _Known(main.params[1], steps)
    branches = [x for x in steps if isinstance(x, If) and x.condition in known.definitions]
    branches = [each for each in branches if any(map(_is_costly, each.blocks()))]
    values = known.evaluated([each.condition for each in branches], [*_slots(inputs, args)])
    taken = {each: bool(values[each.condition]) for each in branches}
    taken = {each: side for each, side in taken.items() if _is_costly(each.blocks()[side])}
    if not taken:
        return None
    assumed: dict[Value, bool] = {}
    body = _without_sides(main.body, taken, assumed)
    sites = list(dict.fromkeys([*plan.sites, (WRONG_VARIANT, ())]))
    guard, copies = known.copied(assumed)
    for condition, side in assumed.items():
        guard.append(test := If(copies[condition], expected=side))
        test.blocks()[side].append(kernel.Fail(sites.index((WRONG_VARIANT, ()))))
    module = replace(plan.module, functions=[replace(main, body=guard + body), *routines])
    return replace(plan, module=module, sites=sites, is_pruned=True)


def _is_costly(side: Block) -> bool:
    steps = list(kernel.statements(side))
    return len(steps) >= _FEWEST_STATEMENTS and any(map(kernel.is_programs_loop, steps))


def _without_sides(block: Block, taken: dict[If, bool], assumed: dict[Value, bool]) -> Block:
    """A copy of `block`. The conditions that it has done without are added to `assumed`."""
    kept: Block = []
    for step in block:
        inner = [_without_sides(each, taken, assumed) for each in _live_blocks(step, taken)]
        if isinstance(step, If) and step in taken:
            assumed[step.condition] = taken[step]
            kept += inner[0]
        elif isinstance(step, If):
            kept.append(replace(step, then=inner[0], otherwise=inner[1]))
        elif isinstance(step, kernel.For | kernel.Loop | kernel.Lanes | kernel.Parallel):
            kept.append(replace(step, body=inner[0]))
        else:
            kept.append(step)
    return kept


def _live_blocks(step: kernel.Statement, taken: dict[If, bool]) -> tuple[Block, ...]:
    if isinstance(step, If) and step in taken:
        return (step.then if taken[step] else step.otherwise,)
    return step.blocks()


def _slots(inputs: Sequence[Input], args: Sequence[Any]) -> Iterator[Any]:
    """What `main` finds in each, but for the addresses."""
    for node, arg in zip(inputs, args, strict=True):
        if node.rank:
            yield from (None, *arg.shape, *arg.strides)
        else:
            value = np.asarray(arg, node.dtype)
            yield from (value.real, value.imag) if node.dtype.kind == "c" else (value,)


class _Known:
    """The values that are arithmetic on the numbers in the arguments' slots."""

    def __init__(self, slots: Value, steps: Iterable[kernel.Statement]) -> None:
        #: In the order of their statements.
        self.definitions: dict[Value, Let | Load] = {}
        #: For each pointer to a slot: the slot's number.
        self._positions = {slots: 0}
        self._start = slots
        for step in steps:
            match step:
                case Let(value, "offset", (base, size)) if base is slots:
                    self._positions[value] = int(size.constant) // _SLOT_BYTES
                case Load((value,), pointer) if pointer in self._positions:
                    if value.dtype != POINTER:
                        self.definitions[value] = step
                case Let(value, op, args) if op in PRIMITIVES and self._may_move(op, args):
                    if value.dtype != POINTER:
                        self.definitions[value] = step

    def _may_move(self, op: str, args: Sequence[Value]) -> bool:
        if op in _DIVISIONS and (args[1].constant is None or args[1].constant <= 0):
            return False
        return all(
            x in self.definitions or (x.constant is not None and x.dtype != POINTER) for x in args
        )

    def _needed(self, roots: Collection[Value]) -> dict[Value, Let | Load]:
        wanted = set(roots)
        for value, step in reversed(self.definitions.items()):
            if value in wanted:
                wanted.update(step.uses())
        return {value: step for value, step in self.definitions.items() if value in wanted}

    def evaluated(self, roots: Collection[Value], slots: Sequence[Any]) -> dict[Value, Any]:
        values: dict[Value, Any] = {}
        for value, step in self._needed(roots).items():
            if isinstance(step, Load):
                values[value] = np.asarray(slots[self._positions[step.pointer]], value.dtype)
            else:
                operands = [values.get(arg, arg.constant) for arg in step.args]
                values[value] = evaluate(step.op, value.dtype, *operands)
        return values

    def copied(self, roots: Collection[Value]) -> tuple[Block, dict[Value, Value]]:
        """Statements that compute `roots` at the entry, and their copy of each value."""
        block: Block = []
        copies: dict[Value, Value] = {}
        k = self._start.builder
        for value, step in self._needed(roots).items():
            copy = copies[value] = k.fresh(value.dtype)
            if isinstance(step, Load):
                offset = k.const(self._positions[step.pointer] * _SLOT_BYTES)
                block.append(Let(slot := k.fresh(POINTER), "offset", (self._start, offset)))
                block.append(Load((copy,), slot, step.index))
            else:
                block.append(Let(copy, step.op, tuple([copies.get(x, x) for x in step.args])))
        return block, copies
