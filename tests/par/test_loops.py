import operator

import numpy as np
import pytest

from fissile import par


async def square(n):
    return await par.spawn(lambda: n * n)


@pytest.mark.parametrize("f", [square, lambda n: n * n, lambda n: square(n)])
@pytest.mark.parametrize("count", [0, 1, 2, 37])
@pytest.mark.parametrize("items", [range, np.arange, lambda count: iter(range(count))])
def test_map_keeps_the_order(f, count, items):
    assert par.run(par.map(f, items(count)), [par.Cores(3)]) == [n * n for n in range(count)]


async def join(a, b):
    return a + b


@pytest.mark.parametrize("combine", [operator.add, join])
@pytest.mark.parametrize("count", [0, 1, 2, 37])
def test_map_reduce_keeps_the_order_and_uses_the_seed_once(combine, count):
    result = par.run(par.map_reduce(str, combine, ">", range(count)), [par.Cores(3)])
    assert result == ">" + "".join(map(str, range(count)))


def test_the_grouping_does_not_depend_on_the_workers():
    pairs = lambda: par.map_reduce(int, lambda a, b: (a, b), None, range(5))
    for cores in (1, 4):
        assert par.run(pairs, [par.Cores(cores)]) == ((0, 1), (2, (3, 4)))


def test_items_may_wait_for_each_other():
    cells = [par.IVar() for _ in range(100)]

    async def item(n):
        cells[n].put(0 if n == 99 else 1 + await cells[n + 1])
        return await cells[n]

    assert par.run(par.map(item, range(100)), [par.Cores(1)]) == list(range(99, -1, -1))


@pytest.mark.parametrize("cores", [1, 3])
def test_many_errors_are_caught_as_one_and_later_items_never_begin(cores):
    began = []

    def item(n):
        began.append(n)
        raise KeyError(n)

    async def main():
        with pytest.raises(KeyError):
            await par.map(item, range(1000))

    par.run(main(), [par.Cores(cores)])
    assert len(began) <= cores


def test_an_error_is_not_hidden_by_an_item_that_waits_for_it():
    cell = par.IVar()

    async def item(n):
        return cell.put(1 // 0) if n else await cell

    with pytest.raises(ZeroDivisionError):
        par.run(par.map(item, range(2)))


def test_mistakes():
    with pytest.raises(TypeError, match="must be a function"):
        par.map([1], str)
    with pytest.raises(TypeError, match="iterable of items"):
        par.map(str, 3)
    with pytest.raises(ValueError, match="needs an `init`"):
        par.map_reduce(str, operator.add, None, [])
