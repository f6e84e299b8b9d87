"""A program for each way of splitting, with small arguments, and the words that explain it."""

import numpy as np

import fissile as fs
from support.agreement import sample

X, M = sample(61), sample((23, 19))
TALL, WIDE, BINS = sample((200, 2)), sample((2, 200)), sample(300, np.uint8).astype(int)
OFFSETS = np.array([0, 0, 40, 41, 41, 44, 50, 55, 61])
KEYS = np.concatenate([sample(90), [np.nan, -0.0, 0.0, np.inf, np.nan]])[::-1]


def compose(f, g):
    """Of affine maps, which do not commute."""
    return f[0] * g[0], f[1] * g[0] + g[1]


def maps(x):
    return x.astype(np.int32) * 2 + 1, x.astype(np.int32)


def relax(boundary):
    def function(u, steps):
        for _ in range(steps):
            u = fs.stencil(lambda n: n[-1, 0] + n[2, 0] - n[0, 1], u, boundary=boundary) % 64
        return u

    return function


def sliced(u, source, steps):
    for step in range(steps):
        new = u.copy()
        new[1:-1] = (u[2:] + u[:-2] + source[1:-1] * step) % 64
        u = new
    return u


def waves(u, steps):
    before, time = u * 0, 0.0
    for _ in range(steps):
        force = fs.generate(u.shape, lambda i, j: i * time)
        u, before, time = (fs.roll(u, 1, 0) + force - before) % 64, u, time + 1
    return u, time


def insulated(u, steps):
    for _ in range(steps):
        u = fs.stencil(lambda n: n[-1, 0] + n[1, 0], u) % 64
        u[0, :] = u[1, :]
        u[:, -1] = u[:, 2]
    return u


def settling(u):
    while fs.max(u) > 1:
        u = fs.stencil(lambda n: n[-1] + n[1], u) // 3
    return u


def shrinking(x):
    while len(x) > 3:
        x = x[1:][x[1:] >= x[:-1] - 4]
    return x


def add(a, b):
    return a + b


#: By name: the function, its arguments, and how `explain` says that it is split.
PROGRAMS = {
    "map": (lambda x, k: (x * k + 1, x > 0), (X, 3), "along axis 0"),
    "generate": (lambda n: fs.generate((n, 3), lambda i, j: i * 10 + j), (17,), "along axis 0"),
    "stretched": (lambda a, b: a + b, (M[:1], M[:, :1]), "along axis"),
    "reversed": (lambda x: x[::-1] - x + x[::-1][3], (X,), "along axis 0"),
    "strided": (lambda x, k: x[k::3] * 2, (X, 4), "along axis 0"),
    "transposed": (lambda m: fs.compute(m + 1).T * 2, (M,), "along axis"),
    "crossed": (lambda m: fs.cumsum(fs.cumsum(m, axis=0), axis=1), (M,), "along axis"),
    "joined": (lambda x: fs.concat([x, x[:7] * 2, x[::2]]), (X,), "along axis 0"),
    "rolled": (lambda x, k: fs.roll(x, k) - fs.roll(x, -2), (X, 45), "along axis 0"),
    "reshaped": (lambda m: fs.compute(m * 2).reshape(-1).reshape(-1, 4) + 1, (TALL,), "where it"),
    "gather": (lambda x, at: x[at] + 1, (X, BINS), "along axis 0"),
    "seeded fold": (lambda x: fs.fold(add, 10, x), (X,), "merging partial results"),
    "ordered fold": (lambda x: fs.fold(compose, (3, 4), maps(x), axis=None), (M,), "merging"),
    "rows": (lambda m: m.sum(axis=1), (TALL,), "along axis 0"),
    "columns": (lambda m: m.mean(axis=0), (TALL,), "across its fold"),
    "ordered columns": (lambda m: fs.fold(compose, (3, 4), maps(m), axis=0), (TALL,), "across"),
    "normalised": (lambda x: (x - x.min()) / (x.max() - x.min()), (X,), "merging"),
    "scan": (lambda x: fs.scan(compose, (3, 4), maps(x)), (X,), "with carries"),
    "reverse scan": (lambda x: fs.scan(compose, (3, 4), maps(x), reverse=True), (X,), "carries"),
    "scan down": (lambda m: fs.scan(compose, (3, 4), maps(m), axis=0), (TALL,), "with carries"),
    "scan up": (lambda m: fs.scan(compose, None, maps(m), 0, reverse=True), (TALL,), "carries"),
    "scan of rows": (lambda m: fs.cumsum(m, axis=1), (TALL,), "along axis 0;"),
    "segments": (lambda x, o: fs.fold_segments(add, 5, x, offsets=o), (X, OFFSETS), "axis 0"),
    "scanned segments": (lambda x, o: fs.scan_segments(add, 5, x, offsets=o), (X, OFFSETS), "carr"),
    "filter": (lambda x: fs.cumsum(x[x > 0]), (X,), "along axis 0"),
    "nothing kept": (lambda x: x[x > 99] * 2, (X,), "along axis 0"),
    "expand": (lambda n: fs.expand(lambda a: a % 3, add, n), (BINS,), "with carries"),
    "histogram": (lambda at: fs.zeros(10).at[at].add(1.0), (BINS,), "by source"),
    "odd histogram": (
        lambda at: fs.permute(lambda a, b: a + b + a * b, fs.zeros(11, int), lambda i: at[i], at),
        (BINS,),
        "by source",
    ),
    "last wins": (lambda at: fs.scatter(fs.ones(12, int), at, fs.arange(300)), (BINS,), "source"),
    "few writes": (lambda x, at: x.at[at[:3] * 6].set(at[:3] + 0.5), (X, BINS), "by target"),
    "product": (lambda a, b: a @ b, (TALL, M[:2]), "along axis 0"),
    "wide product": (lambda a, b: a @ b, (M[:, :2], WIDE), "along axis 1"),
    "deep product": (lambda a, b: a @ b, (WIDE, TALL), "across its fold"),
    "sort": (lambda x: fs.sort(x), (KEYS,), "into buckets"),
    "argsort": (lambda x: fs.argsort(x), (KEYS,), "into buckets"),
    "sorted rows": (lambda m: fs.sort(m), (M,), "along axis 0"),
    **{
        f"{boundary} stencil": (relax(boundary), (M, 7), "of halos")
        for boundary in ("clamp", "mirror", "wrap", 3.0)
    },
    "slices": (sliced, (M, M * 2, 4), "of halos"),
    "waves": (waves, (M, 4), "of halos"),
    "insulated": (insulated, (M, 3), "the host takes its steps"),
    "settling": (settling, (abs(X) * 9,), "the host takes its steps"),
    "shrinking": (shrinking, (X,), "the host takes its steps"),
    "branch": (lambda x: x * 2 if x[5] > x.sum() else x[1:] - 1, (X,), "takes the branch"),
}
