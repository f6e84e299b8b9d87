"""Lowering for GPUs: host steps, with each kernel in a `Launch`."""

from fissile.diagnostics.debug import checking
from fissile.ir import array, kernel
from fissile.ir.array import Program
from fissile.ir.array.node import Node
from fissile.ir.kernel import check
from fissile.ir.kernel.gpu import Launch, allocates
from fissile.lower.arguments import lower_program
from fissile.lower.gpu.control import (
    lower_access,
    lower_check,
    lower_cond,
    lower_foreign,
    lower_loop,
    lower_parallel_for,
)
from fissile.lower.gpu.filter import lower_filter
from fissile.lower.gpu.generate import lower_fold, lower_generate
from fissile.lower.gpu.permute import lower_permute
from fissile.lower.gpu.scan import lower_scan
from fissile.lower.gpu.sorting import lower_sort
from fissile.lower.gpu.state import GpuLowering
from fissile.lower.gpu.tiles.fourier import lower_fourier
from fissile.lower.plan import Plan, line_of
from fissile.lower.scalars import SCALARS
from fissile.lower.state import Item, Rules
from fissile.passes.fusion.vertical import Reasons
from fissile.passes.loops.recognition import SerialLoop
from fissile.passes.pipeline import layouts_of, legalise, optimise
from fissile.passes.simplify.variants import Variant
from fissile.schedule.gpu.target import GpuTarget


def _lower_foreign(lw: GpuLowering, op: array.Foreign) -> Item:
    return lower_fourier(lw, op) if isinstance(op.native, array.Fourier) else lower_foreign(lw, op)


_RULES: Rules = {
    **SCALARS,
    array.Index: lower_access,
    array.Bounded: lower_access,
    array.Check: lower_check,
    array.Generate: lower_generate,
    array.Fold: lower_fold,
    array.Scan: lower_scan,
    array.Filter: lower_filter,
    array.Permute: lower_permute,
    array.Sort: lower_sort,
    array.Cond: lower_cond,
    array.While: lower_loop,
    array.For: lower_loop,
    array.UnorderedFor: lower_loop,
    array.BriefFor: lower_loop,
    array.ParallelFor: lower_parallel_for,
    array.Foreign: _lower_foreign,
}


def lower(program: Program, variant: Variant, fast_math: bool, target: GpuTarget) -> Plan:
    reasons: Reasons = []
    serial: list[SerialLoop] = []
    machine = target.machine(fast_math)
    optimised, maths = optimise(program, variant, machine, reasons, serial), machine.maths
    legal = legalise(optimised, maths)

    stepwise: set[Node] = set()

    def planned(may_restart: bool) -> Plan:
        while True:
            lowering = GpuLowering(_RULES, target, maths, layouts_of(program, variant))
            lowering.stepwise, known = stepwise, len(stepwise)
            lower_program(lowering, legal, may_restart)
            if len(stepwise) == known:
                return lowering.plan

    plan = planned(may_restart=False)
    steps = kernel.statements(plan.module.functions[0].body)
    if program.written and any(isinstance(step, Launch) and allocates(step) for step in steps):
        plan = planned(may_restart=True)  # a call starts again if its kernels' heap is too small
    plan.program, plan.stored, plan.serial = optimised, reasons[::-1], serial
    plan.line, plan.fast_math = line_of(program), fast_math
    if checking():
        check.check(plan.module, "lower")
    return plan
