"""Outside `jit`, an expression is computed when Python needs its value."""

import gc
import pickle
import weakref

import numpy as np
import pytest

import fissile as fs
from fissile.language import demand
from fissile.language.notation import METHODS


@pytest.fixture
def runs(monkeypatch):
    """The depth of each program that is run on demand."""
    found, compute = [], METHODS["compute"]

    def counted(nodes):
        found.append(max(node.depth for node in nodes))
        return compute(nodes)

    monkeypatch.setitem(METHODS, "compute", counted)
    return found


def test_conversions_give_what_numpys_give():
    data = np.array([[1.5, -2.0], [3.25, 4.0]])
    ours, theirs = fs.asarray(data) * 2, data * 2
    for convert in (repr, str, len, lambda x: x.tolist(), lambda x: f"{x}", lambda x: x.item(2)):
        assert convert(ours) == convert(theirs)
    for convert in (float, int, bool, complex, round, repr, str, lambda x: f"{x:.3f}"):
        assert convert(ours.sum()) == convert(theirs.sum())
    assert "abcd"[ours.argmax()] == "d"
    np.testing.assert_array_equal(np.asarray(ours), theirs, strict=True)
    np.testing.assert_array_equal(np.from_dlpack(ours), theirs, strict=True)
    assert repr(pickle.loads(pickle.dumps(ours))) == repr(theirs)
    assert ours.tobytes() == theirs.tobytes()
    assert str(fs.array(data)) == str(data)
    with pytest.raises(ValueError, match="ambiguous"):
        bool(ours)


def test_membership_looks_at_every_item():
    table = fs.asarray(np.arange(6).reshape(2, 3)) * 2
    assert 8 in table and 5 not in table and 8 in table[1] and 8 not in table[0]


def test_a_shape_that_depends_on_the_data_is_computed_once(runs):
    x = fs.asarray([3, -1, 4, -1, 5])
    chosen = x[x > 0] + 1
    assert not runs
    assert (chosen.shape, chosen.size, len(chosen)) == ((3,), 3, 3)
    assert type(chosen.shape[0]) is int
    assert chosen.tolist() == [4, 5, 6]
    assert len(runs) == 1


def test_arrays_that_are_still_held_are_kept(runs):
    held = fs.asarray([1.0, 2.0]) * 2
    assert float(held.sum()) == 6
    assert held.tolist() == [2, 4]
    assert len(runs) == 1


def test_writes_and_views_outlast_a_computation():
    x = fs.asarray([1.0, 2.0, 3.0]) * 2
    view, before = x[1:], np.asarray(x)
    view[0] = 9
    assert (x.tolist(), view.tolist(), before.tolist()) == ([2, 9, 6], [9, 6], [2, 4, 6])
    assert not before.flags.writeable


def test_numpys_arrays_are_copied_where_they_join_ours():
    data = np.ones(2)
    own = fs.asarray(data)
    made = [own * 2, own + data, data + own, fs.add(fs.ones(2), data), np.add(data, own)]
    joined = np.concatenate([own, data])
    data[:] = 7
    assert [x.tolist() for x in made] == [[2, 2]] * 5
    assert joined.tolist() == [1] * 4


def test_what_borrows_is_read_afresh():
    data = np.ones(2)
    sums = [fs.use(data).sum(), fs.sum(data), (fs.use(np.zeros(2)) + data).sum()]
    sums.append(fs.asarray(data, copy=False).sum())
    assert list(map(float, sums)) == [2] * 4
    data[0] = 7
    assert list(map(float, sums)) == [8] * 4


def test_a_loop_that_tests_its_state_runs_one_form(runs):
    x = fs.asarray([64.0, 32.0])
    while (x * x).sum() > 1:
        x = x / 2
    assert x.tolist() == [0.5, 0.25]
    assert len(set(runs[1:])) == 1


@pytest.mark.parametrize("in_place", [False, True])
def test_a_long_loop_stays_small(runs, monkeypatch, in_place):
    monkeypatch.setattr(demand, "DEEPEST", 32)
    x = fs.asarray(np.zeros(3)) * 2
    first = weakref.ref(x.node)
    for _ in range(200):
        if in_place:
            x += 1
        else:
            x = x + 1
    assert x.tolist() == [200] * 3
    assert max(runs) < 48
    assert len(set(runs)) <= 3
    gc.collect()
    assert first() is None


@pytest.mark.parametrize("step", [lambda x: fs.map(abs, x), lambda x: fs.where(True, x, 0.0)])
def test_any_operation_bounds_its_operands(monkeypatch, step):
    monkeypatch.setattr(demand, "DEEPEST", 16)
    x = fs.asarray([1.0, 2.0])
    for _ in range(40):
        x = step(x)
    assert x.node.depth < 32


def test_run_computes_all_on_its_own_device(runs, monkeypatch):
    x = fs.asarray([1.0, 2.0]) * 2 + 1
    monkeypatch.setattr(demand, "DEEPEST", 1)
    assert fs.run(x, on="reference").tolist() == [3, 5]
    assert not runs


def test_copies_do_not_pile_up(runs, monkeypatch):
    monkeypatch.setattr(demand, "MOST_COPIED", 2000)
    total = fs.zeros(100)
    for step in range(20):
        total = total + np.full(100, float(step))
    assert len(runs) >= 2
    assert total.tolist() == [190] * 100


def test_numpy_takes_over_where_there_is_no_kernel():
    x = fs.asarray([1.0, 3.0, 5.0])
    np.testing.assert_allclose(np.polyfit([0, 1, 2], x, 1), [2, 1])
    target = same = np.ones(3)
    target += x
    assert target is same
    assert target.tolist() == [2, 4, 6]


def test_errors_describe_an_array_without_computing_it(runs):
    with pytest.raises(TypeError, match=r"<Acc float64\[2\]>"):
        fs.the(fs.ones(2))
    assert not runs
