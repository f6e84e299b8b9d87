"""What each kind of value from outside a trace is to that trace, and how a change in it is told."""

import collections
import dataclasses
import enum
import functools
import gc
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import (
    BuiltinFunctionType,
    BuiltinMethodType,
    CodeType,
    EllipsisType,
    FunctionType,
    GenericAlias,
    MemberDescriptorType,
    MethodDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    NotImplementedType,
    UnionType,
    WrapperDescriptorType,
)
from typing import Any, TypeAlias

import numpy as np

from fissile.ir.errors import Unsupported
from fissile.ir.guards import ABSENT, Fetch, Test, fetched, is_column_major, same_items
from fissile.ir.types import ELEMENT_TYPES, U64, DType
from fissile.language import compressed
from fissile.language.borrowing import PYTHON_SEQUENCES
from fissile.language.interop.data import Array, as_argument, as_numpy, elsewhere, is_data, is_large
from fissile.language.numbers.integers import is_huge
from fissile.language.objects import ownership
from fissile.language.operands import WEAK_TYPES
from fissile.language.trace.scope import mistake
from fissile.language.values import Traced

#: The last three arguments of a `Guard`.
Check: TypeAlias = tuple[Test, Any, Callable[[Any], bool] | None]

#: An equal one of these does as well as the object itself.
_EQUATABLE = (int, float, complex, str, bytes, range, slice, frozenset, np.generic, np.dtype)
_INEXACT = (float, complex, np.inexact, slice)
CACHE: Any = type(functools.cache(len))
_CONSTANT = (
    *_EQUATABLE,
    *(type, ModuleType, enum.Enum, EllipsisType, NotImplementedType, GenericAlias, UnionType),
    *(FunctionType, BuiltinFunctionType, MethodDescriptorType, WrapperDescriptorType, CodeType),
    *(np.ndarray, np.ufunc, np.vectorize, CACHE, property),
)
NUMBAS_UFUNCS = "numba.np.ufunc.dufunc"
_CONSTANT_MODULES = frozenset(
    ["fractions", "operator", "re", "struct", "typing", "numba.core.registry", NUMBAS_UFUNCS]
)
#: By its class, the method that makes each view of a dict.
VIEW_MAKERS: dict[type, Any] = {
    type(method(cls())): method
    for cls in (dict, collections.OrderedDict)
    for method in (cls.keys, cls.values, cls.items)
}
MUTABLE = (list, dict, set, collections.deque)
ATOMS = frozenset([int, float, bool, complex, str, bytes, type(None)])


def typed(value: Any) -> tuple[Any, ...]:
    """A key that tells 1 from 1.0 and True, and 0.0 from -0.0, and in which NaN equals NaN."""
    if isinstance(value, np.inexact):
        return type(value), value.tobytes()
    if isinstance(value, _INEXACT):
        return type(value), repr(value)
    if isinstance(value, tuple):
        return type(value), *map(typed, value)
    if isinstance(value, frozenset):
        return type(value), frozenset(map(typed, value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = [getattr(value, field.name) for field in dataclasses.fields(value)]
        return type(value), value, *map(typed, filter(is_hashable, fields))
    return type(value), value


def is_hashable(value: object) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True


def array_type(value: Any) -> tuple[DType, int] | None:
    """The element type and the rank, if `value` is an array that a program can take."""
    if isinstance(value, Traced | type) or not hasattr(type(value), "__dlpack__"):
        return None
    try:
        found = value if isinstance(value, Array) else elsewhere(value) or as_numpy(value)
    except Exception:  # a masked array, say, or a tensor that will not be shared
        return None
    dtype = found.dtype if found.dtype.isnative else found.dtype.newbyteorder("=")
    return (dtype, found.ndim) if dtype in ELEMENT_TYPES else None


def number_type(value: Any) -> DType | None:
    """The element type, if `value` is a number that a program can take. A flag is not one."""
    if isinstance(value, np.number):
        return value.dtype if value.dtype in ELEMENT_TYPES else None
    if type(value) is bool or is_huge(value):
        return None
    return U64 if is_large(value) else WEAK_TYPES.get(type(value))


def python_type(value: Any) -> type | None:
    """The class of Python's own that the number `value` promotes as."""
    if isinstance(value, np.generic):  # `np.float64` is a `float`, but is strong
        return None
    return next((cls for cls in WEAK_TYPES if isinstance(value, cls)), None)


def as_input(value: Any) -> Check:
    """For an array or a number that the program reads at each call."""
    cls = type(value)
    if cls is int:
        width = number_type(value)
        return Test.NONE, None, lambda new: type(new) is int and number_type(new) is width
    if isinstance(value, int | float | complex | np.generic):
        return Test.TYPE, cls, None
    kind = _data_type(value)
    if isinstance(value, PYTHON_SEQUENCES):
        return Test.NONE, None, lambda new: type(new) is cls and _data_type(new) == kind
    by_columns = is_column_major(value)

    def is_alike(new: Any) -> bool:
        is_array = _data_type(new) == kind and not isinstance(new, PYTHON_SEQUENCES)
        return is_array and is_column_major(new) == by_columns

    return Test.ARRAY, kind and (*kind, by_columns), is_alike


def _data_type(value: Any) -> tuple[DType, int] | None:
    """As `array_type`, for anything that an argument may be, such as a buffer."""
    if isinstance(value, np.generic | Traced) or not is_data(value):
        return None
    with suppress(Exception):
        data = as_argument(value)
        return data.dtype, data.ndim
    return None


def as_constant(value: Any) -> Check:
    """For a value that the trace has seen as it is."""
    cls = type(value)
    if isinstance(value, _EQUATABLE):
        key = typed(value)
        return Test.IS, value, lambda new: type(new) is cls and bool(typed(new) == key)
    if isinstance(value, Traced):
        node = value.node
        return Test.NONE, None, lambda new: new is value and value.node is node
    if isinstance(value, np.ndarray) or _is_on_host(value):
        old = contents(value)
        return Test.NONE, None, lambda new: type(new) is cls and contents(new) == old
    return Test.IS, value, None


def _is_on_host(value: Any) -> bool:
    return array_type(value) is not None and elsewhere(value) is None


def contents(array: Any) -> tuple[Any, ...]:
    found = array if isinstance(array, np.ndarray) else as_numpy(array)
    return found.dtype, found.shape, found.strides, found.tobytes()


def is_immutable(value: Any) -> bool:
    return type(value) in ATOMS or (type(value) is tuple and all(map(is_immutable, value)))


def is_constant(value: Any) -> bool:
    """Whether a trace may use `value` itself: no call can find it changed but through a guard."""
    cls = type(value)
    if cls in ATOMS or cls is object or isinstance(value, _CONSTANT):
        return True
    if cls.__name__ == "cython_function_or_method":  # each version of Cython has its own class
        return True
    if ownership.is_users_class(cls):
        return isinstance(value, int | float | complex | str)
    module = ownership.module_of(cls)
    if module.partition(".")[0] == "numpy":
        is_function = callable(value) and hasattr(value, "__wrapped__")
        return is_function or "index_tricks" in module or isinstance(value, np.finfo | np.iinfo)
    return module in _CONSTANT_MODULES or ownership.is_ours(cls) or array_type(value) is not None


def is_container(value: Any) -> bool:
    """Whether only its type and its `parts` matter, so that another object may take its place."""
    cls = type(value)
    if isinstance(value, list | tuple):
        return cls.__getitem__ in (list.__getitem__, tuple.__getitem__)
    if isinstance(value, dict | set | collections.deque) or compressed.class_for(value) is not None:
        return True
    is_wrapper = cls in (MethodType, partial) or cls in VIEW_MAKERS
    return is_wrapper or is_record(value) or is_bound_built_in(value)


def viewed(view: Any) -> Any:
    """The dict behind `view`. Its `mapping` would give only a proxy."""
    return gc.get_referents(view)[0]


def is_record(value: Any) -> bool:
    return hasattr(type(value), "__dataclass_fields__")


def is_field(value: Any, name: str) -> bool:
    return is_record(value) and any(field.name == name for field in dataclasses.fields(value))


def library_member(value: Any, name: str) -> Any:
    """The method `name` that the class of `value` would have without the user's overrides."""
    return getattr(ownership.library_base(type(value)), name)


def attribute_of(value: Any, name: str, default: Any) -> Any:
    """One of its `attributes`."""
    member = ownership.member(type(value), name)
    if type(member) is MemberDescriptorType:
        with suppress(AttributeError):
            return member.__get__(value)
    return getattr(value, "__dict__", {}).get(name, default)


def quiet(holder: Any, fetch: Fetch, key: Any) -> Fetch:
    """`fetch`, in a form that runs no code of the user's once `holder` has lost the attribute."""
    cls = type(holder)
    if fetch != Fetch.ATTRIBUTE or isinstance(holder, type) or not ownership.is_users_class(cls):
        return fetch
    kind = type(ownership.member(cls, key))
    if kind is not MemberDescriptorType and hasattr(kind, "__set__"):
        return fetch
    is_lazy = hasattr(kind, "__get__") and kind not in (MemberDescriptorType, FunctionType)
    return Fetch.OWN if is_lazy or ownership.member(cls, "__getattr__") is not None else fetch


def functions_in(member: Any) -> tuple[Any, ...]:
    """Those that a `property`, or another of Python's wrappers of methods, calls."""
    if isinstance(member, property):
        return member.fget, member.fset, member.fdel
    if isinstance(member, classmethod | staticmethod):
        return (member.__func__,)
    return (member.func,) if isinstance(member, functools.cached_property) else ()


def is_bound_built_in(value: Any) -> bool:
    is_method = isinstance(value, BuiltinMethodType | MethodWrapperType)
    return is_method and not isinstance(value.__self__, ModuleType | type | None)


def is_mutable(container: Any) -> bool:
    return isinstance(container, MUTABLE) or is_record(container)


def members(value: Any) -> tuple[Any, ...]:
    """What a collection holds apart from its `parts`."""
    if isinstance(value, collections.defaultdict):
        return (value.default_factory, *dict.keys(value))
    if isinstance(value, dict):
        return tuple(dict.keys(value))
    if isinstance(value, np.ndarray):
        return tuple(value.flat) if value.dtype == object else ()
    return tuple(value) if isinstance(value, set | frozenset) else ()


def as_table(container: Any) -> Check:
    """One check for all of a container that holds only what `is_immutable`."""
    if isinstance(container, list | tuple):
        return Test.ITEMS, tuple(container), None
    flat: Callable[[Any], tuple[Any, ...]] = lambda whole: (
        *members(whole),
        *parts(whole)[1].values(),
    )
    old = flat(container)
    return Test.NONE, None, lambda new: same_items(flat(new), old)


def parts(container: Any) -> tuple[Fetch, dict[Any, Any]]:
    """How the parts of a container are fetched, and each of them by its key."""
    base: Any = ownership.library_base(type(container))
    if isinstance(container, dict):
        return Fetch.KEY, dict(base.items(container))
    if isinstance(container, set):
        return Fetch.KEY, dict.fromkeys(base.__iter__(container))
    if isinstance(container, list | tuple | collections.deque):
        return Fetch.INDEX, dict(enumerate(base.__iter__(container)))
    if type(container) in VIEW_MAKERS:
        return Fetch.CALL, {viewed: viewed(container)}
    if isinstance(container, MethodType):
        names = ["__func__", "__self__"]
    elif is_bound_built_in(container):
        names = ["__name__", "__self__"]
    elif isinstance(container, partial):
        names = ["func", "args", "keywords"]
    elif compressed.is_scipys(container):
        names = list(compressed.PARTS)
    else:
        names = [field.name for field in dataclasses.fields(container)]
    return Fetch.ATTRIBUTE, {name: fetched(container, Fetch.ATTRIBUTE, name) for name in names}


def outline(container: Any) -> Check | None:
    """For the number of a container's parts, and their keys."""
    if isinstance(container, list | tuple):
        return Test.LENGTH, len(container), None
    if isinstance(container, collections.deque):
        sizes = len(container), container.maxlen
        return Test.NONE, None, lambda new: (len(new), new.maxlen) == sizes
    if not isinstance(container, dict | set):
        return None
    keys = tuple(parts(container)[1])
    key = typed(keys)
    test = Test.KEYS if type(container) is dict else Test.NONE  # a subclass has its own order
    return test, keys, lambda new: typed(tuple(parts(new)[1])) == key


def blank(container: Any) -> Any:
    """An empty container like the mutable `container`. None of the user's code runs."""
    base: Any = ownership.library_base(type(container))
    made = base.__new__(type(container))
    if isinstance(container, collections.deque):
        base.__init__(made, (), container.maxlen)
    elif isinstance(container, collections.defaultdict):
        made.default_factory = container.default_factory
    return made


def fill(container: Any, new: dict[Any, Any]) -> Any:
    """Makes `new` the `parts` of the mutable `container`."""
    base: Any = ownership.library_base(type(container))
    if isinstance(container, MUTABLE):
        base.clear(container)
    if isinstance(container, set):
        base.update(container, new)
    elif isinstance(container, list | collections.deque):
        base.extend(container, new.values())
    else:
        fetch = Fetch.KEY if isinstance(container, dict) else Fetch.ATTRIBUTE
        for key, part in new.items():
            put(container, fetch, key, part)
    return container


def put(holder: Any, fetch: Fetch, key: Any, value: Any) -> None:
    """The inverse of `fetched`. None of the user's code runs: a trace has followed that."""
    if fetch == Fetch.CELL:
        fetch, key = Fetch.ATTRIBUTE, "cell_contents"
    try:
        setter(type(holder), fetch, value is ABSENT)(holder, key, *[value] * (value is not ABSENT))
    except (AttributeError, KeyError):
        if value is not ABSENT:
            raise


def setter(cls: type, fetch: Fetch, deletes: bool = False) -> Callable[..., None]:
    name = f"__{'del' if deletes else 'set'}{'attr' if fetch == Fetch.ATTRIBUTE else 'item'}__"
    base = object if hasattr(cls, "__dataclass_fields__") and fetch == Fetch.ATTRIBUTE else None
    found: Callable[..., None] = getattr(base or ownership.library_base(cls), name)
    return found


def with_parts(container: Any, new: dict[Any, Any]) -> Any:
    """A copy of the immutable `container` that has the parts `new`."""
    if isinstance(container, tuple):
        return tuple.__new__(type(container), new.values())
    if type(container) in VIEW_MAKERS:
        return VIEW_MAKERS[type(container)](new[viewed])
    if isinstance(container, MethodType):
        return MethodType(*new.values())
    if is_bound_built_in(container):
        return getattr(new["__self__"], new["__name__"])
    if isinstance(container, partial):
        return partial(new["func"], *new["args"], **new["keywords"])
    return compressed.class_for(container)(**new)


def attributes(value: Any) -> dict[str, Any]:
    """What an object holds in its `__dict__` and its slots."""
    found = dict(getattr(value, "__dict__", {}))
    for cls in filter(ownership.is_users_class, type(value).__mro__):
        for name, member in vars(cls).items():
            if type(member) is MemberDescriptorType:
                with suppress(AttributeError):
                    found[name] = member.__get__(value)
    return found


def require_only_parts(value: Any) -> None:
    """For a tuple or a dataclass that is about to be taken apart, and made again from `parts`."""
    cls = type(value)
    for name in getattr(value, "__dict__", ()) if ownership.is_users_class(cls) else ():
        is_cached = isinstance(ownership.member(cls, name), functools.cached_property)
        if not (is_cached or is_field(value, name)):
            message = f"this {cls.__name__} would lose its attribute `{name}` here"
            raise mistake(Unsupported, f"{message}: make that a field, or a property")


def state(value: Any) -> dict[Any, Any]:
    """The `parts` of a container, or the `attributes` of another object."""
    return parts(value)[1] if is_container(value) else attributes(value)


def blank_error(cls: type[BaseException], args: tuple[Any, ...]) -> BaseException:
    """The user's `__init__` has been traced, and may take other arguments."""
    base: Any = ownership.library_base(cls)
    made: BaseException = base.__new__(cls, *args)
    with suppress(TypeError):
        base.__init__(made, *args)
    made.args = args
    return made
