"""Runs the checks, and prints a line for each element type."""

import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

import fissile as fs
from fissile.cli.selftest.checks import GROUPS, Check, Data, checks, sample
from fissile.diagnostics.units import several
from fissile.diagnostics.usage import CommandError
from fissile.ir.types import ELEMENT_TYPES, DType

#: In units of a type's precision. NumPy's own functions are a few of them from the truth.
_TOLERANCE = 16
#: Enough items to fill a GPU, and to be copied in several pieces.
_LARGE = 1_200_007


def run_selftest(on: str | None, types: Sequence[str]) -> bool:
    """True if everything agrees with NumPy. No `types` stands for all."""
    known = {dtype.name: dtype for dtype in ELEMENT_TYPES}
    if unknown := [name for name in types if name not in known]:
        raise CommandError(f"unknown type {unknown[0]!r}; the known ones are {', '.join(known)}")
    start, failures, total = time.perf_counter(), 0, 0
    with fs.Context(on) as context:
        print(f"Testing {context.device.name}: {context.device.description}")
        for name in [*(types or known), "calls"]:
            if name in known and not context.device.supports(name):
                print(f"{name:<12}not supported by this device")
                continue
            outcomes = list(_of_type(known[name], context) if name in known else _calls(context))
            faults = [(check, fault) for check, fault in outcomes if fault]
            verdict = f"{len(faults)} FAILED" if faults else "ok"
            print(f"{name:<12}{several(len(outcomes), 'check'):>10}  {verdict}", flush=True)
            for check, fault in faults:
                print(f"  {check}: {fault}")
            failures, total = failures + len(faults), total + len(outcomes)
    verdict = f"{failures} of {total} checks FAILED" if failures else f"All {total} checks passed"
    print(f"{verdict}, in {time.perf_counter() - start:.0f} s.")
    return not failures


def _of_type(dtype: DType, context: fs.Context) -> Iterator[tuple[str, str | None]]:
    data = sample(dtype)
    for group in GROUPS:
        if chosen := checks(group, dtype, context.device):
            yield from _of_group(chosen, data, context)


def _of_group(
    chosen: list[Check], data: Data, context: fs.Context
) -> Iterator[tuple[str, str | None]]:
    try:
        results = fs.jit(lambda d: [check.ours(d) for check in chosen], on=context)(data)
    except Exception as error:
        if len(chosen) == 1:
            yield chosen[0].name, _described(error)
        else:  # halved, to find which one is to blame
            yield from _of_group(chosen[::2], data, context)
            yield from _of_group(chosen[1::2], data, context)
        return
    for check, result in zip(chosen, results, strict=True):
        with warnings.catch_warnings(action="ignore"):
            expected = check.numpys(data)
        yield check.name, _difference(np.asarray(result), np.asarray(expected))


def _difference(got: Any, expected: Any) -> str | None:
    if (got.dtype, got.shape) != (expected.dtype, expected.shape):
        return f"{got.dtype} {got.shape}, where NumPy has {expected.dtype} {expected.shape}"
    same = got == expected
    if got.dtype.kind in "fc":
        room = _TOLERANCE * float(np.finfo(got.dtype).eps)
        same = np.isclose(got, expected, rtol=room, atol=room, equal_nan=True)
    if same.all():
        return None
    at = np.unravel_index(same.argmin(), same.shape)
    return f"{got[at]} at {list(map(int, at))}, where NumPy has {expected[at]}"


def _calls(context: fs.Context) -> Iterator[tuple[str, str | None]]:
    """What does not depend on the element type."""
    x = np.arange(1000, dtype=np.int32)
    shift = fs.jit(lambda x, k: x + k, on=context, resident=True)

    def bad_index() -> Any:
        try:
            return fs.jit(lambda x, i: x[i], on=context)(x, x + 1)
        except IndexError:
            return shift(x, 2)

    def loop(x: Any, steps: Any) -> Any:
        for _ in range(steps):
            x = fs.roll(x, 1)
        return x + 2

    def large() -> tuple[Any, Any]:
        many = np.arange(_LARGE, dtype=np.int32) % 7
        return fs.jit(lambda x: fs.cumsum(x[x > 2]), on=context)(many), np.cumsum(many[many > 2])

    ways: dict[str, Callable[[], Any]] = {
        "resident": lambda: shift(shift(fs.array(x, on=context), 1), 1),
        "submit": lambda: shift.submit(x, 2).wait(),
        "stream": lambda: [*fs.stream(lambda s, v: (s + v, s), [1, 1, 1], context, state=x)][-1],
        "foreign": lambda: fs.run(fs.foreign(lambda v: v + 2)(fs.use(x)), on=context),
        "bad index": bad_index,
        "loop": lambda: fs.jit(loop, on=context)(np.roll(x, -100), 100),
    }
    for name in [*ways, "large"]:
        try:
            found, wanted = (ways[name](), x + 2) if name in ways else large()
            yield name, _difference(np.asarray(found), wanted)
        except Exception as error:
            yield name, _described(error)


def _described(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
