"""A plan's generated code, for `fs.explain` and FISSILE_DEBUG."""

import functools
import re

from fissile.backends.cpu import llvm
from fissile.ir.kernel import show
from fissile.lower.plan import Listings, Plan
from fissile.schedule.cpu.target import Target


def listings(plan: Plan, target: Target) -> Listings:
    @functools.cache
    def text() -> str:
        from fissile.backends.cpu.emit import emit

        return emit(plan.module, target)

    assembly = functools.cache(lambda: llvm.assembly(text(), target))
    return {
        "ir": functools.partial(show.show, plan.module),
        "llvm": lambda number: _part(text(), number, r"^define [^\n]*@{name}\(.*?^}}"),
        "assembly": lambda number: _part(assembly(), number, r"^_?{name}:.*?(?={end})"),
    }


def _part(text: str, number: int | None, pattern: str) -> str:
    """The function that the emitter has made of a kernel."""
    if number is None:
        return text
    name, end = rf"main\.kernel{number + 1}\.\d+", r"^\.?Lfunc_end|^_?main[.\w]*:|\Z"
    found = re.search(pattern.format(name=name, end=end), text, re.DOTALL | re.MULTILINE)
    return found[0].rstrip() if found else "; LLVM has found that this kernel never runs"
