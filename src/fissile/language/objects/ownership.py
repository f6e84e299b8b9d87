"""Whose a function or a class is, which decides whether it is compiled, folded or run on the host.

Whatever is in no table here is a host call: that is always right, and at worst slow.
"""

import collections
import enum
import functools
import sys
from collections import abc
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from fissile.language.trace import scope
from fissile.language.trace.state import current


class Effects(enum.Enum):
    """What a call of a library may do."""

    #: Its result follows from its arguments, and it changes nothing but those.
    NONE = enum.auto()
    #: It reads or writes the world outside Python, and neither changes nor keeps its arguments.
    OUTSIDE = enum.auto()
    ANY = enum.auto()


#: Packages whose Python code is never compiled, though they are installed as a user's may be.
_LIBRARIES = frozenset(
    [
        "numpy",
        "scipy",
        "sklearn",
        "skimage",
        "pandas",
        "xarray",
        "matplotlib",
        "torch",
        "jax",
        "jaxlib",
        "cupy",
        "dask",
        "distributed",
        "numba",
        "sympy",
        "mpmath",
        "networkx",
        "h5py",
        "PIL",
        "tqdm",
        "rich",
        "IPython",
        "pytest",
        "_pytest",
    ]
)
#: Modules that only arrange Python's objects, and so work on run-time values as they are.
STRUCTURAL = frozenset(
    [
        "builtins",
        "abc",
        "bisect",
        "collections",
        "contextlib",
        "copy",
        "dataclasses",
        "enum",
        "functools",
        "heapq",
        "itertools",
        "operator",
        "types",
        "typing",
    ]
)
_PURE = STRUCTURAL | frozenset(
    [
        "math",
        "cmath",
        "numbers",
        "fractions",
        "statistics",
        "string",
        "textwrap",
        "re",
        "struct",
        "numpy",
        "scipy.constants",
        "scipy.fft",
        "scipy.integrate",
        "scipy.linalg",
        "scipy.ndimage",
        "scipy.optimize",
        "scipy.signal",
        "scipy.sparse",
        "scipy.special",
    ]
)
_SYNCHRONISING = frozenset(
    ["queue", "thread", "threading", "concurrent", "multiprocessing", "select", "socket"]
)
_QUIET = frozenset(["time", "logging", "warnings", "traceback", "pprint"])
_IMPURE_MODULES = ("numpy.random", "numpy.testing", "numpy.lib._npyio", "scipy.sparse.linalg")
#: The exceptions in the modules above.
_IMPURE = frozenset(
    [
        "open",
        "input",
        "id",
        "breakpoint",
        "exit",
        "quit",
        "chdir",
        "redirect_stdout",
        "redirect_stderr",
        "closing",
        "cache_clear",
        "cache_info",
        "ExitStack",
        "load",
        "loadtxt",
        "genfromtxt",
        "fromfile",
        "datetime64",
        "fromregex",
        "memmap",
        "save",
        "savetxt",
        "savez",
        "savez_compressed",
        "tofile",
        "dump",
        "printoptions",
        "seterr",
        "geterr",
        "seterrcall",
        "set_printoptions",
        "get_printoptions",
        "array2string",
        "array_str",
        "array_repr",
        "rand",
        "random",
        "random_array",
        "load_npz",
        "save_npz",
        "basinhopping",
        "differential_evolution",
        "dual_annealing",
        "qmc_quad",
    ]
)


#: Python's own bases for the user's containers. They are compiled with the methods that they call.
_BORROWED = frozenset(
    [
        collections.UserDict,
        collections.UserList,
        abc.Mapping,
        abc.MutableMapping,
        abc.Sequence,
        abc.MutableSequence,
        abc.MappingView,
        abc.KeysView,
        abc.ValuesView,
        abc.ItemsView,
    ]
)
#: So are the comparisons that `functools.total_ordering` derives from each of the four.
_ORDERED: list[type] = [
    functools.total_ordering(type("Ordered", (), {f"__{name}__": None}))
    for name in ("lt", "le", "gt", "ge")
]
_BORROWED_CODES = frozenset(
    member.__code__
    for cls in (*_BORROWED, *_ORDERED)
    for member in vars(cls).values()
    if isinstance(member, FunctionType)
)


def module_of(thing: Any) -> str:
    """The module that a function, a method or a class comes from."""
    owner = getattr(thing, "__objclass__", None)
    if isinstance(thing, BuiltinMethodType) and not isinstance(thing.__self__, ModuleType | None):
        owner = thing.__self__ if isinstance(thing.__self__, type) else type(thing.__self__)
        owner = library_base(owner)
    found = getattr(owner or thing, "__module__", None)
    return (found if isinstance(found, str) else type(thing).__module__).lstrip("_")


def _is_in(module: str, modules: frozenset[str]) -> bool:
    parts = module.split(".")
    return parts[0] in modules or ".".join(parts[:2]) in modules


def effects_of(function: Any) -> Effects:
    module, name = module_of(function), getattr(function, "__name__", "")
    if any(function is x for x in (print, sys.exc_info, sys.exception)) or _is_in(module, _QUIET):
        return Effects.OUTSIDE
    return Effects.NONE if is_pure_module(module) and name not in _IMPURE else Effects.ANY


def synchronises(thing: Any) -> bool:
    """Whether the function or the class is one by which threads and processes wait for others."""
    return _is_in(module_of(thing), _SYNCHRONISING)


def is_pure_module(name: str) -> bool:
    return (_is_in(name, _PURE) or name.startswith("fissile")) and not name.startswith(
        _IMPURE_MODULES
    )


def is_structural(function: Any) -> bool:
    return _is_in(module_of(function), STRUCTURAL)


def is_ours(thing: Any) -> bool:
    """Whether the function or the class is fissile's."""
    if isinstance(thing, FunctionType):  # `functools.wraps` may have given it another's module
        module = thing.__globals__.get("__name__", "")
        if module == "contextlib":  # a manager of ours, as a decorator
            return is_ours(getattr(thing, "__wrapped__", None))
        return module.startswith("fissile.") and not is_users_function(thing)
    return module_of(thing).partition(".")[0] == "fissile"


def is_users_function(function: Any) -> bool:
    function = function.__func__ if isinstance(function, MethodType) else function
    if not isinstance(function, FunctionType):
        return False
    return function.__code__ in _BORROWED_CODES or is_users_code(function.__code__.co_filename)


@functools.cache
def is_users_code(file: str) -> bool:
    package = scope.installed_package(file)
    return scope.is_users(file) if package is None else package not in _LIBRARIES


def is_users_module(module: ModuleType) -> bool:
    file = vars(module).get("__file__")
    if file is None:
        name = module.__name__.partition(".")[0]
        return name not in sys.stdlib_module_names and name not in _LIBRARIES
    return file.endswith((".py", ".pyc")) and is_users_code(file)


def is_constant_module(module: ModuleType) -> bool:
    """Whether its attributes are the same at each call."""
    return module.__name__.partition(".")[0] in ("fissile", "numpy", "math", "builtins")


def is_users_class(cls: type) -> bool:
    if not cls.__flags__ & _HEAP_TYPE or cls.__flags__ & _IMMUTABLE_TYPE:
        return False
    return (
        cls in _BORROWED
        or _is_users_name(cls.__module__)
        or (cls.__module__ == "types" and "__dataclass_fields__" in vars(cls))
    )


#: `Py_TPFLAGS_HEAPTYPE` and `Py_TPFLAGS_IMMUTABLETYPE`: a `class` statement sets only the first.
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8


@functools.cache
def _is_users_name(name: str) -> bool:
    module = sys.modules.get(name)
    if name in ("builtins", "__main__") or module is None:  # as for a class from `exec`
        return name.partition(".")[0] not in _LIBRARIES
    return is_users_module(module)


def has_plain_state(cls: type) -> bool:
    """Whether its instances are their attributes, and their items if they are containers."""
    is_namespace = (cls.__module__, cls.__name__) == ("argparse", "Namespace")
    return cls is SimpleNamespace or is_namespace or is_users_class(cls)


def library_base(cls: type) -> Any:
    """The first class of `cls`'s that is not the user's."""
    bases = [base for base in cls.__mro__ if not is_users_class(base)]
    return next(
        (base for base in bases if base.__module__ not in ("abc", "typing", "collections.abc")),
        object,
    )


def member(cls: type, name: str, default: Any = None) -> Any:
    """What `cls` or a base holds under `name`, with no descriptor run."""
    for base in cls.__mro__:
        if name in vars(base):
            return vars(base)[name]
    return default


def guarded_member(cls: type, name: str) -> Any:
    """`member`, for a trace that depends on whether there is one."""
    if current.world is not None and is_users_class(cls):
        current.world.guard_member(cls, name)
    return member(cls, name)


def users_method(cls: type, name: str) -> FunctionType | None:
    found = guarded_member(cls, name) if is_users_class(cls) else None
    return found if is_users_function(found) else None
