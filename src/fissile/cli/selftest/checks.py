"""What the self-test computes. Each group is compiled as one program for each element type."""

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

import fissile as fs
from fissile.ir.types import ELEMENT_TYPES, DType

#: Odd, so that vectors and tiles have tails, and large enough for several threads.
ROWS, COLUMNS = 37, 531
_BINS = 29
_REAL = "biuf"


class Data(NamedTuple):
    #: Small whole numbers, whose sums are exact in any order.
    x: Any
    y: Any
    #: For elementwise functions. Neither has a 0, and `v` has no negative number.
    u: Any
    v: Any
    #: A bin for each column, with collisions; and the bounds of segments, some of them empty.
    bins: Any
    offsets: Any


def sample(dtype: DType) -> Data:
    rng = np.random.default_rng(0)

    def drawn(draw: Callable[[], Any]) -> Any:
        return (draw() + 1j * draw() if dtype.kind == "c" else draw()).astype(dtype)

    x, y = (drawn(lambda: rng.integers(-3, 4, (ROWS, COLUMNS))) for _ in range(2))
    if dtype.kind == "b":
        x, y, u, v = rng.random((4, ROWS, COLUMNS)) < 0.5
    else:
        scale = 0.37 if dtype.kind in "fc" else 1
        u = drawn(lambda: rng.choice([*range(-9, 0), *range(1, 10)], COLUMNS) * scale)
        v = drawn(lambda: rng.integers(1, 6, COLUMNS) * scale)
    if dtype.kind == "f":
        u[:3] = np.nan, np.inf, -np.inf
    offsets = np.sort([0, 0, COLUMNS, *rng.integers(0, COLUMNS, _BINS)])
    return Data(x, y, u, v, rng.integers(0, _BINS, COLUMNS), offsets)


class Check(NamedTuple):
    name: str
    ours: Callable[[Data], Any]
    numpys: Callable[[Data], Any]
    #: The `dtype.kind` letters of the types that it is for.
    kinds: str = "biufc"


def _alike(name: str, function: Callable[[ModuleType, Data], Any], kinds: str = "biufc") -> Check:
    return Check(name, partial(function, fs), partial(function, np), kinds)


def _elementwise(dtype: DType, device: fs.Device) -> list[Check]:
    def applied(name: str, arity: int, xp: ModuleType, d: Data) -> Any:
        return getattr(xp, name)(*(d.u, d.v)[:arity])

    def cast(to: DType, _: ModuleType, d: Data) -> Any:
        return d.v.astype(to)

    ufuncs = {getattr(np, name): name for name in fs.__all__ if _is_elementwise(name)}
    checks = [
        _alike(name, partial(applied, name, ufunc.nin))
        for ufunc, name in ufuncs.items()
        if any(loop.startswith(f"{dtype.char * ufunc.nin}->") for loop in ufunc.types)
    ]
    casts = [to for to in ELEMENT_TYPES if device.supports(to)]
    checks += [_alike(f"astype {to}", partial(cast, to)) for to in casts]
    return [*checks, _alike("where", lambda xp, d: xp.where(d.u == d.v, d.u, d.v))]


def _is_elementwise(name: str) -> bool:
    found = vars(np).get(name)
    return isinstance(found, np.ufunc) and found.signature is None


def _add(a: Any, b: Any) -> Any:
    return a + b


def _later(a: Any, b: Any) -> Any:
    """It shows whether operands keep their order."""
    return b


def _sum(x: Any, axis: int | None = -1) -> Any:
    return x.sum(axis, dtype=x.dtype)


def _segments(d: Data) -> list[Any]:
    return np.split(d.x[0], d.offsets[1:-1])


def _binned(d: Data) -> Any:
    totals = d.y[0].copy()
    np.add.at(totals, d.bins, d.x[0])
    return totals


def _scattered(d: Data) -> Any:
    written = d.y[0].copy()
    for place, value in zip(d.bins, d.x[0]):
        written[place] = value
    return written


def _cross(mode: Any, d: Data) -> Any:
    padded = np.pad(d.x, 1, mode)
    return padded[:-2, 1:-1] + padded[1:-1, 2:]


def _stencil(boundary: Any, d: Data) -> Any:
    return fs.stencil(lambda n: n[-1, 0] + n[0, 1], d.x, boundary=boundary)


def _added_while(times: Any, x: Any, y: Any) -> Any:
    step = lambda state: (state[0] + 1, state[1] + y)
    return fs.while_loop(lambda state: state[0] < times, step, (0, x))[1]


def _added(times: Any, x: Any, y: Any) -> Any:
    return x + y * times.astype(y.dtype)


def _through_local(x: Any, y: Any, place: Any) -> Any:
    tile = fs.local(2, x.dtype)
    tile[place % 2] = x
    tile[1 - place % 2] = y
    return tile[0]


_COLLECTIVE = {
    "index": [
        Check("generate", lambda d: fs.generate(d.x.shape, lambda i, j: d.y[i, j]), lambda d: d.y),
        Check("imap", lambda d: fs.imap(lambda at, v: v + d.y[at], d.x), lambda d: d.x + d.y),
        Check(
            "backpermute",
            lambda d: fs.backpermute(d.x.shape[::-1], lambda i, j: (j, i), d.x),
            lambda d: d.x.T,
        ),
        Check("gather", lambda d: fs.gather(d.x, d.bins, axis=1), lambda d: d.x[:, d.bins]),
        Check("compute", lambda d: fs.compute(d.x + d.y)[::-2], lambda d: (d.x + d.y)[::-2]),
    ],
    "stencil": [
        Check(f"stencil {ours}", partial(_stencil, ours), partial(_cross, numpys))
        for ours, numpys in [
            ("clamp", "edge"),
            ("mirror", "reflect"),
            ("wrap", "wrap"),
            (False, "constant"),
        ]
    ],
    "fold": [
        Check("fold rows", lambda d: fs.fold(_add, None, d.x), lambda d: _sum(d.x)),
        Check("fold columns", lambda d: fs.fold(_add, None, d.x, 0), lambda d: _sum(d.x, 0)),
        Check("fold all", lambda d: fs.fold(_add, None, d.x, None), lambda d: _sum(d.x, None)),
        Check("fold order", lambda d: fs.fold(_later, None, d.y), lambda d: d.y[:, -1]),
        _alike("argmax", lambda xp, d: xp.argmax(d.u), _REAL),
        _alike("matmul", lambda xp, d: d.x @ d.y.T),
    ],
    "scan": [
        Check("scan", lambda d: fs.scan(_add, None, d.x), lambda d: d.x.cumsum(1, d.x.dtype)),
        Check(
            "scan reversed",
            lambda d: fs.scan(_add, None, d.y.ravel(), reverse=True),
            lambda d: d.y.ravel()[::-1].cumsum(dtype=d.y.dtype)[::-1],
        ),
    ],
    "segment": [
        Check(
            "fold_segments",
            lambda d: fs.fold_segments(_add, False, d.x[0], offsets=d.offsets),
            lambda d: np.array([_sum(part) for part in _segments(d)]),
        ),
        Check(
            "scan_segments",
            lambda d: fs.scan_segments(_add, False, d.x[0], offsets=d.offsets),
            lambda d: np.concatenate([part.cumsum(dtype=part.dtype) for part in _segments(d)]),
        ),
    ],
    "permute": [
        Check("permute", lambda d: fs.permute(_add, d.y[0], lambda i: d.bins[i], d.x[0]), _binned),
        Check("scatter", lambda d: fs.scatter(d.y[0], d.bins, d.x[0]), _scattered),
    ],
    "filter": [
        _alike("filter", lambda xp, d: d.x[d.x != d.y]),
        Check(
            "expand",
            lambda d: fs.expand(lambda r: r[0] % 3, lambda r, k: r[1], (d.bins, d.x[0])),
            lambda d: np.repeat(d.x[0], d.bins % 3),
        ),
    ],
    "sort": [_alike("argsort", lambda xp, d: xp.argsort(d.x.ravel(), stable=True), _REAL)],
    "control": [
        Check(
            "cond",
            lambda d: fs.cond(d.bins[0] < 0, lambda: d.x, lambda: d.y),
            lambda d: d.y,
        ),
        Check(
            "for_loop",
            lambda d: fs.for_loop(0, d.bins[0], lambda i, x: x + d.y, d.x),
            lambda d: _added(d.bins[0], d.x, d.y),
        ),
        Check(
            "while_loop",
            lambda d: fs.map(_added_while, d.bins, d.x[0], d.y[0]),
            lambda d: _added(d.bins, d.x[0], d.y[0]),
        ),
        Check(
            "local",
            lambda d: fs.map(_through_local, d.x[0], d.y[0], d.bins),
            lambda d: np.where(d.bins % 2, d.y[0], d.x[0]),
        ),
    ],
}
GROUPS = ("map", *_COLLECTIVE)


def checks(group: str, dtype: DType, device: fs.Device) -> list[Check]:
    known = _elementwise(dtype, device) if group == "map" else _COLLECTIVE[group]
    return [check for check in known if dtype.kind in check.kinds]
