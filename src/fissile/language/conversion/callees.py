"""What converted code calls in place of a function. Every call is one of these, and none other:

the user's function              its converted form
one that fissile implements      that, or a host call for what it lacks
a library's pure function        folded on constants, or else a host call
anything else                    a host call
"""

import contextlib
import dataclasses
import inspect
import math
import operator
from collections import deque
from collections.abc import Callable
from functools import partial
from types import FunctionType, MethodType, MethodWrapperType
from typing import Any

import numpy as np

from fissile.ir.errors import Unsupported
from fissile.language import compressed
from fissile.language.compound import functions as compound
from fissile.language.compound.base import Compound, attempt
from fissile.language.control.choices import for_each_candidate, switch
from fissile.language.control.sequences import is_prange, is_run_time, prange_
from fissile.language.conversion import (
    callbacks,
    formatting,
    optionals,
    protocols,
    reads,
    reflection,
)
from fissile.language.conversion.attributes import attribute
from fissile.language.conversion.fallback import leaves, on_host, or_host
from fissile.language.conversion.folding import fold, owner_of
from fissile.language.conversion.functions import converted, inverted
from fissile.language.conversion.generators import prelude
from fissile.language.conversion.lists.emptiness import given_to_numpy
from fissile.language.conversion.lists.exports import (
    CONVERTING,
    as_given,
    require_some,
    require_storable,
    typed_if_mixed,
)
from fissile.language.conversion.lists.overloads import overloaded
from fissile.language.conversion.lists.plain import keeping
from fissile.language.conversion.overloads import SUBSTITUTES, stands_for
from fissile.language.host import calls, draws
from fissile.language.host.generators import is_generator
from fissile.language.host.reach import reaches_change
from fissile.language.interop.data import is_data
from fissile.language.interop.proxies import Chosen, ChosenFunction, Method, Proxy
from fissile.language.joins.list_join import RunTimeSequence
from fissile.language.mutation import buffers
from fissile.language.notation import METHODS, NUMPY
from fissile.language.objects import kinds, ownership, unconverted
from fissile.language.objects.ownership import Effects
from fissile.language.objects.recipes import is_closure
from fissile.language.operands import node_of, operand, type_of, use
from fissile.language.pytrees import Choice, flatten
from fissile.language.staging.tabulate import with_all_checks
from fissile.language.trace import error_state, scope, speculation
from fissile.language.trace.scope import mistake
from fissile.language.trace.state import current
from fissile.language.union_dispatch import for_each_alternative, for_each_type
from fissile.language.values import Traced, new_array

_WRITING_METHODS = frozenset(["fill", "sort", "put", "partition"])
_WRITING_FUNCTIONS: list[Any] = [np.copyto, np.put, np.putmask, np.place, np.fill_diagonal]
_JOINING: list[Any] = [np.stack, np.concatenate, np.hstack, np.vstack, np.dstack, np.column_stack]
#: These methods of an array store None as NaN.
_STORING = ("fill", "put", "__setitem__")
#: These methods of a list keep their argument itself.
_KEEPING = ("append", "appendleft", "insert", "push", "__setitem__")
#: The built-in functions that are operators, with the number of operands that makes them so.
_OPERATORS = {id(abs): 1, id(pow): 2, id(divmod): 2}
#: These ask their first argument for a special method, which None lacks.
_REJECTING_NONE = {
    *reflection.SPECIAL_METHODS.keys() - {id(hash)},
    *map(id, (next, range, vars, dataclasses.fields, dataclasses.replace)),
    *map(id, filter(inspect.isbuiltin, vars(math).values())),
}
#: These would answer for the tracer's own object.
_INSPECTING: list[Any] = [dir, operator.length_hint]
_CONTEXT_MANAGER = contextlib.contextmanager(iter).__code__


def callee(function: Any, is_wanted: bool = True) -> Any:
    """Unless `is_wanted`, the call is a statement of its own, and nothing uses its result."""
    if type(function) is FunctionType and ownership.is_users_function(function):
        return _users(function, is_wanted)
    if _is_optional_nest(function):
        return partial(_of_optional, function, is_wanted)
    found = overloaded(function, _callee(function, is_wanted))
    return partial(_on_present, found) if id(function) in _REJECTING_NONE else found


def _is_optional_nest(value: Any) -> bool:
    """An optional number does its own arithmetic."""
    return isinstance(value, Choice) and not isinstance(value, Traced)


def _of_optional(function: Any, is_wanted: bool, /, *args: Any, **options: Any) -> Any:
    found = reads.present(function, TypeError, "is not callable")
    return (found if found is function else callee(found, is_wanted))(*args, **options)


def _on_present(function: Any, /, *args: Any, **options: Any) -> Any:
    if args and _is_optional_nest(args[0]):
        use = "cannot be used: test it with `is None` first"
        args = reads.present(args[0], TypeError, use), *args[1:]
    return function(*args, **options)


def _callee(function: Any, is_wanted: bool) -> Any:
    cls = type(function)
    if (ours := reflection.OVERLOADS.get(id(function)) or reflection.getter(function)) is not None:
        return ours
    if is_prange(function):
        return prange_
    if cls is ChosenFunction:
        return partial(_of_chosen, function, is_wanted)
    if isinstance(function, Proxy):
        return partial(_of_proxy, function, is_wanted)
    if cls is MethodType or cls is MethodWrapperType:
        return _method(function, is_wanted)
    if cls is partial:
        return partial(callee(function.func, is_wanted), *function.args, **function.keywords)
    if isinstance(function, type) and ownership.is_users_class(function):
        if (call := protocols.users(function, "__call__")) is not None:
            return call
        is_plain = cls.__call__ is type.__call__
        return partial(reflection.construct, function) if is_plain else partial(fold, function)
    if ownership.is_users_class(cls) and (call := protocols.users(function, "__call__")):
        return call
    if not callable(function):
        return function  # Python's own error
    if ownership.is_ours(function) or ownership.is_ours(cls):
        return (
            function if speculation.assumed(calls.HAS_EFFECTS) is None else partial(_ours, function)
        )
    return _wrapper(function) or _library(function, is_wanted)


METHODS["callee"] = callee
METHODS["converted"] = converted


def _users(function: FunctionType, is_wanted: bool) -> Callable[..., Any]:
    if protocols.is_generated(function) and function.__name__ == "__init__":
        return partial(reflection.initialise_record, function)
    if not scope.is_installed(function.__code__.co_filename):
        return converted(function)

    def call(*args: Any, **options: Any) -> Any:
        """An installed package may be the user's own, or a library that cannot be compiled."""
        key = "library on the host", speculation.here()
        if speculation.assumed(key):
            return calls.call(function, args, options, is_wanted=is_wanted)
        try:
            return converted(function)(*args, **options)
        except Unsupported:
            if not calls.is_available() or len(key[1]) < 2:
                raise
        speculation.revise(key)

    return call


def _ours(function: Any, /, *args: Any, **options: Any) -> Any:
    """An array on the host is read, unless it may be kept: a copy would miss later writes."""
    if args and isinstance(args[0], RunTimeSequence):
        if getattr(function, "__name__", None) in _KEEPING:
            return keeping(function, *args, **options)
        return function(*map(calls.to_visit, args), **options)
    if ownership.module_of(function).startswith("fissile.language.conversion"):
        return function(*args, **options)
    return function(*map(calls.snapshot, args), **options)


def _of_chosen(function: ChosenFunction, is_wanted: bool, /, *args: Any, **options: Any) -> Any:
    def call(number: int) -> Any:
        result = callee(function.options[number], is_wanted)(*args, **options)
        return result if is_wanted else None

    return switch(function.number, range(len(function.options)), call)


def _of_proxy(function: Proxy, is_wanted: bool, /, *args: Any, **options: Any) -> Any:
    cls, name = function.cls, "__call__"
    if isinstance(function, Chosen):
        return for_each_candidate(lambda x: callee(x, is_wanted)(*args, **options), function)
    if isinstance(function, Method) and isinstance(function.owner, Chosen):
        call = lambda x, name: callee(attribute(x, name), is_wanted)(*args, **options)
        return for_each_candidate(call, function.owner, function.name)
    if isinstance(function, Method):
        name, owner = function.name, function.owner
        cls = owner.cls if isinstance(owner, Proxy) else stands_for(owner)
        if cls in kinds.ATOMS or not isinstance(owner, Proxy):
            return on_host(function, args, options)
        own = (
            attempt(owner.call, name, args, options)
            if isinstance(owner, Compound)
            else NotImplemented
        )
        if own is not NotImplemented:
            return own
        if (drawn := draws.drawn(owner, name, args, options)) is not None:
            return drawn
    member = ownership.member(cls, name)
    if cls is FunctionType or ownership.users_method(cls, name):
        message = "this function of yours is known only when the program runs"
        raise mistake(
            Unsupported, f"{message}: call it by its name, or on an object that is passed in"
        )
    is_quiet = ownership.effects_of(member) is Effects.OUTSIDE
    return calls.call(
        function, args, options, Effects.OUTSIDE if is_quiet else Effects.ANY, is_wanted
    )


def _method(function: Any, is_wanted: bool) -> Any:
    owner = function.__self__
    if isinstance(function, MethodWrapperType):
        plain = getattr(function.__objclass__, function.__name__)
        return partial(callee(plain, is_wanted), owner)
    if isinstance(owner, Traced):
        theirs = Method(owner, function.__name__)
        return lambda *args, **options: _on_traced(function, theirs, args, options)
    inner = function.__func__
    name = getattr(inner, "__name__", "")
    if isinstance(owner, Proxy) and is_generator(owner.cls) and vars(owner.cls).get(name) is inner:
        return callee(Method(owner, name), is_wanted)
    if (
        ownership.is_users_function(inner)
        or ownership.is_ours(inner)
        or ownership.is_ours(type(inner))
    ):
        return MethodType(callee(inner, is_wanted), owner)
    if isinstance(owner, Proxy) or ownership.effects_of(inner) is not Effects.NONE:
        return partial(callee(inner, is_wanted), owner)
    return _library(function, is_wanted)


def _on_traced(
    function: Any, theirs: Method, args: tuple[Any, ...], options: dict[str, Any]
) -> Any:
    if (doubtful := optionals.first_in((args * (theirs.name == "clip"), options))) is not None:
        return optionals.split(doubtful, partial(_on_traced, function, theirs), args, options)
    if theirs.name not in _STORING:
        args = optionals.as_present(args, "an argument")
    if any(isinstance(x, Proxy) for x in leaves((*args, *options.values()))):
        return on_host(theirs, args, options)
    on_arrays = lambda *x, **y: function(*map(typed_if_mixed, x), **_typed(y))
    return _with_lists(
        lambda *x, **y: or_host(on_arrays, theirs, x, y),
        lambda *x, **y: _on_traced(function, theirs, x, y),
        args,
        options,
    )


def _with_lists(
    full: Callable[..., Any],
    again: Callable[..., Any],
    args: tuple[Any, ...],
    options: dict[str, Any],
    is_converted: bool = False,
) -> Any:
    """`given_to_numpy`, for arguments by name too."""

    def by_position(call: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *given: call(*given[: len(args)], **dict(zip(options, given[len(args) :])))

    given = (*args, *options.values())
    with _watching_options(given):
        return given_to_numpy(given, by_position(full), by_position(again), is_converted)


def _watching_options(given: tuple[Any, ...]) -> Any:
    """The library may ask an object of the user's for an integer or a truth, as for an axis."""
    objects = [x for x in leaves(given) if ownership.is_users_class(type(x))]
    objects = [x for x in objects if not (hasattr(type(x), "__len__") or is_data(x))]
    return unconverted.running_methods(objects, "index", "bool")


def _typed(options: dict[str, Any]) -> dict[str, Any]:
    return {name: typed_if_mixed(value) for name, value in options.items()}


def _wrapper(function: Any) -> Callable[..., Any] | None:
    """For what Python's own decorators have made of a function of the user's."""
    inner = getattr(function, "__wrapped__", None)
    if inner is None or not ownership.is_users_function(inner):
        return None
    if getattr(function, "__code__", None) is _CONTEXT_MANAGER:
        return partial(_manager, inner)
    if hasattr(function, "registry"):
        return partial(_dispatched, function)
    if not hasattr(function, "cache_info"):
        if ownership.module_of(type(function)) == kinds.NUMBAS_UFUNCS:
            return partial(_numbas_ufunc, function, inner)
        if hasattr(function, "py_func"):  # Numba's
            return callee(inner)  # type: ignore[no-any-return]
        message = f"`{inner.__name__}` is wrapped by a decorator that cannot be followed"
        raise mistake(Unsupported, f"{message}: call its __wrapped__")

    def cached(*args: Any, **options: Any) -> Any:
        given = leaves((*args, *options.values()), is_deep=True)
        is_known = all(
            (kinds.is_constant(x) and not is_run_time([x])) or isinstance(x, tuple) for x in given
        )
        if is_known and calls.is_available() and reaches_change(current.world, inner):
            return calls.call(function, args, options, reaches_all=True)
        if not is_known:
            if calls.is_available():  # only the cache knows what it holds
                return calls.call(function, args, options)
            return callee(inner)(*args, **options)
        return _from_cache(partial(function, *args, **options), f"{inner.__name__}(...)")

    return cached


def _dispatched(function: Any, first: Any, /, *args: Any, **options: Any) -> Any:
    """What `functools.singledispatch` makes."""
    chosen = function.dispatch(cls := callee(type)(first))
    if current.world is not None and not is_closure(function.__wrapped__):
        reads.require_still(lambda: function.dispatch(cls) is chosen, function.__name__)
    return callee(chosen)(first, *args, **options)


def _manager(function: FunctionType, /, *args: Any, **options: Any) -> Any:
    """What `contextlib.contextmanager` makes. `with` may run it `around` its body instead."""
    made = contextlib.contextmanager(callee(function))(*args, **options)
    if (run := inverted(function)) is not None:
        vars(made)["around"] = lambda body: run(body, *args, **options)
    return made


def _from_cache(call: partial[Any], name: str) -> Any:
    """A cache may be cleared, so each call asks it again; but not one that is evicting."""
    value, world, state = call(), current.world, call.func.cache_info()  # type: ignore[attr-defined]
    if world is not None and (state.maxsize is None or state.currsize < state.maxsize):
        reads.require_still(partial(_gives, call, value), name)
    return reads.read_outside(value, name)


def _gives(call: Callable[[], Any], value: Any) -> bool:
    with contextlib.suppress(Exception):
        return (new := call()) is value or (
            kinds.is_immutable(new) and kinds.typed(new) == kinds.typed(value)
        )
    return False


def _numbas_ufunc(ufunc: Any, scalar: Any, /, *args: Any, **options: Any) -> Any:
    """`@vectorize`: the Python function of each item, in the types of the loop that Numba takes."""
    if options or len(args) != ufunc.nin:
        return on_host(ufunc, args, options)
    given = [operand(calls.snapshot(x)) for x in args]
    types = [type_of(x) for x in given]
    is_weak = [weak and d.kind != "b" and not all(x.weak for x in types) for d, weak in types]
    samples = [d.type().item() if weak else np.empty(0, d) for (d, _), weak in zip(types, is_weak)]
    ufunc(*samples)  # without signatures, it makes the loop now
    classes = [getattr(x, "dtype", type(x)) for x in samples]
    *inputs, output = ufunc.ufunc.resolve_dtypes((*classes, None))
    # Numba computes with integers of 64 bits, whatever the width of the operands.
    wide = [np.int64 if x.kind in "iu" and x.itemsize < 8 else x for x in inputs]
    items = [use(x).astype(own).astype(wider) for x, own, wider in zip(given, inputs, wide)]
    return METHODS["map"](scalar, *items).astype(output)


def _library(function: Any, is_wanted: bool) -> Callable[..., Any]:
    is_own_cache = is_closure(getattr(owner_of(function), "__wrapped__", None))
    effects = Effects.NONE if is_own_cache else ownership.effects_of(function)
    if function is np.seterr:
        return partial(_set_error_modes, is_wanted)
    if function is np.datetime64:
        return _date
    if function is id or effects is not Effects.NONE:
        return partial(_impure, function, effects, is_wanted)
    owner, name = owner_of(function), getattr(function, "__name__", "")
    if type(owner) is str and name in ("format", "join"):
        return partial(formatting.template_filled if name == "format" else formatting.joined, owner)
    if type(owner) is str and name == "format_map":
        return partial(formatting.text_of, str.format_map, owner)
    if isinstance(owner, np.ndarray) and name in _WRITING_METHODS:
        return partial(_writing(lambda a, *x, **y: _called(getattr(a, name), *x, **y)), owner)
    if any(function is each for each in _WRITING_FUNCTIONS) or (
        isinstance(owner, np.ufunc) and name == "at"
    ):
        return _writing(partial(_called, function))
    return partial(_called, function)


def _impure(function: Any, effects: Effects, is_wanted: bool, /, *args: Any, **options: Any) -> Any:
    # `basinhopping` assigns attributes of its `take_step`.
    if callbacks.has_callback(function, args, options) and "take_step" not in options:
        return callbacks.on_host(function, args, options)
    return calls.call(function, args, options, effects, is_wanted)


def _date(*args: Any, **options: Any) -> Any:
    """`np.datetime64`, which is pure unless it is asked for the present."""
    is_now = any(type(x) is str and x.lower() in ("now", "today") for x in args)
    if is_now or options or not all(type(x) in (str, int) for x in args):
        return calls.call(np.datetime64, args, options, Effects.OUTSIDE)
    return np.datetime64(*args)


def _set_error_modes(is_wanted: bool, /, *args: Any, **options: Any) -> Any:
    error_state.require_passive(inspect.signature(np.seterr).bind(*args, **options).arguments)
    return calls.call(np.seterr, args, options, Effects.OUTSIDE, is_wanted)


def _called(function: Any, /, *args: Any, **options: Any) -> Any:
    """A pure function of a library's, or fissile's own form of it."""
    if isinstance(owner_of(function), Traced):
        return callee(function)(*args, **options)
    buffers.require_current((args, options))
    is_numpys = ownership.module_of(function).startswith("numpy")
    if (is_numpys or id(function) in _OPERATORS) and any(map(compressed.shown_class, args)):
        return on_host(function, args, options)
    if function is dataclasses.is_dataclass and args and optionals.is_optional(args[0]):
        return optionals.split(args[0], partial(_called, function), *args, **options)
    if any(function is each for each in _INSPECTING) and is_run_time(args):
        return on_host(function, args, options)
    has_options = (is_numpys and not isinstance(function, np.ufunc)) or function is round
    has_options |= function is pow
    if has_options and optionals.first_in((args, options)) is not None:
        if (doubtful := optionals.first_option(function, args, options)) is not None:
            return optionals.split(doubtful, partial(_called, function), *args, **options)
        if is_numpys:
            optionals.require_present(args, "an operand")
    if (own := attempt(compound.called, function, args, options)) is not NotImplemented:
        return own
    name = reflection.SPECIAL_METHODS.get(id(function))
    if args and name and (method := protocols.users(args[0], name)) is not None:
        return method(*args[1:])
    if _OPERATORS.get(id(function)) == len(args) and not options and is_run_time(args):
        return (protocols.binary if args[1:] else protocols.unary)(function.__name__, *args)
    if isinstance(function, np.ufunc):
        if function.__name__.endswith(" (vectorized)"):
            message = "np.frompyfunc hides your function, so that it cannot be compiled"
            raise mistake(Unsupported, f"{message}: use np.vectorize")
        if function not in (np.equal, np.not_equal):
            optionals.require_items(args[: function.nin])
        given = [buffers.destination(x, is_run_time(args)) for x in args[function.nin :]]
        args = (*map(calls.snapshot, args[: function.nin]), *given)
    given = [*args, *options.values()]
    if getattr(function, "__objclass__", None) in (int, float, complex) and is_run_time(given):
        return on_host(function, args, options)  # `(3).__mul__` would decline a traced value
    if isinstance(function, np.vectorize) and not is_run_time(given):
        with unconverted.running([function.pyfunc], given):
            return fold(function, *args, **options)
    if not is_run_time(given) or (ours := _implementation(function)) is None:
        return fold(function, *args, **options)
    if any(isinstance(x, Proxy) for x in leaves(given)) and not (
        function is len and isinstance(args[0], list | tuple)
    ):
        return on_host(function, args, options)
    if "key" in options and callable(options["key"]):
        options["key"] = callee(options["key"])
    if any(function is each for each in (len, bool, min, max)):
        return or_host(ours, function, args, options)
    if args and isinstance(args[0], RunTimeSequence) and any(function is f for f in _JOINING):
        require_some(args[0])
    on_arrays = lambda *x, **y: ours(*map(as_given, x), **(_typed(y) if is_numpys else y))
    if not is_numpys:
        return or_host(on_arrays, function, args, options)
    is_converting = any(function is each for each in CONVERTING)
    wanted = (*args[1:], options.get("dtype"))[0] if is_converting else None
    is_scalar_type = isinstance(function, type) and issubclass(function, np.integer)
    if args and (is_scalar_type or wanted is not None):
        require_storable(args[0], np.dtype(function if is_scalar_type else wanted))
    return _with_lists(
        lambda *x, **y: or_host(on_arrays, function, x, y),
        partial(_called, function),
        tuple([list(x) if type(x) is deque else x for x in args]),
        options,
        wanted is not None,
    )


def _implementation(function: Any) -> Callable[..., Any] | None:
    """What stands for `function` if some argument is a run-time value."""
    cls, owner = type(function), owner_of(function)
    if isinstance(owner, np.ndarray):
        return getattr(use(owner), function.__name__, None)
    if isinstance(owner, np.ufunc) and function.__name__ in (
        "reduce",
        "accumulate",
        "reduceat",
        "outer",
    ):
        return partial(_ufunc, owner, function.__name__)
    if owner is not None or cls.__hash__ is None:
        return None
    if (ours := SUBSTITUTES.get(function)) is not None:
        return ours
    if cls is np.ufunc:
        return partial(_ufunc, function, "__call__")
    if cls is np.vectorize:
        return partial(for_each_alternative, partial(_vectorized, function))
    # A constructor has no array to dispatch on.
    return partial(_dispatch, function) if function in NUMPY else None


def _writing(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, which assigns into its first argument."""

    def call(target: Any, /, *args: Any, **options: Any) -> Any:
        target = buffers.destination(target, is_run_time((*args, *options.values())))
        return function(target, *args, **options)

    return call


def _dispatch(function: Any, /, *args: Any, **options: Any) -> Any:
    options.pop("like", None)  # it has served, and NumPy's own dispatch drops it too
    return METHODS["array_function"](None, function, (), args, options)


def _ufunc(ufunc: np.ufunc, method: str, /, *args: Any, **options: Any) -> Any:
    """NumPy would not look for run-time values inside a list."""
    lists = [isinstance(each, list | tuple) for each in args[: ufunc.nin]]
    given = [
        for_each_type(METHODS["asarray"], x) if is_list else x for x, is_list in zip(args, lists)
    ]
    if method not in ("__call__", "outer"):
        given = given[:1]
    made = getattr(ufunc, method)(*given, *args[len(given) :], **options)
    # NumPy does not pass on `out=...`, which asks for a 0-d array in place of a scalar.
    is_wrapped = options.get("out") is ... and isinstance(made, Traced)
    return for_each_type(METHODS["asarray"], made) if is_wrapped else made


def _vectorized(function: Any, /, *args: Any) -> Any:
    if function.signature or function.excluded:
        message = "np.vectorize takes no signature or exclusions with run-time values: use fs.map"
        raise mistake(Unsupported, message)
    call, arrays = callee(function.pyfunc), [METHODS["asarray"](x) for x in args]

    def mapped(*dtypes: Any) -> Any:
        def element(*items: Any) -> Any:
            """NumPy goes through arrays of objects, so the function gets Python's numbers."""
            with current.given(has_masks=False):
                made, structure = flatten(call(*[item.item() for item in items]))
            return structure.build(map(METHODS["asarray"], made, dtypes))

        made = with_all_checks(METHODS["map"](element, *arrays))
        return new_array(made.node) if isinstance(made, Traced) and not made.ndim else made

    if function.otypes:
        return mapped(*map(np.dtype, function.otypes))
    # NumPy takes the type of the first result for that of all.
    message = "cannot call `vectorize` on size 0 inputs unless `otypes` is set"
    for array in arrays:
        prelude.require(array.size > 0, ValueError, message)
    first = flatten(call(*[array.flat[0] for array in arrays]))[0]
    return for_each_alternative(lambda *xs: mapped(*[node_of(x).dtype for x in xs]), *first)
