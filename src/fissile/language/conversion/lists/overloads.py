"""Python's functions that take run-time lists and generators, or that make lists."""

import bisect
import builtins
import collections
import copy
import functools
import heapq
import itertools
import math
from collections.abc import Callable
from types import BuiltinMethodType, FunctionType
from typing import Any

import numpy as np

from fissile.ir.array import TRUE, Const
from fissile.ir.array.build import const, prim
from fissile.ir.array.node import Node
from fissile.ir.errors import Unsupported
from fissile.language.borrowing import SequenceHandle
from fissile.language.control.branching import choose, test
from fissile.language.control.sequences import (
    Indexed,
    in_loop,
    indexed,
    is_lazy,
    is_run_time,
    unwrapped,
)
from fissile.language.conversion import optionals, protocols, reads
from fissile.language.conversion.fallback import leaves, on_host
from fissile.language.conversion.generators import iterators, prelude
from fissile.language.conversion.generators.objects import Generator, following
from fissile.language.conversion.lists import algorithms, exports, items, plain, summation
from fissile.language.conversion.lists.objects import List, Tuple
from fissile.language.host import calls
from fissile.language.interop.facts import decide
from fissile.language.interop.proxies import ChosenFunction, Method, Proxy
from fissile.language.joins import families
from fissile.language.joins.list_join import is_plain
from fissile.language.notation import METHODS
from fissile.language.objects import ownership
from fissile.language.objects.unconverted import NOTHING
from fissile.language.operands import Sized, node_of
from fissile.language.trace.scope import mistake
from fissile.language.union_dispatch import for_each_type
from fissile.language.values import Acc, Traced

#: These take all the items of their first argument at once, as those of `statistics` do.
_ON_HOST: tuple[Any, ...] = (set, frozenset, dict, collections.Counter, math.fsum)
_CONSUMERS = (list, tuple, sorted, sum, min, max, any, all, collections.deque, math.prod)
_MOST_COORDINATES = 4
_Function = Callable[..., Any]
#: By the `id` of a function: whether its overload takes these arguments, and the overload.
_OVERLOADS: dict[int, tuple[_Function, _Function]] = {}


def overloaded(function: Any, otherwise: _Function) -> _Function:
    """What converted code calls for `function`: `otherwise`, unless it is given a sequence."""
    if isinstance(function, Method) and function.name == "sort" and _is_hosted(function.owner):
        return functools.partial(_sort_on_host, function.owner, otherwise)
    owner = function.__self__ if type(function) is BuiltinMethodType else None
    if is_plain(owner):
        return functools.partial(_of_plain, owner, function.__name__, otherwise)
    if getattr(function, "__objclass__", None) in (list, collections.deque):
        return functools.partial(_unbound, function.__name__, otherwise)
    if _takes_all_items(function):
        return functools.partial(_of_all_items, function, otherwise)
    if isinstance(owner, np.ndarray) and function.__name__ == "tolist":
        return lambda: plain.born_in_depth(otherwise())
    if owner is itertools.chain:
        return lambda items: (otherwise if _are_pythons(items) else iterators.flattened)(items)
    if type(function) is FunctionType and str(function.__module__).startswith("fissile.library."):
        return functools.partial(_of_library, function) if otherwise is function else otherwise
    if id(function) not in _OVERLOADS:
        return otherwise
    applies, ours = _OVERLOADS[id(function)]
    is_on_list = str(function.__module__).lstrip("_") in ("heapq", "bisect")

    def call(*args: Any, **options: Any) -> Any:
        if args and function in _CONSUMERS and not (function in (min, max) and args[1:]):
            args = (protocols.items_of(args[0]), *args[1:])
        if function in (itertools.islice, collections.deque):
            optionals.require_present((*args[1:], *options.values()), "a bound")
        if function in (sorted, min, max) and _has_key_for_host_items(*args, **options):
            return ours(*args, **options)
        if function is itertools.islice and args and isinstance(args[0], Proxy):
            return on_host(function, args, options)
        if function is zip and _is_zipped_with_host(*args):
            return ours(*[unwrapped(arg) if is_lazy(arg) else arg for arg in args], **options)
        is_hosted = any(map(_is_on_host, args[: 1 if is_on_list else None]))
        if is_hosted or not applies(*args, **options):
            return otherwise(*args, **options)
        if is_on_list and function.__name__.startswith(("heap", "insort")):
            reads.touched(args[0])
        return ours(*[unwrapped(arg) if is_lazy(arg) else arg for arg in args], **options)

    return call


def _is_on_host(value: Any) -> bool:
    """A function that a branch has chosen is compiled where it is called."""
    if type(value) is ChosenFunction:
        return False
    return isinstance(value, Proxy) and protocols.users(value, "__call__") is None


def _has_key_for_host_items(*args: Any, key: Any = None, **options: Any) -> bool:
    """The host cannot call the user's function, so a loop takes the items from there."""
    return len(args) == 1 and isinstance(args[0], Proxy) and ownership.is_users_function(key)


def _is_zipped_with_host(*args: Any) -> bool:
    """Whether some are on the host, and others would have to be copied there."""
    is_ours = any(is_lazy(x) or isinstance(x, Indexed) for x in args)
    return is_ours and any(isinstance(x, Proxy) for x in args)


def _is_hosted(held: Any) -> bool:
    return isinstance(held, Proxy) and held.cls is list


def _sort_on_host(held: Proxy, otherwise: _Function, /, *args: Any, **options: Any) -> Any:
    """The user's `key` is compiled, and the host sorts by what it gives."""
    if args or not ownership.is_users_function(options.get("key")):
        return otherwise(*args, **options)
    keys = algorithms.keyed_in_place(held, options.pop("key"))
    return calls.call(_sort_by, (held, keys), options, is_wanted=False)


def _sort_by(held: list[Any], keys: list[Any], *, reverse: Any = False) -> None:
    held[:] = [held[at] for at in sorted(range(len(held)), key=keys.__getitem__, reverse=reverse)]


def _takes_all_items(function: Any) -> bool:
    if type(function) is FunctionType:
        return function.__module__ == "statistics"
    is_from_keys = type(function) is BuiltinMethodType and function == dict.fromkeys
    return is_from_keys or any(function is each for each in _ON_HOST)


def _unbound(name: str, otherwise: _Function, /, *args: Any, **options: Any) -> Any:
    """`list.append(items, x)`."""
    if args and (isinstance(args[0], Tuple) or (is_plain(args[0]) and name[0] != "_")):
        return protocols.callee(getattr(args[0], name))(*args[1:], **options)
    return otherwise(*args, **options)


def _of_all_items(function: Any, otherwise: _Function, /, *args: Any, **options: Any) -> Any:
    """For a function with no kernel, which takes all the items of its first argument."""
    if args and isinstance(args[0], Generator | Indexed) and is_lazy(args[0]):
        args = (algorithms.collected(args[0]), *args[1:])
    if args and isinstance(args[0], Tuple) and not _is_short(args[0].length):
        return on_host(function, args, options)
    return otherwise(*args, **options)


def _of_plain(held: Any, name: str, otherwise: _Function, /, *args: Any, **options: Any) -> Any:
    """Python's own searching and sorting may call the methods of the user's objects."""
    if name.startswith("extend") and args:
        args = (protocols.items_of(args[0]), *args[1:])
    if name in ("insert", "pop", "rotate") and args:
        args = (protocols.as_index(args[0]), *args[1:])
    is_comparing = name in ("index", "count", "remove", "sort") and not options.get("key")
    if (
        is_comparing
        and not (name == "sort" and _has_run_time_order(held))
        and not is_run_time((*args, *held))
        and protocols.comparing(held, *args) is not NOTHING
    ):
        return otherwise(*args, **options)
    if name not in ("copy", "count", "index"):
        reads.touched(held)
    return plain.method(held, name)(*args, **options)


def _of_library(function: _Function, /, *args: Any, **options: Any) -> Any:
    """fissile's functions take a run-time list as an array, as NumPy's do."""
    if function.__name__ == "concat" and exports.is_ragged(*args, **options):
        return exports.concatenated(*args, **options)
    if not any(isinstance(x, Tuple) for x in args):
        return function(*args, **options)
    given = [exports.as_typed_array(x) if isinstance(x, Tuple) else x for x in args]
    return for_each_type(function, *given, **options)


def _are_pythons(items: Any) -> bool:
    """Whether Python's own code can visit `items`, and the items of those."""
    given = [items, *items] if type(items) in (list, tuple) else [items]
    return not any(is_lazy(x) or ownership.is_users_class(type(x)) for x in given)


def _always(*args: Any, **options: Any) -> bool:
    return True


def _first_is_lazy(*args: Any, **options: Any) -> bool:
    return bool(args) and is_lazy(args[0])


def _is_reduced_here(*args: Any, **options: Any) -> bool:
    """Whether it is given a run-time sequence that is no array, or Python's list of such."""
    if args and type(args[0]) in (list, tuple) and any(isinstance(x, Sized) for x in args[0]):
        return True
    is_lazy_one = _first_is_lazy(*args) and not isinstance(args[0], Traced)
    return is_lazy_one or _has_own_arithmetic(*args, **options)


def _has_own_arithmetic(*args: Any, **options: Any) -> bool:
    """Whether a list of the user's own numbers, such as duals, meets run-time values."""
    if not args or type(args[0]) not in (list, tuple):
        return False
    given = [*args[0], *args[1:], *options.values()]
    names = "__add__", "__radd__", "__mul__", "__rmul__"
    is_own = any(protocols.users(x, name) for x in given for name in names)
    return is_own and is_run_time(leaves(given, is_deep=True))


def _any_is_lazy(*args: Any, **options: Any) -> bool:
    return any(map(is_lazy, args))


def _any_is_run_time(*args: Any, **options: Any) -> bool:
    return _any_is_lazy(*args) or is_run_time((*args, *options.values()))


def _has_run_time_order(values: Any) -> bool:
    """Whether an object among `values` has an order of its own, and holds a run-time value."""
    ordered = [x for x in leaves(values) if protocols.users(x, "__lt__")]
    return is_run_time(leaves(ordered, is_deep=True))


def _compares_at_run_time(*args: Any, **options: Any) -> bool:
    return _any_is_run_time(*args, **options) or _has_run_time_order(args)


def _extreme(name: str, /, *args: Any, **options: Any) -> Any:
    return algorithms.extreme(name, args if args[1:] else args[0], **options)


def _is_search(*args: Any, **options: Any) -> bool:
    """`min` or `max` of objects, or of one iterable that is not just the numbers of an array."""
    if args[1:] and "default" not in options:
        return any(protocols.users(x, "__lt__") for x in args)
    if len(args) == 1 and isinstance(args[0], list | tuple | range | dict):
        has_order = any(protocols.users(x, "__lt__") for x in itertools.islice(args[0], 1))
        return has_order or options.get("key") is not None
    is_whole_array = (
        args and isinstance(args[0], Acc) and args[0].ndim == 1 and "key" not in options
    )
    return len(args) == 1 and is_lazy(args[0]) and not is_whole_array


def _first_is_plain(*args: Any, **options: Any) -> bool:
    return bool(args) and is_plain(args[0])


def _copy(held: Any) -> Any:
    return plain.born(copy.copy(held))


def _deepcopy(held: Any, memo: Any = None) -> Any:
    return plain.born_in_depth(METHODS["deepcopy"](held, {} if memo is None else memo))


def list_(*args: Any) -> Any:
    args = (*map(protocols.iterable, args[:1]), *args[1:])
    if len(args) == 1 and protocols.is_iterator(args[0]):
        return algorithms.collected(*args)
    if not (len(args) == 1 and is_lazy(args[0])):
        return plain.born(list(*args))
    return algorithms.collected(*args) if isinstance(args[0], Generator) else List.of(*args)


def with_rest(source: Any, before: int, after: int) -> tuple[Any, ...]:
    """The values for a target such as `a, *rest, z`."""
    found = list_(source)
    length = found.length if isinstance(found, Tuple) else len(found)
    message = f"not enough values to unpack (expected at least {before + after})"
    prelude.require(length >= before + after, ValueError, message)
    ends = [found[k] for k in (*range(before), *range(-after, 0))]
    key = slice(before, -after or None)
    rest = (
        found.sliced(key, families.family_here("rest"))
        if isinstance(found, Tuple)
        else plain.born(found[key], "rest")
    )
    return *ends[:before], rest, *ends[before:]


def columns(rows: Tuple) -> Any:
    """`zip(*rows)`, for a list of the caller's own."""
    if rows.family.item is None:
        return iter(())
    if not isinstance(first := items.probe(rows.family)[0], tuple):
        return iterators.columns(rows)
    prelude.require(rows, Unsupported, "`zip(*rows)` of no rows has no columns: test for that")
    made = []
    for at in range(len(first)):
        column = Indexed(rows.length, lambda k, at=at: rows[k][at])  # type: ignore[misc]
        made.append(Tuple.of(column, families.family_here(("column", at))))
    return iter(made)


def _tuple(source: Any) -> Any:
    if isinstance(source, Acc) and (length := _few(source.extents[0])) is not None:
        return tuple([source[at] for at in range(length)])
    found = algorithms.collected(source) if isinstance(source, Generator) else source
    if isinstance(found, list) or (isinstance(found, Tuple) and _is_short(found.length)):
        return tuple(found)
    return Tuple.of(found, families.family_here("tuple"))


def _few(length: Node) -> int | None:
    """A `length` that is a point's. The function is traced for it, so that it can be a key."""
    if decide(prim("less_equal", length, const(_MOST_COORDINATES))) is not TRUE:
        return None
    return found.value if isinstance(found := decide(length), Const) else None


def _is_short(length: Any) -> bool:
    return isinstance(length, int) and length <= exports.MOST_SEPARATE


def _sorted(source: Any, /, *, key: Any = None, reverse: Any = False) -> Any:
    made = list_(source)
    if key is None or isinstance(made, Proxy):
        protocols.callee(METHODS["attribute"](made, "sort"))(key=key, reverse=reverse)
    elif isinstance(made, List):
        made.sort_by(algorithms.keyed(made, key), reverse)
    else:
        plain.sort_by(made, algorithms.keyed(tuple(made), key), reverse)
    return made


def _sum(source: Any, /, start: Any = 0) -> Any:
    """Floats may be added in any order. Python's integers must be checked one at a time."""
    is_floats = isinstance(source, Tuple) and exports.holds_floats(source)
    if is_floats and not (summation.is_compensated() and items.probe(source.family)[0].weak):
        found = METHODS["sum"](source._payload(), axis=0)
        return choose(
            test(source), lambda: start + exports.like_items(source, found), lambda: start
        )
    return algorithms.total(source, start)


def _is_summed_here(*args: Any, **options: Any) -> bool:
    """Python's own `sum` would not take run-time values for the floats that it compensates."""
    if _is_reduced_here(*args):
        return True
    if not (args and summation.is_compensated()):
        return False
    if isinstance(args[0], SequenceHandle):
        return args[0].dtype.kind == "f"
    return not isinstance(args[0], Traced | np.ndarray) and is_run_time(
        leaves((*args, *options.values()), is_deep=True)
    )


def _reversed(source: Any) -> Any:
    if isinstance(source, Generator):
        raise mistake(TypeError, "'generator' object is not reversible")
    return iterators.backwards(source)


def _on_heap(function: _Function) -> _Function:
    def call(heap: Any, *args: Any) -> Any:
        plain.try_to_promote(heap)
        return function(heap, *args)

    return call


def _changing(function: _Function) -> _Function:
    """For a function of the library that changes Python's own list."""

    def applies(*args: Any, **options: Any) -> bool:
        if args and is_plain(args[0]):
            plain.changing(args[0])
        return bool(function(*args, **options))

    return applies


def _some(reverse: bool, count: Any, iterable: Any, key: Any = None) -> Any:
    return _sorted(iterable, key=key, reverse=reverse)[: METHODS["maximum"](count, 0)]


def _combinations(iterable: Any, r: Any) -> Any:
    if type(r) is int and r == 2:
        return iterators.pairs(list_(iterable))
    return _arranged(itertools.combinations, iterable, r)


def _arranged(function: _Function, iterable: Any, r: Any = None) -> Any:
    return on_host(function, (list_(iterable), r))


def _product(*iterables: Any, repeat: int = 1) -> Any:
    """Outside a `for` statement, which needs no generator for it."""
    lists = [list_(each) for each in iterables]
    otherwise = lambda *args, **options: on_host(itertools.product, args, options)
    return iterators.iterator(in_loop(itertools.product, otherwise)(*lists, repeat=repeat))


def _from_iterator(iter: Any, dtype: Any, count: Any = -1) -> Any:
    is_counted = isinstance(count, Traced) or count >= 0
    found = list_(iterators.islice(iter, count) if is_counted else iter)
    if is_counted:
        length = found.length if isinstance(found, Tuple) else len(found)
        prelude.require(length == count, ValueError, "iterator too short")
    exports.require_storable(found, np.dtype(dtype))
    made = (
        METHODS["asarray"](exports.as_given(found), dtype)
        if is_run_time((found,))
        else np.array(found, dtype)
    )
    if made.ndim > 1 + np.dtype(dtype).ndim:
        prelude.require(made.shape[0] == 0, ValueError, "setting an array element with a sequence")
    return made


def _is_cut_by_data(*args: Any, **options: Any) -> bool:
    """Whether `split` is given a number of places that no size of an input tells."""
    if len(args) != 2 or options or not isinstance(args[0], Acc) or not is_lazy(args[1]):
        return False
    places = indexed(args[1])
    return places is not None and not isinstance(decide(node_of(places.length)), Const)


def _is_sequence(*args: Any) -> bool:
    kinds = list, tuple, range, Indexed, Tuple, Generator
    return len(args) == 1 and (
        isinstance(args[0], kinds) or (isinstance(args[0], Traced) and args[0].ndim > 0)
    )


def _add(applies: _Function, table: dict[Any, _Function]) -> None:
    _OVERLOADS.update({id(theirs): (applies, ours) for theirs, ours in table.items()})


_add(_always, {list: list_, sorted: _sorted, collections.deque: plain.new_deque})
_add(_first_is_plain, {copy.copy: _copy, copy.deepcopy: _deepcopy})
_add(_is_sequence, {iter: iterators.iterator})
_add(lambda *args: bool(args) and isinstance(args[0], Generator), {next: following})
_add(_is_search, {f: functools.partial(_extreme, f.__name__) for f in (min, max)})
_add(_is_summed_here, {sum: _sum})
_add(
    _is_reduced_here,
    {math.prod: algorithms.product, any: algorithms.some, all: algorithms.every},
)
_add(
    _first_is_lazy,
    {
        tuple: _tuple,
        builtins.enumerate: iterators.enumerated,
        reversed: _reversed,
        itertools.pairwise: iterators.pairwise,
        itertools.combinations: _combinations,
        np.fromiter: _from_iterator,
    },
)
_add(
    _any_is_lazy,
    {
        zip: iterators.zipped,
        itertools.product: _product,
        map: iterators.mapped,
        filter: iterators.filtered,
        itertools.chain: iterators.chain,
        itertools.starmap: iterators.starmap,
        itertools.takewhile: iterators.takewhile,
        itertools.dropwhile: iterators.dropwhile,
    },
)
_add(
    lambda *args, **options: _first_is_lazy(*args) or _has_own_arithmetic(*args, **options),
    {itertools.accumulate: iterators.accumulate},
)
_add(lambda *args: len(args) > 1 and is_lazy(args[1]), {functools.reduce: algorithms.reduced})
_add(
    lambda *args, **_: len(args) == 2 and isinstance(args[1], Traced),
    {itertools.repeat: iterators.repeat},
)
_add(_always, {itertools.count: iterators.count})
_add(_any_is_run_time, {itertools.islice: iterators.islice})
_add(
    _compares_at_run_time,
    {
        bisect.bisect_left: functools.partial(algorithms.bisect, False),
        bisect.bisect_right: functools.partial(algorithms.bisect, True),
        heapq.nsmallest: functools.partial(_some, False),
        heapq.nlargest: functools.partial(_some, True),
    },
)
_add(
    _changing(_compares_at_run_time),
    {
        bisect.insort_left: functools.partial(algorithms.insort, False),
        bisect.insort_right: functools.partial(algorithms.insort, True),
        **{
            getattr(heapq, name): _on_heap(getattr(algorithms, name))
            for name in ("heappush", "heappop", "heapreplace", "heappushpop", "heapify")
        },
    },
)
_add(
    _first_is_lazy,
    {
        f: functools.partial(_arranged, f)
        for f in (itertools.permutations, itertools.combinations_with_replacement)
    },
)
_add(_is_cut_by_data, dict.fromkeys((np.split, np.array_split), algorithms.pieces))
_add(_any_is_run_time, {np.piecewise: algorithms.piecewise})
_add(
    exports.is_ragged,
    {
        np.concatenate: exports.concatenated,
        np.hstack: functools.partial(exports.stacked, 1),
        np.vstack: functools.partial(exports.stacked, 0),
    },
)
METHODS["entries"] = algorithms.entries
METHODS["first items"] = lambda source, count: algorithms.collected(iterators.islice(source, count))
