"""A program for each method of the GPU lowering, with sizes that reach it.

Sizes are in blocks, so that a simulator with small blocks takes the same paths. The numbers are
whole and small, so every grouping of a sum gives the same bits as the CPU.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import fissile as fs
from support.agreement import assert_same


class Case(NamedTuple):
    function: Callable
    #: Takes the threads in a block.
    arguments: Callable
    #: Words from the description of a kernel that must run.
    method: str


def numbers(*shape, dtype=np.float32, below=8):
    return np.random.default_rng(0).integers(0, below, shape).astype(dtype)


def compose(f, g):
    """Of linear functions, which do not commute."""
    return f[0] * g[0], f[1] * g[0] + g[1]


def lines(*shape):
    return 2 * numbers(*shape, dtype=np.int32) + 1, numbers(*shape, dtype=np.int64).astype(np.int32)


def centred(x):
    shifted = x - x.max(axis=1, keepdims=True)
    return shifted * shifted.sum(axis=1, keepdims=True)


def best(a, b):
    wins = (a[0] > b[0]) | ((a[0] == b[0]) & (a[1] < b[1]))
    return fs.where(wins, a[0], b[0]), fs.where(wins, a[1], b[1])


def recurrence(a):
    a = a + 1
    for i in range(1, len(a)):
        a[i] = a[i] + a[i - 1]
    return a


def relax(x, steps):
    total = x[0]
    for _ in range(steps):
        x = (fs.roll(x, 1) + x + total) % 7
        total = (total + fs.sum(x)) % 5
    return x, total


def countdown(x, steps):
    """Only a kernel knows when it ends."""
    x, count = x - x.max() + steps, 0
    while x.max() > 0:
        x, count = fs.roll(x, 1) - 1, count + 1
    return x, count


def permuted(f, size):
    def function(places, *fields):
        defaults = tuple(fs.zeros(size, field.dtype) for field in fields)
        if len(fields) == 1:
            return fs.permute(f, defaults[0], lambda i: places[i], fields[0])
        return fs.permute(f, defaults, lambda i: places[i], fields)

    return function


def scattered(b, size, *dtypes):
    count = 20 * b + 3
    return numbers(count, dtype=int, below=size), *[
        numbers(count, dtype=t, below=7) for t in dtypes
    ]


def skewed(*lengths):
    """Linear functions, and the offsets of segments of these lengths among many short ones."""
    lengths = np.insert(numbers(150, dtype=int, below=5), 40 * np.arange(len(lengths)), lengths)
    return lines(lengths.sum()), np.concatenate([[0], np.cumsum(lengths)])


def cross(n):
    return n[0, 0] + 2 * n[-1, 0] + 3 * n[1, 0] + 4 * n[0, -1] + 5 * n[0, 2]


CASES = {
    "map": Case(lambda x: x[1:] * 2 + x[:-1], lambda b: [numbers(9 * b + 2)], "4 items"),
    "map of bytes": Case(
        lambda x, y: (x + y, x < y),
        lambda b: [numbers(3, 53, dtype="u1"), numbers(53, dtype="u1")],
        "16 items",
    ),
    "sum": Case(lambda x: x.sum(), lambda b: [numbers(70 * b + 5)], "joins the blocks"),
    "ordered fold": Case(
        lambda x: fs.fold(compose, (1, 2), x), lambda b: [lines(20 * b + 5)], "joins the blocks"
    ),
    "fold of folds": Case(lambda x: x[:, 1:].sum(), lambda b: [numbers(9, 70)], "for each row"),
    "short rows": Case(
        lambda x: x.sum(axis=1), lambda b: [numbers(b // 2 + 1, 37)], "for each row"
    ),
    "ordered rows": Case(
        lambda x: fs.fold(compose, None, x), lambda b: [lines(3, 5 * b + 1)], "for each row"
    ),
    "long rows": Case(
        lambda x: x.sum(axis=1), lambda b: [numbers(2, 70 * b + 1)], "piece of a row"
    ),
    "columns": Case(lambda x: x.max(axis=0), lambda b: [numbers(40, b + 3, below=99)], "row"),
    "long columns": Case(lambda x: x.sum(axis=0), lambda b: [numbers(531, 19)], "piece of a row"),
    "chain in a row": Case(centred, lambda b: [numbers(5, 17 * b + 1)], "for each row"),
    "chain in a held row": Case(centred, lambda b: [numbers(5, 3 * b + 1)], "in registers"),
    "totals of a held row": Case(
        lambda x, y: ((x - x.min(axis=2, keepdims=True)) * y).sum(axis=2),
        lambda b: [numbers(2, 3, 2 * b + 7), numbers(2 * b + 7)],
        "in registers",
    ),
    "chain in long rows": Case(centred, lambda b: [numbers(2, 66 * b + 1)], "piece of a row"),
    "scan": Case(lambda x: fs.cumsum(x), lambda b: [numbers(35 * b + 1)], "tiles"),
    "ordered scan from the end": Case(
        lambda x: fs.scan(compose, (3, 1), x, reverse=True),
        lambda b: [lines(2, 17 * b + 3)],
        "tiles",
    ),
    "scan of short rows": Case(
        lambda x: fs.cumsum(x, axis=1), lambda b: [numbers(21, 50)], "tiles"
    ),
    "scan of columns": Case(
        lambda x: fs.scan(compose, (3, 1), x, axis=0, reverse=True),
        lambda b: [lines(203, 17)],
        "scans the totals",
    ),
    "filter": Case(lambda x: x[x > 4], lambda b: [numbers(35 * b + 1)], "tiles"),
    "histogram": Case(
        lambda places: fs.zeros(11, np.int64).at[places].add(1),
        lambda b: scattered(b, 11),
        "shared memory",
    ),
    "sums by key": Case(
        permuted(lambda a, b: (a[0] + b[0], fs.maximum(a[1], b[1])), 11),
        lambda b: scattered(b, 11, "f4", "i1"),
        "shared memory",
    ),
    "atomics": Case(
        permuted(lambda a, b: (a[0] + b[0], a[1] ^ b[1], fs.maximum(a[2], b[2])), 5003),
        lambda b: scattered(b, 50, "f8", "u2", "i8"),
        "atomically",
    ),
    "compare and swap": Case(
        permuted(lambda a, b: a + b + a * b, 7), lambda b: scattered(b, 7, "i2"), "atomically"
    ),
    "records": Case(permuted(best, 7), lambda b: scattered(b, 7, "f4", "i8"), "list of records"),
    "last write": Case(
        lambda places, x: fs.zeros(40, x.dtype).at[places].set(x),
        lambda b: scattered(b, 40, "f4"),
        "claim",
    ),
    "arrays in threads": Case(
        lambda x: fs.generate(len(x), lambda i: fs.sum(fs.cumsum(x[i][x[i] > 2]))),
        lambda b: [numbers(5 * b + 1, 17)],
        "a thread for each",
    ),
    "sort of short rows": Case(fs.argsort, lambda b: [numbers(b // 4 + 1, 31)], "merges rows"),
    "radix sort": Case(fs.argsort, lambda b: [numbers(2, 17 * b, dtype="i2", below=999)], "radix"),
    "contraction": Case(
        lambda a, b: a @ b, lambda b: [numbers(27, 135), numbers(135, 28, below=7)], "from panels"
    ),
    "skewed segments": Case(
        lambda x, offsets: fs.fold_segments(compose, (3, 1), x, offsets=offsets),
        lambda b: skewed(3100, 700, 1025),
        "joins the pieces",
    ),
    "transpose": Case(
        lambda x: x.mT * 2 + x[0, 0, 0], lambda b: [numbers(2, 70, 19, below=99)], "transposed"
    ),
    "stencil": Case(lambda x: fs.stencil(cross, x), lambda b: [numbers(27, 37)], "neighbours"),
    "serial loop": Case(recurrence, lambda b: [numbers(100)], "one thread"),
    "loop of launches": Case(relax, lambda b: [numbers(b + 1), 12], "keeps a loop's scalars"),
    "loop in batches": Case(countdown, lambda b: [numbers(b + 1), 6], "tests a loop's condition"),
    "short segments": Case(
        lambda x, at, offsets: fs.fold_segments(fs.add, 0, x * x[at], offsets=offsets),
        lambda b: [numbers(820), numbers(820, dtype=int, below=820), np.cumsum(np.arange(41))],
        "short folds",
    ),
}


def run(compiled, *arguments):
    """The result, and the methods of the kernels that ran."""
    with fs.profile() as profile:
        found = compiled(*arguments)
    return found, " | ".join(event.activity.method for event in profile.events)


def check(case, on, threads):
    arguments = case.arguments(threads)
    found, methods = run(fs.jit(case.function, on=on), *arguments)
    assert_same(found, fs.jit(case.function, on="cpu")(*arguments))
    assert case.method in methods
