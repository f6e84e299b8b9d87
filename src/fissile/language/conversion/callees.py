"""What converted code calls in place of a function: its converted form, or a substitute."""

import functools
import random
import weakref
from collections.abc import Callable
from types import BuiltinMethodType, CellType, CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from fissile.ir.errors import Unsupported
from fissile.language import unions
from fissile.language.conversion import buffers, reads, sources
from fissile.language.conversion.generators import prelude
from fissile.language.conversion.lists.exports import as_given
from fissile.language.conversion.lists.overloads import overloaded
from fissile.language.conversion.overloads import SUBSTITUTES, stands_for
from fissile.language.conversion.rewriting import rewrite
from fissile.language.conversion.sequences import is_prange, is_run_time, prange_
from fissile.language.conversion.snapshot import require_fresh
from fissile.language.interop import compressed
from fissile.language.notation import METHODS, NUMPY
from fissile.language.operands import use
from fissile.language.trace import scope
from fissile.language.trace.raises import OPERATORS
from fissile.language.trace.scope import mistake
from fissile.language.values import Traced

#: Holds the module `operators`, which fills it, since that imports this one.
operators = CellType()
#: By the `id` of the original, since equal code may come from different files.
_codes: dict[int, CodeType | None] = {}

_NOT_DRAWS = frozenset(["seed", "getstate", "setstate", "get_state", "set_state", "spawn"])
_WRITING_METHODS = frozenset(["fill", "sort", "put", "partition"])
_WRITING_FUNCTIONS: list[Any] = [np.copyto, np.put, np.putmask, np.place, np.fill_diagonal]


def _converted_code(function: FunctionType) -> CodeType | None:
    code = function.__code__
    if id(code) not in _codes:
        try:
            definition = sources.find(code, function.__globals__)
            _codes[id(code)] = definition and rewrite(definition, code)
        except RecursionError:  # an expression with hundreds of terms
            return None
        weakref.finalize(code, _codes.pop, id(code), None).atexit = False
    return _codes[id(code)]


def converted(function: FunctionType) -> FunctionType:
    """`function` with Python's control flow on run-time values, if its source can be had."""
    old = function.__code__
    if OPERATORS in old.co_freevars or not (
        scope.is_users(old.co_filename) or old in prelude.CODES
    ):
        return function
    code = _converted_code(function)
    defaults, keyword_defaults = reads.read_function(function, is_converted=code is not None)
    if code is None:
        return function
    cells = dict(zip(old.co_freevars, function.__closure__ or (), strict=True))
    closure = tuple([cells.get(name, operators) for name in code.co_freevars])
    made = FunctionType(code, function.__globals__, None, defaults, closure)
    made.__kwdefaults__ = keyword_defaults
    return made


def _if_run_time(ours: Callable[[], Any], theirs: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **options: Any) -> Any:
        if not is_run_time((*args, *options.values())):
            return theirs(*args, **options)
        return ours()(
            *(args if theirs in (isinstance, type, len, bool, min, max) else map(as_given, args)),
            **options,
        )

    return call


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
    given = [METHODS["asarray"](x) if is_list else x for x, is_list in zip(args, lists)]
    if method != "__call__":
        given = given[:1]
    return getattr(ufunc, method)(*given, *args[len(given) :], **options)


def _vectorized(function: Any, /, *args: Any) -> Any:
    if function.signature or function.excluded or len(function.otypes or "d") > 1:
        message = "np.vectorize takes no signature or exclusions with run-time values: use fs.map"
        raise mistake(Unsupported, message)
    found = METHODS["map"](function.pyfunc, *args)
    return found.astype(function.otypes) if function.otypes else found


def _construct(cls: type, /, *args: Any, **options: Any) -> Any:
    made: Any = cls.__new__(cls, *args, **options)
    if isinstance(made, cls):
        callee(type(made).__init__)(made, *args, **options)
    return made


def _next(iterator: Any, *default: Any) -> Any:
    require_fresh(iterator)
    return next(iterator, *default)


def _getattr(holder: Any, name: str, /, *default: Any) -> Any:
    try:
        return attribute(holder, name)
    except AttributeError:
        if not default:
            raise
        return default[0]


def _hasattr(holder: Any, name: str, /) -> bool:
    if isinstance(holder, Traced) and name in ("__len__", "__iter__", "__getitem__", "shape"):
        return hasattr(stands_for(holder), name)
    return _getattr(holder, name, _getattr) is not _getattr


def _taking_function(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda f, *rest, **options: function(f and callee(f), *rest, **options)


_ALWAYS: dict[Any, Callable[..., Any]] = {
    next: _next,
    getattr: _getattr,
    hasattr: _hasattr,
    **{f: _taking_function(f) for f in (map, functools.reduce)},
    **{f: _writing(f) for f in _WRITING_FUNCTIONS},
}


def _method(function: Any, owner: Any) -> Any:
    name = function.__name__
    is_generator = isinstance(owner, random.Random) or type(owner).__module__[:12] == "numpy.random"
    if is_generator and name not in _NOT_DRAWS and scope.scopes():
        raise mistake(
            Unsupported,
            f"the random draw `{name}` would be made once, while tracing, and every call would "
            "repeat it: use fs.random with a key, or draw outside and pass the numbers in",
        )
    if isinstance(function, MethodType):
        inner = callee(function.__func__)
        return function if inner is function.__func__ else MethodType(inner, owner)
    if isinstance(owner, np.ufunc) and name == "at":
        return _writing(function)
    if isinstance(owner, np.ufunc) and name in ("reduce", "accumulate"):
        return _if_run_time(lambda: functools.partial(_ufunc, owner, name), function)
    if isinstance(owner, np.ndarray):
        if name in _WRITING_METHODS:
            return functools.partial(_writing(lambda a, *x, **y: getattr(a, name)(*x, **y)), owner)
        return _if_run_time(lambda: getattr(use(owner), name), function)
    return function


def callee(function: Any) -> Any:
    return overloaded(function, _callee(function))


def _callee(function: Any) -> Any:
    if is_prange(function):
        return prange_
    cls = type(function)
    is_standard = cls.__module__.partition(".")[0] in ("builtins", "numpy")
    if is_standard and cls is not MethodType and cls.__hash__ is not None:
        if always := _ALWAYS.get(function):
            return always
        if ours := SUBSTITUTES.get(function):
            return _if_run_time(lambda: ours, function)
        if cls is np.ufunc:
            return _if_run_time(lambda: functools.partial(_ufunc, function, "__call__"), function)
        if cls is np.vectorize:
            return _if_run_time(lambda: functools.partial(_vectorized, function), function)
        if function in NUMPY:  # a constructor has no array to dispatch on
            return _if_run_time(lambda: functools.partial(_dispatch, function), function)
    if cls is FunctionType:
        if scope.is_installed(function.__code__.co_filename):  # most of it never sees our values
            return _if_run_time(lambda: converted(function), function)
        return converted(function)
    if cls is MethodType or cls is BuiltinMethodType:
        return _method(function, function.__self__)
    if cls is functools.partial:
        return functools.partial(callee(function.func), *function.args, **function.keywords)
    if cls is type:
        is_theirs = _is_users(function.__init__) and not issubclass(function, BaseException)
        return functools.partial(_construct, function) if is_theirs else function
    return callee(function.__call__) if _is_users(cls.__call__) else function


def _is_users(function: Any) -> bool:
    return isinstance(function, FunctionType) and scope.is_users(function.__code__.co_filename)


def attribute(holder: Any, name: str, whole: bool = True) -> Any:
    """`getattr`, which converts the user's properties."""
    if name in ("T", "dot") and compressed.class_for(holder) is not None:
        return getattr(reads.read_whole(holder), name)
    if name in ("dtype", "ndim") and isinstance(holder, Traced) and holder.is_union:
        return unions.attribute(holder, name)
    member = getattr(type(holder), name, None)
    if type(member) is property and _is_users(member.fget):
        return callee(member.fget)(holder)
    return reads.read_attribute(holder, name, whole)


METHODS["converted"] = converted
