"""`vmap`, against a loop over the batch."""

import numpy as np
import pytest

import fissile as fs
from support.differences import normal
from transforms.programs import PROGRAMS

A, B = normal((3, 4)), normal((4, 3), 1)


@pytest.fixture(autouse=True)
def _interpreted(monkeypatch):
    monkeypatch.setenv("FISSILE_DEVICE", "reference")


def close(got, expected):
    np.testing.assert_allclose(got, expected, rtol=1e-10, atol=1e-12)


def test_axes_follow_the_nests():
    f = lambda p, y, *, z: {"outer": np.outer(p["a"], y) * p["s"] + z, "s": p["s"]}
    mapped = fs.vmap(f, ({"a": 0, "s": None}, -1), {"outer": 1, "s": None})
    found = mapped({"a": A, "s": 2.0}, B, z=A[:, 0])
    close(found["outer"], np.einsum("bi,jb->ibj", A, B) * 2 + A[None, :, :1])
    assert found["s"] == 2


def test_maps_nest():
    close(fs.vmap(fs.vmap(np.dot, (None, 1)), (0, None))(A, B), A @ B)


def test_an_empty_batch():
    assert fs.vmap(lambda row: row[::2] * row.sum())(A[:0]).shape == (0, 2)


def test_assignments_reach_the_argument():
    def normalise(row):
        total = row.sum()
        row /= total
        return total

    a = A.copy()
    close(fs.vmap(normalise, 1)(a), A.sum(0))
    close(a, A / A.sum(0))


BATCHED = [
    *("matmul", "sort", "scan-records", "stencil-mirror", "scatter", "fold-segments"),
    *("assignments", "branches", "newton", "early_exit", "wave", "alignment", "sum_over_pairs"),
]


def solved(a):
    return np.linalg.solve(a, a[0]) * np.linalg.eigvalsh(a @ a.T)


@pytest.mark.parametrize("name", [*BATCHED, "solved"])
def test_it_composes_with_grad_in_either_order(name):
    f, args = PROGRAMS.get(name, (solved, [normal((3, 3))]))

    def loss(*xs):
        made = f(*[x * 1 for x in xs])
        return sum(np.sum(y * y) for y in (made if isinstance(made, tuple) else [made]))

    batch = [np.stack([x, 0.7 * x]) for x in args]
    each = fs.value_and_grad(loss)
    values, gradients = zip(*[each(*[x[k] for x in batch]) for k in range(2)], strict=True)
    found = fs.vmap(each)(*batch)
    close(found[0], values)
    close(found[1], gradients)
    close(fs.grad(lambda *xs: fs.vmap(loss)(*xs).sum())(*batch), gradients)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: fs.vmap(np.add)(A, B), ValueError, "must agree, not have 3 and 4"),
        (lambda: fs.vmap(np.add)(A, 1.0), ValueError, "has no axes"),
        (lambda: fs.vmap(np.sin, None)(A), ValueError, "nothing to map over"),
        (lambda: fs.vmap(np.sin, 2)(A), np.exceptions.AxisError, "axis 2"),
        (lambda: fs.vmap(np.add, (0,))(A, A), ValueError, "does not match"),
        (lambda: fs.vmap(np.sin, 0, None)(A), ValueError, "varies over the batch"),
        (lambda: fs.vmap(np.sin, "0"), TypeError, "must be an integer"),
        (lambda: fs.vmap(lambda x: x[x > 0])(A), ValueError, "same shape"),
    ],
)
def test_bad_input_is_named_at_the_users_line(call, error, message):
    with pytest.raises(error, match=message) as caught:
        call()
    assert "test_batching.py" in str(caught.value)
