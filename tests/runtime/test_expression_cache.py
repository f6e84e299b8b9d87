"""Generalised programs run on the interpreter here, so that loads can be counted cheaply."""

import gc
import weakref
from functools import partial

import numpy as np
import pytest

import fissile as fs
from fissile.backends import reference
from fissile.ir.array import Const, Fold, Prim
from fissile.ir.array.check import check
from fissile.ir.array.walk import postorder
from fissile.language.tracing import close
from fissile.runtime.expression_cache import Recall


class Runner:
    def __init__(self):
        self.programs = []
        self.recall = Recall(self.load)

    def load(self, program):
        check(program, "generalise")
        self.programs.append(program)
        return partial(reference.run, program)

    def __call__(self, nest):
        traced = close(nest)
        return traced.structure.build(self.recall.run(traced.program, traced.hidden))

    def nodes(self, kind):
        return [node for node in postorder(self.programs[-1].roots) if isinstance(node, kind)]


@pytest.fixture
def run():
    return Runner()


def test_new_data_and_sizes_need_no_new_program(run):
    for n in range(2, 30):
        x, y = np.arange(n * 1.0), np.ones(n)
        assert run(fs.sum(2 * fs.use(x) + y)) == np.sum(2 * x + y)
    assert len(run.programs) == 1
    first, second = run.programs[0].inputs
    assert first.shape == second.shape


def test_a_hundred_slices(run):
    rng = np.random.default_rng(0)
    for n in range(100):
        x = rng.random(rng.integers(n, 200))
        np.testing.assert_array_equal(run(fs.use(x)[n:]), x[n:])
    assert len(run.programs) <= 6


@pytest.mark.parametrize(
    "f",
    [
        lambda x, k: x[k:, ::2] * k,
        lambda x, k: x[::-1, :: k + 1],
        lambda x, k: x.T[:, k:] + 1,
        lambda x, k: x - x[0],
        lambda x, k: x[:, None, :] * x[None, :, :],
        lambda x, k: x[..., None][k:] * 2,
        lambda x, k: x.sum(axis=0) - x.sum(),
    ],
)
def test_shapes_that_agree_by_chance(run, f):
    rng = np.random.default_rng(1)
    for _ in range(40):
        x, k = rng.integers(9, size=rng.integers(1, 5, 2)), int(rng.integers(4))
        np.testing.assert_array_equal(run(f(fs.use(x), k)), f(x, k), strict=True)


@pytest.mark.parametrize(
    "f",
    [
        lambda x, k: fs.stencil(lambda n: n[-1, 0] + k * n[0, 2], x, boundary="mirror"),
        lambda x, k: fs.stencil(lambda n: n[-1, 0] - n[0, k], x, boundary=("wrap", k)),
        lambda x, k: fs.for_loop(0, k + 2, lambda i, s: s + x * i, x),
        lambda x, k: fs.while_loop(lambda s: fs.sum(s) > k, lambda s: s[1:] // 2, x),
        lambda x, k: fs.cond(x[0, 0] > k, lambda: x[k:], lambda: x[:, :k]),
        lambda x, k: fs.generate(x.shape[0], lambda i: fs.sum(x[i, k:]) + fs.max(x[: i + 1])),
    ],
)
def test_stencils_loops_and_branches(run, f):
    rng = np.random.default_rng(2)
    for _ in range(20):
        x, k = rng.integers(9, size=rng.integers(1, 5, 2)), int(rng.integers(4))
        expression = f(fs.use(x), k)
        np.testing.assert_array_equal(run(expression), fs.run(expression, on="reference"))


def test_only_the_constant_that_changes_becomes_a_parameter(run):
    x = np.arange(5, dtype=np.float32)
    for scale in (1.5, 2.5, -0.0, 0.0, 9.25):
        assert run((fs.use(x) + 7) * scale).tobytes() == ((x + 7) * scale).tobytes()
    assert len(run.programs) == 2
    assert [node.value for node in run.nodes(Const) if node.dtype.kind == "f"] == [7]


def test_a_length_does_not_capture_a_divisor(run):
    x = np.arange(10) * 7
    np.testing.assert_array_equal(run(fs.map(lambda v: v % 10, x)), x % 10)
    (remainder,) = [node for node in run.nodes(Prim) if node.op == "remainder"]
    assert remainder.args[1].value == 10


def test_scales_and_offsets_become_parameters(run):
    for k in range(2, 12):
        assert list(run(fs.generate(3, lambda i: i * k + k * k))) == [k * (k + i) for i in range(3)]
    assert len(run.programs) == 2


def test_the_neutral_element_stays(run):
    x = np.arange(4.0)
    for shift in (0.0, 1.5, 2.5):
        assert run(fs.sum(fs.use(x) * shift)) == np.sum(x * shift)
    assert all(isinstance(each, Const) for fold in run.nodes(Fold) for each in fold.neutral)


def test_versions_are_few_however_constants_change(run):
    x = np.arange(3.0)
    terms = [k + 0.5 for k in range(20)]
    for changed in range(20):
        terms[changed] += 100
        np.testing.assert_array_equal(run(sum(terms, fs.use(x))), x + sum(terms))
    assert len(run.programs) == 6


def test_sharing_and_operand_order_are_part_of_the_form(run):
    x, y = fs.use(np.array([5.0, 6.0])), fs.use(np.array([1.0, 3.0]))
    assert list(run((x - y) * x)) == [20, 18]
    assert list(run((x - y) * y)) == [4, 9]
    assert list(run((x - x) * y)) == [0, 0]


def test_an_error_comes_from_the_current_expression(run):
    x = np.arange(5.0)
    assert list(run(fs.gather(x, np.array([0, 4])))) == [0, 4]
    second = fs.gather(x, np.array([0, 17]))
    with pytest.raises(IndexError, match=r"(?s)17.*second = fs\.gather") as caught:
        run(second)
    assert caught.value.__context__ is None
    assert len(run.programs) == 1


def test_no_data_is_kept_alive(run):
    x = np.arange(5.0)
    alive = weakref.ref(x)
    run(fs.gather(x, np.array([1, 2])) + 1)
    del x
    gc.collect()
    assert alive() is None


def test_a_deep_chain(run):
    x = fs.use(np.zeros(2))
    for _ in range(3000):
        x = x + 1
    assert list(run(x)) == [3000, 3000]
