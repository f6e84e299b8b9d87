"""A plan's generated code, for `fs.explain` and FISSILE_DEBUG."""

import functools
from collections.abc import Callable

from fissile.backends.cpu import llvm
from fissile.backends.cpu.emit import emit_units
from fissile.ir.kernel import show
from fissile.lower.plan import Listings, Plan
from fissile.schedule.cpu.target import Target


def listings(plan: Plan, target: Target) -> Listings:
    units = functools.cache(lambda: emit_units(plan.module, target))

    def listing(spell: Callable[[str], str], number: int | None) -> str:
        if number is None:
            return "\n".join(map(spell, units().distinct()))
        if number not in units().kernels:
            return f"; kernel {number + 1} is part of the host's code"
        return f"; kernel {number + 1}\n{spell(units().kernels[number])}".rstrip()

    assembly = functools.cache(lambda text: llvm.assembly(text, target))
    return {
        "ir": functools.partial(show.show, plan.module),
        "llvm": functools.partial(listing, str),
        "assembly": functools.partial(listing, assembly),
    }
