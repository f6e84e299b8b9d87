"""Gathers the runtime into one module of kernel IR."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from fissile.backends.host import (
    calls,
    copies,
    entry,
    guards,
    polynomials,
    pool,
    records,
    replay,
    turns,
    values,
)
from fissile.backends.host.memory import buffers, guard_pages, heap
from fissile.backends.host.os import system
from fissile.backends.host.routines import Routine, Variable
from fissile.ir import kernel

_THREADS = (system, calls, records, pool, turns)
_PARTS = (*_THREADS, guard_pages, heap, buffers, copies, values, guards, polynomials, replay, entry)
#: In statements.
_SHORT = 40


def build() -> kernel.Module:
    found = [each for part in _PARTS for each in vars(part).values()]
    routines = {each.name: each for each in found if isinstance(each, Routine) and each.body}
    variables = {each.name: bytes(each.layout.size) for each in found if isinstance(each, Variable)}
    return kernel.Module([each.build() for each in routines.values()], variables)


def halves(module: kernel.Module, entries: Collection[str]) -> tuple[kernel.Module, kernel.Module]:
    """The functions `entries`, and all the rest, to be compiled at the same time and linked.

    Each half has a copy of the private functions that it calls, so that it can inline them. One
    whose address is taken must have only one, and so becomes public.
    """
    steps = {each.name: list(kernel.statements(each.body)) for each in module.functions}
    addressed = {
        step.detail
        for own in steps.values()
        for step in own
        if isinstance(step, kernel.Let) and step.op == "symbol"
    }
    public = {each.name for each in module.functions if each.exported or each.name in addressed}

    def with_callees(roots: set[str]) -> list[kernel.Function]:
        wanted, pending = set(roots), list(roots)
        while pending:
            new = {name for name in _callees(steps[pending.pop()]) if name in steps} - public
            pending += new - wanted
            wanted |= new
        inlined = _worth_inlining({name: steps[name] for name in wanted}) - public
        return [
            replace(each, exported=each.name in public, inlined=each.name in inlined)
            for each in module.functions
            if each.name in wanted
        ]

    rest = with_callees(public.difference(entries))
    return kernel.Module(with_callees(set(entries))), kernel.Module(rest, module.variables)


def _callees(steps: Iterable[kernel.Statement]) -> list[str]:
    found = [step.callee for step in steps if isinstance(step, kernel.Call)]
    return [callee for callee in found if isinstance(callee, str)]


def _worth_inlining(functions: Mapping[str, list[kernel.Statement]]) -> set[str]:
    """The short ones; and those with one call, unless it is rare and its frame a burden."""
    steps = [step for own in functions.values() for step in own]
    calls = Counter(_callees(steps))
    rare = {
        name
        for branch in steps
        if isinstance(branch, kernel.If) and branch.expected is not None
        for name in _callees(kernel.statements(branch.blocks()[branch.expected]))
    }

    def is_worth(name: str, own: list[kernel.Statement]) -> bool:
        is_short = len(own) <= _SHORT and not any(isinstance(step, kernel.Loop) for step in own)
        is_single = calls[name] == 1 and name not in rare
        return (is_short or is_single) and "move_stack" not in _callees(own)

    return {name for name, own in functions.items() if is_worth(name, own)}
