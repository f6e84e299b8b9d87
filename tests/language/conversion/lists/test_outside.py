"""Lists that outlive a call are read as arrays, and written back with Python's own types."""

import collections
import copy
import heapq
import types

import numpy as np
import pytest

import fissile as fs
from fissile.ir.array import Foreign
from fissile.ir.array.walk import postorder
from support.scenarios import plays_as_python
from support.sequences import plain


def runs_like_python(function, args, calls=5, between=lambda *args: None, on="reference"):
    """Gives the number of traces that the last two calls have needed."""
    theirs, ours, jitted = copy.deepcopy(args), copy.deepcopy(args), fs.jit(function, on=on)
    for call in range(calls):
        before = fs.stats() if call <= calls - 2 else before  # noqa: F821
        assert plain(jitted(*ours)) == plain(function(*theirs))
        assert repr(ours) == repr(theirs)
        between(*ours), between(*theirs)
    return (fs.stats() - before).traces


def sorts(items):
    for i in range(1, len(items)):
        while i and items[i - 1] > items[i]:
            items[i - 1], items[i] = items[i], items[i - 1]
            i -= 1
    return items[0]


@pytest.mark.any_width
def test_a_long_argument_is_one_array(on):
    items = [*range(1, 70), 0]
    assert runs_like_python(sorts, (items,), 3, lambda x: x.append(len(x) - 3), on) == 0


def test_the_length_of_an_argument_is_no_limit():
    assert fs.jit(lambda items: np.array(items).sum(), on="reference")([0.5] * 50_000) == 25_000


@pytest.mark.parametrize(
    "items",
    [
        [1, 2.5, True, np.float32(3)] * 20,
        [(k % 5, (k / 2, k)) for k in range(70)],
        collections.deque(range(70), 71),
    ],
)
def test_each_item_keeps_its_type(items):
    def rotate(items):
        items.append(items[0])
        del items[0]

    assert runs_like_python(rotate, (items,)) == 0


def test_an_integer_that_does_not_fit_is_not_wrapped():
    first = fs.jit(lambda items: items[0], on="reference")
    assert first([1] * 70) == 1
    assert first([2**70] + [1] * 69) == 2**70


def test_a_list_that_is_read_and_grows_does_not_trace_again():
    def step(state, x):
        state.values.append(x + state.values[-1])
        heapq.heappush(state.heap, -x * len(state.values) % 7)
        if len(state.heap) > 2:
            heapq.heappop(state.heap)
        return sum(state.values)

    state = types.SimpleNamespace(values=[0], heap=[])
    assert runs_like_python(step, (state, 1.5)) == 0


def test_a_list_that_is_only_appended_to_is_neither_read_nor_on_the_host():
    def record(history, x):
        for item in x:
            if item > 0:
                history.append((item, 1))

    args = ["not a number"], np.arange(3)
    assert runs_like_python(record, args) == 0
    program = fs.explain(fs.jit(record, on="reference"), *args)._strategy.program
    assert not any(isinstance(node, Foreign) for node in postorder(program.roots))


@pytest.mark.parametrize("count", [3, 80])
def test_the_rows_of_a_table_stay_the_same_objects(count):
    def shuffle(table, n):
        table[n].append(n)
        table[0], table[n] = table[n], table[0]
        table.append(table[n])
        return table[n]

    rows = [[k] for k in range(count)]
    table = [*rows, rows[1]]
    assert fs.jit(shuffle, on="reference")(table, 1) is rows[0]
    assert rows[1] == [1, 1]
    assert list(map(id, table)) == list(map(id, [rows[1], rows[0], *rows[2:], rows[1], rows[0]]))


def test_a_row_that_has_another_name_is_one_list():
    def bump(table, row, n):
        table[n][0] += 1
        return row[0]

    table, jitted = [[k] * 20 for k in range(8)], fs.jit(bump, on="reference")
    assert jitted(table, [7], 3) == 7
    assert jitted(table, table[3], 3) == 5


@pytest.mark.parametrize("length", [2, 70])
def test_a_list_that_a_branch_chooses_is_the_callers_own(length):
    def choose(state, first, second, n):
        state.chosen = first if n else second
        return first if n else [n]

    state, first, second = types.SimpleNamespace(chosen=None), [1] * length, [2] * length
    jitted = fs.jit(choose, on="reference")
    assert jitted(state, first, second, 1) is first is state.chosen
    assert plain(jitted(state, first, second, 0)) == [0]
    assert state.chosen is second


def test_a_new_list_that_is_stored_and_returned_is_one_list():
    def keep(state, x):
        state.kept = [item for item in x.tolist() if item]
        return state.kept

    state = types.SimpleNamespace()
    assert fs.jit(keep, on="reference")(state, np.arange(3)) is state.kept
    assert repr(state.kept) == "[1, 2]"


def test_a_host_call_sees_the_list_as_it_is_then(capsys):
    def show(items, x):
        for item in x.tolist():
            items.append(item + items[-1])
            print(items)

    fs.jit(show, on="reference")(items := [1], np.arange(1, 3))
    assert (capsys.readouterr().out, items) == ("[1, 2]\n[1, 2, 4]\n", [1, 2, 4])


def test_it_is_written_back_before_an_error_escapes():
    def drain(items, n):
        for _ in range(n):
            items.pop()

    with pytest.raises(IndexError):
        fs.jit(drain, on="reference")(items := [1, 2], 3)
    assert items == []


def test_an_empty_history_may_gain_dicts_whose_last_is_changed():
    def note(history, x):
        if history:
            history[-1]["next"] = x
        history.append({"now": 2 * x})

    def scenario(jit):
        jitted, history = jit(note), []
        for x in 1.0, 2.0, 3.0:
            jitted(history, x)
            yield history

    plays_as_python(scenario)
