"""A sparse matrix in CSR form, with 2**19 rows of 0 to 32 items, times a vector."""

import numpy as np

from fissile.bench.workload import Array, Namespace, Program, Setup, Workload, extent, uniform


def inputs(rng: np.random.Generator, scale: float) -> tuple[Array, ...]:
    n = extent(1 << 19, scale)
    offsets = np.concatenate([[0], np.cumsum(rng.integers(0, 33, n))]).astype(np.int32)
    items = int(offsets[-1])
    return offsets, rng.integers(0, n, items, dtype=np.int32), uniform(rng, items), uniform(rng, n)


def spmv(fs: Namespace, offsets: Array, columns: Array, values: Array, x: Array) -> Array:
    return fs.fold_segments(lambda a, b: a + b, 0, values * x[columns], offsets=offsets)


def in_numpy(xp: Namespace, offsets: Array, columns: Array, values: Array, x: Array) -> Array:
    out = xp.zeros_like(x)
    filled = offsets[1:] > offsets[:-1]  # `reduceat` has no empty segments.
    out[filled] = xp.add.reduceat(values * x.take(columns), offsets[:-1][filled])
    return out


@Setup
def in_scipy(scipy: Namespace, offsets: Array, columns: Array, values: Array, x: Array) -> Program:
    matrix = scipy.sparse.csr_array((values, columns, offsets), shape=(len(x), len(x)))
    return lambda *_: matrix @ x


@Setup
def in_cupy(_: Namespace, offsets: Array, columns: Array, values: Array, x: Array) -> Program:
    from cupyx.scipy.sparse import csr_matrix

    matrix = csr_matrix((values, columns, offsets), shape=(len(x), len(x)))
    return lambda *_: matrix @ x


@Setup
def in_torch(torch: Namespace, offsets: Array, columns: Array, values: Array, x: Array) -> Program:
    matrix = torch.sparse_csr_tensor(offsets, columns, values, (len(x), len(x)))
    return lambda *_: matrix @ x


@Setup
def in_jax(jnp: Namespace, offsets: Array, columns: Array, values: Array, x: Array) -> Program:
    import jax
    from jax.experimental.sparse import BCSR

    matrix = BCSR((values, columns, offsets), shape=(len(x), len(x)))
    product = jax.jit(lambda matrix, x: matrix @ x)
    return lambda *_: product(matrix, x)


@Setup
def loops(numba: Namespace, *_: Array) -> Program:
    @numba.njit(parallel=True, fastmath=True, error_model="numpy")
    def run(offsets: Array, columns: Array, values: Array, x: Array) -> Array:
        out = np.empty_like(x)
        for row in numba.prange(len(x)):
            total = np.float32(0)
            # Unsigned indices spare Numba its test for negative ones.
            for k in range(np.uint32(offsets[row]), np.uint32(offsets[row + 1])):
                total += values[k] * x[np.uint32(columns[k])]
            out[row] = total
        return out

    return run


WORKLOAD = Workload(
    inputs,
    {
        "fissile": spmv,
        "numpy": in_numpy,
        "scipy": in_scipy,
        "numba": loops,
        "jax": in_jax,
        "cupy": in_cupy,
        "torch": in_torch,
        "torch.compile": None,  # It does not take sparse tensors.
    },
)
