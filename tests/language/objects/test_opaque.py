"""State that no branch or loop can carry goes to the host, or its change is refused."""

import collections
import functools
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

import fissile as fs
from support.scenarios import plays_as_python

INPUTS = [np.array(x) for x in ([3.0, -1, 4, 3], [-2.0, -1, 5], [-1.0, -1])]


def in_a_bytearray(x):
    counts = bytearray(1)
    for item in x:
        if item > 0:
            counts[0] += 1
    return counts[0]


def in_steps_of_constant_number(x):
    counts = bytearray(1)
    for _ in range(8):
        x = np.cumsum(x)
        counts[0] += 1
    return counts[0], x


def in_a_polynomial(x):
    polynomial = np.poly1d([1.0, 2.0])
    for _ in x:
        polynomial[0] += 1
    return polynomial(1.0)


def in_strings(x):
    names = np.array(["a", "b"])
    if x[0] > 0:
        names[0] = "z"
    return str(names[0])


def in_objects(x):
    counts = np.zeros(2, object)
    for _ in x:
        counts[0] += 1
    return counts[0]


def through_vectorize(x):
    calls = [0]

    def counted(item):
        calls[0] += 1
        return item

    function = np.vectorize(counted, otypes=[float])
    for _ in x:
        function(np.arange(2.0))
    return calls[0]


def by_run_time_keys(x):
    counts, seen, groups = collections.Counter(), set(), collections.defaultdict(list)
    last = {}
    for at, item in enumerate(x):
        counts[int(item)] += 1
        seen.add(int(item))
        groups[bool(item > 0)].append(at)
        last[int(item)] = at
    return counts[3], len(seen), sum(groups[False]), last


def with_a_key_on_one_path(x):
    found = {"ok": 1}
    if x[0] > 0:
        found["why"] = 2
    return found


def in_a_set_of_each_step(x):
    total = 0
    for low in x:
        higher = set()
        for item in x:
            if item > low:
                higher.add(int(item))
        total = total * 5 + len(higher)
    return total


@pytest.mark.parametrize(
    "function",
    [
        in_a_bytearray,
        in_steps_of_constant_number,
        in_a_polynomial,
        in_strings,
        in_objects,
        through_vectorize,
        by_run_time_keys,
        with_a_key_on_one_path,
        in_a_set_of_each_step,
    ],
)
def test_a_change_happens_as_often_as_in_python(function):
    plays_as_python(lambda jit: map(jit(function), INPUTS))


def test_a_sparse_matrix_is_assembled_in_a_loop():
    sparse = pytest.importorskip("scipy.sparse")

    def assembled(x):
        matrix = sparse.lil_matrix((2, 2))
        for item in x:
            matrix[0, int(item > 0)] += 1
        return matrix.toarray()

    plays_as_python(lambda jit: map(jit(assembled), INPUTS))


class Empty:
    pass


def flags(x):
    array = np.zeros(2)
    if x[0] > 0:
        array.flags.writeable = False


def memory(x):
    view = memoryview(np.zeros(2))
    for _ in x:
        view[0] += 1


def coefficients(x):
    polynomial = np.poly1d(array := np.ones(2))
    array[0] = x[0]
    return polynomial(1.0)


def cache(x):
    scale = [1]
    first = functools.cache(lambda: scale[0])
    if x[0] > 0:
        first()


def notes(x):
    error = ValueError()
    for _ in x:
        error.add_note("again")


def assigning(make, name, value):
    def function(x):
        holder = make()
        if x[0] > 0:
            setattr(holder, name, value)

    return function


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (flags, "ndarray cannot change"),
        (memory, "memoryview cannot change"),
        (coefficients, "poly1d cannot be used after"),
        (cache, "cannot change in a run-time branch"),
        (notes, "ValueError cannot change"),
        (assigning(Empty, "__class__", Empty), "`__class__`"),
        (assigning(lambda: lambda a=0: a, "__defaults__", (1,)), "`__defaults__`"),
        (assigning(ValueError, "args", (1,)), "`args`"),
        (assigning(ValueError, "code", 1), "`code`"),
        (assigning(lambda: type("Local", (), {}), "new", 1), "`new`"),
        (lambda x: weakref.ref(Empty())() is None, "cannot follow"),
        (lambda x: id(SimpleNamespace()), "id cannot follow"),
    ],
)
def test_what_neither_side_can_follow_is_refused(function, message):
    with pytest.raises(fs.Unsupported, match=message):
        fs.jit(function, on="reference")(INPUTS[0])
