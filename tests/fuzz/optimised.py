"""Interprets a program after the passes. That tests them alone, with no time spent in LLVM."""

import functools
from unittest import mock

import numpy as np

from fissile.backends.reference import interpreter
from fissile.ir.array import Measure, Stride
from fissile.ir.errors import WRONG_VARIANT, CompilerError
from fissile.passes.backends import for_backend
from fissile.passes.narrow import narrow_integers
from fissile.passes.pipeline import optimise
from fissile.passes.variants import candidates


@functools.lru_cache(maxsize=8)
def _optimised(program, variant):
    return narrow_integers(optimise(for_backend(program, "cpu"), variant, []))


def run(program, args):
    args = [np.asarray(arg) for arg in args]
    given = {array.source: arg for array, arg in zip(program.inputs, args)}
    meanings = {
        Measure: lambda _, node: np.array([given[node.source].shape[node.axis]]),
        Stride: lambda _, node: np.array([given[node.source].strides[node.axis]]),
    }
    with mock.patch.dict(interpreter._MEANINGS, meanings):
        for variant in candidates(program, args, ()):
            try:
                return interpreter.run(_optimised(program, variant), args)
            except CompilerError as error:
                if str(error) != str(WRONG_VARIANT.error(())):
                    raise
    raise WRONG_VARIANT.error(())
