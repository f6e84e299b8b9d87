"""What running a plan needs besides its code. With it in the store, a program is not lowered.

A stored manifest gives each line, site and foreign function as its place in the serialised
program, so errors and profiles show the user's source as it is now.
"""

import ast
import builtins
import sys
from typing import Any, NamedTuple

import numpy as np

from fissile.backends import kernel_cache
from fissile.backends.cpu import llvm
from fissile.backends.fingerprint import source_digest
from fissile.diagnostics import debug
from fissile.ir import errors
from fissile.ir.array.serialise import Serialised
from fissile.ir.errors import WRONG_VARIANT, Line, Message, Site, message_site
from fissile.ir.types import DType
from fissile.lower.plan import Kernel, Plan
from fissile.schedule.cpu.target import Target

#: All that stands between a traced program and its code.
_COMPILER = ("ir", "analysis", "passes", "schedule", "lower", "backends")

#: The element type and the rank of each of several values.
Types = tuple[tuple[DType, int], ...]


class ForeignCall(NamedTuple):
    function: Any
    takes: Types
    gives: Types
    line: Line | None


class Manifest(NamedTuple):
    """The fields after the first are those of `Plan`."""

    #: The keys of its units' object code in the store.
    code: list[str]
    sites: list[tuple[Site, tuple[DType, ...]]]
    kernels: list[Kernel]
    foreign: list[ForeignCall]
    copies: list[Line | None]
    line: Line | None
    allocations: list[Line | None]
    is_pruned: bool


def manifest_of(plan: Plan, code: list[str]) -> Manifest:
    foreign = [
        ForeignCall(op.function, tuple([(a.dtype, a.rank) for a in op.args]), op.types, op.line)
        for op in plan.foreign
    ]
    lines = plan.copies, plan.line, plan.allocations
    return Manifest(code, plan.sites, plan.kernels, foreign, *lines, plan.is_pruned)


def key_for(
    program: Serialised, variant: Any, fast_math: bool, target: Target, *device: object
) -> str | None:
    """Of a manifest in the store. None if the passes must run, to be checked or shown.

    `device` is all else that the code depends on, if `target` runs only its host steps.
    """
    if debug.checking() or debug.ir or debug.code:
        return None
    choices = variant._replace(ones=sorted(variant.ones)), fast_math, target, *device
    compiler = sys.version, np.__version__, source_digest(*_COMPILER)
    return llvm.cache_key(repr((program.digest(), choices, compiler)), target)


def save(key: str, manifest: Manifest, program: Serialised) -> None:
    lines = {line: number for number, line in enumerate(program.lines)}
    sites = {site: number for number, site in enumerate([WRONG_VARIANT, *program.sites])}

    def line(given: Line | None) -> int:
        """A node that is shared with another program may bring a line of that one."""
        return lines.get(given, lines[None])

    def site(given: Site) -> Any:
        if given in sites:
            return sites[given]
        assert isinstance(given.error, Message), "lowering makes only sites with a message"
        return given.error.kind.__name__, given.error.template, line(given.line)

    def types(given: Types) -> Any:
        return [(dtype.name, rank) for dtype, rank in given]

    fields = (
        manifest.code,
        [(site(each), [dtype.name for dtype in dtypes]) for each, dtypes in manifest.sites],
        [(k.kind, list(map(line, k.lines)), k.method, line(k.line)) for k in manifest.kernels],
        [
            (program.functions.index(f.function), types(f.takes), types(f.gives), line(f.line))
            for f in manifest.foreign
        ],
        list(map(line, manifest.copies)),
        line(manifest.line),
        list(map(line, manifest.allocations)),
        manifest.is_pruned,
    )
    kernel_cache.save(key, repr(fields).encode())


def load(key: str, program: Serialised) -> Manifest | None:
    if (data := kernel_cache.load(key)) is None:
        return None
    fields = ast.literal_eval(data.decode())
    code, sites, kernels, foreign, copies, last, allocations, is_pruned = fields
    lines, known = program.lines, [WRONG_VARIANT, *program.sites]

    def site(given: Any) -> Site:
        if isinstance(given, int):
            return known[given]
        kind, template, line = given
        return message_site(vars(errors).get(kind) or vars(builtins)[kind], template, lines[line])

    def types(given: Any) -> Types:
        return tuple([(np.dtype(name), rank) for name, rank in given])

    return Manifest(
        code,
        [(site(each), tuple(map(np.dtype, dtypes))) for each, dtypes in sites],
        [
            Kernel(kind, tuple([line for n in fused if (line := lines[n])]), method, lines[root])
            for kind, fused, method, root in kernels
        ],
        [
            ForeignCall(program.functions[function], types(takes), types(gives), lines[line])
            for function, takes, gives, line in foreign
        ],
        [lines[line] for line in copies],
        lines[last],
        [lines[line] for line in allocations],
        is_pruned,
    )
