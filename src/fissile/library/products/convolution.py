"""`convolve`, `correlate` and sliding windows.

Each result is a fold over the shorter operand. Only those near an end test their positions:

    generate(i -> fold(k -> x[i - k] * w[k]) if likely(m - 1 <= i < n) else fold(k -> ... or 0))
"""

from collections.abc import Sequence
from typing import Any

from fissile.ir.array import Fold, build
from fissile.ir.array.affine import at_most
from fissile.ir.array.borders import is_inside
from fissile.ir.array.build import ONE, ZERO, prim
from fissile.ir.array.node import Node, Nodes
from fissile.language.elementwise import cast
from fissile.language.indices import checked_axis, checked_shape, several
from fissile.language.memory.places import Window, remap
from fissile.language.mutation.views import reshape_node, through
from fissile.language.ops.boundaries import guarded
from fissile.language.ops.control import cond
from fissile.language.trace import scope
from fissile.language.trace.scope import mistake
from fissile.language.values import Acc, Exp
from fissile.library.argument_checks import with_rank
from fissile.library.arrays import as_array, common_type, one_of
from fissile.library.elementwise import formulas
from fissile.library.reductions.basic import monoid, on_type, working_type

__all__ = ["convolve", "correlate", "sliding_window_view"]

_TWO = build.const(2)


def convolve(a: Any, v: Any, mode: str = "full") -> Any:
    """The convolution of two vectors: "full", the "same" length as the longer, or "valid"."""
    return _sliding(a, v, mode, correlating=False)


def correlate(a: Any, v: Any, mode: str = "valid") -> Any:
    """The sum of `a[i + k] * conj(v[k])` at each shift `i`. `mode` is as for `convolve`."""
    return _sliding(a, v, mode, correlating=True)


@scope.one_operation()
def _sliding(a: Any, v: Any, mode: str, correlating: bool) -> Any:
    one_of(mode, "mode", "full", "same", "valid")
    x, w = _vector(a, "`a`"), _vector(v, "`v`")
    dtype = common_type(x, w)
    x, w, (n,), (m,) = cast(x, dtype), cast(w, dtype), x.shape, w.shape
    if correlating:
        last = prim("subtract", m, ONE)
        w = remap(formulas.conjugate(w), (m,), lambda at: [prim("subtract", last, at[0])])
    longer, lost = prim("maximum", n, m), prim("subtract", prim("minimum", n, m), ONE)
    length = {"full": prim("subtract", prim("add", n, m), ONE), "same": longer}.get(mode)
    length = length or prim("maximum", prim("subtract", longer, lost), ZERO)

    def along(signal: Node, taps: Node, swapped: bool) -> Acc:
        (count,) = taps.shape
        # NumPy centres an even number of taps one further on when a correlation swaps.
        reach = count if swapped and correlating else prim("subtract", count, ONE)
        starts = {"full": ZERO, "same": prim("floor_divide", reach, _TWO)}
        start = starts.get(mode, prim("subtract", count, ONE))
        return Acc(_filtered(signal, taps, start, length, at_ends=mode != "valid"))

    if at_most(m, n):
        return along(x, w, False)
    is_usual = Exp(prim("less_equal", m, n))
    either = cond(is_usual, lambda: along(x, w, False), lambda: along(w, x, True))
    return Acc(remap(either.node, (length,), lambda at: at))


def _vector(x: Any, what: str) -> Node:
    node: Node = with_rank(x, (0, 1), what).node
    node = node if node.rank else reshape_node(node, (ONE,))
    scope.require(prim("less", ZERO, node.shape[0]), scope.site(ValueError, f"{what} is empty"))
    return node


def _filtered(signal: Node, taps: Node, start: Node, length: Node, at_ends: bool) -> Node:
    """`length` items of the full convolution, from `start`."""
    dtype = working_type(signal.dtype)
    times = on_type("multiply", dtype)
    anchor, zero, (n,), (m,) = scope.anchor(), (build.const(0, dtype),), signal.shape, taps.shape

    def total(newest: Node, token: Node, tested: bool) -> Nodes:
        (k,) = build.index_vars((m,))
        position = prim("subtract", build.pin(token, newest), k)

        def product(at: Nodes) -> list[Node]:
            factors = build.index(signal, at), build.index(taps, (k,))
            return [prim(times, *[build.cast(factor, dtype) for factor in factors])]

        # A product is left out, not made with zero, which an infinite tap would turn into NaN.
        inside = [prim("less_equal", ZERO, position), prim("less", position, n)] if tested else []
        items = build.function((k,), guarded(inside, [position], product, zero))
        waits, (plus, neutral) = build.pin(token, anchor), monoid("add", dtype)
        return scope.results(Fold(waits, zero, neutral, items, plus, True))

    def element(at: Nodes) -> Sequence[Node]:
        newest = prim("add", at[0], start)
        if not at_ends:
            return total(newest, anchor, False)
        oldest = prim("subtract", newest, prim("subtract", m, ONE))
        tests = is_inside(oldest, n, late=False), is_inside(newest, n, early=False)
        sides = (lambda t: total(newest, t, False)), (lambda t: total(newest, t, True))
        return build.branch(build.conjunction(tests), *sides)

    return cast(scope.results(build.generate(anchor, (length,), element))[0], signal.dtype)


def sliding_window_view(
    x: Any, window_shape: Any, axis: Any = None, *, subok: bool = False, writeable: bool = False
) -> Any:
    """A read-only view of every window of `window_shape` in `x`. Their axes come last."""
    array, windows = as_array(x), checked_shape(window_shape)
    given = range(array.ndim) if axis is None else several(axis)
    axes = [checked_axis(k, array.ndim) for k in given]
    if len(axes) != len(windows):
        message = f"`window_shape` has {len(windows)} extents for {len(axes)} axes"
        raise mistake(ValueError, f"{message}: give one for each, or choose some with `axis`")
    shape = list(array.extents)
    for k, window in zip(axes, windows):
        site = scope.site(ValueError, f"a window of {{}} does not fit axis {k}, of extent {{}}")
        scope.require(prim("less_equal", window, shape[k]), site, window, shape[k])
        shape[k] = prim("maximum", prim("add", prim("subtract", shape[k], window), ONE), ZERO)

    def source(at: Nodes) -> list[Node]:
        found = list(at[: array.ndim])
        for k, offset in zip(axes, at[array.ndim :]):
            found[k] = prim("add", found[k], offset)
        return found

    shown = Window((*shape, *windows), source, writable=False, is_refused=bool(writeable))
    return through(array, shown)
