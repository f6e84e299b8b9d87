"""`run`, `run_async`, `array`, and the step from a program's flat results to what the user gets."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from numpy.typing import DTypeLike

from fissile.distribute import overflow
from fissile.distribute.targets import resolve
from fissile.ir.array.node import Node
from fissile.ir.contents import Contents, on_host
from fissile.language.interop.data import Array, copy_of, elsewhere
from fissile.language.notation import METHODS
from fissile.language.pytrees import Structure
from fissile.language.recording import Recorded, Step
from fissile.language.trace.scope import mistake
from fissile.language.tracing import Trace, close, is_tracing
from fissile.language.values import Acc
from fissile.runtime.contexts import Context

if TYPE_CHECKING:
    from fissile.runtime.futures import Async


def run(x: Any, on: object = None, resident: bool = False) -> Any:
    """Computes an `Acc`, or a nest of them.

    The results are NumPy arrays and scalars, or `fs.Array`s if `resident`. An expression that has
    been run before in the same form reuses its kernels, whatever its data and sizes.
    """
    context = resolve(on)
    if type(x) is Recorded and not is_tracing():
        return converter(resident)(_run_recorded(x._step, context)[0])
    return _run(close(x), context, resident)


def _run_recorded(step: Step, context: Context) -> list[Any]:
    form, sources = step.form, step.sources
    if form.inputs is not None:
        results = context.run_again(form, [sources[at].read() for at in form.inputs])
        if results is not None:
            return results
    traced = close(step.shared())
    if set(traced.sources) <= set(sources):
        form.inputs = [sources.index(source) for source in traced.sources]
    return overflow.run(context, traced.program, traced.hidden, form)


def _compute(nodes: Sequence[Node]) -> Any:
    return run([Acc(node) for node in nodes], resident=True)


METHODS["compute"] = _compute


def run_async(x: Any, on: object = None, resident: bool = False) -> Async:
    """As `run`, but returns an `fs.Async` at once. The call borrows its inputs until it is done."""
    from fissile.runtime.futures import Async, Work

    refuse_under_trace("fs.run_async")
    context = resolve(on)
    return Async(context, lambda: Work(partial(_run, close(x), context, resident)))


def refuse_under_trace(name: str) -> None:
    if is_tracing():
        message = f"{name} cannot be used in a function that is being traced: return the value"
        raise mistake(TypeError, f"{message}, and submit that whole function")


def _run(traced: Trace, context: Context, resident: bool) -> Any:
    return deliver(traced.nest, resident, overflow.run(context, traced.program, traced.hidden))


def deliver(structure: Structure, resident: bool, results: list[Any]) -> Any:
    convert = converter(resident)
    if structure.kind == "leaf":
        return convert(results[0])
    return structure.build(map(convert, results))


def converter(resident: bool) -> Callable[[Any], Any]:
    """What makes one of a program's results what the user gets."""
    return _as_array if resident else on_host


def _as_array(result: Any) -> Array:
    return Array(result if isinstance(result, Contents) else Contents.of(result))


def array(data: Any, dtype: DTypeLike | None = None, on: object = None) -> Array:
    """An immutable copy of `data`, converted to `dtype` if given.

    With `on`, it is uploaded to that device now. Any other device uploads it at its first use.
    """
    context, away = None if on is None else resolve(on), elsewhere(data)
    as_it_is = away is not None and away.ndim and (dtype is None or dtype == away.dtype)
    if context is not None and context.has_own_memory and away is not None and as_it_is:
        made = _as_array(context.duplicate(away))
    else:
        made = copy_of(data, dtype)
    if context is not None:
        with context.admit():
            context.settle(made._contents)
    return made
