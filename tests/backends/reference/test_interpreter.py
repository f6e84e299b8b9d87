"""The interpreter on hand-written IR: at the top level, and nested with a shape for each item."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fissile.backends import reference
from fissile.ir import array as ir
from fissile.ir.array import TRUE, Index, build
from fissile.ir.array.build import ONE, ZERO, const, prim
from fissile.ir.array.check import check
from fissile.ir.array.show import show
from fissile.ir.errors import CompilerError, message_site
from fissile.ir.types import C64, F32, F64, I8, I64, U8
from support.programs.ir_programs import (
    OUT_OF_RANGE,
    add,
    adder,
    argument,
    elements,
    on_scalars,
    over,
    program,
    tabulate,
    times,
    total,
)

rng = np.random.default_rng(0)


def run(made, *args):
    check(made, "the test")
    assert show(made).startswith("program(")
    return reference.run(made, args)


def compose():
    """Composes `x -> a * x + b` with `x -> c * x + d`: associative, but not commutative."""
    return on_scalars([I64] * 4, lambda a, b, c, d: [times(a, c), add(times(b, c), d)])


def composed(f, g):
    with np.errstate(over="ignore"):
        return f[0] * g[0], f[1] * g[0] + g[1]


def fingerprint(vector):
    return total(over(vector.shape, lambda j: [times(Index(vector, (j,)), add(j, 1))]))


def weighted(values):
    return sum(int(value) * (j + 1) for j, value in enumerate(values))


def for_each_prefix(operation, data):
    """A fingerprint of `operation` on each of `data[:0]`, `data[:1]`, ..., in one batch."""
    x = argument(1)
    prefix = lambda i: tabulate([i], lambda j: Index(x, (j,)))
    marks = tabulate(x.shape, lambda i: fingerprint(operation(prefix(i))))
    return run(program([x], marks), data)[0].tolist()


@pytest.mark.parametrize("n", [0, 1, 2, 3, 7, 100, 70_001])
def test_a_fold_keeps_its_operands_in_order_and_uses_its_seed_once(n):
    x, y = argument(1), argument(1)
    fold = ir.Fold(TRUE, (const(3), const(5)), (), elements(x, y), compose(), False)
    a, b = 2 * rng.integers(0, 9, n) + 1, rng.integers(0, 9, n)
    *_, expected = itertools.accumulate(zip(a, b), composed, initial=(3, 5))
    assert tuple(run(program([x, y], *fold.results), a, b)) == expected


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_a_scan_keeps_its_operands_in_order(axis, reverse):
    x, y = argument(3), argument(3)
    scan = ir.Scan(TRUE, (const(3), const(5)), (), elements(x, y), compose(), axis, reverse)
    a, b = rng.integers(1, 5, (2, 5, 6, 9))
    step = -1 if reverse else 1
    lines = lambda array: np.moveaxis(array, axis, 0)[::step]
    function = (lambda f, g: composed(g, f)) if reverse else composed
    _, *expected = itertools.accumulate(zip(lines(a), lines(b)), function, initial=(3, 5))
    results = run(program([x, y], *scan.results), a, b)
    for result, field in zip(results, zip(*expected)):
        assert_array_equal(lines(result), field)


def test_float_folds_and_scans_are_as_accurate_as_pairwise_sums():
    x = argument(1, F32)
    scan = ir.Scan(TRUE, (), (), elements(x), adder(F32), 0, False)
    data = np.full(300_000, 1 / 255, F32)
    whole, running = run(program([x], total(elements(x)), *scan.results), data)
    np.testing.assert_allclose(running, np.cumsum(data, dtype=F64), rtol=1e-6)
    assert whole == pytest.approx(data.sum(dtype=F64), rel=1e-6)


def odd_items(v):
    item = lambda j: [
        build.cast(prim("bitwise_and", Index(v, (j,)), ONE), TRUE.dtype),
        Index(v, (j,)),
    ]
    return ir.Filter(TRUE, over(v.shape, item)).results[0]


def binned(v, combine, collisions):
    def write(j):
        item = Index(v, (j,))
        return [prim("less", item, const(8)), prim("remainder", item, const(3)), item]

    defaults = tabulate([const(3)], lambda k: add(k, 100))
    return ir.Permute(TRUE, (defaults,), over(v.shape, write), combine, collisions).results[0]


def grown(v):
    """Doubles the length of `v`, by appending zeros and then one more, until it has 20 items."""
    state, tested = build.var(I64, 1), build.var(I64, 1)
    (n,) = state.shape

    def item(j):
        read = lambda token: [Index(state, (build.after([token], j),))]
        return build.branch(prim("less", j, n), read, lambda token: [n])[0]

    test = build.function((tested,), [prim("less", tested.shape[0], const(20))])
    body = build.function((state,), [tabulate([add(times(n, 2), 1)], item)])
    return ir.While(TRUE, (v,), test, body).results[0]


def grown_list(v):
    return v if len(v) >= 20 else grown_list([*v, *[len(v)] * (len(v) + 1)])


def doubled_if_even(v):
    even = prim("equal", prim("remainder", v.shape[0], const(2)), ZERO)
    double = lambda token: [ir.Map(token, "add", I64, v.shape, (v, v))]
    return build.branch(even, double, lambda token: [tabulate([const(2)], lambda j: j)])[0]


OPERATIONS = {
    "map": (
        lambda v: ir.Map(TRUE, "add", I64, v.shape, (ir.Stored(v), v.shape[0])),
        lambda v: v + len(v),
    ),
    "scan": (
        lambda v: ir.Scan(TRUE, (v.shape[0],), (), elements(v), adder(), 0, True).results[0],
        lambda v: np.cumsum(v[::-1])[::-1] + len(v),
    ),
    "filter": (odd_items, lambda v: v[v % 2 == 1]),
    "sort": (lambda v: ir.Sort(TRUE, v, False).results[0], np.sort),
    "argsort": (lambda v: ir.Sort(TRUE, v, True).results[0], lambda v: v.argsort(kind="stable")),
    "permute": (
        lambda v: binned(v, adder(), "any"),
        lambda v: [100 + k + v[(v < 8) & (v % 3 == k)].sum() for k in range(3)],
    ),
    "scatter": (
        lambda v: binned(v, on_scalars([I64] * 2, lambda new, old: [new]), "last"),
        lambda v: [[100 + k, *v[(v < 8) & (v % 3 == k)]][-1] for k in range(3)],
    ),
    "foreign": (
        lambda v: ir.Foreign(TRUE, (v,), lambda a: (np.unique(a),), ((I64, 1),)).results[0],
        np.unique,
    ),
    "while": (grown, grown_list),
    "cond": (doubled_if_even, lambda v: [0, 1] if len(v) % 2 else 2 * v),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_an_operation_alone_and_for_each_item(name):
    operation, expected = OPERATIONS[name]
    data, x = rng.integers(0, 10, 40), argument(1)
    for n in (0, 1, 40):
        assert_array_equal(run(program([x], operation(x)), data[:n])[0], expected(data[:n]))
    assert for_each_prefix(operation, data) == [weighted(expected(data[:n])) for n in range(40)]


@pytest.mark.parametrize("name", ["permute", "scatter", "filter"])
def test_an_operation_on_more_items_than_one_batch_holds(name):
    operation, expected = OPERATIONS[name]
    data, x = rng.integers(0, 10, 150_000), argument(1)
    assert_array_equal(run(program([x], operation(x)), data)[0], expected(data))


def test_a_batch_whose_arrays_are_too_large_together_is_split():
    n = argument(0)
    last = lambda i: Index(tabulate([n], lambda j: add(i, j)), (add(n, -1),))
    (result,) = run(program([n], tabulate([const(50)], last)), 100_000)
    assert_array_equal(result, np.arange(50) + 99_999)


def test_each_item_loops_as_often_as_it_needs():
    def triangle(i):
        (j,), state = build.index_vars([i]), build.var(I64)
        return ir.For(TRUE, (i,), build.function((j, state), [add(state, j)])).results[0]

    (result,) = run(program([], tabulate([const(30)], triangle)))
    assert result.tolist() == [sum(range(i + 1)) for i in range(30)]


def test_sort_works_along_the_last_axis_with_nans_last():
    x = argument(2, F64)
    data = np.array([[np.nan, 0.0, -0.0, -1, np.inf], [2, np.nan, 1, np.nan, 1]])
    (positions,) = run(program([x], *ir.Sort(TRUE, x, True).results), data)
    assert_array_equal(positions, np.argsort(data, kind="stable"))


def test_reinterpret_reshape_and_lookup():
    z, k = argument(1, C64), argument(0, I8)
    parts = ir.Reinterpret(z, F32)
    flat = ir.Reshape(TRUE, parts, (build.size(parts.shape),))
    item = ir.Lookup(U8, bytes([5, 6, 7, 8]), k)
    data = np.array([1 + 2j, 3 + 4j, 5 + 6j], C64)[::-1]
    reals, back, found = run(program([z, k], flat, ir.Reinterpret(parts, C64), item), data, -1)
    assert (reals.tolist(), back.tolist(), found) == ([5, 6, 3, 4, 1, 2], data.tolist(), 8)


def test_a_bad_index_is_the_first_in_row_major_order():
    x, at = argument(1), argument(2)
    read = lambda *i: Index(x, (ir.Bounded(Index(at, i), x.shape[0], OUT_OF_RANGE),))
    made = program([x, at], tabulate(at.shape, read))
    assert run(made, np.arange(3), np.array([[-3, -1]]))[0].tolist() == [[0, 2]]
    with pytest.raises(IndexError, match="index -4 of 3"):
        run(made, np.arange(3), np.asfortranarray([[0, -4], [3, 0]]))


def test_effects_run_first_and_in_order():
    x, k = argument(1), argument(0)
    checks = [
        ir.Check(TRUE, prim("less", k, const(top)), (k,), message_site(kind, "got {}", None))
        for top, kind in [(9, ValueError), (5, TypeError)]
    ]
    made = program([x, k], Index(x, (k,)), effects=checks)
    for value, kind, text in [
        (9, ValueError, "got 9"),
        (5, TypeError, "got 5"),
        (4, CompilerError, "unchecked index 4"),
        (-1, CompilerError, "unchecked index -1"),
    ]:
        with pytest.raises(kind, match=text):
            run(made, np.arange(3), value)


def test_what_does_not_depend_on_the_index_is_computed_once():
    calls = []
    once = ir.Foreign(TRUE, (), lambda: calls.append(1) or (7,), ((I64, 0),)).results[0]
    (result,) = run(program([], tabulate([const(100_000)], lambda i: add(i, once))))
    assert (result[-1], calls) == (100_006, [1])


@pytest.mark.parametrize("extent", [2**24, 2**40])
def test_a_huge_array_is_a_memory_error(extent):
    n = argument(0)
    with pytest.raises(MemoryError, match=f"shape \\({extent}, {extent}\\)"):
        run(program([n], tabulate([n, n], add)), extent)


def test_results_are_fresh():
    x, data = argument(2), np.arange(6).reshape(2, 3)
    first, second = run(program([x], x, x), data.T)
    assert first.flags.c_contiguous and first.flags.writeable
    assert not any(
        np.shares_memory(*pair) for pair in itertools.combinations([first, second, data], 2)
    )


def test_written_results_are_all_computed_before_any_is_copied():
    x, y, a, b = argument(1), argument(1), np.arange(3), np.arange(10, 16)[::2]
    (old,) = run(ir.Program((x, y), (), (x, y, x), written=(0, 1)), a, b)
    assert (old.tolist(), a.tolist(), b.tolist()) == ([0, 1, 2], [10, 12, 14], [0, 1, 2])


def test_a_deep_chain_needs_no_recursion():
    x = node = argument(1)
    for _ in range(10_000):
        node = ir.Map(TRUE, "add", I64, x.shape, (node, ONE))
    assert run(program([x], node), np.arange(2))[0].tolist() == [10_000, 10_001]
