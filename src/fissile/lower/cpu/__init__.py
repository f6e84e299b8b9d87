"""Lowering for CPUs: the whole plan, host steps included, becomes one native function."""

from fissile.diagnostics.debug import checking
from fissile.ir import array
from fissile.ir.array import Program
from fissile.ir.kernel import check
from fissile.lower import control
from fissile.lower.arguments import lower_program
from fissile.lower.cpu.bounds import lower_bounded
from fissile.lower.cpu.filter import lower_filter
from fissile.lower.cpu.fold import lower_fold
from fissile.lower.cpu.generate import lower_generate
from fissile.lower.cpu.permute import lower_permute
from fissile.lower.cpu.remainders import lower_prim
from fissile.lower.cpu.scan import lower_scan, lower_scan_into
from fissile.lower.cpu.sorting import lower_sort
from fissile.lower.cpu.state import Item, Lowering, Rules
from fissile.lower.cpu.tiles.revisits import lower_revisit
from fissile.lower.cpu.tiles.stencils import lower_stencils, lower_timesteps
from fissile.lower.foreign import lower_foreign
from fissile.lower.plan import Plan, line_of
from fissile.lower.scalars import SCALARS
from fissile.passes.fusion.tiled_folds import own_loops
from fissile.passes.fusion.tiles import is_revisit
from fissile.passes.fusion.vertical import Reasons
from fissile.passes.legalise.elementary import Maths
from fissile.passes.pipeline import layouts_of, optimise, to_machine_arithmetic
from fissile.passes.simplify.backends import for_backend
from fissile.passes.simplify.variants import Variant
from fissile.schedule.cpu.target import Target


def _lower_chain(lw: Lowering, op: array.Chain) -> Item:
    first, *_, last = own_loops(op.body)
    if isinstance(first, array.Scan) and isinstance(last, array.Generate | array.Fold):
        return lower_scan_into(lw, op, first, last)
    if (
        isinstance(first, array.Generate)
        and isinstance(last, array.Generate)
        and is_revisit(first, last)
    ):
        return lower_revisit(lw, op, first, last)
    return lower_stencils(lw, op)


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
    array.Timesteps: lower_timesteps,
    array.Chain: _lower_chain,
    array.Foreign: lower_foreign,
}


def lower(program: Program, variant: Variant, fast_math: bool, target: Target) -> Plan:
    reasons: Reasons = []
    optimised = optimise(for_backend(program, "cpu"), variant, reasons, chains=True)
    permute_bytes = 128 if target.has("avx512f") else 32 if target.has("avx2") else 0
    maths = Maths(fast_math, target.fma, permute_bytes, target.has("avx512f"))
    lowering = Lowering(_RULES, target, maths, layouts_of(program, variant))
    lower_program(lowering, to_machine_arithmetic(optimised, maths))
    plan = lowering.plan
    plan.program, plan.stored = optimised, reasons[::-1]
    plan.line = line_of(program)
    if checking():
        check.check(plan.module, "lower")
    return plan
