"""`x[key]` and `in`, for every kind of holder, with run-time values for keys too."""

import operator
from collections import defaultdict, deque
from typing import Any

import numpy as np

from fissile.ir.errors import Unsupported
from fissile.ir.guards import Fetch
from fissile.language import compressed
from fissile.language.compound.base import Compound, attempt, is_compound
from fissile.language.control import choices, sequences
from fissile.language.control.branching import choose, test
from fissile.language.control.sequences import is_run_time
from fissile.language.conversion import matrices, optionals, protocols, reads
from fissile.language.conversion.fallback import has_proxy, on_host, or_host
from fissile.language.conversion.generators.objects import Generator
from fissile.language.conversion.lists import algorithms
from fissile.language.conversion.lists import plain as lists
from fissile.language.conversion.lists.exports import as_given, require_storable
from fissile.language.host import calls
from fissile.language.interop.proxies import Chosen, Method, Proxy
from fissile.language.joins.list_join import RunTimeSequence, is_plain
from fissile.language.memory.slots import UNBOUND
from fissile.language.mutation import buffers
from fissile.language.notation import METHODS
from fissile.language.numbers.unions import UnionArray
from fissile.language.objects import kinds, opaque, ownership
from fissile.language.operands import use
from fissile.language.trace import handlers
from fissile.language.trace.scope import mistake
from fissile.language.trace.state import current
from fissile.language.values import Acc, Exp, Traced

_TRICKS = frozenset(map(type, (np.mgrid, np.ogrid, np.r_, np.c_)))
_SEQUENCES = list, tuple, RunTimeSequence, sequences.Range


class Items:
    """What converted code puts brackets after, in place of `held`."""

    def __init__(self, held: Any, whole: bool = True) -> None:
        self._held, self._whole = reads.present(held, TypeError, "is not subscriptable"), whole

    def __getitem__(self, key: Any) -> Any:
        held = self._held
        if (method := protocols.users(held, "__getitem__")) is not None:
            return method(key)
        if (bound := _optional_bound(key)) is not None:
            part = lambda at: lists.born(Items(held, self._whole)[at], "bounded")
            return optionals.split(bound, part, key)
        if isinstance(held, Compound) and (found := attempt(held.item, key)) is not NotImplemented:
            return found
        if isinstance(held, Proxy) or compressed.shown_class(held):
            return on_host(operator.getitem, (held, key))
        if isinstance(held, type) and hasattr(held, "__class_getitem__"):
            hook = METHODS["attribute"](held, "__class_getitem__")
            if ownership.is_users_function(hook):
                return protocols.callee(hook)(key)
        key = calls.snapshot(key if isinstance(held, dict) else protocols.as_index(key))
        key = _for_array(key) if isinstance(held, np.ndarray | Traced) else key
        if not is_run_time((key,)):
            return (
                self._at_constant(key)
                if not isinstance(held, Traced)
                else or_host(operator.getitem, operator.getitem, (held, key))
            )
        if isinstance(held, dict):
            if current.world is not None and isinstance(key, Exp) and _holds_choices(held):
                current.world.fix_options(key.node)
            if isinstance(held, defaultdict) and current.world is not None:
                current.world.make_on_host(held)
            return on_host(operator.getitem, (reads.looked_up(held), key))
        if isinstance(held, str | bytes) or has_proxy(key):
            return on_host(operator.getitem, (reads.read_whole(held), key))
        return or_host(_at_run_time, operator.getitem, (reads.read_whole(held), key))

    def _at_constant(self, key: Any) -> Any:
        held = self._held
        if not isinstance(held, dict | list | tuple):
            return reads.read_whole(reads.read_whole(held)[key], self._whole)
        if (
            isinstance(held, dict)
            and (method := protocols.users(held, "__missing__"))
            and key not in reads.read_whole(held)
        ):
            return method(key)
        if isinstance(held, defaultdict):
            _supply_default(reads.read_whole(held), key)
        with protocols.comparing(key):
            found = reads.read_item(held, key, self._whole)
        if found is UNBOUND:
            handlers.throw(KeyError(key))
        return found

    def __setitem__(self, key: Any, value: Any) -> None:
        held = self._held
        if (method := protocols.users(held, "__setitem__")) is not None:
            method(key, value)
        elif (bound := _optional_bound(key)) is not None:
            optionals.split(bound, lambda at: Items(held).__setitem__(at, value), key)
        elif isinstance(held, Proxy):
            if not isinstance(held, Compound) or attempt(held.assign, key, value) is not None:
                calls.call(Method(held, "__setitem__"), (key, value), is_wanted=False)
        elif compressed.shown_class(held):
            matrices.leave_to_host(held, "be assigned into")
        elif isinstance(held, np.ndarray | Traced):
            key = _for_array(calls.snapshot(protocols.as_index(key)))
            value = calls.snapshot(value)
            if not isinstance(held, UnionArray) and isinstance(value, _SEQUENCES):
                require_storable(value, held.dtype)
            if not _names_one_object(held, key):
                value = protocols.as_array(protocols.with_arrays(value))
            if (method := protocols.users(value, "__float__")) and held.dtype.kind == "f":
                value = method()
            target = buffers.destination(held, is_run_time((key, value)))
            if (
                type(target) is np.ndarray
                and is_compound(target.dtype)
                and is_run_time((key, value))
            ):
                message = f"this array of {target.dtype} is a constant here, and cannot be assigned"
                raise mistake(Unsupported, f"{message}: make it with np.zeros or np.empty")
            if has_proxy(key) or has_proxy(value):
                on_host(operator.setitem, (buffers.lifted(target), key, value))
            else:
                or_host(operator.setitem, operator.setitem, (target, key, value))
        elif isinstance(held, list | deque):
            value = protocols.items_of(value) if type(key) is slice else value
            lists.assign(reads.touched(held), protocols.as_index(key), value)
        else:
            if opaque.is_opaque(held) and is_run_time((key, value)):
                opaque.make_on_host(held)
            with protocols.comparing(key), self._changing(key):
                reads.read_whole(held)[key] = value

    def __delitem__(self, key: Any) -> None:
        if (method := protocols.users(self._held, "__delitem__")) is not None:
            method(key)
        elif isinstance(self._held, Proxy):
            calls.call(Method(self._held, "__delitem__"), [key], is_wanted=False)
        elif is_plain(self._held):
            lists.delete(reads.touched(self._held), protocols.as_index(key))
        else:
            with self._changing(key):
                del reads.read_whole(self._held)[key]

    def _changing(self, key: Any) -> Any:
        if isinstance(self._held, dict) and is_run_time((key,)):
            reads.leave_to_host(self._held)
            if current.world is not None and not current.trials:
                current.world.fix_integers()
                current.world.make_on_host(self._held)
            message = "a dict that the function has made cannot be assigned at a run-time key"
            raise mistake(Unsupported, f"{message}: pass the dict in, or index a list or an array")
        return choices.changing_items(reads.read_whole(self._held), reads.touched)


def _for_array(key: Any) -> Any:
    """To an array None is no error but a new axis, which would change the rank of the result."""
    key = tuple(map(protocols.as_index, key)) if type(key) is tuple else key
    return protocols.as_operand(optionals.as_present(key, "an index"))


def _names_one_object(held: Any, key: Any) -> bool:
    """Whether `held[key]` is one item of an array of objects, which takes any value as it is."""
    parts = key if type(key) is tuple else (key,)
    is_objects = isinstance(held, np.ndarray) and held.dtype == object and len(parts) == held.ndim
    return is_objects and all(isinstance(part, int | np.integer) for part in parts)


def _optional_bound(key: Any) -> Any:
    slices = [part for part in (key if type(key) is tuple else (key,)) if type(part) is slice]
    return optionals.first_in(slices) if slices else None


def _holds_choices(table: dict[Any, Any]) -> bool:
    """Whether it holds functions or tuples, such as an argument picks a method or a scheme from."""
    return bool(table) and all(callable(x) or type(x) is tuple for x in dict.values(table))


def _supply_default(table: defaultdict[Any, Any], key: Any) -> None:
    """`defaultdict.__missing__`, which would run the factory unconverted, and only once."""
    with protocols.comparing(key):
        if key in table:
            return
    factory, place = table.default_factory, reads.place_of(table)
    if place is not None and place.value.default_factory is factory:
        name = f"{place.name}.default_factory"
        factory = reads.read_part(place, Fetch.ATTRIBUTE, "default_factory", name, True)
    if factory is not None:
        value = buffers.note(protocols.callee(factory)())
        Items(table)[key] = value


METHODS["item at"] = lambda held, key: Items(held)[key]


def _at_run_time(held: Any, key: Any) -> Any:
    if isinstance(held, np.ndarray):
        return use(held)[key]
    if type(held) in _TRICKS:
        return METHODS["index_trick"](held, as_given(key))
    if isinstance(held, list | tuple | deque | range):
        return buffers.current(lists.item(held, key))
    return held[key]


def member(item: Any, container: Any) -> Any:
    """`item in container`."""
    container = reads.present(container, TypeError, "is not iterable")
    if (method := protocols.users(container, "__contains__")) is not None:
        return test(method(item))
    if isinstance(container, list | tuple) and protocols.users(container, "__iter__"):
        container = [*kinds.library_member(container, "__iter__")(container)]  # its own items
    container = protocols.items_of(container)
    if isinstance(container, list | tuple) and any(map(_is_joined_object, (item, *container))):
        return _is_among(item, container)
    if type(container) in (list, tuple) and any(map(_has_own_equality, (item, *container))):
        return _is_equal_to_any(item, reads.read_whole(container))
    if (
        isinstance(container, Proxy)
        or (has_proxy(item) and not isinstance(item, Chosen))
        or (isinstance(container, str) and is_run_time([item]))
    ):
        return on_host(operator.contains, (container, item))
    if isinstance(container, RunTimeSequence | Generator | sequences.Indexed):
        return algorithms.contains(container, item)
    if not is_run_time((item, container)):
        with protocols.comparing(item, container):
            return item in container
    if isinstance(container, UnionArray):
        return test((container == item).sum())
    if isinstance(container, Acc | np.ndarray):
        return test((use(container) == item).sum())
    if isinstance(container, range):
        offset = (item - container.start) // container.step
        return (container.start + offset * container.step == item) & (
            (offset >= 0) & (offset < len(container))
        )
    return _is_among(item, container)


def _is_joined_object(value: Any) -> bool:
    return isinstance(value, Chosen) or bool(current.copies and current.copies.is_copy(value))


def _has_own_equality(value: Any) -> bool:
    return protocols.users(value, "__eq__") is not None


def _is_equal_to_any(item: Any, container: Any) -> Any:
    """The user's `__eq__` may have effects, so it is not called once the item is found."""
    found: Any = False
    for each in container:
        is_equal = lambda each=each: each is item or test(protocols.compare("eq", each, item))
        found = choose(found, lambda: True, is_equal)
    return found


def _is_among(item: Any, container: Any) -> Any:
    found: Any = False
    for each in container:
        found = found | test(each is item or protocols.compare("eq", item, each))
    return found
