"""The user's function as an argument of one of SciPy's solvers. The solver gets it compiled.

    brentq(lambda t: t * t - c, 0, 9)    ->  a host call of brentq(partial(jit(run), (c,)), 0, 9)

A closure's variables are arguments of the compiled function, so one trace serves every call.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from types import CellType, FunctionType
from typing import Any

from fissile.ir.errors import Unsupported
from fissile.language.conversion import functions, reads
from fissile.language.conversion.protocols import callee
from fissile.language.host import calls
from fissile.language.memory.slots import variables_of
from fissile.language.notation import METHODS
from fissile.language.objects import ownership
from fissile.language.objects.recipes import is_closure
from fissile.language.rewriting.sources import nested_codes
from fissile.language.trace.scope import mistake

#: Their functions are done with a callback when they return.
_SOLVERS = ("scipy.optimize", "scipy.integrate")


def has_callback(function: Any, args: Sequence[Any], options: dict[str, Any]) -> bool:
    is_solver = type(function) is FunctionType and ownership.module_of(function).startswith(
        _SOLVERS
    )
    return is_solver and any(map(ownership.is_users_function, (*args, *options.values())))


def on_host(function: Any, args: Sequence[Any], options: dict[str, Any]) -> Any:
    given: dict[Any, Any] = dict([*enumerate(args), *options.items()])
    binders = {}
    for key, value in given.items():
        if ownership.is_users_function(value):
            reads.host_empty_containers(_names_in(value))
            binders[key], given[key] = _compiled(value)

    def bound(key: Any, value: Any) -> Any:
        return binders[key](value) if key in binders else value

    @functools.wraps(function)
    def solve(*args: Any, **options: Any) -> Any:
        options = {key: bound(key, value) for key, value in options.items()}
        return function(*[bound(*pair) for pair in enumerate(args)], **options)

    positional = [given.pop(at) for at in range(len(args))]
    return calls.call(solve, positional, given, reaches_all=True)


def _names_in(function: Any) -> set[str]:
    """The attributes and the globals that it uses itself. Converted code has them as strings."""
    codes = nested_codes(function.__code__)
    return {x for code in codes for x in (*code.co_names, *code.co_consts) if type(x) is str}


def _compiled(function: Any) -> tuple[Callable[[Any], Any], tuple[Any, ...]]:
    """What makes the real callback from real values, and those values as the trace has them."""
    closures = _Closures(function)
    run, signature = METHODS["jit"](closures.call), inspect.signature(function)
    signature = signature.replace(
        parameters=[
            x.replace(default=x.empty if x.default is x.empty else None)
            for x in signature.parameters.values()
        ]
    )

    def bind(values: tuple[Any, ...]) -> Any:
        made = functools.partial(run, values)
        vars(made)["__signature__"] = signature  # `curve_fit` counts the parameters
        return made

    return bind, closures.take_values()


class _Closures:
    """A function, as the code of the closures that the trace has made, and all else they hold."""

    def __init__(self, function: Any) -> None:
        self._values: list[Any] = []
        #: What each cell holds, by its `id`; and the parts of each closure, by that one's.
        self._cells: dict[int, Any] = {}
        self._closures: dict[int, Any] = {}
        self._root = self._noted(function)

    def _noted(self, value: Any) -> tuple[bool, int]:
        """Whether `value` is a closure, and its key among those or among the values."""
        if not is_closure(value):
            self._values.append(value)
            return False, len(self._values) - 1
        if id(value) not in self._closures:
            self._closures[id(value)] = None
            for slot in variables_of(value):
                self._cells[id(slot.holder)] = self._noted(reads.read_cell(slot.holder, slot.key))
            defaults = list(map(self._noted, value.__defaults__ or ()))
            keywords = {name: self._noted(x) for name, x in (value.__kwdefaults__ or {}).items()}
            cells = list(map(id, value.__closure__))
            self._closures[id(value)] = value.__code__, value.__globals__, cells, defaults, keywords
        return True, id(value)

    def take_values(self) -> tuple[Any, ...]:
        values, self._values = self._values, []
        return tuple(values)

    def call(self, values: tuple[Any, ...], /, *args: Any, **options: Any) -> Any:
        cells = {key: CellType() for key in self._cells}
        made = {}
        for key, (code, namespace, own, *_) in self._closures.items():
            closure = tuple([cells.get(each, functions.operators) for each in own])
            made[key] = FunctionType(code, namespace, None, None, closure)

        def part(noted: tuple[bool, int]) -> Any:
            return made[noted[1]] if noted[0] else values[noted[1]]

        for key, (*_, defaults, keywords) in self._closures.items():
            made[key].__defaults__ = tuple(map(part, defaults))
            made[key].__kwdefaults__ = {name: part(x) for name, x in keywords.items()}
        for key, noted in self._cells.items():
            cells[key].cell_contents = part(noted)
        result = callee(part(self._root))(*args, **options)
        if any(cells[key].cell_contents is not part(x) for key, x in self._cells.items()):
            message = "a function that a solver calls cannot assign a variable of its closure"
            raise mistake(Unsupported, f"{message}: keep the value in an object from outside")
        return result
