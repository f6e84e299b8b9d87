"""Lowering for CPUs: the whole plan, host steps included, becomes one native function."""

import importlib
from collections.abc import Callable
from typing import Any

from fissile.diagnostics.debug import checking
from fissile.ir import array
from fissile.ir.array import Program
from fissile.lower import control
from fissile.lower.arguments import lower_program
from fissile.lower.cpu.bounds import lower_bounded
from fissile.lower.cpu.generate import lower_generate
from fissile.lower.cpu.remainders import lower_prim
from fissile.lower.cpu.state import Lowering
from fissile.lower.plan import Plan, line_of
from fissile.lower.scalars import SCALARS
from fissile.lower.state import Item, Rules
from fissile.passes.fusion.vertical import Reasons
from fissile.passes.loops.recognition import SerialLoop
from fissile.passes.pipeline import layouts_of, legalise, optimise
from fissile.passes.simplify.variants import Variant
from fissile.schedule.cpu.target import Target


def _on_demand(module: str, name: str) -> Callable[[Lowering, Any], Item]:
    """A rule that is imported when a program first needs it, to keep a first call short."""
    return lambda lw, op: getattr(importlib.import_module(module, __name__), name)(lw, op)


def _lower_foreign(lw: Lowering, op: array.Foreign) -> Item:
    if isinstance(op.native, array.Fourier):
        return _on_demand(".fourier", "lower_fourier")(lw, op)
    return _on_demand("..draws", "lower_draw")(lw, op)


_RULES: Rules = {
    **SCALARS,
    array.Bounded: lower_bounded,
    array.Prim: lower_prim,
    array.Generate: lower_generate,
    array.Fold: _on_demand(".fold", "lower_fold"),
    array.Scan: _on_demand(".scan", "lower_scan"),
    array.Filter: _on_demand(".filter", "lower_filter"),
    array.Permute: _on_demand(".permute", "lower_permute"),
    array.Sort: _on_demand(".sorting", "lower_sort"),
    array.Cond: control.lower_cond,
    array.While: control.lower_while,
    array.For: control.lower_for,
    array.UnorderedFor: control.lower_for,
    array.ParallelFor: _on_demand(".parallel_for", "lower_parallel_for"),
    array.Timesteps: _on_demand(".tiles.stencils", "lower_timesteps"),
    array.StencilChain: _on_demand(".tiles.stencils", "lower_stencils"),
    array.ScanChain: _on_demand(".scan", "lower_scan_chain"),
    array.FoldChain: _on_demand(".fold_chains", "lower_fold_chain"),
    array.Foreign: _lower_foreign,
}


def lower(program: Program, variant: Variant, fast_math: bool, target: Target) -> Plan:
    reasons: Reasons = []
    serial: list[SerialLoop] = []
    machine = target.machine(fast_math)
    optimised, maths = optimise(program, variant, machine, reasons, serial), machine.maths
    lowering = Lowering(_RULES, target, maths, layouts_of(program, variant))
    lower_program(lowering, legalise(optimised, maths))
    plan = lowering.plan
    plan.program, plan.stored, plan.serial = optimised, reasons[::-1], serial
    plan.line = line_of(program)
    if checking():
        from fissile.ir.kernel.check import check

        check(plan.module, "lower")
    return plan
