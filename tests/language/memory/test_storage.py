import numpy as np
import pytest

import fissile as fs
from fissile.ir.array import build
from fissile.language.memory.storage import Cell, Journal
from fissile.language.mutation.reshaping import reshaped
from fissile.language.mutation.views import view_of

ONE, TWO, THREE = map(build.const, (1, 2, 3))


def test_journals_nest_and_see_only_older_cells():
    old = Cell(ONE)
    with Journal() as outer:
        young = Cell(ONE)
        with Journal() as inner:
            old.set(TWO)
            young.set(THREE)
        assert (outer.snapshot(), inner.snapshot()) == ({old: TWO}, {old: TWO, young: THREE})
        inner.restore()
    assert (outer.written, old.node, young.node) == ([], ONE, ONE)


def test_an_exception_undoes_the_writes():
    cell = Cell(ONE)
    with pytest.raises(KeyError), Journal():
        cell.set(TWO)
        raise KeyError
    assert cell.node is ONE


def test_a_reshape_is_a_view_only_of_contiguous_items():
    a = fs.use(np.zeros((3, 3)))
    flat, copied = (reshaped(x, (build.const(9),)) for x in (a, a.T))
    flat[::4] = 1
    flat += 1
    reshaped(a[1:], (THREE, TWO))[0, 0] = 5
    copied[1] = 9
    assert fs.run(a, on="reference").tolist() == [[2, 1, 1], [5, 2, 1], [1, 1, 2]]
    assert fs.run(flat[3], on="reference") == 5


def test_a_read_only_view():
    a = fs.use(np.zeros(1))
    stretched = view_of(a, (THREE,), lambda at: [build.ZERO], writable=False)
    a += 1
    assert fs.run(stretched, on="reference").tolist() == [1, 1, 1]
    with pytest.raises(ValueError, match="read-only"):
        stretched[1:][0] = 2


def test_an_input_that_is_first_read_inside_a_loop_is_its_state():
    class Counter:
        def __init__(self):
            self.counts = np.zeros(2)

        def add(self, steps):
            for _ in range(steps):
                self.counts[0] += 1
            return self.counts.sum()

    counter = Counter()
    assert fs.jit(Counter.add, on="reference")(counter, 3) == counter.counts[0] == 3
