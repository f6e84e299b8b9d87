"""Compiles the common draws from NumPy's `Generator` and `RandomState`. Others are host calls.

    for i in range(n):             table = Binding(rng)                once, on the host
        x += rng.normal(0, s)  ->  for i: x += 0 + s * Draw(table)     NumPy's own C function

Each is a `Foreign` operation with a `Draw`, and takes the token of the host calls, so it keeps its
place among them.
"""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fissile.ir.array import TRUE, Draw, build
from fissile.ir.array.node import Node
from fissile.ir.errors import Lacking
from fissile.ir.types import F64, I64, U64, DType
from fissile.language.host import calls, generators, session
from fissile.language.indices import checked_shape
from fissile.language.interop.proxies import Proxy
from fissile.language.notation import METHODS
from fissile.language.numbers.integers import Integer
from fissile.language.numbers.unions import UnionScalar
from fissile.language.operands import convert, node_of, operand, type_of
from fissile.language.trace import checks
from fissile.language.values import Acc, Exp, Traced, wrap

#: NumPy's bound on the mean of a Poisson distribution.
_LARGEST_MEAN = np.iinfo(np.int64).max - 10 * np.iinfo(np.int64).max ** 0.5


@dataclass(frozen=True)
class _InPython:
    """What a `Draw` gives, for the back ends that call Python instead."""

    name: str
    method: Callable[..., Any]
    dtype: DType
    has_count: bool

    @property
    def __name__(self) -> str:
        return self.name

    def __call__(self, token: np.int64, table: np.int64, *args: Any) -> tuple[Any, ...]:
        own = session.of(int(token)).generators
        size, args = (int(args[0]), args[1:]) if self.has_count else (None, args)
        with own.unlocked():
            found = self.method(own.bound[int(table)].owner, *args, size=size)
        return token, np.asarray(found, self.dtype)


class _Source(NamedTuple):
    """One of NumPy's draws in C, and the same in Python."""

    algorithm: str
    #: Among `generators.FUNCTIONS`. The algorithms that call none name any.
    symbol: str
    method: Callable[..., Any]
    dtype: DType = F64


def _method(name: str) -> Callable[..., Any]:
    return lambda owner, *args, size: getattr(owner, name)(*args, size=size)


def _exported(name: str, dtype: DType = F64) -> _Source:
    return _Source("call", f"random_{name}", _method(name), dtype)


_UNIFORM = _Source("uniform", "random_interval", _method("random"))
#: By whether the generator is a `RandomState`.
_NORMAL = (
    _exported("standard_normal")._replace(algorithm="ziggurat"),
    _Source("polar", "log", _method("standard_normal")),
)
_EXPONENTIAL = (
    _exported("standard_exponential"),
    _Source("inversion", "log", _method("standard_exponential")),
)
_BOUNDED = (
    _Source(
        "call",
        "random_bounded_uint64",
        lambda rng, _, most, *unused, size: rng.integers(0, int(most) + 1, size, U64),
        U64,
    ),
    _Source(
        "call",
        "random_interval",
        lambda rng, most, size: rng.randint(0, int(most) + 1, size, U64),
        U64,
    ),
)


def _require(holds: Any, message: str, kind: type[Exception] = ValueError) -> None:
    checks.require(node_of(METHODS["all"](holds) if holds.ndim else holds), kind, message)


def _not_negative(x: Any, name: str) -> None:
    _require(METHODS["isnan"](x) | ~METHODS["signbit"](x), f"{name} < 0")


def _positive(x: Any, name: str) -> None:
    _require(~(x <= 0), f"{name} <= 0")


def _mean(x: Any, name: str) -> None:
    _require(x >= 0, f"{name} < 0 or {name} is NaN")
    _require(x <= _LARGEST_MEAN, f"{name} value too large")


def _chance(x: Any, name: str) -> None:
    _require((x > 0) & (x <= 1), f"{name} <= 0, {name} > 1 or {name} contains NaNs")


def _any(x: Any, name: str) -> None:
    pass


_LOCATED = ("loc", 0.0, _any), ("scale", 1.0, _not_negative)
_REQUIRED = inspect.Parameter.empty
#: The methods of `Generator` that are one C function: each parameter, its default and its check.
_DIRECT: dict[str, Sequence[tuple[str, Any, Callable[[Any, str], None]]]] = {
    **dict.fromkeys(["laplace", "logistic", "gumbel"], _LOCATED),
    **dict.fromkeys(["chisquare", "standard_t"], (("df", _REQUIRED, _positive),)),
    "standard_cauchy": (),
    "standard_gamma": [("shape", _REQUIRED, _not_negative)],
    "gamma": [("shape", _REQUIRED, _not_negative), ("scale", 1.0, _not_negative)],
    "beta": [("a", _REQUIRED, _positive), ("b", _REQUIRED, _positive)],
    "lognormal": [("mean", 0.0, _any), ("sigma", 1.0, _not_negative)],
    "rayleigh": [("scale", 1.0, _not_negative)],
    "weibull": [("a", _REQUIRED, _not_negative)],
    "pareto": [("a", _REQUIRED, _positive)],
    "poisson": [("lam", 1.0, _mean)],
    "geometric": [("p", _REQUIRED, _chance)],
}
_OF_BOTH = "random standard_normal standard_exponential uniform normal exponential choice"
#: The other methods of `_Draws` that each class has.
_METHODS = (f"{_OF_BOTH} integers".split(), f"{_OF_BOTH} random_sample rand randn randint".split())


def _operand(value: Any, kinds: str, may_be_array: bool = False) -> Any:
    if isinstance(value, Traced):
        is_plain = type(value) in (Acc, Exp, Integer) or (
            type(value) is UnionScalar and kinds == "iuf"
        )
    else:
        is_plain = type(value) in (int, float, np.ndarray) or isinstance(value, np.number)
        is_plain = is_plain and not (type(value) is int and abs(value) >> 63)
    if not is_plain or type_of(found := operand(value)).dtype.kind not in kinds:
        raise Lacking
    if getattr(found, "ndim", 0) and not may_be_array:
        raise Lacking
    return found


def _real(value: Any, may_be_array: bool = False) -> Any:
    return wrap(convert(_operand(value, "iuf", may_be_array), F64))


def _integer(value: Any) -> Exp:
    found = _operand(value, "iu")
    if type_of(found).dtype == U64:
        raise Lacking
    return Exp(convert(found, I64))


def _shape(size: Any, *parameters: Any) -> tuple[Any, ...]:
    """That of the result: empty for a scalar."""
    if size is None:
        return METHODS["broadcast_arrays"](*parameters)[0].shape if parameters else ()
    extents = size if type(size) is tuple else (size,)
    if not extents or any(x.ndim for x in parameters):
        raise Lacking
    return tuple([Exp(x, weak=True) for x in checked_shape([*map(_integer, extents)])])


def _pythons(value: Any) -> Any:
    return value if value.ndim else Exp(value.node, weak=True)


class _Draws:
    """NumPy's methods. Each raises `Lacking`, before it draws, for what it leaves to the host."""

    def __init__(self, table: Node, is_legacy: bool, name: str) -> None:
        self._table, self._is_legacy, self._name = table, is_legacy, name

    def _draw(self, source: _Source, shape: tuple[Any, ...], *args: Node) -> Any:
        at = generators.FUNCTIONS.index(source.symbol)
        lacks_spare = source.algorithm == "polar" and generators.spare_offset() is None
        if lacks_spare or not generators.addresses()[at]:
            raise Lacking
        count = [build.size(tuple(map(node_of, shape)))] if shape else []
        (result,) = calls.emit(
            _InPython(self._name, source.method, source.dtype, bool(shape)),
            [self._table, *count, *args],
            [(source.dtype, len(count))],
            Draw(source.algorithm, at),
        )
        return Acc(result).reshape(shape).copy() if shape else Exp(result)

    def random(self, size: Any = None) -> Any:
        return _pythons(self._draw(_UNIFORM, _shape(size)))

    random_sample = random

    def rand(self, *shape: Any) -> Any:
        return self.random(shape or None)

    def standard_normal(self, size: Any = None) -> Any:
        return _pythons(self._draw(_NORMAL[self._is_legacy], _shape(size)))

    def randn(self, *shape: Any) -> Any:
        return self.standard_normal(shape or None)

    def standard_exponential(self, size: Any = None) -> Any:
        return _pythons(self._draw(_EXPONENTIAL[self._is_legacy], _shape(size)))

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        low, high = _real(low, True), _real(high, True)
        width = high - low
        _require(METHODS["isfinite"](width), "high - low exceeds valid bounds", OverflowError)
        if not self._is_legacy:
            _not_negative(width, "high - low")
        return _pythons(low + width * self._draw(_UNIFORM, _shape(size, width)))

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        loc, scale = _real(loc, True), _real(scale, True)
        _not_negative(scale, "scale")
        shape = _shape(size, loc, scale)
        return _pythons(loc + scale * self._draw(_NORMAL[self._is_legacy], shape))

    def exponential(self, scale: Any = 1.0, size: Any = None) -> Any:
        scale = _real(scale, True)
        _not_negative(scale, "scale")
        return _pythons(scale * self._draw(_EXPONENTIAL[self._is_legacy], _shape(size, scale)))

    def integers(
        self, low: Any, high: Any = None, size: Any = None, *, endpoint: Any = False
    ) -> Any:
        if type(endpoint) is not bool:
            raise Lacking
        low, high = (0, low) if high is None else (low, high)
        message = "low > high" if endpoint else "low >= high"
        if type(high) in (int, Integer) and not endpoint:  # it may be 2**63
            high, endpoint = high - 1, True
        low, high = _integer(low), _integer(high)
        shape = _shape(size)
        holds = (low <= high) if endpoint else (low < high)
        is_empty = Exp(build.size(tuple(map(node_of, shape)))) == 0 if shape else ~Exp(TRUE)
        _require(holds | is_empty, message)
        most = (high.astype(U64) - low.astype(U64) - np.uint64(not endpoint)).node
        zero = build.const(0, U64)
        args = (most,) if self._is_legacy else (zero, most, zero, zero)
        found = low + self._draw(_BOUNDED[self._is_legacy], shape, *args).astype(I64)
        return found if shape else Exp(found.node)

    def randint(self, low: Any, high: Any = None, size: Any = None) -> Any:
        if np.dtype("long") != I64:
            raise Lacking
        return _pythons(self.integers(low, high, size))

    def choice(self, a: Any, size: Any = None) -> Any:
        population = _operand(a, "biufc", may_be_array=True)
        if not getattr(population, "ndim", 0):
            return _pythons(self.integers(a, size=size))
        if population.ndim > 1:
            raise Lacking
        return population[self.integers(population.shape[0], size=size)]

    def direct(self, name: str, given: dict[str, Any]) -> Any:
        values = [_real(given.get(each, default)) for each, default, _ in _DIRECT[name]]
        for value, (each, _, check) in zip(values, _DIRECT[name]):
            check(value, each)
        source = _exported(name, I64 if name in ("poisson", "geometric") else F64)
        return _pythons(self._draw(source, _shape(given.get("size")), *map(node_of, values)))


def _signature(name: str) -> inspect.Signature:
    if name not in _DIRECT:
        return inspect.signature(getattr(_Draws, name))
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    rows = [("self", _REQUIRED), *[row[:2] for row in _DIRECT[name]], ("size", None)]
    return inspect.Signature([inspect.Parameter(each, kind, default=x) for each, x in rows])


def drawn(owner: Proxy, name: str, args: Sequence[Any], options: dict[str, Any]) -> Any:
    """What `owner.name(*args, **options)` gives; or None, if that must be a host call."""
    if not (generators.is_generator(owner.cls) and calls.is_available()):
        return None
    is_legacy = owner.cls is np.random.RandomState
    if name not in _METHODS[is_legacy] and (is_legacy or name not in _DIRECT):
        return None
    try:
        bound = _signature(name).bind(None, *args, **options)
    except TypeError:
        return None
    if (table := calls.table_of(owner)) is None:
        return None
    draws = _Draws(table, is_legacy, f"{owner.cls.__name__}.{name}")
    try:
        if name in _DIRECT:
            return draws.direct(name, bound.arguments)
        return getattr(draws, name)(*args, **options)
    except Lacking:
        return None
