"""Gathers the runtime into one module of kernel IR."""

from collections.abc import Collection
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
            calls = [step.callee for step in steps[pending.pop()] if isinstance(step, kernel.Call)]
            new = {name for name in calls if isinstance(name, str) and name in steps}
            pending += new - public - wanted
            wanted |= new - public
        kept = [each for each in module.functions if each.name in wanted]
        return [replace(each, exported=each.name in public) for each in kept]

    rest = with_callees(public.difference(entries))
    return kernel.Module(with_callees(set(entries))), kernel.Module(rest, module.variables)
