"""Python's own lists and deques in traced code, and what promotes them to run-time ones."""

import copy
import operator
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from fissile.ir.errors import Unsupported
from fissile.language.control import sequences
from fissile.language.control.branching import choose, test
from fissile.language.control.sequences import is_lazy, is_run_time
from fissile.language.conversion.lists import algorithms, items, objects, ordering
from fissile.language.conversion.lists.objects import List, Tuple, bounded
from fissile.language.conversion.lists.positions import position_in, span, whole
from fissile.language.host import calls
from fissile.language.interop.proxies import Handle, Method, Proxy
from fissile.language.joins import families
from fissile.language.joins.families import Birth, attempt
from fissile.language.joins.list_join import is_plain
from fissile.language.notation import METHODS
from fissile.language.objects import kinds, ownership
from fissile.language.operands import node_of
from fissile.language.pytrees import flatten
from fissile.language.trace import scope
from fissile.language.trace.scope import mistake
from fissile.language.trace.state import current
from fissile.language.values import Acc, Exp, Traced, is_traced_scalar, weak_scalar

#: Up to this length, a run-time index is a selection among the items, which stay in registers.
_MOST_SELECTED, _MOST_SELECTED_IN_ELEMENT = 8, 64
_READING = frozenset(["copy", "count", "index"])
_NOT_OURS = "the traced code did not make it, so give it a copy of its own, as `list(items)` does"


def born(value: Any, part: str | None = None) -> Any:
    """`value`, which an expression has just given; or a run-time list in place of a new one."""
    if not is_plain(value) or current.lists is None or families.birth_of(value) is not None:
        return value
    family = families.family_here(part)
    if family.is_promoted:
        return promoted(value, family)
    if family.is_on_host and calls.is_available():
        return _on_host(value)
    attempt().plain[id(value)] = Birth(value, family)
    return value


def _on_host(value: Any) -> Any:
    if _host_can_keep(value):
        return calls.call(copy.copy, [value], gives=type(value))
    made = calls.call(copy.copy, [kinds.blank(value)], gives=type(value))
    for item in value:
        calls.call(Method(made, "append"), [item], is_wanted=False)
    return made


def _is_text(item: Any) -> bool:
    return (item.cls if isinstance(item, Proxy) else type(item)) in (str, np.str_)


def _scalars(held: Any) -> list[Any]:
    """The items of `held`, and those of the tuples among them."""
    return [x for item in held for x in (_scalars(item) if type(item) is tuple else [item])]


def _host_can_keep(held: Any) -> bool:
    """Whether nothing can tell the items of `held` from copies."""
    return all(_is_text(x) or is_traced_scalar(x) or kinds.is_immutable(x) for x in _scalars(held))


def _is_for_host(item: Any) -> bool:
    return _is_text(item) or isinstance(item, dict | Handle) or ownership.is_users_class(type(item))


def try_on_host(family: families.Family, held: Any) -> None:
    """Returns unless `held` has strings, dicts or objects, which no array holds."""
    if not family.is_on_host and calls.may_take_over() and any(map(_is_for_host, _scalars(held))):
        family.is_on_host = True
        families.retrace()


def keeping(method: Callable[..., Any], held: Tuple, /, *args: Any, **options: Any) -> Any:
    """`method`, which puts one of `args` in `held`. The host takes a list that cannot hold that."""
    try:
        return method(held, *args, **options)
    except Unsupported:
        try_on_host(held.family, args)
        raise


def promoted(value: Any, family: families.Family | None = None) -> Tuple:
    """A run-time copy of Python's sequence."""
    if isinstance(value, deque):
        return bounded(value, value.maxlen, family)
    return (List if isinstance(value, list) else Tuple).of(value, family)


def try_to_promote(held: Any) -> None:
    """Returns only if `held` must stay Python's."""
    if (family := families.promotable(held)) is not None and not family.is_promoted:
        items.promote(family, held)
        families.retrace()


def _promote(held: Any, purpose: str) -> Exception:
    try_to_promote(held)
    birth = families.birth_of(held)
    if birth is not None and not birth.is_outside:
        try_on_host(birth.family, held)
    cause = (birth and birth.family.obstacle) or _NOT_OURS
    return mistake(Unsupported, f"this {type(held).__name__} cannot {purpose}: {cause}")


def resized(held: Any) -> None:
    """Hears that a run-time branch or loop has changed the size of the container `held`."""
    if is_plain(held):
        raise _promote(held, "change its length in a run-time branch or loop")


def changing(held: Any) -> None:
    """Comes before a change to `held`, which a copy made by a branch or a loop would not see."""
    if (birth := families.birth_of(held)) is not None and birth.aliases():
        raise _promote(held, "be changed, since a branch or a loop has given it two names")


def identical(left: Any, right: Any) -> Any:
    """`left is right`."""
    if current.world is not None and (current.world.lists or id(left) in current.world.known):
        current.world.tells_apart = True
    if isinstance(left, Tuple) and isinstance(right, Tuple):
        return left.is_same(right)
    arrays = [each for each in (left, right) if isinstance(each, Acc) and each.ndim]
    if len(arrays) == 2 and left is not right and all(map(items.is_kept, arrays)):
        raise mistake(Unsupported, "`is` cannot compare the arrays in a list of run-time length")
    birth = families.birth_of(left)
    if birth is not None and families.birth_of(right) in birth.aliases():
        raise _promote(left, "be compared with `is` after a branch or a loop has chosen it")
    return left is right


def _is_better_stored(held: Any, most: int) -> bool:
    leaves = flatten(
        list(held[: most + 1] if type(held) is list else held), is_leaf=lambda x: type(x) is deque
    )[0]
    if any(getattr(leaf, "ndim", 0) for leaf in leaves):  # a selection keeps arrays themselves
        return False
    if scope.in_scalar_function():
        return len(held) > _MOST_SELECTED_IN_ELEMENT
    return len(held) > most or any(is_plain(item) or isinstance(item, Tuple) for item in held)


def item(held: Any, key: Any) -> Any:
    """`held[key]`, for a list, a tuple or a deque and a run-time key."""
    if isinstance(key, slice):
        return promoted(held, families.family_here("sliced"))[key]
    position = weak_scalar(whole(key, f"{type(held).__name__} indices must be integers or slices"))
    if not held:
        raise mistake(IndexError, f"{type(held).__name__} index out of range")
    is_known = isinstance(position, int) or sequences.is_table(held)
    if not is_known and _is_better_stored(held, 2 * _MOST_SELECTED):
        try_to_promote(held)
    return sequences.pick(held, position)


def assign(held: Any, key: Any, value: Any) -> None:
    """`held[key] = value`, for a list or a deque."""
    changing(held)
    if isinstance(key, slice) and is_lazy(value):
        value = algorithms.collected(value)
    if isinstance(key, slice) and (is_run_time((key,)) or isinstance(value, Tuple)):
        raise _promote(held, "take a run-time slice")
    if not isinstance(key, Traced):
        held[key] = value
        return
    if _is_better_stored(held, _MOST_SELECTED):
        try_to_promote(held)
    index, message = (
        whole(key, "list indices must be integers"),
        "list assignment index out of range",
    )
    position = Exp(position_in(index, node_of(len(held)), message, is_eager=True), weak=True)
    for k, old in enumerate(list(held)):
        held[k] = choose(test(position == k), lambda: value, lambda old=old: old)  # type: ignore[misc]


def delete(held: Any, key: Any) -> None:
    changing(held)
    if is_run_time((key,)):
        raise _promote(held, "lose an item at a run-time position")
    del held[key]


def update(name: str, held: Any, other: Any) -> Any:
    """`held += other` and `held *= other`."""
    if getattr(other, "ndim", 0):  # Python asks the array first
        return getattr(operator, name)(held, other)
    if name == "iadd":
        method(held, "extend")(other)
        return held
    changing(held)
    if isinstance(other, Traced):
        raise _promote(held, "be repeated a run-time number of times")
    return getattr(operator, name)(held, other)


def repeated(times: Any, held: Any) -> Any:
    """`held * times`, for a run-time number."""
    if isinstance(held, Tuple):
        return held * times
    if not isinstance(held, list | tuple | deque):
        message = f"a {type(held).__name__} cannot be repeated a run-time number of times"
        raise mistake(Unsupported, f"{message}: make the count `static`")
    family = families.family_here()
    if isinstance(held, deque) or (run := items.several(family, held)) is None:
        return promoted(held, families.family_here("repeated")) * times
    return (List if isinstance(held, list) else Tuple).holding(family, objects.repeated(run, times))


def method(held: Any, name: str) -> Callable[..., Any]:
    def call(*args: Any, **options: Any) -> Any:
        if name not in _READING:
            changing(held)
        if name == "sort":
            return _sort(held, *args, **options)
        if name in ("extend", "extendleft") and args and is_lazy(args[0]):
            return algorithms.visit(args[0], method(held, name.replace("extend", "append")))
        if name in ("index", "count", "remove") and is_run_time((*args, *held)):
            return _search(held, name, *args)
        if name in ("insert", "pop", "rotate") and is_run_time(args[:1]):
            raise _promote(held, f"`{name}` at a run-time position")
        found = getattr(held, name)(*args, **options)
        return born(found) if name == "copy" else found

    return call


def _search(held: Any, name: str, wanted: Any, start: Any = 0, stop: Any = None) -> Any:
    if name == "remove":
        return delete(held, _search(held, "index", wanted))
    if name == "count":
        return algorithms.count(held, wanted)
    first, _, length = span(slice(start, stop), node_of(len(held)))
    return algorithms.index(
        held, wanted, weak_scalar(first), weak_scalar(first) + weak_scalar(length)
    )


def _sort(held: list[Any], *, key: Any = None, reverse: Any = False) -> None:
    sort_by(held, list(held) if key is None else algorithms.keyed_in_place(held, key), reverse)


def sort_by(held: list[Any], keys: Any, reverse: Any) -> None:
    keys = METHODS["sort_keys"](keys)
    if not is_run_time((keys, reverse)):
        with METHODS["comparing"](keys):
            order = sorted(range(len(held)), key=keys.__getitem__, reverse=reverse)
        held[:] = [held[position] for position in order]
    elif len(held) > 1:
        if len(held) > _MOST_SELECTED:
            try_to_promote(held)
        ranks = Tuple.of(keys, families.family_here("keys"))
        positions = Acc(ordering.sorting(ranks.family, ranks.run(), reverse))
        held[:] = [item(tuple(held), positions[k]) for k in range(len(held))]


def new_deque(iterable: Any = (), maxlen: Any = None) -> Any:
    if isinstance(maxlen, Traced) or is_lazy(iterable):
        return bounded(iterable, maxlen)
    return born(deque(iterable, maxlen))


def from_array(array: Any) -> Any:
    """`array.tolist()`."""
    if isinstance(array, np.ndarray):
        return born_in_depth(array.tolist())
    if not array.ndim:
        return METHODS["item"](array)
    return algorithms.keyed(array, from_array)


def born_in_depth(value: Any, depth: int = 0) -> Any:
    """`born`, for the new lists inside `value` too."""
    if type(value) is not list or families.birth_of(value) is not None:
        return value
    value[:] = [born_in_depth(each, depth + 1) if type(each) is list else each for each in value]
    family = families.family_here(("depth", depth))
    if family.is_promoted:
        return promoted(value, family)
    attempt().plain[id(value)] = Birth(value, family)
    return value


METHODS["repeated list"] = repeated
METHODS["resized list"] = resized
METHODS["need handles"] = lambda held: held.need_handles()
METHODS["run-time copy"] = lambda held: promoted(held, families.family_here("indexed"))
METHODS["tolist"] = from_array
