"""Compiled draws give NumPy's own stream, and leave its generators as NumPy leaves them."""

import inspect
import math
import threading
from types import SimpleNamespace

import numpy as np
import pytest

import fissile as fs
from fissile.language.host import draws, generators
from support.scenarios import error_of, plays_as_python

X = np.array([1.0, -2.0, 3.0])
OTHERS = {"self", "size", "dtype", "out"}


def host_calls(function, *args):
    return {name for name, _ in fs.explain(fs.jit(function, on="cpu"), *args).host_calls}


def modern(rng, n, x):
    return [
        *(rng.random(), rng.standard_normal(), rng.standard_exponential(), rng.random((2, n))),
        *(rng.uniform(-1, n), rng.normal(x, 2), rng.normal(size=n), rng.exponential(x * x)),
        *(rng.integers(n), rng.integers(-n, 1 << 40), rng.integers(n, n, endpoint=True)),
        *(rng.integers(-(2**63) + 1, 2**63 - 1), rng.integers(2**32), rng.integers(0, 9, size=n)),
        *(rng.integers(0, size=0), rng.choice(n), rng.choice(x), rng.choice(x, n)),
        *(rng.laplace(1), rng.logistic(), rng.gumbel(scale=n), rng.chisquare(n), rng.standard_t(n)),
        *(rng.standard_cauchy(), rng.standard_gamma(0.5), rng.gamma(n, 2), rng.beta(n, 0.5, 2)),
        *(rng.lognormal(), rng.rayleigh(), rng.weibull(2), rng.pareto(n), rng.poisson(40.0)),
        rng.geometric(0.1),
    ]


def legacy(rng, n, x):
    return [
        *(rng.rand(), rng.randn(), rng.random(), rng.randn(), rng.rand(2, n), rng.randn(n)),
        *(rng.random_sample(), rng.uniform(n, 1), rng.normal(x), rng.exponential(2)),
        *(rng.standard_exponential(2), rng.standard_normal(), rng.randint(n), rng.randint(1)),
        *(rng.randint(-n, 1 << 40, 2), rng.choice(x), rng.choice(n)),
    ]


@pytest.mark.parametrize("on", ["reference", "cpu"])
@pytest.mark.parametrize(
    ("function", "cls"), [(modern, np.random.Generator), (legacy, np.random.RandomState)]
)
def test_each_draw_has_numpys_bits(function, cls, on):
    compiled = fs.jit(function, on=on)
    for bits in (np.random.PCG64, np.random.MT19937, np.random.Philox):
        ours, theirs = cls(bits(1)), cls(bits(1))
        for n in (3, 4, 5):
            for got, expected in zip(compiled(ours, n, X), function(theirs, n, X), strict=True):
                np.testing.assert_array_equal(got, expected, strict=True)
        assert ours.standard_normal() == theirs.standard_normal()
    assert host_calls(function, ours, 3, X) == {"binding NumPy's generators"}


@pytest.mark.parametrize("bits", [np.random.PCG64, np.random.MT19937])
def test_normals_from_every_layer_and_the_tail(bits):
    assert (generators.layers()[:, 1] > 0).sum() == 255  # the top layer has no core
    got = fs.jit(lambda rng, n: rng.normal(size=n), on="cpu")(np.random.Generator(bits(0)), 10**6)
    np.testing.assert_array_equal(got, np.random.Generator(bits(0)).normal(size=10**6))


def metropolis(rng, steps):
    chain, x = np.empty(steps), 0.0
    for i in range(steps):
        proposal = x + rng.normal(0.0, 0.5)
        if math.log(rng.random()) < (x * x - proposal * proposal) / 2:
            x = proposal
        chain[i] = x
    return chain


def test_a_sampler_gives_numpys_chain(on):
    ours, theirs = np.random.default_rng(2), np.random.default_rng(2)
    np.testing.assert_array_equal(fs.jit(metropolis, on=on)(ours, 40), metropolis(theirs, 40))
    assert ours.random() == theirs.random()


def test_the_cpu_draws_without_python(monkeypatch):
    monkeypatch.delattr(draws._InPython, "__call__")
    assert fs.jit(metropolis, on="cpu")(np.random.default_rng(2), 40).any()


def the_global_generator(jit):
    @jit
    def f(seed, n):
        before = np.random.randn()
        np.random.seed(seed)
        return before, sum(np.float64(np.random.randn()) * np.random.randint(9) for _ in range(n))

    np.random.seed(0)
    yield f(1, 3), f(2, 4), np.random.randn()


def one_that_the_function_makes(jit):
    @jit
    def f(seed, n):
        rng, total = np.random.default_rng(seed), 0.0
        for _ in range(n):
            total += rng.normal()
        return total, rng

    total, rng = f(1, 5)
    yield total, rng.random(), f(2, 3)[0]


def one_for_each_step(jit):
    kept, source = [], iter([1, 2, 3, 2.5, 4, np.float32(1)])

    @jit
    def f(n):
        total = 0.0
        for k in range(n):
            rng = np.random.default_rng(k)
            total += rng.random()
            kept.append(rng)
            total += kept[0].binomial(99, 0.5) + rng.normal()
            print(next(source))
        return total

    yield f(6), [rng.random() for rng in kept]


def attributes_and_aliases(jit):
    f = jit(lambda a, b, draw: (a.rng.random(), b.random(), draw(), a.rng.random()))
    rng, other = np.random.default_rng(0), np.random.default_rng(1)
    holder = SimpleNamespace(rng=rng)
    yield f(holder, other, rng.normal), f(holder, rng, other.random), f(holder, other, rng.random)
    many = [np.random.default_rng(k) for k in range(4)]
    yield jit(lambda: tuple(each.random() for each in many))()


def among_host_calls_that_start_it_again(jit):
    rng, source = np.random.default_rng(0), iter([1, 2.5, np.float32(3)])

    @jit
    def f(x):
        own, total = np.random.default_rng(5), 0.0
        for _ in range(3):
            total += rng.random() + own.normal()
            rng.shuffle(x)
            total += rng.binomial(9, 0.5) + own.binomial(9, 0.5) + np.random.randn()
            print(next(source), rng.integers(9))
        return total

    np.random.seed(0)
    yield f(x := X.copy()), x, rng.random(), np.random.randn()


def errors_leave_the_stream_where_python_does(jit):
    rng, state = np.random.default_rng(0), SimpleNamespace(steps=0)

    def walk(x):
        for _ in range(50):
            state.steps += 1
            x[rng.integers(4)] += rng.random()

    def handled(scale):
        first = rng.random()
        try:
            return first + rng.normal(0, scale)
        except ValueError:
            return rng.random()

    yield error_of(jit(walk), X.copy()), state.steps, rng.random()
    yield jit(handled)(1.0), jit(handled)(-1.0), rng.random()


def what_is_left_to_the_host(jit):
    rng = np.random.default_rng(0)
    f = jit(lambda: (rng.random(dtype=np.float32), rng.normal([1, 2]), rng.poisson(X * X)))
    yield f(), jit(lambda: rng.integers(9, dtype=np.uint8))(), rng.random()


def a_draw_is_an_array_of_its_own(jit):
    rng = np.random.default_rng(0)

    @jit
    def f(n):
        x = rng.random((n, 2))
        x[0] = rng.normal(0 if n > 5 else 0.5, n**0.5)
        return x, type(rng.random()) is float, type(rng.integers(2)) is np.int64

    yield f(2), jit(lambda high: rng.integers(high))(2**63)


@pytest.mark.parametrize(
    "scenario",
    [
        the_global_generator,
        one_that_the_function_makes,
        one_for_each_step,
        attributes_and_aliases,
        among_host_calls_that_start_it_again,
        errors_leave_the_stream_where_python_does,
        what_is_left_to_the_host,
        a_draw_is_an_array_of_its_own,
    ],
)
@pytest.mark.parametrize("on", ["reference", "cpu"])
def test_as_python(scenario, on):
    plays_as_python(scenario, on)


@pytest.mark.parametrize("name", [*draws._DIRECT, "normal", "uniform", "exponential"])
def test_parameters_are_checked_as_numpy_checks_them(name):
    def outcome(function, args):
        try:
            return repr(float(function(np.random.default_rng(0), *args)))
        except (ValueError, OverflowError) as error:
            return type(error)

    plain = lambda rng, *args: getattr(rng, name)(*args)
    compiled = fs.jit(plain, on="reference")
    count = len(inspect.signature(getattr(np.random.Generator, name)).parameters.keys() - OTHERS)
    for at in range(count):
        for odd in (-1.0, -0.0, 0.0, 2.0, math.nan, math.inf):
            args = [odd if k == at else 0.5 for k in range(count)]
            assert outcome(compiled, args) == outcome(plain, args), args


def test_threads_that_share_a_generator_get_different_draws():
    rng, found = np.random.default_rng(0), []
    f = fs.jit(lambda n: rng.random(n), on="cpu")
    f(0)
    threads = [threading.Thread(target=lambda: found.append(f(200_000))) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    expected = np.random.default_rng(0).random(600_000)
    np.testing.assert_array_equal(np.sort(np.concatenate(found)), np.sort(expected))


def test_a_draw_for_each_element_is_refused_on_any_device(on):
    rng = np.random.default_rng(0)
    with pytest.raises(fs.Unsupported, match=r"(?s)runs on the host.*fs\.random.*test_draws\.py"):
        fs.jit(lambda x: fs.map(lambda v: v + rng.random(), x), on=on)(X)
    assert rng.random() == np.random.default_rng(0).random()


@pytest.mark.parametrize("on", ["reference", "cpu"])
def test_a_gradient_draws_once(on):
    rng = np.random.default_rng(0)

    loss = lambda scale, n: (
        ((scale * rng.normal(size=n - 1)) ** 2).sum() + rng.normal(0, scale) ** 2
    )

    expected = np.random.default_rng(0).normal(size=6)
    assert np.isclose(fs.jit(fs.grad(loss), on=on)(2.0, 5), 4 * (expected[:5] ** 2).sum())
    assert rng.normal() == expected[5]


def test_loops_that_could_run_in_parallel_keep_the_order():
    def f(rng, n):
        out = np.empty(n)
        for i in fs.prange(n):
            out[i] = rng.random()
        return np.concatenate(
            [out, [rng.random() for _ in range(n)], rng.random(3) - rng.random(3)]
        )

    got = fs.jit(f, on="cpu")(np.random.default_rng(0), 5000)
    np.testing.assert_array_equal(got, f(np.random.default_rng(0), 5000))
