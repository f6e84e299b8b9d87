"""Gathers the runtime into one module of kernel IR."""

from fissile.backends.host import (
    calls,
    entry,
    guards,
    polynomials,
    pool,
    records,
    replay,
    turns,
    values,
)
from fissile.backends.host.memory import buffers, copies, guard_pages, heap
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
