"""It is a view exactly where NumPy gives one, for the layout that the argument really has."""

import runpy

import numpy as np
import pytest

import fissile as fs
from support import shares
from support.programs.random_views import layouts, program

LAYOUTS = layouts((4, 6))


def agree(function, makers=LAYOUTS, *rest, on="reference"):
    """One jitted function meets each layout twice, the second time by the dispatch cache."""
    compiled = fs.jit(function, on=on)
    for make in [*makers, *makers]:
        ours, theirs = make(), make()
        got, expected = compiled(ours, *rest), function(theirs, *rest)
        for pair in zip(got or (), expected or (), strict=True):
            np.testing.assert_array_equal(*pair, strict=True)
        np.testing.assert_array_equal(ours, theirs, strict=True)


def test_ravel_writes_through_only_if_the_argument_is_contiguous(on):
    def centred(a):
        flat = a.ravel()
        flat -= flat.max()
        return (flat + 0,)

    agree(centred, LAYOUTS[:3], on=on)


def test_a_reshape_that_splits_an_axis_of_a_slice_is_a_view(on):
    def double(a):
        blocks = a[:, :4].reshape(len(a), 2, 2)
        blocks *= 2

    agree(double, LAYOUTS[:1], on=on)


def test_update_through_flat(on):
    def bump(grid):
        grid.flat[::2] += 5
        grid.T.flat[[1, 2, 9]] = [70, 80]
        return grid.flat[1], grid.flat[3:7], sum(grid.flat)

    agree(bump, LAYOUTS[:1], on=on)


def test_views_of_other_types_take_writes(on):
    def scribble(a):
        z = a * (1 + 2j)
        z.real[1:] = z.imag[:-1]
        z.view(np.float64)[0, 3] = 9
        a.view(np.uint8)[1, 9] = 3
        a.view(np.int32)[2] += 1
        a.view(np.complex128)[3, 0] = 0
        return z + 0, a.view(np.uint16) + 0

    agree(scribble, LAYOUTS[:1], on=on)


@pytest.mark.parametrize(
    "step",
    [
        lambda a: np.ascontiguousarray(a.T),
        np.ascontiguousarray,
        np.asfortranarray,
        lambda a: a.astype(np.int64, order="A", copy=False),
        lambda a: a.reshape(-1),
        lambda a: a[:, 0].ravel(),
        lambda a: a[:, 0].reshape(-1),
        lambda a: a.ravel("K"),
        lambda a: a.reshape(3, 8, order="A"),
        lambda a: a[:1].squeeze(),
        lambda a: a.conj(),
        lambda a: a[np.array(1)],
        lambda a: np.broadcast_to(a, (2, 4, 6)).reshape(-1),
    ],
)
def test_a_write_reaches_the_argument_where_numpy_gives_a_view(step):
    def write(a):
        b = step(a)
        b[1] = -5
        a[-1] = -7
        return (b + 0,)

    agree(write)


@pytest.mark.parametrize(
    "make",
    [
        lambda a: np.zeros(a.shape, order="F"),
        lambda a: np.ndarray(a.shape, int, order="F"),
        lambda a: np.zeros((4, 6), order="F") + a[0, 0] * 0,
        np.empty_like,
        np.array,
        lambda a: a.copy(),
        lambda a: a.T * 2,
        lambda a: a + a[0],
        lambda a: a + np.ascontiguousarray(a),
    ],
)
def test_new_arrays_have_numpys_layouts(make):
    def write(a):
        b = make(a)
        b[...] = 1
        b.ravel()[1] = 5
        return b + 0, b.strides, b.flags.c_contiguous, b.flags["F"]

    agree(write)


@pytest.mark.parametrize("steps", [0, 1, 2])
def test_a_loop_carries_layouts(steps):
    def turn(a, n):
        b = a
        for _ in range(n):
            b = b.T
        b.ravel()[1] = -1
        return (np.array(b.strides),)

    agree(turn, LAYOUTS[:3], steps)


def test_a_layout_that_the_data_decide():
    def rows(a):
        b = a[: a[0, 1] + a[0, 0] // 100, :2]
        b.ravel()[0] = 100
        return (b + 0,)

    agree(rows, [LAYOUTS[0], lambda: LAYOUTS[0]() * 2])


def test_a_function_that_only_reads_is_traced_once_for_all_layouts():
    compiled = fs.jit(lambda a: a.ravel()[::2].sum() + a.T.reshape(-1)[1], on="reference")
    before = fs.stats()["traces"]
    assert {compiled(make()) for make in LAYOUTS} == {138}
    assert fs.stats()["traces"] == before + 1


def test_one_trace_serves_every_size_of_a_layout():
    def clear(a):
        a.T.ravel()[::2] = 0

    compiled, before = fs.jit(clear, on="reference"), fs.stats()["traces"]
    for size in (2, 3, 7):
        compiled(a := np.ones((size, 4), order="F"))
        assert a.sum() == 2 * size
    assert fs.stats()["traces"] == before + 1


def test_the_layout_of_an_outer_array_is_guarded():
    outer = {}
    compiled = fs.jit(lambda: outer["a"].ravel("K")[1], on="cpu")
    for make in LAYOUTS[:2] * 2:
        outer["a"] = make()
        assert compiled() == outer["a"].ravel("K")[1]


def test_squeeze_follows_the_sizes_of_each_call():
    compiled = fs.jit(lambda a: np.squeeze(a * 2), on="reference")
    for shape in [(3, 1), (1, 3), (1, 1), (2, 3), (5, 1)]:
        assert compiled(np.ones(shape)).shape == np.ones(shape).squeeze().shape


def test_assignment_to_shape():
    def fold(a):
        b = a[1:]
        other = b[:]
        b.shape = (2, -1)
        b[1] = 0
        return b + 0, other + 0

    agree(fold, LAYOUTS[:1])
    with pytest.raises(AttributeError, match="needs a copy"):
        fs.jit(fold, on="reference")(LAYOUTS[1]())


def test_base_flags_and_shared_memory():
    def ask(a):
        b = a * 2
        return (
            *(b.base is None, b[1:].T.base is b, b[1:].flags.owndata, b.copy().flags.owndata),
            *(a.flags.writeable, a.diagonal().flags.writeable, np.shares_memory(a, b)),
            *(np.shares_memory(a, a.ravel()), np.shares_memory(a[::2], a[1::2])),
            *(np.shares_memory(a[::2], a[:, 1]), np.may_share_memory(a[::2], a[1::2])),
        )

    agree(ask, [*LAYOUTS[:3], lambda: np.broadcast_to(LAYOUTS[0](), (4, 6))])


def test_a_scalar_never_changes_and_a_0d_array_does():
    def update(a):
        total, item, boxed, cell = a.sum(), a[0, 1], np.array(a.max()), a[1, 1, ...]
        names = [total, item, boxed, cell]
        for name in names:
            name += 1
        total[...][...] = 0
        kinds = [isinstance(x, np.ndarray) for x in names] + [np.isscalar(x) for x in names]
        return (*names, *kinds, type(total) is np.int64, type(boxed) is np.ndarray)

    agree(update, LAYOUTS[:1])


@pytest.mark.parametrize("choice", [True, False])
def test_a_branch_may_choose_a_0d_array_or_a_scalar(choice):
    def update(a, c):
        boxed = np.array(a.sum())
        t = boxed if c else a.max()
        u = t
        t += 1
        return boxed + 0, t + 0, u + 0

    agree(update, LAYOUTS[:1], choice)


def test_a_branch_keeps_a_view_read_only():
    def write(a, c):
        b = a.diagonal() if c else a[0, :4]
        b[0] = 1

    agree(write, LAYOUTS[:1], False)
    with pytest.raises(ValueError, match="read-only"):
        fs.jit(write, on="reference")(LAYOUTS[0](), True)


def test_views_of_a_numpy_array_made_in_the_function():
    def fill(a):
        z = np.zeros((2, 3, 2), complex).transpose(1, 0, 2).copy("K")
        parts, memory = z.imag[::-1], z.ravel("K")
        parts[0] = a[0, 1]
        memory[1] = a[1, 0]
        return z + 0, parts + 0, memory + 0

    agree(fill, LAYOUTS[:1])


def test_positional_out_takes_a_numpy_array_made_in_the_function():
    def totals(a):
        sums, tops, marks = np.zeros(6, int), np.zeros(6, int), np.zeros((4, 6))
        np.sum(a, 0, None, sums)
        a.max(0, tops)
        np.put_along_axis(marks, a.argmax(1)[:, None], 1, 1)
        return sums, tops, marks

    agree(totals, LAYOUTS[:1])


def test_run_time_views_of_a_numpy_array_made_in_the_function_share_it(on):
    def rows(a):
        z, w = np.zeros((4, 6)), np.zeros(24)
        for i in range(len(a)):
            row = z[i]
            row += a[i]
        for mine, given in zip(z, a):
            mine[0] = given[1]
        w.reshape(len(a), -1)[1] = 1
        np.reshape(w, a.shape)[2] = 2
        return z, w

    agree(rows, LAYOUTS[:1], on=on)


def test_a_run_time_view_sees_a_later_write_by_numpy():
    def later(a):
        z = np.zeros(6)
        head, stretched = z[: len(a)], np.broadcast_to(z, a.shape)
        z[0] = 4
        return head.sum(), stretched.sum()

    agree(later, LAYOUTS[:1])


def test_0d_arguments_take_writes_and_arguments_take_shapes(on):
    def accumulate(total, x):
        total += x.sum()
        x.shape = (2, -1)
        return total

    compiled, total = fs.jit(accumulate, on=on), np.zeros(())
    assert compiled(total, x := np.arange(4.0)) is total
    assert (total, x.shape) == (6, (2, 2))
    assert type(compiled(np.float64(1), np.arange(4.0))) is np.float64


def test_a_write_to_a_returned_view_reaches_the_argument(on):
    a = np.arange(4.0)
    fs.jit(lambda a: a[1:-1], on=on)(a)[:] = 0
    assert a.tolist() == [0, 0, 0, 3]


def test_frombuffer_is_a_view():
    def poke(a):
        np.frombuffer(a, np.int32, 3, 8)[2] = 70

    agree(poke, LAYOUTS[:1])


def test_a_conversion_of_swapped_bytes_never_writes_to_the_argument():
    def centred(a):
        a = np.asarray(a, np.int64)
        a -= 1

    agree(centred, LAYOUTS[:1])
    with pytest.raises(fs.Unsupported, match="byte order"):
        fs.jit(centred, on="reference")(np.ones(2, ">i8"))


@pytest.mark.parametrize("number", range(40))
def test_random_chains_of_views(number, request, tmp_path):
    source, make = program(shares.draw(request.config, 1 << 30, number))
    path = tmp_path / "chain.py"
    path.write_text(source)
    agree(runpy.run_path(path)["f"], [make], 1)
