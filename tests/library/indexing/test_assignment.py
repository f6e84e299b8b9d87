import numpy as np
import pytest

import fissile as fs
from fissile.ir.array import TRUE, Permute
from fissile.ir.array.walk import postorder
from support.agreement import assert_same, sample
from support.likeness import exactly
from support.scenarios import error_of, plays_as_python
from support.traced import traced


def random_view(rng, x, shape):
    """A view of `x`, which has `shape`."""
    if rng.integers(4) == 0:
        return x.T
    items = []
    for extent in shape:
        if extent > 1 and sum(isinstance(i, int) for i in items) + 1 < len(shape) > rng.integers(9):
            items.append(int(rng.integers(-extent, extent)))
        else:
            start, stop = rng.choice([None, None, 0, 1]), rng.choice([None, None, -1, 9])
            items.append(slice(start, stop) if rng.integers(3) else slice(stop, start, -1))
    return x[(None,) * int(max(len(shape), rng.integers(20)) < 3) + tuple(items)]


def shuffle(seed, x, model, steps):
    """The same random views of `x` and of `model`, with the same writes through them."""
    rng, pairs = np.random.default_rng(seed), [(x, model)]
    for step in range(steps):
        pair, kind, state = pairs[rng.integers(len(pairs))], rng.integers(8), rng.integers(1 << 30)
        views = [random_view(np.random.default_rng(state), each, pair[1].shape) for each in pair]
        for each, view in zip(pair, views, strict=True):
            if kind == 0:
                view[...] = step
            elif kind == 1:
                view += view[::-1]
            elif kind == 2:
                each[1:] -= each[:-1]
            elif kind == 3:
                np.multiply(view, 3, out=view, where=view % 2 == 0)
            elif kind == 4:
                view[view > 5] = -step
            elif kind == 5:
                each[::-1] = each
        pairs.append(tuple(view.copy() for view in views) if kind == 6 else views)
    return [pair[0] for pair in pairs], [pair[1] for pair in pairs]


def check(seed, on, steps):
    x = sample([(6,), (4, 5), (3, 4, 3)][seed % 3], np.int64, seed)
    got, expected = shuffle(seed, fs.use(x), x.copy(), steps)
    assert_same(fs.run(got, on=on), expected, path=f"seed {seed}")


def test_random_views_and_writes_on_the_reference():
    for seed in range(100):
        check(seed, "reference", 12)


@pytest.mark.parametrize("seed", range(6))
def test_random_views_and_writes(on, seed):
    check(seed, on, 5)


def relax(u):
    u[1:-1, 1:-1] = (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]) / 4
    u[0] += 1
    u[-1, -1] = 9


@pytest.mark.parametrize("layout", [np.copy, np.asfortranarray, lambda u: u.astype(">f8")[::-1]])
def test_the_callers_array_changes(on, layout):
    got, expected = layout(sample((40, 37))), layout(sample((40, 37)))
    assert fs.jit(relax, on=on)(got) is None
    relax(expected)
    np.testing.assert_array_equal(got, expected)


def test_arguments_that_cannot_be_written(on):
    def f(a, b):
        a += b

    x, add = np.ones(4), fs.jit(f, on=on)
    for a, cause in [(fs.array(x), "Array"), (np.broadcast_to(x, 4), "read-only")]:
        with pytest.raises(fs.Unsupported, match=cause):
            add(a, x)
    handle = fs.use(x)
    add(handle, x)
    assert_same((fs.run(handle, on=on), x), (np.full(4, 2.0), np.ones(4)))


def test_outside_jit_the_data_is_left_alone():
    x = np.zeros((2, 3))
    a = fs.use(x)
    for number, row in enumerate(a):
        row += number + 1
    a[1, 2, ...][...] = 7
    assert fs.run(a, on="reference").tolist() == [[1, 1, 1], [2, 2, 7]]
    assert not x.any()


def permutes(function, *args):
    return [n for n in postorder(traced(function, *args).program.roots) if isinstance(n, Permute)]


def test_an_update_through_views_is_one_permute_on_the_base():
    def f(x):
        x.T[1:][:, :-1] += 1

    (only,) = permutes(f, sample((3, 3)))
    assert (only.collisions, only.element.results[0], only.defaults[0].depth) == ("none", TRUE, 1)


def test_assigning_everything_is_no_permute():
    def f(x):
        x[:] = x + 1
        x.T[...] *= 2

    assert not permutes(f, sample((3, 3)))


def test_long_chains_do_not_recurse():
    def f(x):
        view = x
        for _ in list(range(1200)):  # a list, so that it is unrolled
            view = view[::-1]
        for position in list(range(1200)):
            x[position % 3] += 1
        return view

    assert len(permutes(f, sample(3))) == 1200


def test_the_type_is_kept():
    def f(a, b):
        a[0], a[1:2] = 2.9, b[None, :1]
        b += np.ones(1)
        total = first = b[0]
        total += 1
        return a, b, first, total

    arguments = [(np.zeros(3, np.int8), np.full(2, 3.5, np.float32)) for _ in range(2)]
    assert_same(fs.jit(f, on="reference")(*arguments[0]), f(*arguments[1]))


@pytest.mark.parametrize(
    ("change", "error", "cause"),
    [
        (lambda a: a.__iadd__(0.5), TypeError, "cannot cast"),
        (lambda a: a.__setitem__(0, 300), OverflowError, "300"),
        (lambda a: a.__setitem__(0, 1j), TypeError, "complex"),
        (lambda a: a.__setitem__(5, 1), IndexError, "out of bounds"),
        (lambda a: a.__setitem__(slice(2), a), ValueError, "cannot broadcast"),
        (lambda a: a[:1].__iadd__(a), ValueError, "cannot broadcast"),
        (lambda a: a.at[0].add(0.5), TypeError, "cannot combine"),
        (lambda a: fs.generate(3, lambda i: a.__setitem__(i, 0)), TypeError, "from outside"),
    ],
)
def test_mistakes(change, error, cause):
    with pytest.raises(error, match=cause + r"(?s:.*)at .*test_assignment"):
        fs.jit(lambda a: change(a), on="reference")(np.zeros(3, np.int8))


def test_ufunc_methods(on):
    def f(x, i):
        y = x.copy()
        np.add.at(y, i, 2)
        np.subtract.at(y, (i, i), x[0, 0])
        np.maximum.at(y[1:], i, x[0])
        return (
            y,
            np.add.reduce(x),
            np.add.reduce(x, None, initial=4, where=x > 0, keepdims=True),
            np.maximum.reduce(x, 1, initial=8),
            np.bitwise_and.reduce(x, 1),
            np.logical_or.reduce(x > 8),
            np.minimum.accumulate(x, 1),
            np.add.accumulate(x),
            np.subtract.outer(x, i),
            np.add(x, 1, dtype=np.float32),
        )

    args = sample((5, 4), np.int16), np.array([0, 2, 0, -1])
    assert_same(fs.jit(f, on=on)(*args), f(*args))


def to_item(a, v):
    a[0] = v


def to_slice(a, v):
    a[:] = v


def to_positions(a, v):
    a[[0]] = v


def to_mask(a, v):
    a[a == 0] = v


def from_a_list(a, v):
    a[:] = [v, 1]


def of_either_type(a, v):
    a[0] = v if a[1] == 0 else 1


def to_a_new_array(a, v):
    a[:] = np.array([v, v], a.dtype)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int64])
@pytest.mark.parametrize(
    "store",
    [to_item, to_slice, to_positions, to_mask, from_a_list, of_either_type, to_a_new_array],
)
def test_a_float_that_does_not_fit_an_integer_array_raises_as_in_numpy(store, dtype):
    jitted = fs.jit(store, on="reference")
    floats = [np.nan, np.inf, 300.0, 127.9, -0.5, -128.9, -129.0, 2.0**63, -(2.0**63)]
    for value in (*floats, *map(np.float64, floats), 300, -1):
        with np.errstate(all="ignore"):
            expected = error_of(store, np.zeros(2, dtype), value)
        assert error_of(jitted, np.zeros(2, dtype), value) == expected, value


def test_a_loop_checks_the_floats_that_it_stores_unless_under_fast_math(on):
    def truncate(out, x):
        for i in range(len(x)):
            out[i] = x[i]

    out, x = np.zeros(3, np.int32), np.array([1.5, np.nan, -2.5])
    with pytest.raises(ValueError, match="NaN"):
        fs.jit(truncate, on=on)(out, x)
    fs.jit(truncate, on=on, fast_math=True)(out, x)
    assert out[::2].tolist() == [1, -2]
    assert not fs.explain(fs.jit(truncate, on="cpu"), out, x).serial


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("dtype", [float, bool, complex])
def test_an_item_takes_an_array_only_where_numpy_does(dtype):
    plays_as_python(lambda jit: [error_of(jit(to_item), np.zeros(2, dtype), np.ones(1, dtype))])


def test_a_scalar_type_gives_back_an_array_of_that_type():
    def scenario(jit):
        def bumped(a):
            np.float64(a)[0] += 1

        for a in (np.zeros(2), np.zeros(2, int)):
            jit(bumped)(a)
            yield a

    plays_as_python(scenario)


def spread(x, start, step, other, stride):
    x[start::step][:3] = x[other::stride][:3]


def cross(x, column, row):
    x[:, column] = x[row]


def test_a_vector_is_assigned_as_if_copied_and_refused_only_where_numpy_does_otherwise():
    line, square = np.arange(16.0), np.arange(9.0).reshape(3, 3)
    slices = [(start, step) for start in (6, 7, 8) for step in (1, 2, 3, -1, -2)]
    calls = [(spread, line, *to, *given) for to in slices for given in slices]
    calls += [(cross, square.copy(order), *at) for order in "CF" for at in np.ndindex(3, 3)]
    compiled = {function: fs.jit(function, on="reference") for function in (spread, cross)}
    for function, x, *at in calls:
        ours, theirs, copied = (x.copy("K") for _ in range(3))
        function(theirs, *at)
        if function is spread:
            copied[at[0] :: at[1]][:3] = x[at[2] :: at[3]][:3]
        else:
            copied[:, at[0]] = x[at[1]]
        if np.array_equal(theirs, copied):
            compiled[function](ours, *at)
            assert_same(ours, theirs)
        else:
            with pytest.raises(fs.Unsupported, match="may overwrite"):
                compiled[function](ours, *at)


def fills_upper(x):
    for i in range(len(x)):
        x[i, i + 1 :] = x[i + 1 :, i]


def fills_lower(x):
    for i in range(len(x)):
        x[i, :i] = x[:i, i]


def mirrors_edges(x):
    planes = x.reshape(2, 2, -1)
    for i in range(len(x) // 2):
        planes[1, i, :2] = planes[1, i, 2:0:-1]


def copies_a_row(x):
    nearest = np.argmin(x[0])
    x[:, nearest] = x[nearest]


@pytest.mark.parametrize("function", [fills_upper, fills_lower, mirrors_edges, copies_a_row])
def test_symmetric_fills_and_mirrors_need_no_copy_of_their_array(function):
    x = np.arange(16.0)[::-1].reshape(4, 4).copy()
    plays_as_python(lambda jit: [(jit(function)(y := x.copy(order)), y) for order in "CF"])
    assert not traced(function, x).effects.needs_originals


def test_a_negative_index_may_cross_a_row_early_in_an_oblong():
    def crosses(x, k):
        x[:3, k] = x[k, :3]

    with pytest.raises(fs.Unsupported, match="may overwrite"):
        fs.jit(crosses, on="reference")(np.arange(12.0).reshape(3, 4), -2)


def test_functions_that_assign_take_values_from_other_items_of_their_array():
    exactly(lambda x: np.copyto(x[:3], x[::2]), np.arange(6.0))
    exactly(lambda x: np.fill_diagonal(x[:2], x[2]), np.arange(9.0).reshape(3, 3))
    with pytest.raises(fs.Unsupported, match="may overwrite"):
        fs.jit(lambda x: np.place(x, x > 1, x), on="reference")(np.arange(6.0))


def test_an_extreme_at_positions_is_refused_only_if_the_winner_wraps():
    lower = lambda x, values: np.minimum.at(x, [0, 0], values)
    exactly(lower, np.uint8([9]), np.array([300, 4]))
    with pytest.raises(fs.Unsupported, match="wraps round in uint8"):
        fs.jit(lower, on="reference")(np.uint8([9]), np.array([-1, 4]))


def test_signed_and_unsigned_integers_combine_at_positions_as_floats():
    exactly(lambda x, u: np.add.at(x, [0], u), np.array([2**62 + 1]), np.uint64([4]))
