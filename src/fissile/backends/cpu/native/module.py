"""Gathers the runtime into one module of kernel IR."""

from fissile.backends.cpu.native import (
    buffers,
    calls,
    copies,
    entry,
    fences,
    guards,
    heap,
    pool,
    posix,
    records,
    stacks,
    turns,
    values,
)
from fissile.backends.cpu.native.routines import Routine, Variable
from fissile.ir import kernel

_THREADS = (posix, calls, records, stacks, pool, turns)
_PARTS = (*_THREADS, fences, heap, buffers, copies, values, guards, entry)


def build() -> kernel.Module:
    found = [each for part in _PARTS for each in vars(part).values()]
    routines = {each.name: each for each in found if isinstance(each, Routine) and each.body}
    variables = {each.name: bytes(each.layout.size) for each in found if isinstance(each, Variable)}
    return kernel.Module([each.build() for each in routines.values()], variables)
