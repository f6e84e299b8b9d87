"""Python's data model: operators, truth and iteration, on the user's objects and on the host's."""

import dataclasses
import enum
import functools
import operator
from collections import Counter
from collections.abc import Callable, Mapping
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from fissile.ir.errors import Unsupported
from fissile.language import compressed
from fissile.language.compound import times
from fissile.language.compound.base import Compound, attempt
from fissile.language.control import choices, tuples
from fissile.language.control.branching import choose, negation, test
from fissile.language.control.sequences import RUN_TIME, Indexed, Range, indexed, is_run_time, whole
from fissile.language.control.snapshot import is_native_iterator, require_fresh
from fissile.language.conversion import fallback, matrices, optionals, reads
from fissile.language.conversion.fallback import on_host, or_host
from fissile.language.host import calls
from fissile.language.interop.proxies import Chosen, Method, Proxy
from fissile.language.joins.list_join import RunTimeSequence
from fissile.language.notation import METHODS
from fissile.language.objects import kinds, ownership, unconverted
from fissile.language.optional import is_none
from fissile.language.pytrees import Choice
from fissile.language.trace import handlers, scope
from fissile.language.trace.scope import mistake
from fissile.language.trace.state import current
from fissile.language.union_dispatch import for_each_alternative, replaced
from fissile.language.values import Acc, Exp, Traced, is_traced_scalar

#: For each comparison, the one that asks the same of swapped operands.
_SWAPPED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
#: NumPy's names for the operators, where they differ.
_UFUNCS = {
    "sub": "subtract",
    "mul": "multiply",
    "truediv": "divide",
    "floordiv": "floor_divide",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
    "lshift": "left_shift",
    "rshift": "right_shift",
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
}
_CONTAINERS = (tuple, *kinds.MUTABLE)


def callee(function: Any) -> Any:
    return METHODS["callee"](function)


def discarded(function: Any) -> Any:
    """`special_method`'s result, for a call whose own result is not used."""
    return METHODS["callee"](function.args[0], False) if type(function) is _Hosted else function


class _Hosted(functools.partial[Any]):
    pass


def users(value: Any, name: str) -> Callable[..., Any] | None:
    """The special method `name` of `value`, converted and bound, if it is the user's."""
    cls = type(value)
    if cls is Chosen and ownership.users_method(value.cls, name):
        call = lambda each, *args, **options: special_method(each, name)(*args, **options)
        return functools.partial(choices.for_each_candidate, call, value)
    if cls in kinds.ATOMS or not ownership.is_users_class(cls):
        return None
    member = ownership.member(cls, name)
    if is_generated(member) or not ownership.is_users_function(member):  # or else it is read below
        ownership.guarded_member(cls, name)
    if is_generated(member) and name.strip("_") in _SWAPPED:
        return functools.partial(_compare_fields, name.strip("_"), value)
    if hasattr(member, "__objclass__") and member.__name__ != name:  # `__getattr__ = dict.get`
        return functools.partial(callee(member), reads.read_whole(value))
    if not (ownership.is_users_function(member) or ownership.is_ours(type(member))):
        return None
    METHODS["class_member"](cls, name)
    return callee(MethodType(member, value))  # type: ignore[no-any-return]


def is_generated(member: Any) -> bool:
    return (
        isinstance(member, FunctionType)
        and member.__code__.co_filename == "<string>"
        and ("__create_fn__" in member.__code__.co_qualname)
    )


def _compare_fields(name: str, left: Any, right: Any) -> Any:
    if type(left) is not type(right):
        return NotImplemented
    return compare(name, _compared_fields(name, left), _compared_fields(name, right))


def _compared_fields(name: str, record: Any) -> tuple[Any, ...]:
    """A subclass that inherits the comparison `name` adds no field to it."""
    owner = next(cls for cls in type(record).__mro__ if f"__{name}__" in vars(cls))
    fields = [field for field in dataclasses.fields(owner) if field.compare]
    return tuple([METHODS["attribute"](record, field.name) for field in fields])


def as_sort_keys(keys: Any) -> Any:
    """`keys`, with their fields in place of dataclasses of one class with `order=True`."""
    is_of_one_class = type(keys) is list and len(set(map(type, keys))) == 1
    if is_of_one_class and is_generated(ownership.guarded_member(type(keys[0]), "__lt__")):
        return [_compared_fields("lt", key) for key in keys]
    return keys


def special_method(value: Any, name: str) -> Callable[..., Any]:
    """As `users`, for an object of any class."""
    value = reads.present(value, TypeError, f"has no method {name}")
    cls = value.cls if isinstance(value, Proxy) else type(value)
    if not hasattr(cls, name):
        ownership.guarded_member(cls, name)
        handlers.throw(mistake(TypeError, f"{cls.__name__!r} object has no method {name}"))
    if isinstance(value, Proxy) and not isinstance(value, Chosen):
        return _Hosted(lambda method, *args: callee(method)(*args), Method(value, name))
    return users(value, name) or getattr(value, name)


def _by_methods(name: str, reflected: str, left: Any, right: Any) -> Any:
    """Tries the two operands' methods in Python's order. None of it if neither is the user's."""
    first, second = users(left, f"__{name}__"), None
    if type(left) is not type(right) or name in _SWAPPED:
        second = users(right, f"__{reflected}__")
    if first is None and second is not None and not _defers(left, right):
        if isinstance(left, Exp) and left.is_union:
            return for_each_alternative(lambda x: _by_methods(name, reflected, x, right), left)
        return _by_numpy(name, second, left, right)
    attempts = [(first, right), (second, left)]
    is_subclass = type(right) is not type(left) and issubclass(type(right), type(left))
    own, base = [ownership.member(type(x), f"__{reflected}__") for x in (right, left)]
    comes_first = is_subclass and (name in _SWAPPED or own is not base)
    if first is None and not comes_first and _inherits_comparison(name, left, right):
        return NotImplemented
    for method, other in reversed(attempts) if comes_first else attempts:
        if method is not None and (result := method(other)) is not NotImplemented:
            return result
    if first is None and second is None:
        return NotImplemented
    if name in ("eq", "ne"):
        return _by_identity(name, left, right)
    inherited = getattr(left, f"__{name}__", None) if first is None else None
    is_tried = inherited is not None and not isinstance(left, Traced)
    if inherited and is_tried and (result := inherited(right)) is not NotImplemented:
        return result
    names = " and ".join(type(x).__name__ for x in (left, right))
    handlers.throw(mistake(TypeError, f"unsupported operand types for {name}: {names}"))


def _inherits_comparison(name: str, left: Any, right: Any) -> bool:
    """Whether a built-in base of both answers first, as `tuple.__gt__` does for NamedTuples that
    define only `__lt__`."""
    base = getattr(ownership.member(type(left), f"__{name}__"), "__objclass__", object)
    return name in _SWAPPED and base is not object and isinstance(right, base)


def _defers(left: Any, right: Any) -> bool:
    """Whether `left` leaves an operator to the user's object on its right. NumPy's seldom do."""
    if not (isinstance(left, np.ndarray) or _is_numpys(left) or getattr(left, "is_union", False)):
        return True
    hook = ownership.guarded_member(type(right), "__array_ufunc__")
    if hasattr(type(right), "__array_ufunc__"):
        return hook is None
    return hasattr(right, "__array_priority__") or isinstance(right, int | float | complex | str)


def _is_array_like(value: Any) -> bool:
    has_items = all(ownership.guarded_member(type(value), x) for x in ("__len__", "__getitem__"))
    return has_items and not isinstance(value, dict)


def _by_numpy(name: str, reflected: Callable[[Any], Any], left: Any, right: Any) -> Any:
    """NumPy takes `right` for an array if it can, and else gives it a number of Python's."""
    if (hook := users(right, "__array_ufunc__")) is not None:
        found = hook(getattr(np, _UFUNCS.get(name, name)), "__call__", left, right)
    elif users(right, "__array__"):
        found = _operate(name, left, as_array(right))
    elif _is_array_like(right):
        found = _operate(name, left, METHODS["asarray"](callee(list)(right)))
    elif left.ndim:
        message = f"NumPy would apply this {type(right).__name__} to each item of the array"
        raise mistake(Unsupported, f"{message}: put the object on the left")
    else:
        found = reflected(left.item())
    if found is not NotImplemented:
        return found
    if name in ("eq", "ne"):
        return np.bool_(name == "ne")
    handlers.throw(mistake(TypeError, f"unsupported operand for {name}: {type(right).__name__}"))


def _by_identity(name: str, left: Any, right: Any) -> Any:
    is_same = METHODS["identical"](left, right)
    return is_same if name == "eq" else negation(test(is_same))


def _has_no_equality(value: Any) -> bool:
    return ownership.member(type(value), "__eq__") is vars(object)["__eq__"]


def _equals_no_number(value: Any) -> bool:
    """Whether it is as None is to numbers and arrays, like a member of a plain `Enum`."""
    if value is None or isinstance(value, RUN_TIME) or not _has_no_equality(value):
        return False
    names = [name for cls in type(value).__mro__ for name in vars(cls)]
    return not any(name == "__getitem__" or name.startswith("__array") for name in names)


def _has_chosen(*values: Any) -> bool:
    return any(type(value) is Chosen for value in values)


def _operand(value: Any) -> Any:
    """An optional number does its own arithmetic."""
    is_nest = isinstance(value, Choice) and not isinstance(value, Traced)
    return reads.present(value, TypeError, "cannot be an operand") if is_nest else value


def _function(name: str) -> Callable[..., Any]:
    return divmod if name == "divmod" else getattr(operator, f"__{name}__")


def _operate(name: str, *operands: Any) -> Any:
    function = _function(name)
    if any(map(compressed.shown_class, operands)):
        if not matrices.is_product(name, operands):
            return on_host(function, operands)
        function = operator.matmul
    if any(map(times.is_time, operands)):
        if not is_run_time(operands):
            return fallback.as_made(function, operands, {}, function(*operands))
        if (found := attempt(times.operate, name, *operands)) is not NotImplemented:
            return found
    if any(isinstance(x, Proxy) for x in operands):
        operands = tuple(map(calls.snapshot, operands))
        if any(isinstance(x, Proxy) for x in operands):
            return on_host(function, operands)
    if name == "mul" and any(isinstance(x, Acc) and not (x.ndim or x.is_scalar) for x in operands):
        # An array with no axes is no count that repeats a sequence.
        operands = tuple([METHODS["asarray"](x) if _is_sequence(x) else x for x in operands])
    elif name == "mul" and any(isinstance(x, list | tuple | str) for x in operands):
        operands = tuple(map(as_index, operands))
    if (found := _with_no_number(name, operands)) is not NotImplemented:
        return found
    if name not in ("eq", "ne"):
        optionals.require_items(operands)
    # NumPy's scalar takes a sequence for an array, unless it repeats that.
    is_converted = any(
        isinstance(x, Range) or (name != "mul" and isinstance(x, RunTimeSequence)) for x in operands
    )
    if not any(getattr(x, "ndim", 0) or (is_converted and _is_numpys(x)) for x in operands):
        if name != "mul" and any(map(_is_numpys, operands)):
            operands = tuple(map(METHODS["list typed if mixed"], operands))
        return or_host(function, function, operands)
    typed = lambda x: as_operand(METHODS["list typed if mixed"](x))
    on_arrays = lambda *given: or_host(function, function, tuple(map(typed, given)))
    return METHODS["given to numpy"](operands, on_arrays, functools.partial(_operate, name))


def _with_no_number(name: str, operands: tuple[Any, ...]) -> Any:
    """A run-time number beside a string or a container, as in `step == "auto"`. Its class decides,
    unless it repeats the other, or is NumPy's and takes that for an array."""
    numbers = [x for x in operands if is_traced_scalar(x) and not isinstance(x, Choice)]
    classes = str, bytes, enum.Enum, tuple, list, dict, RunTimeSequence
    others = [x for x in operands if isinstance(x, classes)]
    if len(numbers) != 1 or len(others) != 1 or isinstance(others[0], int | float):
        return NotImplemented
    (number,) = numbers
    if number.is_union:
        each = functools.partial(compare if name in _SWAPPED else binary, name)
        return for_each_alternative(lambda x: each(*replaced(operands, number, x)), number)
    if number.dtype.kind in "biu" if name == "mul" else not number.weak:
        return NotImplemented
    sample = number.dtype.type(1)
    operands = tuple([x.cls() if isinstance(x, RunTimeSequence) else x for x in operands])
    found = _function(name)(*replaced(operands, number, sample.item() if number.weak else sample))
    return found if type(found) is bool else NotImplemented


def _is_sequence(value: Any) -> bool:
    return type(value) in (list, tuple) or isinstance(value, RunTimeSequence)


def _is_numpys(value: Any) -> bool:
    return isinstance(value, np.generic) or (isinstance(value, Traced) and not value.weak)


def as_operand(value: Any) -> Any:
    """`value` as an array's operators and brackets take it."""
    if type(value) is tuple and any(isinstance(x, Range) for x in value):
        return tuple(map(as_operand, value))
    value = with_arrays(value)
    is_list = isinstance(value, RunTimeSequence) and value.cls is list
    return METHODS["list as typed array"](value) if is_list else as_array(value)


def with_arrays(value: Any) -> Any:
    """`value`, with arrays for the user's sequences if it is a list or a tuple of those."""
    if type(value) in (list, tuple) and any(ownership.is_users_class(type(x)) for x in value):
        return type(value)(map(as_array, value))
    return value


def as_index(value: Any) -> Any:
    """`value`, with integers for the user's objects that stand for them."""
    if type(value) is slice:
        return slice(*[whole(as_index(x)) for x in (value.start, value.stop, value.step)])
    return value if (method := users(value, "__index__")) is None else method()


def as_array(value: Any) -> Any:
    """NumPy would ask an object of the user's for its items only once, while tracing."""
    if isinstance(value, Range):
        return value.as_array()
    if (method := users(value, "__array__")) is not None:
        return method()
    if users(value, "__getitem__") and users(value, "__len__") and not isinstance(value, Mapping):
        return METHODS["asarray"](callee(list)(value))
    return value


def binary(name: str, left: Any, right: Any) -> Any:
    """`left + right` and the like, by the names of their special methods."""
    if _are_plain(left, right):
        function = _function(name)
        return or_host(function, function, (left, right))
    left, right = _operand(left), _operand(right)
    if _has_chosen(left, right):
        return choices.for_each_candidate(binary, name, left, right)
    if (result := _by_methods(name, f"r{name}", left, right)) is not NotImplemented:
        return result
    if name == "or" and type(left) is dict and isinstance(right, dict):
        right = entries_of(right)
    is_text = [isinstance(x, str) or (isinstance(x, Proxy) and x.cls is str) for x in (left, right)]
    if is_text[0] and (name == "mod" or (name == "add" and is_text[1])):
        return METHODS["text_of"](_function(name), left, right)
    if name == "mul" and any(is_text) and _is_count(right if is_text[0] else left):
        return METHODS["text_of"](operator.mul, left, right)
    return _operate(name, left, right)


def _are_plain(left: Any, right: Any) -> bool:
    """Whether they are run-time arrays and numbers, to which none of the protocols apply."""
    types = {type(left), type(right)}
    return types <= {Acc, Exp, int, float} and not types <= {int, float}


def _is_count(value: Any) -> bool:
    """Whether `value` is a run-time number that repeats a string."""
    if not is_traced_scalar(value) or isinstance(value, Choice) or value.is_union:
        return False
    return bool(value.dtype.kind in "iu" or (value.weak and value.dtype.kind == "b"))


def in_place(name: str, old: Any, other: Any) -> Any:
    """`old += other`, where `name` is "add"."""
    if _has_chosen(old):
        return choices.for_each_candidate(in_place, name, old, other)
    if compressed.shown_class(old):
        matrices.leave_to_host(old, "be changed in place")
    method = users(old, f"__i{name}__")
    if method is not None and (result := method(other)) is not NotImplemented:
        return result
    cls = old.cls if isinstance(old, Proxy) else type(old)
    if method is not None or not hasattr(cls, f"__i{name}__"):
        return binary(name, old, other)
    if type(old) is times.Times and attempt(times.update, name, old, other) is None:
        return old
    if isinstance(old, Proxy):
        is_asked_first = issubclass(cls, list) and getattr(other, "ndim", 0) > 0  # as an array is
        if is_asked_first or not issubclass(cls, (*kinds.MUTABLE, np.ndarray, bytearray)):
            return calls.call(_function(f"i{name}"), (old, other))  # it may give a new object
        calls.call(Method(old, f"__i{name}__"), [other], is_wanted=False)
        return old
    if isinstance(old, dict | set) and isinstance(other, Proxy) and current.world is not None:
        reads.leave_to_host(old)
        current.world.make_on_host(old)
        message = f"this {cls.__name__} cannot take the items of one that is on the host"
        raise mistake(Unsupported, f"{message}: use the operator without `=`")
    if isinstance(old, dict) and name == "or" and not isinstance(old, Counter):
        other = entries_of(other)
    other = calls.snapshot(iterable(other) if isinstance(old, list) else other)
    if isinstance(old, Traced) and isinstance(other, RunTimeSequence | Range):
        if not isinstance(old, Acc) or old.is_scalar:
            return binary(name, old, other)
        update = functools.partial(in_place, name, old)
        return METHODS["given to numpy"](
            (other,), lambda x: update(METHODS["list as given"](x)), update
        )
    if isinstance(old, Traced):
        other = METHODS["list typed if mixed"](other)
    with choices.changing_items(old := reads.read_whole(old), reads.touched):
        return _function(f"i{name}")(old, other)


def unary(name: str, value: Any) -> Any:
    is_pythons = isinstance(value, Exp) and (value.weak or value.is_union)
    has_masks = scope.in_scalar_function() and current.has_masks
    if is_pythons and not has_masks:  # `~True` is -2, and no mask
        return METHODS["python_operator"](name, value)
    method = users(value := _operand(value), f"__{name}__")
    return _operate(name, value) if method is None else method()


def _defines(name: str, *values: Any) -> bool:
    return any(users(value, name) for value in values)


def compare(name: str, left: Any, right: Any) -> Any:
    """`left < right` and the like. Tuples, such as shapes, may hold run-time values."""
    for value, other in ((left, right), (right, left)) if name in ("eq", "ne") else ():
        if isinstance(value, Choice) and type(lacks := is_none(value)) is not bool:
            absent, _, payload = value._parts()
            sides = [functools.partial(compare, name, x, other) for x in (absent, payload)]
            return choose(test(lacks), *sides)
    left, right = _operand(left), _operand(right)
    if _has_chosen(left, right):
        return choices.for_each_candidate(compare, name, left, right)
    if isinstance(left, Indexed) or isinstance(right, Indexed):
        message = "a range of run-time length cannot be compared"
        raise mistake(Unsupported, f"{message}: compare its bounds")
    is_negated = name == "ne" and not _inherits_comparison(name, left, right)
    if is_negated and _defines("__eq__", left, right) and not _defines("__ne__", left, right):
        return negation(test(compare("eq", left, right)))
    if (result := _by_methods(name, _SWAPPED[name], left, right)) is not NotImplemented:
        return result
    if name in ("eq", "ne") and all(map(_has_no_equality, (left, right))):
        return _by_identity(name, left, right)
    for value, other in ((left, right), (right, left)) if name in ("eq", "ne") else ():
        if isinstance(value, Traced) and _equals_no_number(other):
            return _operate(name, value, None)
    if not (isinstance(left, _CONTAINERS) and isinstance(right, _CONTAINERS)):
        return _operate(name, left, right)
    if name in ("eq", "ne") and (doubtful := optionals.first_in((left, right))) is not None:
        return optionals.split(doubtful, compare, name, left, right)
    if (
        tuples.are_alike(left, right)
        and is_run_time((left, right))
        and not fallback.has_proxy((left, right))
    ):
        if name not in ("eq", "ne"):
            return tuples.in_order(compare, name, left, right)
        is_same = tuples.same(compare, left, right)
        return is_same if name == "eq" else negation(is_same)
    with comparing(left, right):
        return _operate(name, left, right)


def comparing(*values: Any) -> Any:
    """Surrounds Python's own comparing or hashing of `values`, and of what they hold."""
    objects = [x for x in fallback.leaves(values, True) if ownership.is_users_class(type(x))]
    reads.pin_hashed(objects)
    classes = dict.fromkeys(map(type, objects))
    methods = [
        f for cls in classes for f in unconverted.special_methods(cls, unconverted.COMPARING)
    ]
    return unconverted.running(methods, objects) if methods else unconverted.NOTHING


def truth(value: Any) -> Any:
    """For anything but a number or an array."""
    if isinstance(value, Chosen):
        return choices.for_each_candidate(truth, value)
    if isinstance(value, Proxy):
        if hasattr(value.cls, "__bool__") or hasattr(value.cls, "__len__") or value.cls is object:
            return on_host(operator.truth, [value])
        return True
    if (method := users(value, "__bool__")) is not None:
        return test(method())
    if (method := users(value, "__len__")) is not None:
        return test(method() != 0)
    return bool(value)


METHODS.update(truth=truth, comparing=comparing, object_as_array=as_array, sort_keys=as_sort_keys)


def iterable(value: Any) -> Any:
    """`value`, or its iterator if that is the user's or is on the host."""
    value = reads.present(value, TypeError, "is not iterable")
    if is_native_iterator(value):
        require_fresh(value)
    if isinstance(value, Compound) and value.skeleton.ndim:
        return indexed(value)
    is_own_iterator = isinstance(value, Chosen) and hasattr(value.cls, "__next__")
    if isinstance(value, Proxy) and not is_own_iterator:
        value = calls.to_visit(value)
        if not isinstance(value, Proxy) or hasattr(value.cls, "__next__"):
            return value
        return calls.call(iter, [value])
    if (method := users(value, "__iter__")) is not None:
        return method()
    if not hasattr(type(value), "__iter__") and users(value, "__getitem__"):
        return METHODS["by position"](value)
    return value


def is_iterator(value: Any) -> bool:
    """Whether `value` is one that only a loop which tests each item can visit."""
    return isinstance(value, Proxy) or users(value, "__next__") is not None


def items_of(value: Any) -> Any:
    """`value` in a form that Python's own code can iterate over, if it is the user's."""
    if is_native_iterator(value):
        require_fresh(value)
    if isinstance(value, Proxy) or not ownership.is_users_class(type(value)):
        return value
    value = iterable(value)
    return value if users(value, "__next__") is None else METHODS["by next"](value)


def entries_of(value: Any) -> Any:
    """`value` as `**` and `dict.update` take it: a dict, if it is a mapping of the user's."""
    value = reads.present(value, TypeError, "is not a mapping")
    cls = value.cls if isinstance(value, Chosen) else type(value)
    is_own = users(value, "__iter__" if issubclass(cls, dict) else "__getitem__") is not None
    return METHODS["entries"](value) if is_own and hasattr(cls, "keys") else value
