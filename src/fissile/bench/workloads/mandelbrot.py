"""The steps, at most 255, that each of 1024 x 1024 points takes to escape."""

import numpy as np

from fissile.bench.workload import Array, Namespace, Program, Setup, Workload, extent

LIMIT = 255
# Peers that work on whole arrays fuse this many steps into each pass. It divides LIMIT.
FUSED = 5


def inputs(rng: np.random.Generator, scale: float) -> tuple[Array, ...]:
    n = extent(1024, scale, 2)
    return np.linspace(-2, 1, n, dtype=np.float32), np.linspace(-1.5, 1.5, n, dtype=np.float32)


def mandelbrot(fs: Namespace, xs: Array, ys: Array) -> Array:
    def escape(cx: Array, cy: Array) -> Array:
        x, y, steps = cx, cy, np.int32(0)
        while x * x + y * y <= 4 and steps < LIMIT:
            x, y = x * x - y * y + cx, 2 * x * y + cy
            steps += 1
        return steps

    return fs.map(escape, xs[None, :], ys[:, None])


def survivors(xp: Namespace, xs: Array, ys: Array) -> Array:
    """Each step drops the points that have escaped."""
    z = c = (xs[None, :] + 1j * ys[:, None]).reshape(-1)
    steps, live = xp.full_like(c.real, LIMIT, dtype=xp.int32), xp.arange(len(c), device=c.device)
    for step in range(LIMIT):
        inside = z.real * z.real + z.imag * z.imag <= 4
        steps[live[~inside]] = step
        z, c, live = z[inside], c[inside], live[inside]
        z = z * z + c
    return steps.reshape(len(ys), len(xs))


def masked_steps(cx: Array, cy: Array, x: Array, y: Array, steps: Array) -> Array:
    """A point that has escaped never returns: it grows to infinity, then NaN."""
    for _ in range(FUSED):
        steps = steps + (x * x + y * y <= 4)
        x, y = x * x - y * y + cx, 2 * x * y + cy
    return x, y, steps


def in_jax(jnp: Namespace, xs: Array, ys: Array) -> Array:
    from jax import lax

    def row(cy: Array) -> Array:
        def unfinished(state: Array) -> Array:
            x, y, steps = state
            return jnp.any(x * x + y * y <= 4) & (steps.max() < LIMIT)

        start = xs, jnp.full_like(xs, cy), jnp.zeros(xs.shape, jnp.int32)
        return lax.while_loop(unfinished, lambda state: masked_steps(xs, cy, *state), start)[2]

    return lax.map(row, ys)


@Setup
def compiled_steps(torch: Namespace, *_: Array) -> Program:
    advance = torch.compile(masked_steps, dynamic=False)

    def run(xs: Array, ys: Array) -> Array:
        cx, cy = xs[None, :], ys[:, None]
        x, y = (c.contiguous() for c in torch.broadcast_tensors(cx, cy))
        steps = torch.zeros(x.shape, dtype=torch.int32, device=x.device)
        for _ in range(LIMIT // FUSED):
            x, y, steps = advance(cx, cy, x, y, steps)
        return steps

    return run


@Setup
def in_cupy(cupy: Namespace, *_: Array) -> Program:
    body = f"""
        float x = cx, y = cy;
        for (steps = 0; x * x + y * y <= 4 && steps < {LIMIT}; steps++) {{
            float next = x * x - y * y + cx;
            y = 2 * x * y + cy;
            x = next;
        }}
    """
    escape = cupy.ElementwiseKernel("float32 cx, float32 cy", "int32 steps", body, "escape")
    return lambda xs, ys: escape(xs[None, :], ys[:, None])


@Setup
def loops(numba: Namespace, *_: Array) -> Program:
    threads = numba.get_num_threads()

    @numba.njit(parallel=True, fastmath=True, error_model="numpy")
    def run(xs: Array, ys: Array) -> Array:
        out = np.empty((len(ys), len(xs)), np.int32)
        for thread in numba.prange(threads):
            for i in range(thread, len(ys), threads):  # Interleaved rows balance the load.
                for j in range(len(xs)):
                    x, y, steps = xs[j], ys[i], 0
                    while x * x + y * y <= np.float32(4) and steps < LIMIT:
                        x, y = x * x - y * y + xs[j], (x + x) * y + ys[i]
                        steps += 1
                    out[i, j] = steps
        return out

    return run


WORKLOAD = Workload(
    inputs,
    {
        "fissile": mandelbrot,
        "numpy": survivors,
        "numba": loops,
        "jax": in_jax,
        "torch": survivors,
        "torch.compile": compiled_steps,
        "cupy": in_cupy,
    },
    # Eight operations a step; the mean count of steps over this view is 46.
    flops=lambda xs, ys: 8 * 46 * len(xs) * len(ys),
    outliers=0.005,
)
