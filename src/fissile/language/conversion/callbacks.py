"""The user's function as an argument of one of SciPy's solvers. The solver gets it compiled.

    brentq(lambda t: t * t - c, 0, 9)    ->  a host call of brentq(partial(jit(run), (c,)), 0, 9)

A closure's variables are arguments of the compiled function, so one trace serves every call.
"""

import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from types import CellType, FunctionType
from typing import Any, TypeAlias

from fissile.ir.errors import Unsupported
from fissile.language.conversion import functions, reads
from fissile.language.conversion.protocols import callee
from fissile.language.host import calls
from fissile.language.memory.slots import variables_of
from fissile.language.notation import METHODS
from fissile.language.objects import kinds, ownership
from fissile.language.objects.recipes import is_closure
from fissile.language.rewriting.sources import nested_codes
from fissile.language.trace.scope import mistake

#: Their functions are done with a callback when they return.
_SOLVERS = ("scipy.optimize", "scipy.integrate")
#: These arguments may be lists of functions, or of dicts that hold some.
_NESTS = ("events", "constraints")
#: What `solve_ivp` reads of the function of an event.
_SETTINGS = ("terminal", "direction")

#: The key of an argument, and then those that lead to a part of it.
_Way: TypeAlias = tuple[Any, ...]


def function_in(value: Any) -> Any:
    """The user's function that a call of `value` runs, or None."""
    if type(value) is functools.partial:
        return function_in(value.func)
    if type(value) is kinds.CACHE:
        return function_in(value.__wrapped__)
    if ownership.is_users_function(value):
        return value
    return ownership.users_method(type(value), "__call__")


def _found(value: Any, way: _Way) -> Iterator[tuple[_Way, Any]]:
    if way[-1] == "args":  # the solver only hands these on
        return
    if function_in(value) is not None:
        yield way, value
    elif way[0] in _NESTS and type(value) in (list, tuple, dict):
        for key, part in kinds.parts(reads.read_whole(value))[1].items():
            yield from _found(part, (*way, key))


def _callbacks(args: Sequence[Any], options: dict[str, Any]) -> dict[_Way, Any]:
    given = [*enumerate(args), *options.items()]
    return {way: each for key, value in given for way, each in _found(value, (key,))}


def _replaced(value: Any, way: _Way, change: Callable[[Any], Any]) -> Any:
    """A copy of `value`, with `change` applied to the part at the end of `way`."""
    if not way:
        return change(value)
    made = dict(value) if type(value) is dict else list(value)
    made[way[0]] = _replaced(made[way[0]], way[1:], change)
    return type(value)(made)


def _with(args: Sequence[Any], options: dict[str, Any], changes: dict[_Way, Any]) -> Any:
    """The arguments and the keywords, after `changes`."""
    given = dict([*enumerate(args), *options.items()])
    for way, change in changes.items():
        given = _replaced(given, way, change)
    return tuple([given.pop(at) for at in range(len(args))]), given


def _settings(way: _Way, function: Any) -> dict[str, Any]:
    found = {name: callee(getattr)(function, name, None) for name in _SETTINGS if "events" in way}
    return {name: value for name, value in found.items() if value is not None}


def has_callback(function: Any, args: Sequence[Any], options: dict[str, Any]) -> bool:
    is_solver = type(function) is FunctionType and ownership.module_of(function).startswith(
        _SOLVERS
    )
    return is_solver and bool(_callbacks(args, options))


def converted(args: Sequence[Any], options: dict[str, Any]) -> Any:
    """The arguments and the keywords for a solver that runs while tracing."""

    def change(way: _Way, function: Any) -> Any:
        made = callee(function)
        if settings := _settings(way, function):
            vars(made := functools.partial(made)).update(settings)
        return made

    ways = _callbacks(args, options)
    return _with(args, options, {way: functools.partial(change, way) for way in ways})


def on_host(function: Any, args: Sequence[Any], options: dict[str, Any]) -> Any:
    binders, takers = {}, {}
    for way, value in _callbacks(args, options).items():
        reads.host_empty_containers(_names_in(function_in(value)))
        binders[way], values = _compiled(value)
        takers[way] = functools.partial(_instead, (values, tuple(_settings(way, value).items())))

    @functools.wraps(function)
    def solve(*args: Any, **options: Any) -> Any:
        args, options = _with(args, options, binders)
        return function(*args, **options)

    args, options = _with(args, options, takers)
    return calls.call(solve, args, options, reaches_all=True)


def _instead(new: Any, old: Any) -> Any:
    return new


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

    def bind(given: tuple[Any, Any]) -> Any:
        values, settings = given
        made = functools.partial(run, values)
        vars(made).update(settings)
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
