"""What a function compiles to, for tests of structure."""

import numpy as np

import fissile as fs
from fissile.analysis.layouts import Layout
from fissile.backends.cpu import llvm, targets
from fissile.backends.cpu.emit import emit
from fissile.ir.array.walk import postorder
from fissile.lower import cpu, gpu
from fissile.passes.simplify.variants import Variant
from fissile.schedule.cpu.target import Target


def floats(*shape, dtype=np.float32):
    return np.random.default_rng(sum(shape)).random(shape).astype(dtype)


def whole(*shape, dtype=np.int32, order="C"):
    return np.random.default_rng(sum(shape)).integers(0, 100, shape).astype(dtype, order=order)


def strategy(function, *args, fast_math=False):
    return fs.explain(fs.jit(function, on="cpu", fast_math=fast_math), *args)._strategy


def kernels(function, *args):
    return [kernel.kind for kernel in strategy(function, *args).plan.kernels]


def schedules(function, *args):
    return [kernel.schedule for kernel in strategy(function, *args).plan.kernels]


def nodes(kind, function, *args):
    """The nodes of class `kind` in the optimised program."""
    return [n for n in postorder(strategy(function, *args).program.roots) if isinstance(n, kind)]


def main_plan(target, function, args, fast_math=False):
    """Of the main variant, for a target that need not be this machine's."""
    program = fs.explain(fs.jit(function, on="reference"), *args)._strategy.program
    lower = cpu.lower if isinstance(target, Target) else gpu.lower
    return lower(program, Variant((Layout.DENSE,) * len(program.inputs)), fast_math, target)


def schedules_for(target, function, *args):
    return [kernel.schedule for kernel in main_plan(target, function, args).kernels]


def assembly(target_name, function, *args, fast_math=False):
    target = targets.named(target_name)
    return llvm.assembly(emit(main_plan(target, function, args, fast_math).module, target), target)
