"""A mode of NumPy's that would act on a floating-point error is never ignored."""

import numpy as np
import pytest

import fissile as fs

X = np.arange(2.0)


def inverse(x):
    return 1 / x


@pytest.mark.parametrize("modes", [{"all": "raise"}, {"divide": "call", "call": print}])
def test_a_mode_that_acts_is_refused_inside_the_function(modes):
    def f(x):
        with np.errstate(**modes):
            return inverse(x)

    before = np.geterr()
    with pytest.raises(fs.Unsupported, match=r"error mode(.|\n)*test_error_state"):
        fs.jit(f, on="reference")(X)
    assert np.geterr() == before


def test_the_function_may_turn_off_the_mode_of_its_caller():
    def f(x):
        with np.errstate(all="ignore"):
            return inverse(x)

    with np.errstate(all="raise"):
        assert fs.jit(f, on="reference")(X).tolist() == [np.inf, 1]


@pytest.mark.parametrize("on", ["reference", "cpu"])
def test_the_mode_of_each_caller_counts(on):
    compiled = fs.jit(inverse, on=on)
    for _ in range(3):
        compiled(X)
    with np.errstate(all="ignore"):
        assert compiled(X).tolist() == [np.inf, 1]
    with np.errstate(divide="raise"), pytest.raises(fs.Unsupported, match="divide='raise'"):
        compiled(X)
    assert compiled(X).tolist() == [np.inf, 1]


def test_seterr_takes_effect_at_each_call_or_is_refused():
    def f(x, mode):
        np.seterr(divide=mode)
        return inverse(x)

    compiled = fs.jit(f, on="reference")
    for _ in range(2):
        with np.errstate(divide="warn"):
            with pytest.raises(fs.Unsupported, match="error mode"):
                compiled(X, "raise")
            assert np.geterr()["divide"] == "warn"
            compiled(X, "ignore")
            assert np.geterr()["divide"] == "ignore"
