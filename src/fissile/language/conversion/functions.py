"""The converted form of a function of the user's."""

import inspect
import weakref
from collections.abc import Callable
from types import CellType, CodeType, FunctionType
from typing import Any

from fissile.language.conversion import reads
from fissile.language.conversion.rewriting import sources
from fissile.language.conversion.rewriting.statements import rewrite
from fissile.language.objects import unconverted
from fissile.language.objects.slots import OPERATORS
from fissile.language.trace.state import current

#: Holds the module `operators`, which fills it, since that imports this one.
operators = CellType()
#: By the `id` of the original, since equal code may come from different files.
_codes: dict[int, CodeType | None] = {}


def _converted_code(function: FunctionType) -> CodeType | None:
    code = function.__code__
    if id(code) not in _codes:
        try:
            definition = sources.find(code, function.__globals__)
            _codes[id(code)] = definition and rewrite(definition, code)
        except RecursionError:  # an expression with hundreds of terms
            return None
        weakref.finalize(code, _codes.pop, id(code), None).atexit = False
    return _codes[id(code)]


def converted(function: FunctionType) -> Callable[..., Any]:
    """`function` with Python's meaning on run-time values, if its source can be had."""
    old = function.__code__
    if OPERATORS in old.co_freevars:
        return function
    if (code := _converted_code(function)) is None:

        def call(*args: Any, **options: Any) -> Any:
            with unconverted.running([function], (*args, *options.values())):
                return function(*args, **options)

        return call
    defaults, keyword_defaults = reads.read_function(function)
    cells = dict(zip(old.co_freevars, function.__closure__ or (), strict=True))
    closure = tuple([cells.get(name, operators) for name in code.co_freevars])
    made = FunctionType(code, function.__globals__, None, defaults, closure)
    made.__kwdefaults__ = keyword_defaults
    if code.co_flags & inspect.CO_GENERATOR and (world := current.world) is not None:

        def start(*args: Any, **options: Any) -> Any:
            world.generators.append(generator := made(*args, **options))
            return generator

        return start
    return made
