"""The adjoint is as good a program as the original."""

import numpy as np
import pytest

import fissile as fs
from fissile.backends.reference import collectives
from fissile.ir.array import For, Generate, Permute
from fissile.ir.array.walk import body_of, postorder
from fissile.transforms.reverse import checkpoints
from support.plans import floats, nodes, schedules
from transforms.programs import alignment, bump, wave


def gradient_of(f, argnums=0):
    return fs.grad(lambda *xs: (f(*xs) ** 2).sum(), argnums)


def methods(function, *args):
    return [type(schedule) for schedule in schedules(function, *args)]


def traced(kind, function, *args):
    """The nodes of class `kind`, before any pass."""
    program = fs.explain(fs.jit(function, on="reference"), *args)._strategy.program
    return [node for node in postorder(program.roots) if isinstance(node, kind)]


@pytest.mark.parametrize(
    "f",
    [
        *[lambda x, r=r: fs.stencil(bump, x, boundary=r) for r in ("clamp", "mirror", "wrap", 0)],
        lambda x: x[2:, ::2] - x[:-2, ::2] * x[1:-1, :1],
        lambda x: np.roll(x, 40, 0) + np.pad(x, 3, "edge")[3:-3, 1:-5],
        lambda x: np.convolve(x[0], x[1, :5], "valid"),
        lambda x: np.concatenate([x.T, x[::-1]]),
    ],
)
def test_the_adjoint_of_an_affine_read_is_a_gather(f):
    assert not traced(Permute, gradient_of(f), floats(50, 50))


def test_the_adjoint_of_a_product_is_two_products():
    a, b = floats(100, 200), floats(200, 300)
    (product,) = methods(np.matmul, a, b)
    assert methods(gradient_of(np.matmul, (0, 1)), a, b).count(product) == 3


def test_a_broadcast_is_not_stored_for_the_way_back():
    def energy(x):
        d = x[:, None] - x
        return (1 / np.sqrt((d * d).sum(-1) + 1)).sum()

    stored = nodes(Generate, fs.value_and_grad(energy), floats(1000, 3))
    assert [len(op.element.extents) for op in stored] == [2]


def test_a_broadcast_is_not_kept_on_a_tape():
    def simulate(x, steps):
        for _ in range(steps):
            d = x[:, None] - x
            x = x + (d * np.exp(-(d * d).sum(-1, keepdims=True))).sum(1)
        return x

    loops = traced(For, gradient_of(simulate), floats(50, 3), 5)
    shapes = {array.shape for op in loops for array in op.init}
    assert all(len(set(shape)) == len(shape) for shape in shapes)


def test_vmap_makes_matrix_products():
    def layers(x, v, w):
        return w @ np.tanh(v @ x)

    x, v, w = floats(100, 200), floats(300, 200), floats(150, 300)
    batched = methods(fs.vmap(layers, (0, None, None)), x, v, w)
    assert batched == methods(lambda x, v, w: np.tanh(x @ v.T) @ w.T, x, v, w)


def test_a_loop_that_only_adds_has_no_loop_on_the_way_back():
    def pairs(x):
        total = 0.0
        for i in range(len(x)):
            for j in range(i):
                if x[i] > x[j]:
                    total += np.log(x[i] - x[j])
        return total

    x = floats(20, dtype=float)
    assert len(traced(For, fs.value_and_grad(pairs), x)) == len(traced(For, pairs, x))


def test_an_update_of_one_item_saves_only_the_items_read():
    """A step has a row for each of its three reads. On the way back it has just the cotangents."""
    loops = traced(For, fs.grad(alignment), floats(30), floats(40))
    inner = [op for op in loops if not any(isinstance(n, For) for n in body_of(op.body))]
    ranks = {tuple(sorted(filter(None, [x.rank for x in op.init]))) for op in inner}
    assert ranks == {(1, 1, 1, 2), (1, 2)}


def test_the_way_forward_runs_once():
    def f(x):
        for _ in range(len(x)):
            x = np.sin(x * x[0])
        return x.sum()

    forward = [op for op in traced(For, fs.value_and_grad(f), floats(9)) if not op.free]
    assert len(forward) == 2  # the segments, forward and back


def test_memory_grows_as_the_root_of_the_steps(monkeypatch):
    largest, generate = [0], collectives._elements

    def noting(frame, element):
        space, fields = generate(frame, element)
        largest[0] = max(largest[0], space.total)
        return space, fields

    monkeypatch.setattr(checkpoints, "TAPE_BYTES", 1)
    monkeypatch.setattr(collectives, "_elements", noting)
    gradient, sizes = fs.jit(gradient_of(wave, 1), on="reference"), []
    for steps in (9, 144):
        gradient(floats(200), floats(200), floats(steps))
        sizes.append(largest[0])
    assert sizes[1] <= 5 * sizes[0] < 200 * 144
