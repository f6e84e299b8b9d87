"""`Acc` and `Exp`: the user's handles to nodes of the array IR."""

import functools
import math
import operator
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn, Self, TypeAlias

import numpy as np

from fissile.ir.array import FALSE, TRUE, Const, Var, build
from fissile.ir.array.node import Node, Nodes
from fissile.ir.errors import Lacking, Unsupported, Untraceable
from fissile.ir.types import F64, DType
from fissile.language import demand
from fissile.language.memory import layouts
from fissile.language.memory.places import Place, root_of
from fissile.language.memory.storage import Cell, require_open
from fissile.language.memory.tiles import RegisterArray, items_of, small_shape
from fissile.language.notation import ANY_DEVICE, METHODS, Notation, method
from fissile.language.trace import limits, scope
from fissile.language.trace.refusals import numpys_function, why_unconverted
from fissile.language.trace.scope import mistake
from fissile.language.trace.state import current

_SHOWING = ("_description", "__repr__", "__str__", "__format__")


class Traced(Notation):
    """A value that is known only when the program runs."""

    __slots__ = ("_home", "_node", "weak")

    #: Whether its type depends on the path that the program takes: see `unions`.
    is_union = False

    def __init__(self, node: Node, weak: bool = False) -> None:
        self._node = limits.admit(node)
        #: The function in which the node was made. It may be used only while that is traced.
        self._home = scope.innermost()
        #: Whether it promotes as a Python scalar does. Only an `Exp` is ever weak.
        self.weak = weak

    @property
    def node(self) -> Node:
        """The present value. Every use goes through here, which is how an escape is caught."""
        require_open(self._home)
        return self._node

    def _unwrapped(self) -> Any:
        """The payload of an optional, which must be present; or else itself."""
        return self

    @property
    def dtype(self) -> DType:
        return self._node.dtype

    @property
    def ndim(self) -> int:
        return self._node.rank

    @property
    def extents(self) -> Nodes:
        """The shape as nodes. Assignment never changes it."""
        require_open(self._home)
        return self._node.shape

    @property
    def shape(self) -> "tuple[Extent, ...]":
        """The extents: Python integers where they are known, and otherwise run-time integers."""
        if demand.is_asked_by_user() and self._has_pending_shape():
            return demand.computed(self.node).shape
        return tuple([weak_scalar(extent) for extent in self.extents])

    @property
    def size(self) -> "Extent":
        if demand.is_asked_by_user() and self._has_pending_shape():
            return math.prod(demand.computed(self.node).shape)
        size: Extent = weak_scalar(build.size(self.extents))
        return size

    def _has_pending_shape(self) -> bool:
        """The extents of what borrows stay expressions, since each run may find others."""
        is_known = all(isinstance(extent, Const) for extent in self.extents)
        return not is_known and not demand.borrows(self.node)

    def _computed(self) -> Any:
        """What NumPy's code would have in its place: a number, a scalar or a read-only array."""
        data = np.asarray(demand.computed(self.node))
        is_array = isinstance(self, Acc) and not self.is_scalar
        return data if is_array else data.item() if self.weak else data[()]

    def _demanded(self, wanted: str, advice: str) -> Any:
        """The value, for Python to make it what is `wanted`. A trace has none to give."""
        if scope.scopes():
            self._refuse(wanted, advice)
        return self._computed()

    def __mul__(self, other: Any) -> Any:
        return self._repeat(other) if self._repeats(other) else super().__mul__(other)

    def __rmul__(self, other: Any) -> Any:
        return self._repeat(other) if self._repeats(other) else super().__rmul__(other)

    def _repeats(self, other: Any) -> bool:
        is_sequence = not self.ndim and isinstance(other, Sequence) and not isinstance(other, range)
        return is_sequence and self.dtype.kind in "biu"

    _repeat = method("repeated list")

    def __getitem__(self, key: Any) -> Any:
        return METHODS["indexed_by_union"](METHODS["getitem"], self, key)

    @property
    def device(self) -> str:  # type: ignore[override]
        """What NumPy's arrays say, in a function that stands for NumPy's code."""
        return "cpu" if scope.scopes() else ANY_DEVICE

    __array_ufunc__ = method("array_ufunc")
    __array_function__ = method("array_function")

    def item(self, *indices: Any) -> Any:
        found = METHODS["item"](self, *indices)
        return np.asarray(self).item(*indices) if demand.is_asked_by_user() else found

    def __deepcopy__(self, memo: object) -> Self:
        return self.__copy__()

    def __copy__(self) -> Self:
        node = self.node  # this may change its class
        return type(self)(node, self.weak)

    def __repr__(self) -> str:
        if demand.is_asked_by_user() and self._home is None:
            return repr(self._computed())
        return self._description()

    def __str__(self) -> str:
        if demand.is_asked_by_user() and self._home is None:
            return str(self._computed())
        return self._description()

    def _description(self) -> str:
        self._refuse_to_show()
        extents = [str(e.value) if isinstance(e, Const) else "?" for e in self._node.shape]
        shape = f"[{', '.join(extents)}]" if extents else ""
        return f"<{type(self).__name__} {'weak ' if self.weak else ''}{self.dtype}{shape}>"

    def _refuse_to_show(self) -> None:
        """Inside a traced function, only fissile's own messages may describe a run-time value."""
        if current.is_formatting:
            message = "an object of this class cannot be made a string while it holds"
            raise mistake(Unsupported, f"{message} a run-time value: format the value itself")
        frame = sys._getframe(1)
        while frame.f_back is not None and frame.f_code.co_name in _SHOWING:
            frame = frame.f_back
        if scope.scopes() and scope.is_users(frame.f_code.co_filename):
            message = "a run-time value cannot be made a string here"
            raise mistake(Untraceable, f"{message}: use str, repr or an f-string in converted code")

    def __hash__(self) -> int:
        self._refuse("a key of a dict, or a member of a set", "index a list or an array")

    def _refuse(self, wanted: str, advice: str) -> NoReturn:
        self.node  # noqa: B018  (an escape is the better explanation)
        if (name := numpys_function()) is not None:
            message = f"numpy's {name} is not supported on run-time values such as {self!r}"
            raise mistake(Lacking, f"{message}: write it with fissile's functions")
        if not scope.scopes():
            advice = f"compute it first with fs.run, or {advice}"
        message = f"{self!r} is not known until the program runs, so it cannot be {wanted}"
        raise mistake(Untraceable, f"{message}: {advice}")

    def __bool__(self) -> bool:
        value = self._demanded(
            "a Python bool",
            f"{why_unconverted()}write fs.cond or fs.where for `if`, fs.while_loop for `while`, "
            "and &, | and ~ for `and`, `or` and `not`",
        )
        return bool(value)

    def __index__(self) -> int:
        value = self._demanded(
            "a Python index",
            "write fs.for_loop or fs.while_loop for `range`, fs.use(a)[i] to index a NumPy array, "
            "and fs.cond to choose; or make the argument static",
        )
        return operator.index(value)

    def __int__(self) -> int:
        value = self._demanded(
            "a Python int",
            "write x.astype(fs.int64) to convert it, and fs.cond or fs.while_loop to act on it",
        )
        return int(value)

    def __float__(self) -> float:
        value = self._demanded(
            "a Python float",
            "write x.astype(fs.float64) to convert it, fs.sqrt and the like for the functions of "
            "`math`, and fs.cond or fs.while_loop to act on it",
        )
        return float(value)

    def __complex__(self) -> complex:
        value = self._demanded("a Python complex", "write x.astype(fs.complex128) to convert it")
        return complex(value)

    def __round__(self, digits: Any = None) -> Any:
        return round(self._demanded("rounded by Python", "write fs.rint(x)"), digits)

    def __format__(self, specification: str) -> str:
        if not specification and not (demand.is_asked_by_user() and self._home is None):
            return self._description()
        value = self._demanded("formatted", "return it from the function, and format the result")
        return format(value, specification)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        value = self._demanded(
            "part of a NumPy array, or an index into one",
            "use fissile's functions on it, x.astype(dtype) to convert it, "
            "and fs.use(a)[i] to index a NumPy array",
        )
        return np.array(np.asarray(value), dtype, copy=copy)

    def _exported(self) -> Any:
        if scope.scopes():
            self._refuse("handed to another library", "return it from the function")
        return demand.computed(self.node)

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: Any = None,
        dl_device: Any = None,
        copy: Any = None,
    ) -> Any:
        return self._exported().__dlpack__(
            stream=stream, max_version=max_version, dl_device=dl_device, copy=copy
        )

    def __dlpack_device__(self) -> Any:
        return self._exported().__dlpack_device__()

    def tolist(self) -> Any:
        return METHODS["tolist"](self) if scope.scopes() else np.asarray(self).tolist()

    def __len__(self) -> int:
        if not self.ndim:
            raise mistake(TypeError, f"{self!r} is a scalar: it has no length and no items")
        length = self.shape[0]
        if isinstance(length, int):
            return length
        if not scope.scopes():
            return len(demand.computed(self.node))
        raise mistake(
            Untraceable,
            f"the length of {self!r} is not known until the program runs: write x.shape[0] for "
            "len(x), fs.map, fs.fold, fs.for_loop or fs.while_loop to visit the items, "
            "and fs.cond to test the length",
        )

    def __iter__(self) -> Iterator[Any]:
        return (self[position] for position in limits.positions(len(self)))

    def __contains__(self, item: Any) -> bool:
        return item in (np.asarray(self) if self.ndim > 1 and not scope.scopes() else iter(self))


class Exp(Traced):
    """A scalar expression: an element, an index, an extent or a scalar argument."""

    __module__ = "fissile"
    __slots__ = ()


def _is_no_number(value: object) -> bool:
    return value is None or isinstance(value, str | bytes)


def _lacking(missing: str) -> Callable[..., Any]:
    def call(self: Any, *args: Any, **options: Any) -> Any:
        if not scope.scopes():
            return getattr(np.asarray(self), missing)(*args, **options)
        message = f"the method {missing} is not supported on run-time arrays"
        raise mistake(Lacking, f"{message}: call it outside the compiled code, on a result")

    call.__name__ = missing
    return call


def _unavailable(name: str) -> property:
    def refuse(self: Any) -> NoReturn:
        message = f"`{name}` needs an array's own memory, which compiled code does not show"
        raise mistake(Unsupported, f"{message}: use it outside, on a result")

    return property(refuse)


#: What `int` or `float` has, and an array lacks.
NUMBER_ATTRIBUTES = (
    "as_integer_ratio bit_count bit_length denominator hex is_integer numerator to_bytes"
)

for _name in NUMBER_ATTRIBUTES.split():
    setattr(Traced, _name, property(functools.partial(method("number_attribute"), name=_name)))

#: Their own index arithmetic is the machine's, and raises none of Python's errors.
_LIBRARY = (
    "fissile.library",
    "fissile.language.ops",
    "fissile.language.derivatives",
    "fissile.transforms",
)


def may_be_pythons(value: Any) -> bool:
    """Whether `value` stands for one of Python's own numbers, at least on some path."""
    if isinstance(value, Traced):
        return value.weak or value.is_union
    return isinstance(value, int | float | complex) and not isinstance(value, np.generic)


def _has_masks(caller: str) -> bool:
    """Whether `~` of a comparison is `not`: where its operands stand for the items of arrays."""
    return caller.startswith("fissile.") or scope.in_scalar_function() or not scope.scopes()


def _takes_for_float(left: Any, right: Any) -> bool:
    """Python's `complex` goes first, and to it an `np.float64` is a `float`."""
    is_weak = isinstance(left, Exp) and left.weak and not left.is_union
    if not (type(left) is complex or (is_weak and left.dtype.kind == "c")):
        return False
    is_scalar = isinstance(right, Exp | np.generic) or (isinstance(right, Acc) and right.is_scalar)
    return is_scalar and right.dtype == F64 and not may_be_pythons(right)


def _scalar_operator(name: str, special: str, is_reflected: bool) -> Callable[..., Any]:
    """The method `special` of a scalar: Python's own operator `name`, on Python's own numbers."""
    numpys = getattr(Traced, special)

    def call(self: Traced, *others: Any) -> Any:
        operands = (*others, self) if is_reflected else (self, *others)
        if len(operands) == 2 and name in _ON_COMPLEX and _takes_for_float(*operands):
            left, right = operands
            operands = left, Exp(right.node, True) if isinstance(right, Traced) else float(right)
        if not all(map(may_be_pythons, operands)):
            return numpys(self, *others)
        caller = sys._getframe(1).f_globals.get("__name__", "")
        is_mask = name == "invert" and self.dtype.kind == "b" and _has_masks(caller)
        if is_mask or caller.startswith(_LIBRARY):
            return numpys(self, *others)
        return METHODS["python_operator"](name, *operands)

    call.__name__ = special
    return call


#: By their names in `operator`.
BINARY_OPERATORS = "add sub mul truediv floordiv mod divmod pow and_ or_ xor lshift rshift"
OTHER_OPERATORS = "lt le gt ge eq ne neg pos abs invert"
_ON_COMPLEX = ("add", "sub", "mul", "truediv", "pow")

for _name in f"{BINARY_OPERATORS} {OTHER_OPERATORS}".split():
    for _prefix in ("", "r") if _name in BINARY_OPERATORS.split() else ("",):
        _special = f"__{_prefix}{_name.rstrip('_')}__"
        setattr(Exp, _special, _scalar_operator(_name, _special, bool(_prefix)))


def _unpickled(value: Any) -> Any:
    array = METHODS["asarray"](value)
    return array if isinstance(value, np.ndarray) else array[()]


def _in_place(name: str) -> Callable[[Any, Any], Any]:
    return lambda self, other: METHODS["update"](self, name, other)


class Acc(Traced):
    """An array expression, not yet computed: a mutable handle to an immutable value."""

    __module__ = "fissile"
    __slots__ = ("__weakref__", "_place", "_step", "is_alias", "is_mirror")
    #: See `recording`.
    _step: Any
    #: Whether it stands for `x.flat`.
    is_iterator = False

    def __init__(self, node: Node, weak: bool = False) -> None:
        """A handle that shares nothing with any other."""
        self._node, self._home, self.weak = limits.admit(node), scope.innermost(), weak
        self._place: Place = Cell(node)
        self._place.handle = weakref.ref(self)
        #: Whether it is a view of all of another handle, as `a[:]` is.
        self.is_alias = False
        #: Whether it stands for a view that NumPy has made, whose own shape it cannot change.
        self.is_mirror = False

    @staticmethod
    def of(place: Place) -> "Acc":
        """A handle that reads and writes `place`."""
        handle = Acc(place.node)
        handle._place = place
        return handle

    @staticmethod
    def mirroring(place: Place) -> "Acc":
        """The handle for a view of NumPy's. It reads nothing yet, so any open scope may own it."""
        handle = Acc(Var(build.fresh_id(), place.dtype, place.shape))
        handle._place, handle.is_mirror = place, True
        return handle

    @property
    def place(self) -> Place:
        require_open(self._home)
        return self._place

    def rebind(self, place: Place) -> None:
        """Makes this very handle show `place`, as assignment to `shape` does."""
        if self.is_mirror or self._home is not scope.innermost():
            where = "to this view" if self.is_mirror else "in a run-time branch or loop"
            message = f"`shape` cannot be assigned {where}"
            raise mistake(Unsupported, f"{message}: write a = a.reshape(...)")
        self._place, self._node = place, place.node

    @property
    def cell(self) -> Cell:
        """The place of an array that is no view."""
        assert isinstance(self._place, Cell)
        return self._place

    @property
    def is_scalar(self) -> bool:
        """Whether it stands for a NumPy scalar, which unlike a 0-d array can never change."""
        return isinstance(self._place, Cell) and self._place.is_array is FALSE

    @property
    def node(self) -> Node:
        if self._home is not None:
            require_open(self._home)
        return self._place.node

    def __copy__(self) -> Self:
        copy = super().__copy__()
        if not self.ndim:
            copy.cell.is_array = getattr(self._place, "is_array", TRUE)
            return copy
        known = small_shape(self.extents)
        if isinstance(root_of(self._place), RegisterArray) and known is not None:
            copy._place = RegisterArray(known, self.dtype, items_of(self.node, known))
        else:
            layouts.keep_order(copy.cell, [self._place], is_iterated=False)
        return copy

    def __reduce__(self) -> tuple[Any, ...]:
        value = self._demanded("pickled", "return it from the function")
        return _unpickled, (value,)

    def __eq__(self, other: object) -> Any:
        return self._everywhere(False) if _is_no_number(other) else super().__eq__(other)

    def __ne__(self, other: object) -> Any:
        return self._everywhere(True) if _is_no_number(other) else super().__ne__(other)

    def _everywhere(self, answer: bool) -> Any:
        """NumPy compares each item with what is no number, and finds none of them equal."""
        return METHODS["full"](self.shape, answer) if self.ndim else np.bool_(answer)

    __hash__ = Traced.__hash__
    copy = method("copied")
    shape = property(Traced.shape.fget, method("set_shape"))  # type: ignore[attr-defined]
    flat = property(method("flat"), method("set_flat"))
    real = property(method("real"), method("set_real"))
    imag = property(method("imag"), method("set_imag"))
    fill = method("fill")
    sort = method("sort")
    put = method("put")
    partition = method("partition_in_place")
    strides = property(method("strides"))
    flags = property(method("flags"))
    base = property(method("base"))
    tobytes, tofile, dump, dumps = map(_lacking, ("tobytes", "tofile", "dump", "dumps"))
    ctypes, data, getfield, setfield = map(_unavailable, ("ctypes", "data", "getfield", "setfield"))
    byteswap, resize, setflags = map(_unavailable, ("byteswap", "resize", "setflags"))

    def __setitem__(self, key: Any, value: Any) -> None:
        METHODS["indexed_by_union"](METHODS["setitem"], self, key, value)

    def __delitem__(self, key: Any) -> None:
        raise mistake(ValueError, "an array's items cannot be deleted: use np.delete")

    __iadd__ = _in_place("add")
    __isub__ = _in_place("subtract")
    __imul__ = _in_place("multiply")
    __itruediv__ = _in_place("divide")
    __ifloordiv__ = _in_place("floor_divide")
    __imod__ = _in_place("remainder")
    __ipow__ = _in_place("power")
    __iand__ = _in_place("bitwise_and")
    __ior__ = _in_place("bitwise_or")
    __ixor__ = _in_place("bitwise_xor")
    __ilshift__ = _in_place("left_shift")
    __irshift__ = _in_place("right_shift")
    __imatmul__ = _in_place("matmul")


for _name in _ON_COMPLEX:
    setattr(Acc, f"__r{_name}__", _scalar_operator(_name, f"__r{_name}__", is_reflected=True))

Extent: TypeAlias = int | Exp


def is_traced_scalar(value: Any) -> bool:
    return isinstance(value, Exp) or (isinstance(value, Acc) and value.is_scalar)


def weak_scalar(node: Node) -> Any:
    """A Python number, if the scalar `node` is known, or else a weak `Exp`."""
    return node.value if isinstance(node, Const) else Exp(node, weak=True)


def wrap(node: Node, weak: bool = False) -> Any:
    """The handle for a result. A scalar is an `Exp` in a scalar function, or else a 0-d `Acc`."""
    if node.rank:
        return Acc(node)
    if weak or scope.in_scalar_function():
        return Exp(node, weak)
    return Acc(node)


def new_array(node: Node) -> Acc:
    """The handle for a result that is an array even if it has no axes."""
    made = Acc(node)
    made.cell.is_array = TRUE
    return made
