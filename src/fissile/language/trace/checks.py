"""The errors of Python's numbers, as run-time checks with this interpreter's own messages."""

import functools
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from fissile.ir.array import FALSE, TRUE, Prim, build
from fissile.ir.array.build import ZERO, prim
from fissile.ir.array.node import Node
from fissile.language.trace import scope
from fissile.language.trace.state import current


def both(*conditions: Node) -> Node:
    return build.conjunction(conditions)


def either(*conditions: Node) -> Node:
    found: Node = FALSE
    for condition in conditions:
        found = prim("bitwise_or", found, condition)
    return found


def negated(condition: Node) -> Node:
    """`~(~a | b)` becomes `a & ~b`, which as the step of a loop is plainly a reduction."""
    match condition:
        case Prim("bitwise_or", _, args) if any(getattr(x, "op", "") == "invert" for x in args):
            return both(*[prim("invert", arg) for arg in args])
    return prim("invert", condition)


@contextmanager
def only_where(condition: Node) -> Iterator[None]:
    """Arithmetic traced inside runs everywhere, but can fail only where `condition` holds."""
    outer = current.predicate
    current.predicate = both(outer, condition)
    try:
        yield
    finally:
        current.predicate = outer


def unless_skipped(condition: Node) -> Node:
    """`condition`, made true wherever `only_where` has ruled the present arithmetic out."""
    return either(negated(current.predicate), condition)


@contextmanager
def fast_math(is_on: bool) -> Iterator[None]:
    """Surrounds a trace. Under `fast_math`, arithmetic on Python's floats raises nothing."""
    outer, current.fast_math = current.fast_math, is_on
    try:
        yield
    finally:
        current.fast_math = outer


def require(condition: Node, kind: type[Exception], template: str, *values: Node) -> None:
    """Raises `kind` at run time unless `condition` holds. `{}` fields take `values`."""
    condition = unless_skipped(condition)
    if condition is TRUE:
        return
    # A check moves out of the scalar functions whose parameters it lacks. They may never run.
    for open_ in reversed(scope.scopes()):
        if open_.kind != "element" or open_.effects or not open_.ids.isdisjoint(condition.free):
            break
        extents = [param.extent for param in open_.params if hasattr(param, "extent")]
        condition = either(condition, *[prim("less_equal", extent, ZERO) for extent in extents])
    site = scope.site(kind, template, is_numpys=False)
    scope.require(condition, site, *values)


def literally(message: str) -> str:
    """`message` as a template with no fields."""
    return message.replace("{", "{{").replace("}", "}}")


@functools.lru_cache(maxsize=None, typed=True)
def _error_of(function: Callable[..., Any], *sample: Any) -> tuple[type[Exception], str]:
    try:
        function(*sample)
    except (ArithmeticError, ValueError) as error:
        return type(error), literally(str(error))
    raise AssertionError(f"{function} takes {sample}")


def fail_as(condition: Node, function: Callable[..., Any], *sample: Any, got: Any = None) -> None:
    """Where `condition` holds, raises what `function(*sample)` raises.

    The messages change from one Python to the next. From 3.14 some show the operand, `got`.
    """
    if condition is FALSE:
        return
    kind, template = _error_of(function, *sample)
    stem = template.removesuffix(f"got {sample[0]}")
    if got is None or stem == template:
        require(negated(condition), kind, template)
    else:
        require(negated(condition), kind, stem + "got {}", got)


def fail_if_zero(is_zero: Node, name: str, *sample: Any) -> None:
    """For the divisor of the operator `name`, as `operator` or the built-ins call it."""
    fail_as(is_zero, divmod if name == "divmod" else getattr(operator, name), *sample)
