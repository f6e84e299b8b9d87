"""The operators and methods of arrays and scalars. `fissile.library` gives them their meanings."""

from collections.abc import Callable
from typing import Any

from fissile.ir.errors import Unsupported
from fissile.language.trace.scope import mistake


class _Meanings(dict[Any, Callable[..., Any]]):
    #: Adds those of the library's less used parts.
    complete: Callable[[], object]

    def __missing__(self, key: Any) -> Any:
        if key not in self:
            raise KeyError(key)
        return self[key]

    def __contains__(self, key: object) -> bool:
        may_come = str(getattr(key, "__module__", "numpy")).startswith(("numpy", "scipy.special"))
        if may_come and not super().__contains__(key):
            self.complete()
        return super().__contains__(key)


#: The function behind each operator and method, by NumPy's name for it.
METHODS = _Meanings()
#: Our function for each of NumPy's functions and ufuncs that we have, and of `scipy.special`.
NUMPY = _Meanings()

#: The `device` of every array: where a program runs is chosen by `on`, and its data follows.
ANY_DEVICE = "any"


def method(name: str) -> Callable[..., Any]:
    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        return METHODS[name](self, *args, **kwargs)

    call.__name__ = call.__qualname__ = name
    return call


def typed_method(name: str) -> Callable[..., Any]:
    """As `method`, for one whose result depends on the types of its operands."""

    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        return METHODS["for_each_type"](METHODS[name], self, *args, **kwargs)

    call.__name__ = call.__qualname__ = name
    return call


def _operator(name: str, reflected: bool = False) -> Callable[[Any, Any], Any]:
    def call(self: Any, other: Any, modulus: None = None) -> Any:
        if modulus is not None:
            raise mistake(Unsupported, "pow takes no modulus with run-time values: write a loop")
        # NumPy's convention for a class that wants to handle its operators with arrays itself.
        if getattr(other, "__array_ufunc__", True) is None:
            return NotImplemented
        operands = (other, self) if reflected else (self, other)
        if name == "matmul":  # the others are elementwise, and see to their own unions
            return METHODS["for_each_type"](METHODS[name], *operands)
        return METHODS[name](*operands)

    return call


def _both(name: str) -> tuple[Callable[[Any, Any], Any], Callable[[Any, Any], Any]]:
    return _operator(name), _operator(name, reflected=True)


class Notation:
    """What `Acc`, `Exp` and `Array` share."""

    __slots__ = ()

    __add__, __radd__ = _both("add")
    __sub__, __rsub__ = _both("subtract")
    __mul__, __rmul__ = _both("multiply")
    __truediv__, __rtruediv__ = _both("divide")
    __floordiv__, __rfloordiv__ = _both("floor_divide")
    __mod__, __rmod__ = _both("remainder")
    __divmod__, __rdivmod__ = _both("divmod")
    __pow__, __rpow__ = _operator("raised"), _operator("power", reflected=True)
    __and__, __rand__ = _both("bitwise_and")
    __or__, __ror__ = _both("bitwise_or")
    __xor__, __rxor__ = _both("bitwise_xor")
    __lshift__, __rlshift__ = _both("left_shift")
    __rshift__, __rrshift__ = _both("right_shift")
    __matmul__, __rmatmul__ = _both("matmul")
    __lt__, __gt__ = _both("less")
    __le__, __ge__ = _both("less_equal")
    __neg__ = method("negative")
    __pos__ = method("positive")
    __abs__ = method("absolute")
    __invert__ = method("invert")
    __getitem__ = method("getitem")

    def __eq__(self, other: object) -> Any:
        return NotImplemented if other is None else METHODS["equal"](self, other)

    def __ne__(self, other: object) -> Any:
        return NotImplemented if other is None else METHODS["not_equal"](self, other)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        return METHODS["array_namespace"](self, api_version=api_version)

    def to_device(self, device: Any, /, *, stream: Any = None) -> Any:
        return METHODS["to_device"](self, device, stream=stream)

    device = ANY_DEVICE

    all = method("all")
    any = method("any")
    argmax = method("argmax")
    argmin = method("argmin")
    argpartition = method("argpartition")
    argsort = method("argsort")
    astype = method("astype")
    choose = typed_method("choose")
    clip = method("clip")
    compress = method("compressed")
    cumprod = method("cumprod")
    cumsum = method("cumsum")
    diagonal = method("diagonal")
    dot = typed_method("dot")
    flatten = method("flatten")
    max = method("max")
    mean = method("mean")
    min = method("min")
    nonzero = method("nonzero")
    prod = method("prod")
    ravel = method("ravel")
    repeat = method("repeat")
    reshape = method("reshape")
    round = method("round")
    searchsorted = typed_method("searchsorted")
    squeeze = method("squeeze")
    std = method("std")
    sum = method("sum")
    swapaxes = method("swapaxes")
    take = method("take")
    trace = method("trace")
    transpose = method("transpose")
    var = method("var")
    view = method("view")
    conj = conjugate = method("conjugated")
    at = property(method("at"))
    T = property(method("transpose"))
    mT = property(method("matrix_transpose"))
    real = property(method("real"))
    imag = property(method("imag"))
    itemsize = property(lambda self: self.dtype.itemsize)
    nbytes = property(lambda self: self.size * self.dtype.itemsize)
