"""Functions to differentiate, each with the shapes of its arguments."""

import math

import numpy as np
import scipy.sparse

import fissile as fs
from support.differences import normal

PROGRAMS = {}
INDICES = np.array([3, 0, 3, -1, 1, 1, 4])
OFFSETS = np.array([0, 2, 2, 6, 7])
SPARSE = scipy.sparse.random(5, 7, 0.4, "csr", rng=0)


def program(*shapes, name=None):
    """A shape in a list is that of a complex argument."""

    def register(f):
        kinds = [(tuple(s), complex) if isinstance(s, list) else (s, float) for s in shapes]
        PROGRAMS[name or f.__name__] = (
            f,
            [normal(s, k, dtype) for k, (s, dtype) in enumerate(kinds)],
        )
        return f

    return register


def compose(a, b):
    return a[0] * b[0], b[0] * a[1] + b[1]


def soft_maximum(a, b):
    return np.log(np.exp(a) + np.exp(b))


def bump(n):
    return n[-1, 0] * n[0, 1] + np.sin(n[2, -1]) + n[0, 0] ** 2


_ONE_LINERS = {
    # Broadcasts and views
    "broadcast": (lambda x, y, s: np.sin(x * y + s), (4, 5), (5,), ()),
    "stretched": (lambda x, y: np.exp(x * y), (4, 1), (1, 5)),
    "differences": (lambda x: (x[2:] - x[1:-1]) * x[:-2], (9,)),
    "strides": (lambda x: x[::2, ::-1] * x[1::2, :] + x[1, 2] * x[-1], (6, 4)),
    "transposes": (lambda x: (x.T @ x).reshape(-1)[3:] * np.trace(x), (4, 3)),
    "joins": (
        lambda x, y: np.stack([np.concatenate([x, y]), np.concatenate([y, x])]) ** 2,
        (3,),
        (4,),
    ),
    "copies": (lambda x: np.tile(x, 2) * np.repeat(x, 2), (4,)),
    "rolls": (lambda x: np.roll(x, 1, 0) * np.roll(x, -40, 1) * np.roll(x, 3), (4, 7)),
    "diagonals": (lambda x: np.diag(np.diag(x) ** 2) + np.tril(x) * np.triu(x, -1), (4, 4)),
    "pairs": (lambda x: np.sqrt(1 + ((x[:, None] - x[None]) ** 2).sum(-1)).sum(), (5, 3)),
    "where": (lambda x: np.where(x > 0, np.sqrt(x) * np.log(x), x * x), (9,)),
    **{
        f"pad-{mode}": (lambda x, mode=mode: np.pad(x, (2, 5), mode) ** 2, (4, 3))
        for mode in ("constant", "edge", "reflect", "symmetric", "wrap")
    },
    # Products
    "matmul": (lambda a, b: np.tanh(a @ b), (4, 3), (3, 5)),
    "batched-matmul": (lambda a, b: a @ b, (2, 1, 4, 3), (3, 3, 2)),
    "masked-matmul": (lambda a, b: np.where(a @ b > 0, a @ b, 0), (4, 3), (3, 5)),
    "einsum": (lambda a, b: np.einsum("ijj,ik,kj->k", a, b, b), (3, 3, 3), (3, 3)),
    "convolve": (lambda x, k: (np.convolve(x, k), np.correlate(x, k)), (9,), (3,)),
    "sparse": (lambda x, y: (SPARSE @ x**2, SPARSE.T @ y**2), (7,), (5, 2)),
    "sparse-data": (
        lambda d, x: fs.sparse.CSR(d, SPARSE.indices, SPARSE.indptr, SPARSE.shape) @ x,
        (SPARSE.nnz,),
        (7,),
    ),
    # Folds and scans
    "sums": (lambda x: (x.sum(0) * x.mean(), x.var(1), np.linalg.norm(x)), (4, 5)),
    "extremes": (lambda x: (x.max(0) * x.min(), np.ptp(x, axis=1)), (4, 5)),
    "products": (lambda x: (x.prod(), x.prod(1)), (3, 4)),
    "softmax": (lambda x: np.exp(x - x.max(1)[:, None]) / np.exp(x).sum(1, keepdims=True), (3, 4)),
    "cumsum": (lambda x: np.cumsum(x**2, 0) * np.cumsum(x, 1), (3, 4)),
    "cumprod": (lambda x: (np.cumprod(x, 1), np.maximum.accumulate(x, 0)), (3, 4)),
    "fold": (lambda x, s: fs.fold(soft_maximum, s, x), (3, 4), ()),
    "fold-all": (lambda x: fs.fold(soft_maximum, None, x, axis=None), (3, 4)),
    "fold-records": (lambda a, b: fs.fold(compose, (1.0, 0.0), (a, b)), (5,), (5,)),
    "fold-closure": (lambda x, c: fs.fold(lambda a, b: a + b + c * a * b, 0.0, x), (5,), ()),
    "scan-records": (lambda a, b, s: fs.scan(compose, (s, s), (a, b), 0), (4, 2), (4, 2), ()),
    "scan-reverse": (lambda a, b: fs.scan(compose, None, (a, b), reverse=True), (5,), (5,)),
    "scan-exclusive": (lambda x, s: fs.scan(soft_maximum, s, x, mode="exclusive"), (5,), ()),
    "scan-complex": (lambda z: (np.cumprod(z), np.prod(z)), [4]),
    # Stencils
    **{
        f"stencil-{rule}": (lambda x, rule=rule: fs.stencil(bump, x, boundary=rule), (6, 5))
        for rule in ("clamp", "mirror", "wrap", "valid", 0.5)
    },
    "stencil-narrow": (lambda x: fs.stencil(bump, x, boundary="mirror"), (2, 1)),
    "stencil-two": (lambda x, y: fs.stencil(lambda a, b: a[-1] * b[1] * a[0], x, y), (5,), (5,)),
    # Computed indices
    "gather": (lambda x: x[INDICES] ** 2 * x[INDICES, INDICES % 2, None], (5, 3)),
    "generate": (lambda x, y: fs.generate(6, lambda i: x[i - 1] * y[i // 2] * x[0]), (6,), (3,)),
    "rows": (lambda a, w: fs.generate(4, lambda i: np.tanh(a[i] @ w) * a[i].max()), (4, 3), (3,)),
    "scatter": (lambda x, v: fs.scatter(x, INDICES, v) ** 2, (5,), (7,)),
    **{
        f"permute-{f.__name__}": (
            lambda x, v, f=f: fs.permute(f, x, lambda i: fs.use(INDICES)[i], v) ** 2,
            (5,),
            (7,),
        )
        for f in (fs.add, fs.maximum, fs.multiply, soft_maximum)
    },
    "bincount": (lambda v: np.bincount(abs(INDICES), v * v), (7,)),
    "filter": (lambda x: (np.log(x)[x > 0] ** 2, fs.filter(lambda v: v < 0, x)), (9,)),
    "sort": (lambda x: (np.sort(x) ** 2, np.median(x, 0), np.quantile(x, 0.3)), (3, 5)),
    "interp": (lambda x, y: np.interp(x, np.linspace(-1, 1, 5), y), (6,), (5,)),
    "fold-segments": (lambda x: fs.fold_segments(fs.add, 0.0, x**2, OFFSETS), (7,)),
    "fold-segments-any": (lambda x: fs.fold_segments(soft_maximum, 0.0, x, OFFSETS), (7,)),
    "scan-segments": (lambda x: fs.scan_segments(fs.multiply, 1.0, x, OFFSETS), (7,)),
    # Complex numbers
    "complex": (lambda z, x: (abs(z) * z.conj() * x, z.imag * z.real, np.angle(z)), [4], (4,)),
    "fft": (lambda z: np.fft.ifft(np.fft.fft(z) ** 2), [2, 6]),
    "real-fft": (lambda x: np.fft.irfft2(np.fft.rfft2(x) ** 2, (3, 4)), (3, 4)),
}
for _name, (_f, *_shapes) in _ONE_LINERS.items():
    program(*_shapes, name=_name)(_f)


@program((6,), (3,))
def assignments(x, y):
    x[1:4] = y * x[2:5]
    x[0] *= x[5]
    x[x < 0] = 0.5
    x[INDICES[:2]] += y[:2] ** 2
    return x * x


@program((5,), ())
def branches(x, s):
    if s > 0:
        y = np.sin(x) * s
        x[2] = y[1]
    else:
        y = np.sqrt(x)
    return y * x, (s * s if x[0] > 0 else np.exp(s))


@program((7,), (7,))
def branches_in_elements(x, y):
    def item(i):
        if x[i] > 0:
            return np.log(x[i]) * y[(i + 1) % 7]
        return (y * x[i]).sum() if i > 2 else x[0]

    return fs.generate(x.shape[0], item)


@program((6,), ())
def recurrence(x, s):
    for i in range(len(x)):
        s = np.sin(s * x[i]) + x[i - 1]
    return s


@program((5, 3))
def sum_over_pairs(x):
    total = 0.0
    for i in range(len(x)):
        for j in range(i):
            if x[i, 0] > x[j, 1]:
                total += 1 / np.sqrt(((x[i] - x[j]) ** 2).sum())
    return total


@program((5,), (5,))
def newton(x, a):
    while abs(x * x - a * a).max() > 1e-3:
        x = (x + a * a / x) / 2
    return x


@program((6,))
def early_exit(x):
    product = 1.0
    for v in x:
        if v < -0.5:
            break
        product *= np.cos(v + product)
    return product


@program((8,), (8,), (5,))
def wave(u, speed, source):
    old = u.copy()
    for t in range(len(source)):
        new = np.zeros_like(u)
        new[1:-1] = 2 * u[1:-1] - old[1:-1] + speed[1:-1] ** 2 * (u[2:] - 2 * u[1:-1] + u[:-2]) / 9
        new[3] += source[t]
        old, u = u, new
    return u


@program((4,), (5,))
def alignment(x, y):
    d = np.zeros((len(x) + 1, len(y) + 1))
    for i in range(1, len(x) + 1):
        for j in range(1, len(y) + 1):
            soft = np.exp(-d[i - 1, j]) + np.exp(-d[i, j - 1]) + np.exp(-d[i - 1, j - 1])
            d[i, j] = (x[i - 1] - y[j - 1]) ** 2 - np.log(soft)
    return d[-1, -1]


@program((4, 4))
def elimination(a):
    n = len(a)
    for k in range(n):
        for i in range(k + 1, n):
            if abs(a[i, k]) > 0.2:
                a[i, k:] -= a[i, k] / a[k, k] * a[k, k:]
    return a


@program((4, 2, 3), (3, 3), (2, 3))
def recurrent_network(xs, w, h):
    out = np.zeros_like(xs)
    for t in range(len(xs)):
        h = np.tanh(h @ w + xs[t])
        out[t] = h
    return out


@program((9,))
def pyramid(x):
    total = 0.0
    while len(x) > 1:
        x = np.sin(x[1::2] * x[:-1:2])
        total += x.sum()
    return total, x


@program((3,), (4,))
def growing(x, y):
    for i in range(len(y)):
        x = np.concatenate([x, x[-2:] * y[i]])
    return x


@program((4,), (3,))
def loops_in_elements(x, p):
    def item(v):
        for k in range(len(p)):
            v = math.sin(v * p[k])
        while abs(v) < 2:
            v = 2 * v * (1 + p[0] ** 2)
        return v

    return fs.map(item, x)


@program((4, 3), (3, 3))
def batched_loop(xs, w):
    def run(h):
        for _ in range(len(w)):
            h = np.tanh(w @ h)
        return h

    return fs.vmap(run)(xs)


@program((5,))
def local_arrays(x):
    def item(i):
        t = fs.local(3, np.float64)
        t[i % 3] = x[i]
        t[1] += x[0] * t[i % 2]
        return t[0] * t[1] + t[2]

    return fs.generate(len(x), item)


@program((7,))
def collected(x):
    peaks = []
    for i in range(1, len(x)):
        if x[i] > x[i - 1]:
            peaks.append(x[i] * x[i - 1])
    return np.array(peaks) ** 2, sum(v * v for v in x if v < 0)


@program((5, 2))
def in_any_order(x):
    forces, energy = np.zeros_like(x), 0.0
    for i in fs.prange(len(x)):
        for j in range(len(x)):
            if i != j:
                d = x[i] - x[j]
                forces[i] += d / math.sqrt(d @ d) ** 3
                energy += math.exp(-(d @ d))
    return forces, energy


@program((3, 2), (2, 2), (2, 2))
def kalman_filter(seen, a, root):
    mean, spread, score = np.zeros(2), np.eye(2), 0.0
    for y in seen:
        mean, spread = a @ mean, a @ spread @ a.T + root @ root.T
        total, surprise = spread + np.eye(2), y - mean
        gain = np.linalg.solve(total, spread).T
        score += surprise @ np.linalg.solve(total, surprise) + np.linalg.slogdet(total)[1]
        mean, spread = mean + gain @ surprise, spread - gain @ spread
    return score


@program((4, 2, 2))
def factors_in_elements(a):
    return fs.generate(len(a), lambda i: np.linalg.inv(a[i]) * np.linalg.det(a[i]) ** 2)


@program([4], (4,))
def parts_of_complex_numbers(z, x):
    z.imag[1:] *= x[1:]
    z.real = z.real * z.imag
    return z


@program((6,))
def insertion_sort(x):
    for i in range(1, len(x)):
        j = i
        while j > 0 and x[j - 1] > x[j]:
            x[j], x[j - 1] = x[j - 1], x[j] * 1.01
            j -= 1
    return x


@program((3,), (3,))
def nested_derivatives(x, p):
    def energy(x):
        return (p * np.cos(x)).sum() + (x[1:] * x[:-1]).sum()

    for _ in range(len(x)):
        x = x - 0.1 * fs.grad(energy)(x) + 0.01 * fs.jacobian(np.sin)(x) @ p
    return x


@program((4,), ())
def python_numbers(x, s):
    total = 0
    for v in x:
        total += max(float(v), s) ** 2 / (1 + abs(s)) + math.hypot(v, 1) % 0.7
    return total * math.ldexp(*math.frexp(s))


@program((5,), (3,), (2,))
def last_values(x, other, rates):
    """A step reads neither `other` nor `y`, and gives them new shapes."""
    for rate in rates:
        other = y = np.sin(x * rate)
        x = x + y[0]
    for rate in rates[2:]:
        rates = x * rate
    return other * y, rates


@program((3,))
def many_branches(x):
    """No analysis may follow each of the 2**18 paths through a step."""
    found, totals = [], np.zeros_like(x)
    for i in range(len(x)):
        for k in (0.1, -0.2, 0.3) * 6:
            if x[i] > k:
                found.append(x[i] * k)
                totals[i] += np.sin(totals[i - 1] + x[i])
    return np.array(found), totals
