import numpy as np
import pytest

import fissile as fs
from support.plans import floats


def compiles(function, calls):
    """How many variants `calls` need."""
    compiled = fs.jit(function, on="cpu")
    before = fs.stats()
    for args in calls:
        np.testing.assert_array_equal(compiled(*args), function(*args))
    after = fs.stats()
    assert after.traces - before.traces == 1
    return after.compiles + after.cache_hits - before.compiles - before.cache_hits


def test_slices_of_any_start_and_length_compile_once():
    assert compiles(lambda x, n: x[n:], [(floats(3 * n + 1), n) for n in range(100)]) == 1


def test_a_stretched_operand_compiles_one_variant():
    calls = [(floats(n, 7), floats(n, 1)) for n in range(2, 9)]
    assert compiles(lambda a, b: a + b, calls) == 1


def test_a_slice_of_one_item_is_stretched_by_the_main_variant():
    def centred(a):
        for _ in range(len(a)):
            a = (a - a[:, :1]) + (a[:1] + a[:1, :1])
        return a

    def grown(a):
        row = a[:1]
        for _ in range(len(a)):
            row = row + a
        return row

    calls = [(floats(n, m),) for n in (1, 2, 5) for m in (1, 40)]
    assert compiles(centred, calls) == 1
    for function in (centred, grown):
        compiles(function, [*calls, (floats(0, 3),), (floats(3, 0),)])


def test_variants_are_few_whatever_the_arguments():
    wide = [floats(300, n) for n in range(1, 20)]
    views = [view for a in wide for view in (a, a[::-1], a[:, ::-1], np.asfortranarray(a))]
    assert compiles(lambda a, b: a - b, [(a, b) for a in views for b in (a, a[:1], a[:, :1])]) <= 15


def test_a_small_argument_that_gives_many_rows_their_length_is_a_short_axis():
    def ranks(x, edges):
        return x[:, None] < edges

    assert compiles(ranks, [(floats(n), floats(k)) for n in (300, 999) for k in (3, 20)]) == 2
    assert compiles(ranks, [(floats(300), floats(k)) for k in range(33, 40)]) == 1
    assert compiles(ranks, [(floats(100), floats(k)) for k in range(2, 9)]) == 1
    assert compiles(ranks, [(floats(300), floats(k)) for k in range(2, 40)]) <= 7


def test_only_a_long_batch_of_small_matrices_fixes_their_rows():
    def flipped(a):
        return a[:, ::-1] + a

    assert compiles(flipped, [(floats(n, k, 3),) for n in (256, 700) for k in (2, 4)]) == 2
    assert compiles(flipped, [(floats(200, k, 3),) for k in range(2, 9)]) == 1
    assert compiles(flipped, [(floats(300, k, 40),) for k in range(2, 9)]) == 1


def test_a_fixed_axis_may_make_an_extent_negative(on):
    def rows(x, wanted):
        return fs.ones((len(x), x.shape[1] - 5, 3), np.float32) * x[:, :1] if wanted else x

    def cells(x, wanted):
        shape = x.shape[1] - 5, x.shape[2] - 5
        return fs.generate(shape, lambda i, j: x[:, i, j].sum()) if wanted else x[0]

    def columns(x, wanted):
        return fs.ones((len(x), x.shape[1] - 5), np.float32) * x[:, :1] if wanted else x

    x = floats(300, 3, 3)
    for function, given, same in ((rows, x, x), (cells, x, x[0]), (columns, x[:, 0], x[:, 0])):
        compiled, given = fs.jit(function, on=on), given.copy()
        np.testing.assert_array_equal(compiled(given, 0), same)
        with pytest.raises(ValueError, match="negative"):
            compiled(given, 1)
