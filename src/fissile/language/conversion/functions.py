"""The converted form of a function of the user's."""

import inspect
import weakref
from collections.abc import Callable
from types import CellType, CodeType, FunctionType
from typing import Any

from fissile.language.conversion import reads
from fissile.language.memory.slots import OPERATORS
from fissile.language.objects import unconverted
from fissile.language.rewriting import generators, sources
from fissile.language.rewriting.statements import rewrite
from fissile.language.trace.state import current

#: Holds the module `operators`, which fills it, since that imports this one.
operators = CellType()
#: By the `id` of the original, since equal code may come from different files.
_codes: dict[tuple[int, bool], CodeType | None] = {}


def _converted_code(function: FunctionType, is_inverted: bool = False) -> CodeType | None:
    code = function.__code__
    if (key := (id(code), is_inverted)) not in _codes:
        try:
            definition = sources.find(code, function.__globals__)
            if definition and is_inverted:
                node = generators.inverted(definition.node)
                definition = None if node is None else definition._replace(node=node)
            _codes[key] = definition and rewrite(definition, code)
        except RecursionError:  # an expression with hundreds of terms
            return None
        weakref.finalize(code, _codes.pop, key, None).atexit = False
    return _codes[key]


def inverted(function: FunctionType) -> Callable[..., Any] | None:
    """The generator `function`, converted to call a new first argument in place of each `yield`."""
    is_loaded = type(function) is FunctionType and OPERATORS not in function.__code__.co_freevars
    code = _converted_code(function, is_inverted=True) if is_loaded else None
    return code and _with_code(function, code)


def _with_code(function: FunctionType, code: CodeType) -> FunctionType:
    defaults, keyword_defaults = reads.read_function(function)
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    closure = tuple([cells.get(name, operators) for name in code.co_freevars])
    made = FunctionType(code, function.__globals__, None, defaults, closure)
    made.__kwdefaults__ = keyword_defaults
    return made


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
    made = _with_code(function, code)
    if code.co_flags & inspect.CO_GENERATOR and (world := current.world) is not None:

        def start(*args: Any, **options: Any) -> Any:
            world.generators.append(generator := made(*args, **options))
            return generator

        return start
    return made
