"""Python's built-in functions that look at objects, and so must see them as the trace has them."""

import abc
import builtins
import copy
import dataclasses
import functools
import inspect
import operator
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from fissile.ir.errors import Unsupported
from fissile.ir.guards import Fetch, same_items
from fissile.language import optional
from fissile.language.control import choices
from fissile.language.control.branching import choose, negation, test
from fissile.language.control.sequences import RUN_TIME, is_run_time
from fissile.language.control.snapshot import require_fresh
from fissile.language.conversion import attributes, formatting, protocols, reads
from fissile.language.conversion.attributes import attribute
from fissile.language.conversion.fallback import on_host
from fissile.language.conversion.generators import prelude
from fissile.language.conversion.generators.objects import following
from fissile.language.conversion.lists import plain as lists
from fissile.language.conversion.optionals import each_way, is_optional
from fissile.language.conversion.overloads import stands_for
from fissile.language.conversion.protocols import callee, users
from fissile.language.host import calls
from fissile.language.interop.proxies import Chosen, Proxy
from fissile.language.joins import families
from fissile.language.joins.list_join import RunTimeSequence
from fissile.language.memory.slots import UNBOUND, Doubtful
from fissile.language.mutation import buffers, origins
from fissile.language.notation import METHODS
from fissile.language.numbers.unions import UnionArray
from fissile.language.objects import copies, kinds, ownership
from fissile.language.objects.ownership import Effects
from fissile.language.objects.unconverted import ARITHMETIC
from fissile.language.pytrees import DROP, Choice
from fissile.language.trace.scope import mistake
from fissile.language.trace.state import current
from fissile.language.union_dispatch import for_each_alternative
from fissile.language.values import Acc, Exp, Traced, weak_scalar


def _class_of(value: Any) -> type:
    value = value._narrowed() if isinstance(value, Choice) else value
    return value.cls if isinstance(value, Proxy) else stands_for(value)


def _isinstance(value: Any, classes: Any) -> Any:
    if is_optional(value):
        return each_way(value, lambda each: _isinstance(each, classes))
    given = classes if isinstance(classes, tuple) else getattr(classes, "__args__", (classes,))
    if not isinstance(value, RUN_TIME):
        for each in given:
            _require_unregistered(type(value), each)
        return isinstance(value, classes) or issubclass(stands_for(value), classes)
    if any(isinstance(x, type) and ownership.is_ours(x) and isinstance(value, x) for x in given):
        return True
    return _of_each_type(value, lambda each: issubclass(_class_of(each), classes))


def _require_unregistered(cls: type, base: Any) -> None:
    """An abstract class of the user's may be told of another subclass between calls."""
    if type(base) is abc.ABCMeta and ownership.is_users_class(base) and not issubclass(cls, base):
        reads.require_still(lambda: not issubclass(cls, base), base.__name__)


def _of_each_type(value: Any, question: Callable[[Any], Any]) -> Any:
    return for_each_alternative(question, value) if isinstance(value, Traced) else question(value)


def _type(*args: Any, **options: Any) -> Any:
    if len(args) != 1:
        return reads.made(type(*args, **options))
    return (
        each_way(args[0], _class_of) if is_optional(args[0]) else _of_each_type(args[0], _class_of)
    )


def _getattr(holder: Any, name: str, /, *default: Any) -> Any:
    if is_optional(holder):
        return each_way(holder, lambda each: _getattr(each, name, *default))
    if isinstance(holder, Chosen) and default:
        return choices.for_each_candidate(_getattr, holder, name, *default)
    if (
        isinstance(holder, Exp)
        and (holder.weak or holder.is_union)
        and default
        and type(name) is str
    ):
        found = test(_hasattr(holder, name))
        return choose(found, lambda: attribute(holder, name), lambda: default[0])
    if isinstance(holder, Proxy) or isinstance(name, Proxy):
        if default or isinstance(name, Proxy):
            return calls.call(getattr, (holder, name, *default))
    elif default and ownership.has_plain_state(type(holder)):
        own = attributes.own_attribute(holder, name)
        if type(own) is Doubtful and own is not UNBOUND and own.problem is None:
            return choose(test(own.bound), lambda: own.value, lambda: default[0])
    try:
        return attribute(holder, name)
    except AttributeError:
        if not default:
            raise
        return default[0]


def _hasattr(holder: Any, name: str, /) -> Any:
    if is_optional(holder):
        return each_way(holder, lambda each: _hasattr(each, name))
    if isinstance(holder, Chosen):
        return choices.for_each_candidate(_hasattr, holder, name)
    if isinstance(holder, Proxy):
        return hasattr(holder.cls, name) or calls.call(hasattr, (holder, name))
    if isinstance(holder, RUN_TIME):
        return _of_each_type(holder, lambda each: hasattr(_class_of(each), name))
    if ownership.has_plain_state(type(holder)):
        own = attributes.own_attribute(holder, name, False)
        if type(own) is Doubtful and own is not UNBOUND:
            return own.bound
    try:
        attribute(holder, name, False)
    except AttributeError:
        return False
    return True


def _callable(value: Any) -> Any:
    if is_optional(value):
        return each_way(value, _callable)
    if isinstance(value, RUN_TIME):
        return "__call__" in dir(_class_of(value))
    return ownership.guarded_member(type(value), "__call__") is not None


def _next(iterator: Any, /, *default: Any) -> Any:
    if isinstance(iterator, Proxy):
        return calls.call(next, (iterator, *default))
    if (method := users(iterator, "__next__")) is not None and not default:
        return method()
    require_fresh(iterator)
    if method is not None:
        return following(METHODS["by next"](iterator), *default)
    return next(protocols.items_of(iterator), *default)


def _copy(value: Any, memo: dict[int, Any] | None = None) -> Any:
    """`copy.copy`, or with a `memo` `copy.deepcopy`."""
    name, function = ("__copy__", copy.copy) if memo is None else ("__deepcopy__", copy.deepcopy)
    if memo is not None and current.world is not None:
        current.world.distinguish()
    if memo is not None and id(value) in memo:
        return memo[id(value)]
    if is_optional(value):
        return each_way(value, lambda each: _copy(each, memo))
    if isinstance(value := reads.read_whole(value), Chosen):
        return choices.for_each_candidate(_copy, value, memo)
    if (method := users(value, name)) is not None:
        return method(*[memo] * (memo is not None))
    if isinstance(value, Proxy):
        return on_host(function, [value])
    part: Callable[[Any], Any] = (lambda x: x) if memo is None else (lambda x: _copy(x, memo))
    cls = type(value)
    if isinstance(value, tuple):
        return tuple.__new__(cls, map(part, value)) if memo is not None else value
    if kinds.is_constant(value) or not (
        isinstance(value, kinds.MUTABLE) or ownership.has_plain_state(cls)
    ):
        return function(value) if memo is None else memo.setdefault(id(value), function(value))
    if any(users(value, hook) for hook in ("__reduce__", "__reduce_ex__", "__getstate__")):
        raise mistake(Unsupported, f"a {cls.__name__} is copied by pickling: give it a {name}")
    made = kinds.blank(value)
    if memo is not None:
        memo[id(value)] = made
    if isinstance(value, kinds.MUTABLE):
        kinds.fill(made, {key: part(x) for key, x in kinds.parts(value)[1].items()})
    for key, item in attributes.state(value).items() if ownership.has_plain_state(cls) else ():
        kinds.put(made, Fetch.ATTRIBUTE, key, part(item))
    return made


def _replace(record: Any, /, **changes: Any) -> Any:
    if isinstance(record, Chosen):
        return choices.for_each_candidate(_replace, record, **changes)
    if isinstance(record, Proxy):
        return on_host(dataclasses.replace, [record], changes)
    fields = [x.name for x in dataclasses.fields(record) if x.init and x.name not in changes]
    return callee(type(record))(**{name: attribute(record, name) for name in fields}, **changes)


def _unpacked(value: Any, pack: Callable[[list[tuple[str, Any]]], Any]) -> Any:
    """`dataclasses.asdict` and `astuple`. `pack` takes the names and the values of the fields."""
    if isinstance(value := reads.read_whole(value), Chosen):
        return choices.for_each_candidate(_unpacked, value, pack)
    if isinstance(value, Proxy):
        return _copy(value, {})
    if kinds.is_record(value):
        names = [field.name for field in dataclasses.fields(value)]
        return pack([(name, _unpacked(attribute(value, name), pack)) for name in names])
    if not isinstance(value, list | tuple | dict):
        return _copy(value, {})
    parts = {key: _unpacked(part, pack) for key, part in kinds.parts(value)[1].items()}
    if isinstance(value, tuple):
        return kinds.with_parts(value, parts)
    return lists.born(kinds.fill(kinds.blank(value), parts))


def _asdict(obj: Any, *, dict_factory: Any = dict) -> Any:
    if not kinds.is_record(obj) or (isinstance(obj, Proxy) and not isinstance(obj, Chosen)):
        return on_host(dataclasses.asdict, [obj], {"dict_factory": dict_factory})
    return _unpacked(obj, callee(dict_factory))


def _astuple(obj: Any, *, tuple_factory: Any = tuple) -> Any:
    if not kinds.is_record(obj) or (isinstance(obj, Proxy) and not isinstance(obj, Chosen)):
        return on_host(dataclasses.astuple, [obj], {"tuple_factory": tuple_factory})
    return _unpacked(obj, lambda pairs: callee(tuple_factory)([part for _, part in pairs]))


def construct(cls: type, /, *args: Any, **options: Any) -> Any:
    """A call of a class of the user's."""
    if ownership.users_method(cls, "__del__"):
        message = f"a {cls.__name__} has a __del__, which would not run when it does in Python"
        raise mistake(Unsupported, f"{message}: make the object outside the function")
    for name, default in getattr(cls, "_field_defaults", {}).items():
        reads.read_outside(default, f"the default of {cls.__name__}.{name}")
    ownership.guarded_member(cls, "__new__")
    new: Any = cls.__new__
    is_generated = "_fields" in vars(next(x for x in cls.__mro__ if "__new__" in vars(x)))
    if ownership.is_users_function(new) and not is_generated:
        new = callee(new)
    made = new(cls) if new is object.__new__ else new(cls, *args, **options)
    if isinstance(made, cls):
        init = attributes.class_member(type(made), "__init__")
        if init is not object.__init__ or ((args or options) and new is object.__new__):
            callee(init)(made, *args, **options)
    return made


def initialise_record(
    init: Callable[..., None], record: Any, /, *args: Any, **options: Any
) -> None:
    """The `__init__` that `dataclass` writes, which has no source."""
    given = inspect.signature(init).bind(record, *args, **options).arguments
    owner = next(cls for cls in type(record).__mro__ if vars(cls).get("__init__") is init)
    declared: dict[str, Any] = getattr(owner, "__dataclass_fields__")  # noqa: B009
    store = attributes.plain_store if record.__dataclass_params__.frozen else attributes.store
    fields = dataclasses.fields(owner)
    for field in fields:
        if field.name in given:
            store(record, field.name, given[field.name])
        elif field.default_factory is not dataclasses.MISSING:
            store(record, field.name, callee(field.default_factory)())
        elif field.default is not dataclasses.MISSING:
            store(record, field.name, reads.read_outside(field.default, field.name))
    if hasattr(owner, "__post_init__"):
        extra = [
            x for x in list(inspect.signature(init).parameters)[1:] if declared[x] not in fields
        ]
        callee(attribute(record, "__post_init__"))(
            *[given.get(x, declared[x].default) for x in extra]
        )


def identical(left: Any, right: Any) -> Any:
    """`left is right`."""
    left, right = buffers.current(left, 0), buffers.current(right, 0)  # `right` may lift `left`
    if left is right:
        return True
    for value, other in ((left, right), (right, left)):
        if other is None or other is DROP:
            return optional.is_none(value, other)
        if is_optional(value):
            return each_way(value, functools.partial(identical, other))
        if type(other) is bool and isinstance(value, Traced):
            return _of_each_type(value, functools.partial(_is_flag, other))
    if any(isinstance(x, Chosen) for x in (left, right)):
        is_alike = _class_of(left) is _class_of(right)
        return is_alike and choices.for_each_candidate(identical, left, right)
    if any(isinstance(x, UnionArray) for x in (left, right)):
        return for_each_alternative(identical, left, right)
    if is_run_time((left, right)) and all(map(_is_number, (left, right))):
        return for_each_alternative(_identical_numbers, left, right)
    if any(isinstance(x, Proxy) for x in (left, right)):
        return _class_of(left) is _class_of(right) and on_host(operator.is_, (left, right))
    if all(isinstance(x, RunTimeSequence) or families.birth_of(x) for x in (left, right)):
        return lists.identical(left, right)
    if current.copies and any(map(current.copies.is_copy, (left, right))):
        return _identical_copies(left, right)
    if _may_be_rebuilt(left, right):
        message = f"`is` cannot tell which {type(left).__name__} a branch or a loop has chosen"
        raise mistake(Unsupported, f"{message}: use `==`, or keep a position beside it")
    if (
        current.world is not None
        and all(isinstance(x, Acc) or reads.place_of(x) for x in (left, right))
        and not (kinds.is_constant(left) and not isinstance(left, Acc))
    ):
        current.world.distinguish()
    if isinstance(left, Acc) and isinstance(right, Acc):
        return weak_scalar(origins.identical(left, right))
    return False


def _is_number(value: Any) -> bool:
    if isinstance(value, Acc):
        return value.is_scalar
    return isinstance(value, Exp | int | float | complex | np.number | np.bool_)


def _identical_numbers(left: Any, right: Any) -> Any:
    """The program keeps no identity for a number. Only unequal ones are sure to be two."""
    if not is_run_time((left, right)):
        return left is right
    if (cls := _class_of(left)) is not _class_of(right):
        return False
    is_equal = test(protocols.compare("eq", left, right))
    if cls in (bool, np.bool_) or any(type(x) is int and -5 <= x <= 256 for x in (left, right)):
        return is_equal  # Python has one object for each of these
    are_nan = test(left != left) & test(right != right)
    message = "`is` cannot tell whether equal numbers are one object: use `==`, or math.isnan"
    prelude.require(negation(test(is_equal | are_nan)), Unsupported, message)
    return False


def _identical_copies(left: Any, right: Any) -> Any:
    if current.world is not None:
        current.world.distinguish()
    if not any(right is each for each in current.copies.doubles(left)):
        return False
    copies.require_writing_through()  # only then does each step of a loop have its own identities
    return choices.are_one(left, right)


def _may_be_rebuilt(left: Any, right: Any) -> bool:
    """Whether two values that cannot change may be one, which a join or a list has taken apart."""
    is_frozen = kinds.is_record(left) and left.__dataclass_params__.frozen
    if type(left) is not type(right) or not (isinstance(left, tuple) or is_frozen):
        return False
    one, other = [list(kinds.parts(x)[1].values()) for x in (left, right)]
    is_own = not (reads.place_of(left) and reads.place_of(right))
    return (
        is_own and len(one) == len(other) and (is_run_time(one + other) or same_items(one, other))
    )


def _is_flag(flag: bool, value: Any) -> Any:
    return _class_of(value) is bool and value == flag


def _refused(name: str) -> Callable[..., Any]:
    def refuse(*args: Any, **options: Any) -> Any:
        message = f"{name}() reaches variables in a way that cannot be followed"
        raise mistake(Unsupported, f"{message}: name them, or keep them in a dict")

    return refuse


def _print(*args: Any, **options: Any) -> None:
    is_theirs = ownership.is_users_class(type(options.get("file")))
    effects = Effects.ANY if is_theirs else Effects.OUTSIDE
    calls.call(print, list(map(formatting.shown, args)), options, effects)


def _vars(holder: Any) -> Any:
    if isinstance(holder, ModuleType | type):
        return _refused("vars")()
    return attribute(holder, "__dict__")


def _looked_up(getter: Any, value: Any) -> Any:
    """A call of one of `operator`'s getters."""
    found = []
    for path in getter.__reduce__()[1]:
        found.append(functools.reduce(attribute, path.split("."), value))
    return found[0] if len(found) == 1 else tuple(found)


def _method_called(caller: Any, value: Any) -> Any:
    make, args = caller.__reduce__()
    name, *rest = make.args + args if isinstance(make, functools.partial) else args
    read = functools.partial(reads.read_outside, name=f"an argument of {name}")
    options = {key: read(each) for key, each in getattr(make, "keywords", {}).items()}
    return callee(attribute(value, name))(*map(read, rest), **options)


def getter(function: Any) -> Callable[..., Any] | None:
    ours = {operator.attrgetter: _looked_up, operator.methodcaller: _method_called}.get(
        type(function)
    )
    return ours and functools.partial(ours, function)


METHODS.update(identical=identical, deepcopy=_copy)

#: What converted code calls in place of each, whatever the arguments are.
OVERLOADS: dict[int, Any] = {
    id(function): ours
    for function, ours in [
        (isinstance, _isinstance),
        (type, _type),
        (callable, _callable),
        (getattr, _getattr),
        (hasattr, _hasattr),
        (setattr, attributes.store),
        (delattr, lambda holder, name: attributes.store(holder, name, UNBOUND)),
        (object.__getattribute__, attributes.plain_attribute),
        (object.__setattr__, attributes.plain_store),
        (object.__delattr__, attributes.plain_store),
        (vars, _vars),
        (next, _next),
        (bool, lambda value=False: test(value)),
        (str, formatting.string),
        (repr, formatting.representation),
        (format, formatting.formatted),
        (ascii, functools.partial(formatting.text_of, ascii)),
        (str.format, formatting.template_filled),
        (print, _print),
        (copy.copy, _copy),
        (copy.deepcopy, lambda value, memo=None: _copy(value, {} if memo is None else memo)),
        (dataclasses.replace, _replace),
        (dataclasses.asdict, _asdict),
        (dataclasses.astuple, _astuple),
        (operator.is_, identical),
        (operator.is_not, lambda left, right: negation(test(identical(left, right)))),
        (operator.truth, test),
        (operator.not_, lambda value: negation(test(value))),
        *[(getattr(builtins, name), _refused(name)) for name in ("globals", "exec", "eval")],
    ]
}

OVERLOADS |= {
    id(getattr(operator, f"__{x}__")): functools.partial(protocols.binary, x) for x in ARITHMETIC
}
OVERLOADS |= {
    id(getattr(operator, x)): functools.partial(protocols.compare, x)
    for x in ("lt", "le", "gt", "ge", "eq", "ne")
}

OVERLOADS |= {
    id(getattr(operator, x)): functools.partial(protocols.unary, x)
    for x in ("neg", "pos", "invert")
}

#: The special method that each of these calls on an object of the user's.
SPECIAL_METHODS: dict[int, str] = {
    id(function): f"__{function.__name__}__"
    for function in (
        len,
        abs,
        int,
        float,
        complex,
        round,
        hash,
        iter,
        reversed,
        divmod,
        operator.index,
        operator.getitem,
        operator.setitem,
    )
}
