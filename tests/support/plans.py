"""What a function compiles to, for tests of structure."""

import numpy as np

import fissile as fs
from fissile.analysis.layouts import Layout
from fissile.backends.cpu import llvm, targets
from fissile.backends.cpu.emit import emit
from fissile.ir.array.walk import postorder
from fissile.lower.cpu import lower
from fissile.passes.simplify.variants import Variant


def floats(*shape, dtype=np.float32):
    return np.random.default_rng(sum(shape)).random(shape).astype(dtype)


def whole(*shape, dtype=np.int32, order="C"):
    return np.random.default_rng(sum(shape)).integers(0, 100, shape).astype(dtype, order=order)


def strategy(function, *args, fast_math=False):
    return fs.explain(fs.jit(function, on="cpu", fast_math=fast_math), *args)._strategy


def kernels(function, *args):
    return [kernel.kind for kernel in strategy(function, *args).plan.kernels]


def methods(function, *args):
    return [kernel.method for kernel in strategy(function, *args).plan.kernels]


def nodes(kind, function, *args):
    """The nodes of class `kind` in the optimised program."""
    return [n for n in postorder(strategy(function, *args).program.roots) if isinstance(n, kind)]


def assembly(target_name, function, *args, fast_math=False):
    """The main variant, for a target that need not be this machine's."""
    target = targets.named(target_name)
    program = fs.explain(fs.jit(function, on="reference"), *args)._strategy.program
    variant = Variant((Layout.DENSE,) * len(program.inputs))
    return llvm.assembly(emit(lower(program, variant, fast_math, target).module, target), target)
