"""A call of a library's pure function: made while tracing if it can be, and else on the host."""

import collections
import contextlib
import copy
import functools
import itertools
import operator
from collections.abc import Mapping
from types import BuiltinMethodType, ModuleType
from typing import Any

import numpy as np

from fissile.ir.errors import Lacking, Unsupported
from fissile.language import compressed
from fissile.language.control import choices
from fissile.language.control.sequences import RUN_TIME, is_run_time
from fissile.language.control.snapshot import is_native_iterator, require_fresh
from fissile.language.conversion import callbacks, fallback, protocols, reads
from fissile.language.conversion.fallback import is_outside, leaves, on_host, or_host
from fissile.language.conversion.protocols import callee
from fissile.language.host import calls
from fissile.language.interop.proxies import Chosen, Proxy
from fissile.language.mutation import buffers
from fissile.language.notation import METHODS
from fissile.language.objects import kinds, opaque, ownership, unconverted
from fissile.language.objects.world import ON_HOST
from fissile.language.trace import speculation
from fissile.language.trace.state import current
from fissile.language.values import is_traced_scalar

#: Methods of containers that leave them as they are.
_READERS = frozenset(
    [
        "get",
        "keys",
        "values",
        "items",
        "index",
        "count",
        "copy",
        "union",
        "intersection",
        "difference",
        "issubset",
        "issuperset",
        "isdisjoint",
        "most_common",
        "elements",
        "total",
        "__getitem__",
        "__len__",
        "__contains__",
        "__iter__",
    ]
)
#: Those that do nothing with an object but hold it, or hand it on.
_TRANSPARENT = frozenset(
    [
        "append",
        "appendleft",
        "insert",
        "pop",
        "popleft",
        "popitem",
        "clear",
        "copy",
        "reverse",
        "rotate",
        "keys",
        "values",
        "items",
        "partial",
        "issubclass",
        "super",
        "fields",
        "is_dataclass",
        "wraps",
        "cast",
        "__setitem__",
        "__getitem__",
        "__init__",
    ]
)
#: Those that take the items of their arguments.
_CONSUMERS = frozenset(
    [
        "list",
        "tuple",
        "set",
        "frozenset",
        "sorted",
        "sum",
        "min",
        "max",
        "any",
        "all",
        "enumerate",
        "zip",
        "map",
        "filter",
        "extend",
        "update",
        "deque",
        "Counter",
        "reduce",
        "chain",
        "islice",
        "accumulate",
        "join",
    ]
)
#: Those that compare what their `key` gives, and those that compare or add their items.
_KEYED = ("min", "max", "sorted", "sort", "groupby")
_COMBINING = (*_KEYED, "sum", "any", "all", "set", "frozenset", "accumulate")
#: Those whose first argument is a function that they call.
_MAPPERS = (
    map,
    filter,
    functools.reduce,
    functools.cmp_to_key,
    itertools.starmap,
    itertools.takewhile,
    itertools.dropwhile,
    itertools.filterfalse,
)


def owner_of(function: Any) -> Any:
    """The object of a bound method, or None."""
    owner = getattr(function, "__self__", None)
    return None if isinstance(owner, ModuleType | type) else owner


_TABLES = (dict, set, collections.Counter, collections.defaultdict, collections.OrderedDict)


def _is_plain(value: Any) -> bool:
    """The host would have a copy of anything else, or would call the user's function."""
    return (
        kinds.is_immutable(value)
        or isinstance(value, np.number | np.bool_)
        or is_traced_scalar(value)
        or (type(value) is type and value.__module__ == "builtins")
        or (type(value) is tuple and all(map(_is_plain, value)))
    )


def hashed(value: Any) -> Any:
    """A key of a new dict, or a member of a new set."""
    with protocols.comparing(value):
        hash(value)
    return value


def display(cls: type, *items: Any) -> Any:
    """`{a, b}`, or `{key: value}` from pairs. With a run-time key, it is made on the host."""
    keys = items if cls is set else [key for key, _ in items]
    if is_run_time(keys) and calls.may_take_over() and all(map(_is_plain, items)):
        return calls.call(cls, [items], gives=cls)
    for key in keys:
        hashed(key)
    return new_table(cls(items))


def new_table(value: Any) -> Any:
    """A new dict or set. It is made on the host if its keys prove to depend on run-time values."""
    if type(value) not in _TABLES or not calls.is_available():
        return value
    parts = [*kinds.members(value), *kinds.parts(value)[1].values()]
    if not all(map(_is_plain, parts)):
        return value
    if speculation.assumed((ON_HOST, site := speculation.here())):
        return calls.call(copy.copy, [value], gives=type(value))
    current.world.tables[id(value)] = value, site
    return value


def fold(function: Any, /, *args: Any, **options: Any) -> Any:
    result = _folded(function, args, options)
    is_from_keys = type(function) is BuiltinMethodType and function.__name__ == "fromkeys"
    if is_from_keys or any(function is each for each in _TABLES):
        return new_table(result)
    if speculation.assumed(opaque.MADE_ON_HOST) and calls.is_available():
        given = list(leaves((owner_of(function), *args, *options.values()), is_deep=True))
        if opaque.is_opaque(result) and not _shares(result, given):
            return calls.call(function, args, options)
    return result


def _shares(result: Any, given: list[Any]) -> bool:
    """Whether a `result` that the host made would be cut off from something that it is tied to."""
    arrays = [x for x in given if isinstance(x, np.ndarray)]
    return any(opaque.is_opaque(x) or is_native_iterator(x) for x in given) or any(
        np.may_share_memory(x, y) for x in opaque.arrays_in(result) for y in arrays
    )


def _folded(function: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    name, owner = getattr(function, "__name__", ""), owner_of(function)
    if (keys := _keys_with_defaults(function, name, owner, args)) is not None:
        items = [METHODS["item at"](args[0] if owner is None else owner, key) for key in keys]
        return items[0] if len(items) == 1 else tuple(items)
    is_structural = ownership.is_structural(function)
    if args and _takes_entries(type(owner) if name == "update" else function, args[-1]):
        args = *args[:-1], protocols.entries_of(args[-1])
    if is_structural and name in _CONSUMERS:
        args = tuple(map(protocols.items_of, args))
    found = list(leaves((*args, *options.values()), is_deep=True))
    if ownership.module_of(function) == "dataclasses" and args and isinstance(args[0], Proxy):
        if isinstance(args[0], Chosen):
            return choices.for_each_candidate(callee(function), *args, **options)
        return on_host(function, args, options)
    for value in (*args, owner):
        if hasattr(type(value), "__next__") and not isinstance(value, Proxy):
            require_fresh(value)
    if is_structural:
        return _arranged(function, name, owner, args, options, found)
    traced = [x for x in found if isinstance(x, RUN_TIME) or is_outside(x)]
    if callbacks.has_callback(function, args, options) and calls.is_available():
        return _solved(function, args, options, bool(traced))
    if any(map(compressed.shown_class, found)):
        return on_host(function, args, options)
    is_numpys = ownership.module_of(function).startswith("numpy")
    if traced and (not is_numpys or any(isinstance(x, Proxy) or is_outside(x) for x in traced)):
        fallback.fold_if_constant(traced)
        return on_host(function, args, options)
    convert = _callbacks if function is np.piecewise else _callback
    given = tuple(map(convert, args))
    options = {key: convert(value) for key, value in options.items()}
    with _watching(found, args), _watching_calls((*args, *options.values())):
        if traced:
            return or_host(function, function, given, options, (Lacking, TypeError))
        return _on_buffers(function, owner, given, options)


def _takes_entries(cls: Any, given: Any) -> bool:
    """A `Counter` counts the items of anything but a `Mapping`."""
    is_table = isinstance(cls, type) and issubclass(cls, dict)
    return is_table and (isinstance(given, Mapping) or not issubclass(cls, collections.Counter))


def _keys_with_defaults(function: Any, name: str, owner: Any, args: tuple[Any, ...]) -> Any:
    """The keys that a call looks up in a `defaultdict`, whose factory must not run as it is."""
    if type(owner) is collections.defaultdict:
        return args if name == "__getitem__" and len(args) == 1 else None
    if not args or type(args[0]) is not collections.defaultdict:
        return None
    if type(function) is operator.itemgetter and len(args) == 1:
        return function.__reduce__()[1]
    return args[1:] if function is operator.getitem and len(args) == 2 else None


def _solved(function: Any, args: tuple[Any, ...], options: dict[str, Any], varies: bool) -> Any:
    """A solver is folded, unless its callback turns out to use a run-time value."""
    key = "solver on the host", speculation.here()
    if varies or speculation.assumed(key):
        return callbacks.on_host(function, args, options)
    with contextlib.suppress(Unsupported, TypeError, ValueError):
        return _on_buffers(function, None, *callbacks.converted(args, options))
    speculation.revise(key)


def _callback(value: Any) -> Any:
    """An object stays itself, since a library may want more of it than a call."""
    is_object = ownership.is_users_class(type(value))
    return value if is_object or callbacks.function_in(value) is None else callee(value)


def _callbacks(value: Any) -> Any:
    is_list = type(value) in (list, tuple) and any(map(callable, value))
    return list(map(_callback, value)) if is_list else _callback(value)


def _watching_calls(given: tuple[Any, ...]) -> Any:
    """A library may call an object of the user's, as it would a function."""
    objects = [x for x in given if ownership.users_method(type(x), "__call__")]
    methods = [ownership.users_method(type(x), "__call__") for x in objects]
    return unconverted.running(dict.fromkeys(methods), objects) if objects else unconverted.NOTHING


def _watching(found: list[Any], given: tuple[Any, ...]) -> Any:
    """C code may call the special methods of its arguments, and compare what they hold."""
    objects = [x for x in found if ownership.is_users_class(type(x))]
    reads.pin_hashed(objects)
    methods = [
        f
        for x in objects
        for f in unconverted.special_methods(
            type(x), unconverted.IMPLICIT if any(x is y for y in given) else _OF_ITEMS
        )
    ]
    return unconverted.running(dict.fromkeys(methods), objects) if methods else unconverted.NOTHING


_OF_ITEMS = (*unconverted.COMPARING, "add", "radd", "mul", "rmul", "bool", "float", "index")


def _arranged(
    function: Any,
    name: str,
    owner: Any,
    args: tuple[Any, ...],
    options: dict[str, Any],
    found: list[Any],
) -> Any:
    """For a function that works on Python's containers, and takes run-time values for items."""
    if any(function is each for each in _MAPPERS) and args and args[0] is not None:
        args = (callee(args[0]), *args[1:])
    elif function is itertools.accumulate or function is itertools.groupby:
        args = (*args[:1], *[callee(x) if callable(x) else x for x in args[1:]])
    if function is itertools.accumulate and callable(options.get("func")):
        options["func"] = callee(options["func"])
    module = ownership.module_of(function)
    has_key = callable(options.get("key")) and (name in _KEYED or module in ("heapq", "bisect"))
    if has_key:
        options["key"] = functools.partial(_watched_key, callee(options["key"]))
        _watched(args[1:2] if module == "bisect" else ())
    elif function is itertools.groupby and len(args) == 2 and callable(args[1]):
        args = args[0], functools.partial(_watched_key, args[1])
    is_unbound = hasattr(function, "__objclass__") and name not in _READERS
    changed = (
        args[0] if args and (module in ("heapq", "bisect", "operator") or is_unbound) else None
    )
    changed = owner if owner is not None and name not in _READERS else changed
    is_changing = isinstance(changed, kinds.MUTABLE)
    if isinstance(owner, dict | set) and name != "update" and is_run_time(args[:1]):
        (reads.leave_to_host if is_changing else reads.looked_up)(owner)
        if is_changing and current.world is not None:
            current.world.make_on_host(owner)
    is_transparent = name in _TRANSPARENT or (
        name in ("list", "tuple", "enumerate", "zip", "len", "reversed", "extend")
        and not any(ownership.is_users_class(type(x)) for x in args)
    )
    if not is_transparent and owner is not None:
        found += leaves([owner], is_deep=True)
    with (
        choices.changing_items(changed, reads.touched) if is_changing else unconverted.NOTHING,
        unconverted.NOTHING if is_transparent or has_key else _watching(found, args),
    ):
        if is_changing or not any(isinstance(x, RUN_TIME) for x in found):
            if name in _COMBINING and not has_key and args and is_native_iterator(args[0]):
                args = map(_watched, args[0]), *args[1:]
            return function(*args, **options)
        return or_host(function, function, args, options, (Lacking, TypeError))


def _watched(value: Any) -> Any:
    """For an item that C code is about to compare or add, and that no argument has shown."""
    with _watching(list(leaves([value], is_deep=True)), ()):
        return value


def _watched_key(key: Any, item: Any) -> Any:
    return _watched(key(item))


def _on_buffers(function: Any, owner: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """NumPy must not write to an array that the running program has to write to instead."""
    arrays = [x for x in leaves((owner, *args, *options.values())) if isinstance(x, np.ndarray)]
    kept = [(x, x.copy()) for x in arrays if x.flags.writeable and buffers.is_shielded(x)]
    result = function(*args, **options)
    written = [(x, old) for x, old in kept if x.tobytes() != old.tobytes()]
    for array, old in reversed(written):
        if array.shape != old.shape:
            opaque.changed(array, "be resized here")
        array[...] = old
    if not written:
        return buffers.note(fallback.as_made(function, args, options, result), depth=0)
    for array, _ in written:
        buffers.destination(array, True)
    again = (
        function
        if owner is None or not isinstance(owner, np.ndarray)
        else getattr(buffers.current(owner), function.__name__)
    )
    return callee(again)(*buffers.current(args), **buffers.current(dict(options)))
