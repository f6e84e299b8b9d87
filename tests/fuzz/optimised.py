"""Tests the compiler without spending time in LLVM. Each function stands in for the interpreter."""

import functools
from unittest import mock

import numpy as np

from fissile.backends.cpu import targets
from fissile.backends.reference import control, interpreter
from fissile.ir.array import Chain, Measure, Stride, Timesteps
from fissile.ir.errors import WRONG_VARIANT, CompilerError
from fissile.ir.kernel import check
from fissile.lower import cpu, gpu
from fissile.passes.machine import Machine, Maths
from fissile.passes.pipeline import optimise
from fissile.passes.simplify.narrowing import narrow_integers
from fissile.passes.simplify.variants import candidates
from fissile.schedule.gpu.target import cuda_target


@functools.lru_cache(maxsize=8)
def _optimised(program, variant):
    machine = Machine("cpu", Maths(False, False, 0), private_cache=True)
    return narrow_integers(optimise(program, variant, machine, [], []))


@functools.lru_cache(maxsize=8)
def _lower(program, variant):
    for lower, target in ((cpu.lower, targets.named("avx512")), (gpu.lower, cuda_target(90, 8))):
        check.check(lower(program, variant, False, target).module, "lower")


def lowering(program, args):
    """Checks the kernel IR for targets that this machine may lack, but does not run it."""
    _lower(program, next(candidates(program, [np.asarray(arg) for arg in args], ())))
    return interpreter.run(program, args)


def _chain(frame, op):
    return frame.call(op.body, np.arange(frame.size), ())


def passes(program, args):
    """Interprets the optimised program."""
    args = [np.asarray(arg) for arg in args]
    given = {array.source: arg for array, arg in zip(program.inputs, args)}
    meanings = {
        Measure: lambda _, node: np.array([given[node.source].shape[node.axis]]),
        Stride: lambda _, node: np.array([given[node.source].strides[node.axis]]),
        Timesteps: control.for_,
        **dict.fromkeys(Chain.__subclasses__(), _chain),
    }
    with mock.patch.dict(interpreter._MEANINGS, meanings):
        for variant in candidates(program, args, ()):
            try:
                return interpreter.run(_optimised(program, variant), args)
            except CompilerError as error:
                if str(error) != str(WRONG_VARIANT.error(())):
                    raise
    raise WRONG_VARIANT.error(())
