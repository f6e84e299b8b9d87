"""The steps of a `while` are queued in batches, and those past its end change nothing."""

import numpy as np
import pytest

import fissile as fs
from fissile.schedule.gpu.loops import Batches
from fissile.schedule.gpu.target import cuda_target
from support.agreement import assert_same
from support.plans import schedules_for
from support.programs.gpu_programs import countdown, numbers

#: Steps at which a loop ends in each place of a batch.
STEPS = (0, 1, 2, 5, 9, 12, 13, 14, 15, 16, 23)


def rotating(a, n):
    b, c, count = a + 1, a * 2, 0
    while count + min(a[0], 0) < n:
        a, b, c, count = b, c, (fs.roll(a, 1) + c) % 11, count + 1
    return a, b, c, count


def in_place(a, n):
    i = 0
    while a[:-1].sum() < 1000 * n + 900:
        a[i] += 1000  # out of range a step after the last
        a[-1] = a.max()
        i += 1
    return i


def with_copies(a, n):
    earlier, total = a, 0
    while total < n:
        earlier, a = a, a.at[a % 5].add(1) % 13
        total += min(1, 1 + a.sum())
    return a, earlier


def with_fills(a, n):
    a = fs.tile(a, 100)
    while a[-1] < 100 * n:
        a = (fs.cumsum(a) % 7).at[-1].set(a[-1] + 100)
    return a


def breaking(a, n):
    for step in range(50):
        a = fs.roll(a, 1) + step
        assert a.min() < 8 + n * (n + 1) // 2, "a step too far"
        if a.min() >= n * (n + 1) // 2:
            break
    return a


def breaking_midway(a, n):
    b = a + 1
    for step in range(50):
        a = a + b % 3
        if step + min(a.min(), 0) >= n:
            break
        b = b[::-1] + a.sum() % 5
    return a, b


def branching(a, n):
    b, count, far = a * 2, 0, n + 99
    while count < n and a.sum() >= 0:
        if a.sum() % 3 == 0:
            a, b = b, (fs.roll(a, 1) + 1) % 7
        elif b.max() > 9**9:
            a = a + a[far]  # out of range, if it were reached
        else:
            a = b = (a + b + count) % 5
        count += 1
    return a, b, count


def nested(a, n):
    for _ in range(3):
        a = countdown(a % 8, n)[0] + a.sum()
    return a


def is_batched(function):
    found = schedules_for(cuda_target(90, 132), function, numbers(24, dtype=int), 5)
    return any(isinstance(each, Batches) for each in found)


@pytest.mark.parametrize(
    "function",
    [
        countdown,
        rotating,
        in_place,
        with_copies,
        with_fills,
        breaking,
        breaking_midway,
        branching,
        nested,
    ],
)
def test_a_loop_ends_with_the_state_of_its_last_step(gpu, function):
    compiled, oracle = fs.jit(function, on=gpu), fs.jit(function, on="reference")
    assert is_batched(function)
    for n in STEPS:
        ours, theirs = (numbers(max(n, 6) + 1, dtype=int) for _ in range(2))
        if function is in_place:
            ours[-1] = theirs[-1] = 0
            ours[:-1] = theirs[:-1] = -(-900 // (len(ours) - 1))
        assert_same((compiled(ours, n), ours), (oracle(theirs, n), theirs))


def test_a_hundred_steps_take_few_waits(gpu, cost):
    (_, steps), _, waits = cost(fs.jit(countdown, on=gpu), numbers(50, dtype=int), 100)
    assert steps == 100 and waits <= 20


def test_a_condition_of_the_hosts_takes_no_wait(gpu, cost):
    def function(x, n):
        total = x[0]
        while n > 1:
            x, total, n = fs.roll(x, 1) + total % 3, x.sum(), n // 2
        return x, total

    x = numbers(50, dtype=int)
    found, _, waits = cost(fs.jit(function, on=gpu), x, 2**30)
    assert_same(found, function(x, 2**30))
    assert waits == 1


@pytest.mark.parametrize("size", [3, 14, 15])
def test_a_failure_in_a_batch_is_that_of_its_step(gpu, size):
    with pytest.raises(IndexError, match=f"index {size} .*size {size}"):
        fs.jit(in_place, on=gpu)(np.zeros(size, int), 10**15)


def test_a_failure_in_a_branch_that_is_taken_is_raised(gpu):
    a = numbers(9, dtype=int) + 9**9
    a[0] += 1 - a.sum() % 3
    with pytest.raises(IndexError, match="index 104"):
        fs.jit(branching, on=gpu)(a, 5)


def growing(a, n):
    while a.sum() < 40 * n:
        a = fs.concatenate([a, a[:1] + 7])
    return a


def sized(a, n):
    count = 0
    while a.sum() < 40 * n:
        a, count = a + fs.compute(fs.arange(count + 2))[::-1].sum(), count + 1
    return a


@pytest.mark.parametrize("function", [growing, sized])
def test_steps_that_differ_on_the_host_are_not_guessed(gpu, function):
    a = numbers(9, dtype=int)
    assert not is_batched(function)
    assert_same(fs.jit(function, on=gpu)(a, 5), fs.jit(function, on="reference")(a, 5))


def test_guessed_steps_need_no_more_memory_and_are_not_in_a_profile(gpu):
    x = numbers(3000, dtype=int)
    with fs.Context(gpu, memory_limit=3 * x.nbytes + 256) as context:
        compiled = fs.jit(countdown, on=context)
        assert_same(compiled(x, 14), countdown(x, 14))
        with fs.profile() as profile:
            compiled(x, 14)
    assert sum("condition" in event.activity.method for event in profile.events) == 15
