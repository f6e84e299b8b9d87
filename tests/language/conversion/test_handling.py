"""`try` and `with` see the errors of the running program."""

import contextlib
import math
import types

import numpy as np
import pytest

import fissile as fs
from support.scenarios import error_of, plays_as_python

X = np.array([4.0, -1.0, 9.0])


class DivergedError(Exception):
    pass


def an_index_past_the_end(jit):
    @jit
    def changes(x):
        out = np.zeros(len(x))
        for k in range(len(x)):
            try:
                out[k] = x[k + 1] - x[k]
            except IndexError:
                out[k] = -1
        return out

    yield changes(X), changes(X[:1]), changes(X[:0])


def a_handler_round_a_loop(jit):
    @jit
    def count(counts, bins):
        try:
            for k in range(len(bins)):
                counts[bins[k]] += 1
        except IndexError:
            return -1
        return 0

    for bins in np.arange(50), np.arange(50) + 3:
        yield count(counts := np.zeros(50), bins), counts


def a_string_that_cannot_be_made(jit):
    @jit
    def f(value):
        try:
            return "%d" % value  # noqa: UP031
        except ValueError:
            return "none"

    yield f(1.0), f(math.nan)


def a_raise_in_a_helper(jit):
    def checked(value):
        if value < 0:
            raise DivergedError(value)
        return value

    @jit
    def total(x):
        found = 0.0
        for item in x:
            try:
                found += checked(item)
            except DivergedError as error:
                found += 100 * error.args[0]
                continue
            else:
                found += 1
            finally:
                found *= 2
        return found

    yield total(abs(X)), total(X), total(-X)


def errors_of_numbers(jit):
    @jit
    def f(a, b):
        try:
            return math.sqrt(a) / b
        except ZeroDivisionError:
            return -1.0
        except ValueError:
            return -2.0

    yield f(4.0, 2.0), f(4.0, 0.0), f(-4.0, 0.0), f(9.0, 1.0)


def a_singular_matrix(jit):
    @jit
    def f(a):
        try:
            return np.linalg.inv(a)
        except np.linalg.LinAlgError:
            return a + 1

    yield f(np.eye(2) * 2), f(np.ones((2, 2))), f(np.eye(2))


def cleaning_up_before_an_error_leaves(jit):
    @jit
    def f(x, state):
        state.tries += 1
        try:
            if x[1] < 0:
                raise ValueError("negative")
            state.done += 1
        finally:
            x[0] = 0

    state = types.SimpleNamespace(tries=0, done=0)
    for x in abs(X), X.copy(), abs(X):
        yield error_of(f, x, state), x, state


def state_before_a_bad_index(jit):
    @jit
    def f(state, x, k):
        state["before"] += 1
        state["item"] = x[k]
        state["after"] += 1

    state = {"before": 0, "item": X[0], "after": 0}
    for k in 1, 7, 2:
        yield error_of(f, state, X, k), state


def generators_that_python_runs(jit):
    class Counter:
        count = 0

        def __enter__(self):
            self.count += 1

        def __exit__(self, *error):
            self.count += 10

    def inner(x):
        yield x
        return x * 2

    def outer(counter, x):
        with counter:
            doubled = yield from inner(x)
        yield doubled

    f, counter = jit(lambda counter, x: sum(outer(counter, x))), Counter()
    yield f(counter, 1.0), f(counter, 2.0), counter


def a_chained_error(jit):
    @jit
    def f(n):
        try:
            if n < 0:
                raise KeyError(n)
        except KeyError as error:
            raise DivergedError(f"at {n}") from error
        return n

    yield f(1)
    try:
        f(-3)
    except DivergedError as error:
        yield error


def context_managers(jit):
    class Depth:
        level = most = 0

        def __enter__(self):
            self.level += 1
            self.most = max(self.most, self.level)

        def __exit__(self, kind, error, traceback):
            self.level -= 1

    @jit
    def f(depth, x, k):
        found = -1.0
        with contextlib.suppress(IndexError), depth, depth:
            found = x[k]
        return found

    depth = Depth()
    yield f(depth, X, 0), f(depth, X, 5), depth


@pytest.mark.parametrize(
    "scenario",
    [
        errors_of_numbers,
        a_handler_round_a_loop,
        a_string_that_cannot_be_made,
        cleaning_up_before_an_error_leaves,
        state_before_a_bad_index,
        a_chained_error,
        generators_that_python_runs,
        context_managers,
    ],
)
@pytest.mark.parametrize("device", ["reference", "cpu"])
def test_handlers_see_pythons_state(scenario, device):
    plays_as_python(scenario, device)


@pytest.mark.parametrize(
    "scenario", [an_index_past_the_end, a_raise_in_a_helper, a_singular_matrix]
)
def test_handlers_run_on_every_back_end(scenario, on):
    plays_as_python(scenario, on)


def test_an_error_never_passes_a_handler_that_python_runs():
    def inverse(x):
        try:
            yield 1 / x
        except ZeroDivisionError:
            yield -1.0

    f = fs.jit(lambda x: sum(inverse(x)))
    assert f(2.0) == 0.5
    with pytest.raises(fs.Unsupported, match="cannot see an error"):
        f(0.0)


def test_a_manager_that_is_a_generator_sees_errors_of_the_run():
    def scenario(jit):
        state = types.SimpleNamespace(depth=0)

        @contextlib.contextmanager
        def nested(by):
            state.depth += by
            try:
                yield state.depth
            except IndexError:
                state.depth += 100
            finally:
                state.depth *= 2

        @jit
        def f(x, positions):
            total = 0.0
            for at in positions:
                with nested(1) as weight:
                    if at == 0:
                        continue
                    total += x[at] * weight
                    if at == -1:
                        return -total
                    if at == -2:
                        raise DivergedError
                total += 1
            return total

        for positions in [0, 1, 7, 2], [1, -1, 2], [-2]:
            yield error_of(f, X, np.array(positions)), state

    plays_as_python(scenario)


def a_recurrence(x, at, d):
    total = 0.0
    try:
        for k in range(len(at)):
            total = total * (1 / int(d[k])) + x[at[k]]
    except IndexError:
        return -1.0
    return total


def independent_steps(x, at, d):
    out = np.zeros(len(at))
    try:
        for k in range(len(at)):
            out[k] = x[at[k]] / 2 + 1 / int(d[k])
    except ZeroDivisionError:
        return -out
    return out


def a_break(x, at, d):
    total = 0.0
    for k in range(len(at)):
        item = x[at[k]]
        try:
            total += item * math.log(d[k])
        except ValueError:
            break
    return total


@pytest.mark.parametrize("function", [a_recurrence, independent_steps, a_break])
@pytest.mark.parametrize(("at", "d"), [([9, 1, 2], [1, 0, 1]), ([0, 1, 9], [1, 0, 1])])
def test_a_later_steps_error_does_not_overtake_one_that_is_handled(function, at, d):
    args = X, np.array(at), np.array(d)
    plays_as_python(lambda jit: [error_of(jit(function), *args)], on="cpu")


def a_sure_error(x):
    try:
        raise ValueError(x[0])
    except ValueError as error:  # noqa: F841
        pass
    return error  # noqa: F821


def an_error_in_some_step(x):
    error = 1.0
    for item in x:
        try:
            math.sqrt(item)
        except ValueError as error:  # noqa: F841
            break
    return error


def a_handler_that_raises(x):
    error = 1.0
    with contextlib.suppress(KeyError):
        try:
            math.sqrt(x[1])
        except ValueError as error:  # noqa: F841
            raise KeyError from None
    return error


@pytest.mark.parametrize("function", [a_sure_error, an_error_in_some_step, a_handler_that_raises])
def test_a_handler_unbinds_the_name_of_its_error(function):
    plays_as_python(lambda jit: [error_of(jit(function), x) for x in (np.ones(2), -np.ones(2))])
