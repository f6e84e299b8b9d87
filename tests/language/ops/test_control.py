import numpy as np
import pytest

import fissile as fs
from fissile.ir.array import Prim
from fissile.ir.array.walk import body_of
from support.traced import call, compiled, same, traced, value

X = np.arange(1, 5, dtype=np.float32)


def test_a_guarded_read_or_check_stays_in_its_branch():
    def padded(x):
        return fs.generate(6, lambda i: fs.cond(i < x.shape[0], lambda: x[i], lambda: 0))

    same(call(padded, X), np.pad(X, (0, 2)))
    assert call(lambda x, p: fs.cond(p, lambda: x[9], lambda: -1), X, False) == -1
    same(value(fs.cond(False, lambda: fs.use(X) + X[1:], lambda: X)), X)


def test_a_check_in_a_branch_runs_even_if_its_result_is_unused():
    def f(x, y, p):
        fs.cond(p, lambda: x + y, lambda: x)
        return x

    run = compiled(f, X, X, True)
    same(run(X, X[1:], False), X)
    with pytest.raises(ValueError, match="broadcast"):
        run(X, X[1:], True)


def test_only_costly_scalars_are_kept_in_their_branch():
    result = traced(lambda s: fs.cond(s > 0, lambda: fs.exp(s + 1), lambda: s), 1.0).program.results
    assert [n.op for n in body_of(result[0].op.then) if isinstance(n, Prim)] == ["exp"]


def test_state_takes_its_promoted_type():
    same(call(lambda x: fs.for_loop(1, x.shape[0], lambda i, s: s + x[i], 0), X), np.float32(9))
    shifted = fs.for_loop(0, 2, lambda i, s: (s[1], s[2], np.float32(0.5)), (1, 2, 3))
    assert [field.dtype for field in shifted] == [np.float32] * 3
    assert value(shifted) == (3, 0.5, 0.5)
    count = fs.while_loop(lambda n: n < 3, lambda n: n + 1, 0)
    same(value(count * X), X * 3)


def test_the_extents_of_state_may_change():
    same(
        call(lambda x: fs.while_loop(lambda s: s.shape[0] > 1, lambda s: s[1:] + s[:-1], x), X),
        np.float32([20]),
    )


def test_a_loop_with_crossed_bounds_does_nothing():
    run = compiled(lambda lo, hi: fs.for_loop(lo, hi, lambda i, s: s + i, 0), 0, 0)
    assert [run(-2, 4), run(4, -2), run(2**63 - 1, -5)] == [3, 0, 0]


def test_loops_over_arrays_nest_in_scalar_functions():
    got = call(lambda x: fs.generate(3, lambda i: fs.for_loop(0, i, lambda k, s: s * 2, x)), X)
    same(got, np.stack([X, X * 2, X * 4]))


@pytest.mark.parametrize(
    ("build", "error", "cause"),
    [
        (lambda: fs.cond(X > 0, lambda: 1, lambda: 2), ValueError, "fs.where"),
        (lambda: fs.cond(True, lambda: X, lambda: 2), TypeError, "rank, not 1 and 0"),
        (lambda: fs.cond(True, lambda: (1, 2), lambda: 2), TypeError, "structure"),
        (lambda: fs.while_loop(lambda s: s < 1, lambda s: (), 0), TypeError, "structure"),
        (lambda: fs.for_loop(0, 2, lambda i, s: s + X, 0), TypeError, "rank"),
        (lambda: fs.for_loop(0, 2.5, lambda i, s: s, 0), TypeError, "integer"),
    ],
)
def test_bad_input(build, error, cause):
    with pytest.raises(error, match=cause) as caught:
        build()
    assert __file__ in str(caught.value)
