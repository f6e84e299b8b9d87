"""Lowering for CPUs: the whole plan, host steps included, becomes one native function."""

from fissile.diagnostics.debug import checking
from fissile.ir import array
from fissile.ir.array import Program
from fissile.lower import control
from fissile.lower.arguments import lower_program
from fissile.lower.cpu.bounds import lower_bounded
from fissile.lower.cpu.filter import lower_filter
from fissile.lower.cpu.fold import lower_fold
from fissile.lower.cpu.fold_chains import lower_fold_chain
from fissile.lower.cpu.fourier import lower_fourier
from fissile.lower.cpu.generate import lower_generate
from fissile.lower.cpu.parallel_for import lower_parallel_for
from fissile.lower.cpu.permute import lower_permute
from fissile.lower.cpu.remainders import lower_prim
from fissile.lower.cpu.scan import lower_scan, lower_scan_chain
from fissile.lower.cpu.sorting import lower_sort
from fissile.lower.cpu.state import Lowering
from fissile.lower.cpu.tiles.stencils import lower_stencils, lower_timesteps
from fissile.lower.draws import lower_draw
from fissile.lower.plan import Plan, line_of
from fissile.lower.scalars import SCALARS
from fissile.lower.state import Item, Rules
from fissile.passes.fusion.vertical import Reasons
from fissile.passes.loops.recognition import SerialLoop
from fissile.passes.pipeline import layouts_of, legalise, optimise
from fissile.passes.simplify.variants import Variant
from fissile.schedule.cpu.target import Target


def _lower_foreign(lw: Lowering, op: array.Foreign) -> list[Item]:
    return (lower_fourier if isinstance(op.native, array.Fourier) else lower_draw)(lw, op)


_RULES: Rules = {
    **SCALARS,
    array.Bounded: lower_bounded,
    array.Prim: lower_prim,
    array.Generate: lower_generate,
    array.Fold: lower_fold,
    array.Scan: lower_scan,
    array.Filter: lower_filter,
    array.Permute: lower_permute,
    array.Sort: lower_sort,
    array.Cond: control.lower_cond,
    array.While: control.lower_while,
    array.For: control.lower_for,
    array.UnorderedFor: control.lower_for,
    array.ParallelFor: lower_parallel_for,
    array.Timesteps: lower_timesteps,
    array.StencilChain: lower_stencils,
    array.ScanChain: lower_scan_chain,
    array.FoldChain: lower_fold_chain,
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
