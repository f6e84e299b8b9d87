"""`fold_segments`, `scan_segments` and `expand`."""

import itertools

import numpy as np
import pytest

import fissile as fs
from support.agreement import agrees, assert_same, sample
from support.monoids import Line, compose, each, layouts, lines, scanned

SEED = Line(3, -5)
RANDOM = np.random.default_rng(0)
#: None at all, empty ones at each end, every tail of a vector, and some that span tasks.
LENGTHS = [
    np.array(lengths, np.int32)
    for lengths in ([], [0], [0, 0, 1, 0], [5], [2, 0, 3, 0], RANDOM.permutation(70))
]
LENGTHS += [np.array([3, 50_000, 0, 1, 9000], np.int32), RANDOM.integers(0, 600, 200, np.int32)]


def offsets_of(lengths):
    return np.concatenate([[0], np.cumsum(lengths)]).astype(lengths.dtype)


def flags_of(lengths):
    """Item 0 is left unmarked, which must make no difference."""
    return np.isin(np.arange(lengths.sum()), np.cumsum(lengths)) & (np.arange(lengths.sum()) > 0)


def by_segment(init, x, lengths, part=slice(None), **options):
    """`part` of the scan of each segment, end to end."""
    bounds, pieces = offsets_of(lengths), [each(lambda a: a[..., :0], x)]
    shape = (*x.scale.shape[:-1], len(lengths))
    for k, (start, stop) in enumerate(itertools.pairwise(bounds)):
        seed = init and Line(*[np.broadcast_to(s, shape)[..., k] for s in init])
        found = scanned(compose, seed, Line(*[a[..., start:stop] for a in x]), **options)
        pieces.append(each(lambda a: a[..., part], found))
    return each(lambda *all_: np.concatenate(all_, -1), *pieces)


def totals(init, x, lengths):
    return by_segment(init, x, lengths, slice(-1, None), mode="full")


def test_a_fold_keeps_order_and_uses_its_seed_once_for_each_segment(on):
    def function(fs, x, offsets, lengths):
        return (
            fs.fold_segments(compose, SEED, x, offsets=offsets),
            fs.fold_segments(fs.add, 10, x.shift * 0.5, lengths=lengths),
        )

    def expected(x, offsets, lengths):
        sums = np.concatenate([[0], np.cumsum(x.shift * 0.5)])
        return totals(SEED, x, lengths), np.diff(sums[offsets]) + 10

    calls = [(lines(n.sum()), offsets_of(n), n) for n in LENGTHS]
    agrees(on, function, calls, expected=expected)


@pytest.mark.parametrize("mode", ["inclusive", "exclusive", "full"])
@pytest.mark.any_width
def test_a_scan_in_each_direction(on, mode):
    def function(fs, x, offsets, flags):
        return [
            fs.scan_segments(compose, SEED, x, mode=mode, reverse=reverse, **given)
            for reverse in (False, True)
            for given in ({"offsets": offsets}, {"flags": flags})
        ]

    def expected(x, offsets, _):
        lengths = np.diff(offsets)
        return [
            by_segment(SEED, x, given, mode=mode, reverse=reverse)
            for reverse in (False, True)
            for given in (lengths, lengths[lengths > 0])
        ]

    calls = [(lines(n.sum()), offsets_of(n), flags_of(n)) for n in LENGTHS[:-1]]
    agrees(on, function, calls, expected=expected)


@pytest.mark.any_width
def test_rows_with_a_seed_for_each_segment_or_none(on):
    def function(fs, x, seeds, lengths, flags):
        return (
            fs.fold_segments(compose, seeds, x, lengths=lengths),
            fs.fold_segments(compose, None, x, flags=flags),
            fs.scan_segments(compose, seeds, x, lengths=lengths, reverse=True),
            fs.scan_segments(compose, seeds, x, lengths=lengths, mode="full"),
            fs.scan_segments(compose, None, x, flags=flags),
        )

    def expected(x, seeds, lengths, _):
        return (
            totals(seeds, x, lengths),
            totals(None, x, lengths[lengths > 0]),
            by_segment(seeds, x, lengths, reverse=True),
            by_segment(seeds, x, lengths, mode="full"),
            by_segment(None, x, lengths),
        )

    calls = [
        (lines((rows, n.sum())), lines((rows, len(n)), 4), n.astype(np.uint64), flags_of(n))
        for rows, n in zip((2, 1, 3, 0, 3, 5, 2), LENGTHS, strict=False)
    ]
    x, seeds, *rest = calls[4]
    calls.append((each(lambda a: layouts(a)[1], x), each(lambda a: a[:1], seeds), *rest))
    agrees(on, function, calls, expected=expected)


@pytest.mark.any_width
def test_each_row_may_have_its_own_flags(on):
    x, flags = np.arange(1, 9).reshape(2, 4), np.array([[0, 0, 1, 0], [1, 1, 0, 0]])
    got = fs.run([fs.scan_segments(fs.add, 0, x, flags=flags, reverse=r) for r in (0, 1)], on=on)
    assert np.array_equal(got, [[[1, 3, 3, 7], [5, 6, 13, 21]], [[3, 2, 7, 4], [5, 21, 15, 8]]])


@pytest.mark.any_width
def test_the_function_never_joins_items_of_two_segments(on):
    def function(x, only_zero, lengths):
        def join(a, b):
            return a + only_zero[b - a]

        fold = fs.fold_segments(join, None, x, lengths=lengths)
        return fold, fs.scan_segments(join, None, x, lengths=lengths)

    lengths, keys = np.array([3, 1, 40, 20_000, 2]), np.arange(5) * 10
    x = np.repeat(keys, lengths)
    assert_same(fs.jit(function, on=on)(x, np.zeros(1, int), lengths), (keys, x))


def sparse_product(offsets, columns, values, x):
    return fs.fold_segments(fs.add, 0, values * x[columns], offsets=offsets)


@pytest.mark.any_width
def test_a_sparse_product_stores_no_products(on):
    dense = sample((300, 200), np.float32) * (sample((300, 200), seed=1) > 6)
    x, (rows, columns) = sample(200, np.float32), np.nonzero(dense)
    args = offsets_of(np.bincount(rows, minlength=300)), columns, dense[rows, columns], x
    assert_same(fs.jit(sparse_product, on=on)(*args), dense @ x)
    assert len(fs.explain(fs.jit(sparse_product, on="cpu"), *args).stored) == 1


@pytest.mark.any_width
def test_a_long_segment_is_summed_accurately(on):
    x = np.full(1_000_001, 1 / 255, np.float32)
    got = fs.run(fs.fold_segments(fs.add, 0, x, offsets=[0, 1, len(x)]), on=on)
    np.testing.assert_allclose(got, [1 / 255, 1e6 / 255], rtol=1e-6)


@pytest.mark.any_width
def test_expand_takes_and_gives_records_and_rows(on):
    def function(fs, x, table):
        def item(line, k):
            return Line(line.shift, line.scale * k), table[k % 2]

        return fs.expand(lambda line: line.scale, item, x)

    def expected(x, table):
        counts, shifts = x.scale.ravel(), x.shift.ravel()
        k = np.arange(counts.sum()) - np.repeat(offsets_of(counts)[:-1], counts)
        scaled = (np.repeat(counts, counts) * k).astype(np.int32)
        return Line(np.repeat(shifts, counts), scaled), table[k % 2]

    counts = [n[None] for n in LENGTHS] + [sample((300, 200), np.uint8).astype(np.int32).T]
    calls = [(Line(n, sample(n.shape, np.int8)), sample((2, 3))) for n in counts]
    agrees(on, function, calls, expected=expected)


@pytest.mark.any_width
def test_outside_jit_the_sizes_may_keep_changing(on):
    for lengths in ([2, 0, 1], [30, 4]):
        x = np.arange(sum(lengths))
        ranks = fs.expand(lambda n: n, lambda _, k: k, np.array(lengths, int))
        counted = fs.scan_segments(fs.add, 0, x * 0 + 1, lengths=lengths, mode="exclusive")
        sizes = fs.fold_segments(fs.maximum, 0, ranks + 1, lengths=lengths)
        expected = np.array([k for n in lengths for k in range(n)], int)
        got = fs.run((ranks, counted, sizes), on=on)
        assert_same(got, (expected, expected, np.array(lengths, int)))


BIG = 2**63 - 1
BAD = {
    "offsets": [
        ([], "one item more than there are segments"),
        ([1, 4], "from 0 to 4, the number of items, but it runs from 1 to 4"),
        ([0, 2, 5], "runs from 0 to 5"),
        ([0], "runs from 0 to 0"),
        ([0, 3, 2, 4], "from 0 to 4, but segment 1 runs from 3 to 2"),
        ([0, BIG, -BIG - 1, 4], "segment"),
        ([0, *[2] * 100_000, 1 << 40, 4], "1099511627776"),
        ([0, -1, 4], "-1"),
    ],
    "lengths": [
        ([], "add up to 4, the number of items, but the sum is 0"),
        ([2, 3], "the sum is 5"),
        ([2, -1, 3], "item 1 is -1"),
        ([BIG, BIG, 2, 4], "between 0 and 4"),
    ],
    "flags": [([1, 0, 1], "each of the 4 on the last axis, but it has 3")],
}


@pytest.mark.parametrize("form", BAD)
@pytest.mark.parametrize("operation", [fs.fold_segments, fs.scan_segments])
@pytest.mark.any_width
def test_bad_segments(on, operation, form):
    compiled = fs.jit(lambda x, given: operation(fs.add, 0, x, **{form: given}), on=on)
    for given, cause in BAD[form]:
        with pytest.raises(ValueError, match=rf"`{form}` .*{cause}.*\n  at .*test_segments\.py"):
            compiled(np.ones(4), np.array(given, int))
    for given, cause in BAD[form][:2]:
        with pytest.raises(ValueError, match=rf"{cause}.*\n  at .*test_segments\.py"):
            fs.run(operation(fs.add, 0, np.ones(4), **{form: given}), on=on)


@pytest.mark.any_width
def test_bad_counts_and_empty_segments(on):
    expanded = fs.jit(lambda x: fs.expand(lambda n: n, fs.add, x), on=on)
    with pytest.raises(ValueError, match=r"count .* negative, but it is -2\n  at .*test_segments"):
        expanded(np.array([1, -2, 3]))
    with pytest.raises(MemoryError, match=r"counts add up .*\n  at .*test_segments"):
        expanded(np.array([BIG, BIG, 3]))
    with pytest.raises(ValueError, match=r"segment 1, which is empty.*\n  at .*test_segments"):
        fs.run(fs.fold_segments(fs.add, None, np.ones(4), offsets=[0, 2, 2, 4]), on=on)


@pytest.mark.parametrize(
    ("build", "error", "cause"),
    [
        (lambda x: fs.fold_segments(fs.add, 0, x), TypeError, "exactly one of"),
        (lambda x: fs.scan_segments(fs.add, 0, x, [0, 4], flags=x > 0), TypeError, "exactly one"),
        (lambda x: fs.fold_segments(fs.add, 0, x, [0.0, 4]), TypeError, "integers, not an array"),
        (lambda x: fs.fold_segments(fs.add, 0, x, lengths=4), TypeError, "not a scalar"),
        (lambda x: fs.fold_segments(fs.add, 0, x, [[0, 4]]), ValueError, "one axis, not 2"),
        (lambda x: fs.fold_segments(fs.add, 0, 1.0, [0, 1]), ValueError, "no axes"),
        (lambda x: fs.fold_segments(fs.add, x, x, [0, 1, 4]), ValueError, r"\(4,\) to shape \(2,"),
        (lambda x: fs.scan_segments(fs.add, 0, x, flags=x), TypeError, "booleans"),
        (lambda x: fs.scan_segments(fs.add, None, x, [0, 4], mode="full"), ValueError, "`init`"),
        (lambda x: fs.expand(lambda v: v, fs.add, x), TypeError, "count .* must be an integer"),
    ],
)
def test_mistakes(build, error, cause):
    with pytest.raises(error, match=rf"{cause}.*\n  at .*test_segments\.py"):
        build(np.ones(4))
