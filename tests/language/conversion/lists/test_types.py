"""The items of a list keep their types and identities, also where NumPy or a caller takes them."""

import array
import contextlib
import dataclasses
import heapq
import math
import sys
from typing import NamedTuple

import numpy as np
import pytest

import fissile as fs
from support.scenarios import error_of, plays_as_python

SIGNS = [np.array([3.0, -1.5, 4.0]), np.array([3.0, 2.5]), np.array([-3.0, -2.5])]


def two_constants(x):
    return np.array([1 if v > 0 else 0.5 for v in x])


def two_constants_from_the_start(x):
    items = [1, 0.5, 1, 0.5]
    items.pop(len(x))
    return float(items[0]), float(items[1]), float(items[2])


def clipped_and_then_assigned(x):
    clipped = np.array([max(v, 0) for v in x])
    clipped[0] = 0.5
    return clipped


def three_types(x):
    return np.array([v if v > 0 else 0 for v in x.astype(np.float32)])


def in_tuples(x):
    return np.array([(1, max(v, 0)) for v in x])


def in_rows(x):
    table = [[0] * len(x) for _ in x]
    table[0][1] = max(x[0], 2)
    return np.array(table), np.array(table, dtype=np.float32)


def as_an_operand(x):
    return np.arange(len(x)) + [max(v, 0) for v in x]


def as_a_mask(x):
    flags = [v > 0 for v in x]
    flags.append(7)
    return x[flags[:-1]]


@pytest.mark.parametrize(
    "function",
    [
        two_constants,
        two_constants_from_the_start,
        clipped_and_then_assigned,
        three_types,
        in_tuples,
        in_rows,
        as_an_operand,
        as_a_mask,
    ],
)
def test_an_array_has_the_type_of_the_items_that_occur(function):
    plays_as_python(lambda jit: map(jit(function), SIGNS))


def test_a_list_of_two_constants_is_returned_as_numbers():
    halves = fs.jit(lambda x: [1 if v > 0 else 0.5 for v in x], on="cpu")
    assert halves(SIGNS[0]).tolist() == [1, 0.5, 1]
    plays_as_python(lambda jit: map(jit(clipped_and_then_assigned), SIGNS), on="cpu")


def test_an_array_of_mixed_items_has_a_derivative():
    slope = fs.jit(fs.grad(lambda x: np.array([max(v, 0) for v in x]).sum()), on="reference")
    assert [slope(x).tolist() for x in SIGNS] == [[1, 0, 1], [1, 1], [0, 0]]


@pytest.mark.parametrize("join", [np.stack, np.vstack, np.hstack, np.column_stack, np.concatenate])
def test_joining_no_arrays_is_an_error(join):
    def scenario(jit):
        joined = jit(lambda m, least: join([row for row in m if row[0] > least]))
        return [error_of(joined, np.eye(2), least) for least in (-1, 5)]

    plays_as_python(scenario)


def test_a_nan_equals_itself_in_a_container():
    def compared(v):
        items, pair = [np.nan, v], (v, 1)
        return pair == (v, 1), pair < (v, 2), [v] != [v], [v].count(v), items.index(np.nan)

    plays_as_python(lambda jit: map(jit(compared), [math.nan, 1.0]))


def test_nans_whose_identity_is_lost_are_refused():
    def counted(x):
        items = x.tolist()
        return items.count(items[0])

    jitted = fs.jit(counted, on="reference")
    assert jitted(np.array([1, np.nan, 1])) == 2
    with pytest.raises(fs.Unsupported, match="math.isnan"):
        jitted(np.array([np.nan, 1]))


class Pair(NamedTuple):
    first: float
    second: float


class Vector(tuple):
    def total(self):
        return self[0] + self[1]


def named_in_a_loop(x):
    pair = 0.0, 0.0
    for v in x:
        pair = Pair(v, pair[0])
    return pair


@pytest.mark.parametrize(
    "function",
    [
        lambda x: Pair(x[0], 1.0) if x[0] > 0 else (x[1], 2.0),
        lambda x: (0, (x[1], 2.0)) if x[0] > 0 else (0, Pair(x[0], 1.0)),
        lambda x: None if x[1] > 0 else Pair(x[0], 1.0) if x[0] > 0 else (x[1], 2.0),
        lambda x: [Pair(v, v) if v > 0 else (v, v) for v in x],
        named_in_a_loop,
    ],
)
def test_tuples_of_two_classes_are_not_joined(function):
    with pytest.raises(fs.Unsupported, match="same kind of tuple"):
        fs.jit(function, on="reference")(SIGNS[0])


def test_a_subclass_of_tuple_goes_through_a_branch():
    def chosen(x):
        vector = Vector((x[0], 1.0)) if x[0] > 0 else Vector((x[1], 2.0))
        return isinstance(vector, Vector), vector.total()

    plays_as_python(lambda jit: map(jit(chosen), SIGNS))


@dataclasses.dataclass(frozen=True)
class Species:
    mass: float


KNOWN = [Species(1.0), Species(2.0), Species(3.0)]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: [KNOWN[0] if v > 0 else KNOWN[1] for v in x],
        lambda x: [KNOWN[int(v) % 3] for v in x if v < 4],
        lambda x: [[KNOWN[2] for _ in x][-1]],
        lambda x: sorted(KNOWN, key=lambda each: each.mass * x[1]),
    ],
)
def test_a_frozen_dataclass_from_outside_comes_back_as_itself(function):
    jitted = fs.jit(function, on="reference")
    for x in SIGNS:
        assert list(map(id, jitted(x))) == list(map(id, function(x)))


def test_outside_and_new_frozen_dataclasses_share_a_list():
    def grown(x, first):
        found = [first]
        for v in x:
            found.append(Species(found[-1].mass + float(v)))
        return found

    jit = lambda function: fs.jit(function, on="reference")
    assert jit(lambda x: grown(x, KNOWN[0])[-1].mass)(SIGNS[0]) == 6.5
    copied = jit(lambda x: grown(x, dataclasses.replace(KNOWN[0])))
    assert copied(SIGNS[0]) == grown(SIGNS[0], KNOWN[0])
    kept = jit(grown)(SIGNS[0], KNOWN[0])
    assert kept == copied(SIGNS[0]) and kept[0] is KNOWN[0]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: sum(float(v) for v in x),
        lambda x: sum((float(x[0]), float(x[1]), float(x[2]), 1)),
        lambda x: sum({"a": float(x[0]), "b": 1.0, "c": float(x[2])}.values()),
        lambda x: sum(float(v) if v != 1 else 1 for v in x),
        lambda x: sum(v for v in x),
    ],
)
def test_sum_compensates_where_this_python_does(function, on):
    jitted = fs.jit(function, on=on)
    for x in ([1e100, 1.0, -1e100], [0.1] * 10, [1.0, math.inf, 1.0]):
        assert jitted(np.array(x)) == function(np.array(x))


@pytest.mark.skipif(sys.version_info < (3, 12), reason="older ones may add in any order")
def test_sum_of_a_stored_sequence_is_compensated_too():
    total, terms = fs.jit(lambda items: sum(items), on="reference"), [1e100, 1.0, -1e100] * 30
    assert total(terms) == total(array.array("d", terms)) == 30


def test_an_array_of_a_comprehension_needs_no_loop():
    for function in (lambda x: np.array([2 * v for v in x]), two_constants):
        assert not fs.explain(fs.jit(function, on="cpu"), SIGNS[0]).serial


def positive(x):
    return [k for k in range(len(x)) if x[k] > 0]


def adds_to_a_scalar(x):
    total = (x > 0).sum()
    total += positive(x)
    return total


def writes_before_and_after(x):
    x += 0.5
    found = np.cumsum(positive(x))
    x *= 2
    return found


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.array(positive(x)),
        lambda x: np.array(positive(x), int),
        lambda x: np.array([2 * k for k in range(len(x))]),
        lambda x: np.array([x * v for v in x]),
        lambda x: np.array([(v, v) for v in x if v > 0]),
        lambda x: np.concatenate([np.arange(2), positive(x)]),
        lambda x: np.ones(1, np.int8) * positive(x),
        lambda x: (np.delete(x, positive(x)), x[positive(x)]),
        lambda x: x[np.array(positive(x))],
        lambda x: np.array(range(len(x))),
        lambda x: np.int64(2) ** positive(x),
        lambda x: np.int8(2) + tuple(positive(x)),
        lambda x: pow(np.arange(1), positive(x)),
        lambda x: np.diff(np.arange(len(x)), prepend=positive(x)),
        lambda x: np.trapezoid(np.ones(2, np.float32), dx=[np.float32(v) for v in x if v > 3]),
        lambda x: x[:1].astype(int).clip(positive(x)),
        adds_to_a_scalar,
        writes_before_and_after,
    ],
)
def test_an_empty_list_is_a_vector_of_floats_to_numpy(function):
    def scenario(jit):
        jitted = jit(function)
        for given in (*SIGNS, np.zeros(0), SIGNS[0]):
            yield error_of(jitted, x := given.copy()), x

    plays_as_python(scenario)


@pytest.mark.parametrize(
    "function",
    [
        lambda items, k: sum([items, items]),
        lambda items, k: sum((items, items), k),
        lambda items, k: len(sum([items, items], [])),  # noqa: RUF017
        lambda items, k: math.prod([items, items]),
        lambda items, k: (any([items, items]), all([items]), any([range(k)])),
        lambda items, k: abs(items),
        lambda items, k: divmod(k, items),
    ],
)
def test_a_built_in_function_takes_lists_for_lists(function):
    def scenario(jit):
        jitted = jit(lambda x: function(positive(x), len(x)))
        return [error_of(jitted, given) for given in SIGNS]

    plays_as_python(scenario)


def test_a_mixed_list_has_the_type_of_its_items_in_a_sparse_product_and_an_update():
    matrix = pytest.importorskip("scipy.sparse").csr_array(np.eye(2, dtype=int))

    def product(x):
        return matrix.dot([1 if v > 0 else 0.5 for v in x])

    def update(x):
        total = np.full(2, 2**24, np.float32)
        total += [1 if v > 0 else 0.5 for v in x]
        return total

    plays_as_python(lambda jit: [jit(f)(x) for f in (product, update) for x in SIGNS[1:]])


@pytest.mark.parametrize("function", [lambda x: x > None, lambda x: np.add(None, x)])
def test_none_is_an_error_beside_items_and_is_refused_beside_an_empty_array(function):
    jitted = fs.jit(function, on="reference")
    assert error_of(jitted, SIGNS[0]) == "TypeError"
    with pytest.raises(fs.Unsupported, match="empty array"):
        jitted(np.zeros(0))


def test_a_shape_of_run_time_length_is_refused():
    with pytest.raises(fs.Unsupported, match="must be known while tracing"):
        fs.jit(lambda x: x.reshape([len(x) for v in x if v > 3]), on="reference")(SIGNS[0])


def test_tracing_ends_when_a_librarys_list_meets_a_run_time_one():
    def f(x):
        return heapq.nlargest(2, [1.0, 2.0, 3.0]) if x[1] > 0 else x.tolist()

    with contextlib.suppress(fs.Unsupported):
        assert list(fs.jit(f, on="reference")(SIGNS[1])) == [3, 2]


def test_a_table_of_floats_from_comprehensions_is_one_kernel():
    def table(x, n):
        return np.array([[x[i] * j for j in range(n)] for i in range(n)], dtype=np.float32)

    compiled, x = fs.jit(table, on="cpu"), np.linspace(0, 1, 50)
    np.testing.assert_array_equal(compiled(x, 40), table(x, 40), strict=True)
    assert len(fs.explain(compiled, x, 40).kernels) == 1


def stored_in_bytes(k):
    out = np.zeros(len(k), np.uint8)
    out[:] = k.tolist()
    return out


@pytest.mark.parametrize("on", ["reference", "cpu"])
@pytest.mark.parametrize(
    "function",
    [
        lambda k: np.array(k.tolist(), np.uint8),
        lambda k: np.array(list(k), np.uint8),
        lambda k: np.asarray([item + 1 for item in k], dtype=np.int8),
        lambda k: np.array([[int(item), 1] for item in k], np.uint8),
        lambda k: np.array([float(item) * 1e306 for item in k[k > 9]] + [1.5], int),
        lambda k: np.uint8([int(item) for item in k]),
        lambda k: np.fromiter((int(item) for item in k), np.uint8),
        lambda k: np.array(range(k[1]), np.uint8),
        stored_in_bytes,
    ],
)
def test_an_item_that_does_not_fit_raises_as_in_numpy(function, on):
    calls = [np.array([1, 2, 3]), np.array([1, 300, 3]), np.array([1, -1, 3])]
    plays_as_python(lambda jit: [error_of(jit(function), k) for k in calls], on)
