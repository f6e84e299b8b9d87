"""Attributes, found as Python finds them, with descriptors and hooks converted as other code is."""

import dataclasses
import enum
import functools
from types import MemberDescriptorType, ModuleType
from typing import Any

import numpy as np

from fissile.ir.errors import Unsupported
from fissile.ir.guards import ABSENT, Fetch
from fissile.language import compressed
from fissile.language.compound.base import Compound, attempt
from fissile.language.control import choices
from fissile.language.control.branching import choose, test
from fissile.language.control.snapshot import is_data_member, is_older
from fissile.language.conversion import matrices, reads
from fissile.language.conversion.fallback import is_outside, on_host, or_host
from fissile.language.conversion.overloads import stands_for
from fissile.language.conversion.protocols import callee, users
from fissile.language.host import calls
from fissile.language.interop.proxies import Chosen, Method, Proxy
from fissile.language.memory.slots import UNBOUND, Doubtful
from fissile.language.mutation import buffers
from fissile.language.notation import METHODS
from fissile.language.numbers import unions
from fissile.language.objects import kinds, ownership
from fissile.language.objects.world import BY_NAMESPACE, Location, Outer
from fissile.language.operands import Sized, holds_values
from fissile.language.pytrees import Choice
from fissile.language.trace import handlers, speculation
from fissile.language.trace.scope import mistake
from fissile.language.trace.state import current
from fissile.language.values import Traced


def attribute(holder: Any, name: str, whole: bool = True) -> Any:
    if name == "__class__" and isinstance(holder, Choice):
        return callee(type)(holder)
    cls = type(holder := reads.present(holder, AttributeError, f"has no attribute {name!r}"))
    if isinstance(holder, Traced):
        return _of_traced(holder, name)
    if isinstance(holder, Chosen) and not _is_method(holder.cls, name):
        return choices.for_each_candidate(attribute, holder, name)
    if isinstance(holder, Proxy):
        return _of_proxy(holder, name)
    if isinstance(holder, ModuleType):
        return _of_module(holder, name, whole)
    if isinstance(holder, type):
        return _of_class(holder, name)
    if cls is super:
        return _of_super(holder, name)
    if compressed.shown_class(holder) and name not in (*compressed.PARTS, *matrices.COMPILED):
        return matrices.attribute(holder, name)
    if not ownership.has_plain_state(cls):
        return _of_other(holder, name, whole)
    try:
        hook = users(holder, "__getattribute__")
        return plain_attribute(holder, name, whole) if hook is None else hook(name)
    except AttributeError:
        if (hook := users(holder, "__getattr__")) is None:
            raise
    return hook(name)


def _missing(holder: Any, name: str) -> str:
    cls = holder.cls if isinstance(holder, Proxy) else stands_for(holder)
    return f"{cls.__name__!r} object has no attribute {name!r}"


def _of_traced(holder: Traced, name: str) -> Any:
    if holder.is_union and name in ("dtype", "ndim"):
        return unions.attribute(holder, name)
    if name == "__class__":
        return callee(type)(holder)
    if holder.weak and handlers.taking(AttributeError) and not hasattr(stands_for(holder), name):
        handlers.throw(mistake(AttributeError, _missing(holder, name)))
    try:
        return or_host(getattr, getattr, (holder, name))
    except AttributeError:
        if not hasattr(np.ndarray, name):
            _require_no_subclass(name)
        if not hasattr(cls := stands_for(holder), name):
            handlers.throw(mistake(AttributeError, _missing(holder, name)))
    return (
        Method(holder, name) if callable(getattr(cls, name)) else on_host(getattr, (holder, name))
    )


def _require_no_subclass(name: str) -> None:
    """What is computed from a subclass of `ndarray` is one too, and may have more attributes."""
    for place in current.world.arrays() if current.world else ():
        if hasattr(place.value, name):
            message = f"`{name}` is an attribute of {type(place.value).__name__}, and not of arrays"
            raise mistake(Unsupported, f"{message}: pass it as an argument of its own")


def _is_method(cls: type, name: str) -> bool:
    member = ownership.member(cls, name)
    return callable(member) and not isinstance(member, type) and hasattr(member, "__get__")


def _of_proxy(holder: Proxy, name: str) -> Any:
    if name == "__class__":
        return holder.cls
    if (
        isinstance(holder, Compound)
        and (own := attempt(holder.attribute, name)) is not NotImplemented
    ):
        return own
    if _is_method(holder.cls, name):
        return Method(holder, name)
    return on_host(getattr, (holder, name))


def _of_module(module: ModuleType, name: str, whole: bool) -> Any:
    full_name = f"{module.__name__}.{name}"
    if not ownership.is_constant_module(module):
        value = reads.read_part(Outer(vars(module), ""), Fetch.KEY, name, full_name, whole)
        if value is not UNBOUND:
            return reads.bound(value, AttributeError, f"there is no {full_name}")
    value = getattr(module, name)
    is_known = kinds.is_constant(value) and not kinds.is_bound_built_in(value)
    return (
        value
        if is_known or module.__name__.startswith("fissile")
        else reads.read_outside(value, full_name)
    )


def _is_own(cls: type) -> bool:
    return current.world is None or id(cls) in current.world.made


def class_member(cls: type, name: str, start: int = 0) -> Any:
    """What the bases of `cls` from the one at `start` hold under `name`, with no descriptor run."""
    for position, base in enumerate(cls.__mro__[start:], start):
        full_name = f"{base.__name__}.{name}"
        place = Outer(base, base.__name__), Fetch.ATTRIBUTE, name, full_name
        if current.stores and Location(*place) in current.stores:
            if position > start:
                current.world.guard_definers(cls, name)
            if (value := reads.read_part(*place, True)) is UNBOUND:
                continue
            if type(value) is Doubtful and not value.problem:
                return _or_inherited(value, cls, name, position + 1)
            return reads.bound(value, AttributeError, f"there is no {full_name}")
        if (value := vars(base).get(name, ABSENT)) is ABSENT:
            if start and ownership.is_users_class(base) and not _is_own(base):
                reads.read_part(*place, False)  # it may gain the member later
            continue
        if _is_assigned(cls.__mro__[position + 1 :], name):
            current.world.guard_definers(cls, name)
        if _is_own(base) or not ownership.is_users_class(base):
            ownership.guarded_member(cls, name)
            return reads.read_whole(value)
        if ownership.users_method(type(value), "__get__"):
            return reads.read_outside(value, full_name)
        seen_from = base if start or _is_own(cls) else cls
        shown = reads.read_part(Outer(seen_from, base.__name__), *place[1:], True)
        return value if hasattr(type(value), "__get__") else shown
    ownership.guarded_member(cls, name)
    return ABSENT


def _is_assigned(classes: tuple[type, ...], name: str) -> bool:
    """Whether the trace has assigned `name` in one of `classes`, which no guard can then show."""
    places = (Location(Outer(cls, ""), Fetch.ATTRIBUTE, name, "") for cls in classes)
    return bool(current.stores) and any(place in current.stores for place in places)


def _or_inherited(own: Doubtful, cls: type, name: str, start: int) -> Any:
    """A member that a class holds on some paths only."""
    rest = cls.__mro__[start:]
    if not (_is_assigned(rest, name) or any(name in vars(base) for base in rest)):
        return reads.bound(own, AttributeError, f"there is no {cls.__name__}.{name}")
    return choose(test(own.bound), lambda: own.value, lambda: class_member(cls, name, start))


def _bound(member: Any, holder: Any, cls: type, name: str) -> Any:
    """What the class's `member` is to the instance `holder`, or to `cls` itself for None."""
    if isinstance(member, Traced | Proxy) or not hasattr(type(member), "__get__"):
        return member
    if (get := users(member, "__get__")) is not None:
        return get(holder, cls)
    if holder is not None and isinstance(member, property) and member.fget is not None:
        return callee(member.fget)(holder)
    if holder is not None and isinstance(member, functools.cached_property):
        plain_store(holder, name, value := callee(member.func)(holder))
        return value
    if isinstance(holder, enum.Enum) and member is vars(enum.Enum)["value"]:
        return reads.read_outside(holder._value_, f"{cls.__name__}.{holder._name_}.value")
    if is_outside(holder) and not (
        callable(member) or isinstance(member, classmethod | functools.partialmethod)
    ):
        return calls.call(getattr, (holder, name))
    return reads.read_whole(
        member.__get__(
            reads.read_whole(holder)
            if kinds.is_container(holder) and not kinds.is_record(holder)
            else holder,
            cls,
        )
    )


def _of_class(cls: type, name: str) -> Any:
    member = class_member(cls, name) if ownership.is_users_class(cls) else ABSENT
    if member is ABSENT or hasattr(type(ownership.member(type(cls), name)), "__set__"):
        if (
            member is ABSENT
            and ownership.is_users_class(cls)
            and not _is_own(cls)
            and not hasattr(cls, name)
        ):
            reads.read_part(Outer(cls, ""), Fetch.ATTRIBUTE, name, f"{cls.__name__}.{name}", False)
        return getattr(cls, name)
    return _bound(member, None, cls, name)


def _of_super(holder: Any, name: str) -> Any:
    cls, own = holder.__self_class__, holder.__self__
    member = class_member(cls, name, cls.__mro__.index(holder.__thisclass__) + 1)
    if member is ABSENT:
        return getattr(holder, name)
    return _bound(member, None if own is cls else own, cls, name)


def _of_other(holder: Any, name: str, whole: bool) -> Any:
    """For a container, a function, or any other object that is no user's."""
    place = reads.place_of(holder)
    if name == "flat" and isinstance(holder, np.ndarray):
        holder = buffers.lifted(buffers.note(holder))
    if isinstance(holder, Sized) and not hasattr(holder, name) and hasattr(holder.cls, name):
        message = f"a {holder.cls.__name__} of run-time length has no `{name}` here"
        raise mistake(Unsupported, f"{message}: make it a list first")
    if place is None:
        return reads.read_whole(getattr(holder, name), whole)
    if name == "get" and type(holder) is dict:
        return functools.partial(_get, holder)
    if kinds.is_container(holder) or isinstance(holder, np.ndarray):
        return getattr(reads.read_whole(holder), name)
    is_stored = Location(place, Fetch.ATTRIBUTE, name, "") in current.stores
    if not is_stored and name not in getattr(holder, "__dict__", ()) and hasattr(holder, name):
        return getattr(holder, name)
    value = reads.read_part(place, Fetch.ATTRIBUTE, name, f"{place.name}.{name}", whole)
    return reads.bound(value, AttributeError, _missing(holder, name))


def _get(holder: dict[Any, Any], key: Any, default: Any = None, /) -> Any:
    if not kinds.is_immutable(key):
        return callee(reads.read_whole(holder).get)(key, default)
    return default if (value := reads.read_item(holder, key, True)) is UNBOUND else value


def _is_data_descriptor(member: Any) -> bool:
    is_one = hasattr(type(member), "__set__") and not isinstance(member, Traced | Proxy)
    return is_one and not isinstance(member, MemberDescriptorType)


def plain_attribute(holder: Any, name: str, whole: bool = True) -> Any:
    """`object.__getattribute__`."""
    cls = type(holder)
    if name in ("__class__", "__dict__"):
        return cls if name == "__class__" else namespace(holder)
    value = UNBOUND
    if not _is_data_descriptor(ownership.member(cls, name)):
        value = own_attribute(holder, name, whole)
    if value is UNBOUND:
        member = class_member(cls, name)
        if member is not ABSENT and not isinstance(member, MemberDescriptorType):
            return _bound(member, holder, cls, name)
    elif (
        type(value) is Doubtful
        and not value.problem
        and ownership.member(cls, name, ABSENT) is not ABSENT
    ):
        inherited = lambda: _bound(class_member(cls, name), holder, cls, name)
        return choose(test(value.bound), lambda: value.value, inherited)
    return reads.bound(value, AttributeError, _missing(holder, name))


def own_attribute(holder: Any, name: str, whole: bool = True) -> Any:
    """What the instance itself holds under `name`, or `UNBOUND`."""
    place = reads.place_of(holder)
    if place is None or (place.parts is not None and kinds.is_field(holder, name)):
        own = holder if place is None else place.shown
        return reads.read_whole(kinds.attribute_of(own, name, UNBOUND), whole)
    # A guard that fetched the attribute itself would run the hook.
    is_hooked = ownership.users_method(type(holder), "__getattribute__") is not None
    if is_hooked and (kinds.is_record(holder) or not hasattr(holder, "__dict__")):
        message = f"`{place.name}` has a __getattribute__, and also slots or a dataclass's fields"
        raise mistake(Unsupported, f"{message}: use properties")
    is_item = is_hooked or speculation.assumed((BY_NAMESPACE, place.name))
    if is_item and not kinds.is_field(holder, name):
        return reads.read_item(namespace(holder), name, whole)
    found = place, Fetch.ATTRIBUTE, name, f"{place.name}.{name}"
    if (
        Location(*found) in current.stores
        or kinds.attribute_of(place.value, name, ABSENT) is not ABSENT
    ):
        if Location(*found) not in current.stores and _is_assigned(type(holder).__mro__, name):
            current.world.guard_names(place)
        return reads.read_part(*found, whole)
    current.world.require_absent(place, name)
    return UNBOUND


def namespace(holder: Any) -> Any:
    """`vars(holder)`."""
    place = reads.place_of(holder)
    if place is None or kinds.is_record(holder):
        found = reads.read_whole(vars(reads.touched(holder)))
        if place is not None and vars(place.value).keys() != found.keys():
            raise mistake(Unsupported, "vars cannot mix a dataclass's fields with other attributes")
        return found
    if not speculation.assumed(key := (BY_NAMESPACE, place.name)):
        speculation.revise(key)
    found = reads.read_part(place, Fetch.ATTRIBUTE, "__dict__", f"vars({place.name})", True)
    if isinstance(found, Proxy):
        message = (
            f"the `__dict__` of `{place.name}` gains or loses a key under a run-time condition"
        )
        raise mistake(Unsupported, f"{message}: give each attribute a value in __init__")
    return found


def state(holder: Any) -> dict[str, Any]:
    """All the attributes that the instance itself holds."""
    names, place = list(kinds.attributes(holder)), reads.place_of(holder)
    if place is not None:
        names = list(kinds.attributes(place.value))
        names += [x.key for x in current.world.locations() if x.holder is place.value]
        if speculation.assumed((BY_NAMESPACE, place.name)):
            names += namespace(holder)
        current.world.guard_names(place)
        if (order := current.world.orders.get(id(place.value))) and order.is_timed:
            times = order.times()
            if holds_values(times.values()):
                message = f"the order of the attributes of `{place.name}` depends on the path"
                raise mistake(Unsupported, f"{message}: give each a value in __init__")
            names.sort(key=lambda name: times.get(name, 0))
    found = {name: own_attribute(holder, name) for name in names}
    if any(type(x) is Doubtful and x is not UNBOUND for x in found.values()):
        message = f"this {type(holder).__name__} has an attribute on some paths only"
        raise mistake(Unsupported, f"{message}: give it a value in __init__")
    return {name: value for name, value in found.items() if value is not UNBOUND}


def store(holder: Any, name: str, value: Any) -> None:
    """`setattr`, or `delattr` for `UNBOUND`."""
    given = () if value is UNBOUND else (value,)
    holder = reads.present(holder, AttributeError, f"has no attribute {name!r}")
    if isinstance(holder, Compound) and given and attempt(holder.store, name, value) is None:
        return
    if isinstance(holder, Chosen):
        choices.for_each_candidate(store, holder, name, value)
    elif isinstance(holder, Proxy):
        calls.call(setattr if given else delattr, (holder, name, *given), is_wanted=False)
    elif compressed.shown_class(holder):
        matrices.store(holder, name, value)
    elif kinds.is_record(holder) and holder.__dataclass_params__.frozen:
        handlers.throw(dataclasses.FrozenInstanceError(f"cannot assign to field {name!r}"))
    elif (hook := users(holder, "__setattr__" if given else "__delattr__")) is not None:
        hook(name, *given)
    else:
        plain_store(holder, name, value)


def plain_store(holder: Any, name: str, value: Any = UNBOUND) -> None:
    """`object.__setattr__`, or `object.__delattr__`."""
    given, cls = () if value is UNBOUND else (value,), type(holder)
    member = ownership.guarded_member(cls, name) if ownership.has_plain_state(cls) else None
    if _is_data_descriptor(member):
        return _through_descriptor(class_member(cls, name), holder, name, given)
    if not given and ownership.has_plain_state(cls) and not isinstance(holder, type):
        reads.bound(own_attribute(holder, name, False), AttributeError, _missing(holder, name))
    elif not given:
        attribute(holder, name, False)  # it must be there
    return choices.write_through(holder, lambda each: _assign(each, name, value))


def _assign(holder: Any, name: str, value: Any) -> None:
    given, member = () if value is UNBOUND else (value,), ownership.member(type(holder), name)
    if current.copies:
        current.copies.changing(holder)
    place = reads.place_of(holder)
    if isinstance(holder, ModuleType):
        reads.write_part(
            Outer(vars(holder), ""), Fetch.KEY, name, f"{holder.__name__}.{name}", value
        )
    elif isinstance(holder, type) and ownership.is_users_class(holder) and not _is_own(holder):
        if name.startswith("__") and (callable(value) or callable(ownership.member(holder, name))):
            message = f"the special method `{holder.__name__}.{name}` cannot be changed here"
            raise mistake(Unsupported, f"{message}: do that outside the function")
        reads.write_part(
            Outer(holder, ""), Fetch.ATTRIBUTE, name, f"{holder.__name__}.{name}", value
        )
    elif isinstance(holder, np.ndarray | Traced):
        is_numpys = name == "shape" and buffers.is_own(holder) and not holds_values([value])
        (setattr if given else delattr)(buffers.destination(holder, not is_numpys), name, *given)
    elif place is None:
        if not _is_carried(holder, name):
            _require_new(holder, name)
        kinds.put(holder, Fetch.ATTRIBUTE, name, value if given else ABSENT)
    elif not (hasattr(holder, "__dict__") or isinstance(member, MemberDescriptorType)):
        handlers.throw(mistake(AttributeError, _missing(holder, name)))
    elif speculation.assumed((BY_NAMESPACE, place.name)) and not kinds.is_field(holder, name):
        kinds.put(reads.touched(namespace(holder)), Fetch.KEY, name, value if given else ABSENT)
    else:
        reads.write_part(place, Fetch.ATTRIBUTE, name, f"{place.name}.{name}", value)


def _is_carried(holder: Any, name: str) -> bool:
    """Whether branches and loops see this attribute of one of the trace's own objects change."""
    cls = type(holder)
    if isinstance(holder, type):
        return name in vars(holder) and is_data_member(name, vars(holder)[name])
    member = ownership.member(cls, name)
    if hasattr(type(member), "__set__"):
        return ownership.is_users_class(getattr(member, "__objclass__", object))
    return not isinstance(holder, BaseException) or name in vars(holder) or _is_theirs(holder)


def _is_theirs(holder: Any) -> bool:
    return ownership.is_users_class(type(holder))


def _require_new(holder: Any, name: str) -> None:
    if is_older(holder):
        message = f"`{name}` of a {type(holder).__name__} cannot be assigned in a run-time branch"
        raise mistake(Unsupported, f"{message} or loop: keep what varies in a variable")


def _through_descriptor(member: Any, holder: Any, name: str, given: tuple[Any, ...]) -> None:
    method = users(member, "__set__" if given else "__delete__")
    if isinstance(member, property) and (function := member.fset if given else member.fdel):
        method = callee(function)
    if method is not None:
        method(holder, *given)
    elif reads.place_of(holder) is not None and name in ("__class__", "__dict__"):
        message = f"`{name}` of an object from outside the function cannot be assigned"
        raise mistake(Unsupported, f"{message}: assign its attributes")
    elif reads.place_of(holder) is not None and not isinstance(member, property):
        calls.call(setattr if given else delattr, (holder, name, *given), is_wanted=False)
    else:
        if not isinstance(member, property):
            _require_new(holder, name)
        (member.__set__ if given else member.__delete__)(holder, *given)


class Attributes:
    """`Attributes(holder)[name]` is an attribute, to assign or to delete."""

    def __init__(self, holder: Any) -> None:
        self._holder = holder

    def __setitem__(self, name: str, value: Any) -> None:
        store(self._holder, name, value)

    def __delitem__(self, name: str) -> None:
        store(self._holder, name, UNBOUND)


METHODS.update(attribute=attribute, attributes=state, class_member=class_member)
