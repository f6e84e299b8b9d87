"""What exceeds a memory limit passes through in pieces."""

import tracemalloc

import numpy as np
import pytest

import fissile as fs
from support.agreement import assert_same, sample
from support.devices.spare_device import Spare
from support.programs.split_programs import add

LIMIT = 1 << 15
PLATE = sample((512, 32))
assert PLATE.nbytes == 4 * LIMIT


def blur(u):
    return fs.stencil(lambda n: (n[-1, 0] + n[1, 0] + n[0, 1]) % 64, u)


def heat(u):
    return fs.for_loop(0, 9, lambda _, u: blur(u), u)


def softmax(rows, store=lambda x: x):
    weights = fs.exp(rows - store(fs.max(rows, axis=1, keepdims=True)))
    return weights / store(fs.sum(weights, axis=1, keepdims=True))


PROGRAMS = {
    "sum": lambda u: fs.sum(u * u),
    "columns": lambda u: u.max(axis=0),
    "stencil": blur,
    "steps": heat,
    "two passes": lambda u: fs.sum(fs.compute(u - u.min()) ** 2),
    "scan": lambda u: fs.scan(add, 1, u.reshape(-1)),
    "filter": lambda u: u[u > -8],
    "histogram": lambda u: fs.zeros(19).at[u.astype(int)].add(1.0),
    "sort": lambda u: fs.sort(u[:160].reshape(-1)),
    "long rows": lambda u: u.reshape(2, -1) - u.reshape(2, -1).max(axis=1, keepdims=True),
    "product": lambda u: u[:40] @ u.T,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_four_times_the_limit_finishes_within_it(name):
    with fs.Context(Spare(), memory_limit=LIMIT) as context:
        got = fs.jit(PROGRAMS[name], on=context)(PLATE)
    assert_same(got, fs.jit(PROGRAMS[name], on="reference")(PLATE))
    assert 0 < context.driver.peak <= LIMIT


def test_each_item_passes_through_once():
    context, before = fs.Context(Spare(memory=LIMIT)), fs.stats()
    assert fs.run(fs.sum(PLATE), on=context) == PLATE.sum()
    assert PLATE.nbytes <= (fs.stats() - before).bytes_uploaded < 1.01 * PLATE.nbytes


def test_two_limited_devices_share_the_stream():
    contexts = [fs.Context(Spare(k), memory_limit=LIMIT) for k in range(2)]
    assert_same(fs.jit(heat, on=contexts)(PLATE), fs.jit(heat, on="reference")(PLATE))
    assert all(0 < context.driver.peak <= LIMIT for context in contexts)


def test_explain_shows_the_stream():
    with fs.Context(Spare(), memory_limit=LIMIT) as context:
        assert "pieces that stream along axis 0" in str(fs.explain(fs.jit(blur, on=context), PLATE))


@pytest.mark.parametrize("name", ["two passes", "stencil", "steps", "scan"])
def test_files_pass_through_the_cpu_within_its_limit(name, tmp_path):
    limit, shape = 1 << 20, (2048, 256)
    source = np.memmap(tmp_path / "source", np.float64, "w+", shape=shape)
    source[...] = sample(shape)
    expected = fs.jit(PROGRAMS[name], on="cpu")(source)
    target = np.memmap(tmp_path / "target", np.float64, "w+", shape=np.shape(expected) or 1)

    def into(source, target):
        target[...] = PROGRAMS[name](source)

    with fs.Context("cpu", memory_limit=limit) as context:
        returning, writing = fs.jit(PROGRAMS[name], on=context), fs.jit(into, on=context)
        assert_same(returning(source), expected)
        writing(source, target)
        target[...] = 0
        tracemalloc.start()  # the limit itself guards what kernels allocate
        try:
            writing(source, target)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert peak < limit and (target == expected).all()


def test_a_result_that_no_disk_could_hold_fails_at_once():
    with fs.Context("cpu", memory_limit=LIMIT) as context:
        with pytest.raises(MemoryError, match=r"(?s)allocate.*test_streaming_pieces\.py"):
            fs.run(fs.generate((1 << 23, 1 << 23), lambda i, j: i + j), on=context)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: fs.searchsorted(x, x[:9]),
        lambda x: fs.fold_segments(add, 0, x, offsets=np.array([0, 3, PLATE.size])),
        lambda x: softmax(x.reshape(2, -1)),
    ],
    ids=["search", "segment", "row"],
)
def test_what_cannot_be_cut_small_enough_says_so(function):
    with fs.Context(Spare(), memory_limit=LIMIT) as context:
        with pytest.raises(MemoryError, match=r"(?s)spare:0.*limit.*32768 bytes.*did not help"):
            fs.jit(function, on=context)(np.sort(PLATE.ravel()))
        assert fs.run(fs.sum(PLATE), on=context) == PLATE.sum()


def test_long_rows_stream_once_their_reductions_are_stored():
    rows, context = PLATE.reshape(2, -1), fs.Context(Spare(), memory_limit=LIMIT)
    got = fs.run(softmax(rows, fs.compute), on=context)
    np.testing.assert_allclose(got, fs.run(softmax(rows), on="reference"))
