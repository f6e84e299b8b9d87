"""A CUDA card's measured limits, timed by its own events."""

from collections.abc import Callable
from functools import partial

from fissile.backends.gpu.driver import GpuDriver
from fissile.backends.gpu.handles import Signature
from fissile.bench.limits import Limits
from fissile.diagnostics.usage import CommandError
from fissile.runtime.contexts import Context

# Of the card's memory: several times its cache.
_COPY_SHARE = 256
_COPIES = 4
_THREADS, _CHAINS, _UNROLL = 256, 8, 16
# In seconds: long enough to hide the cost of a launch.
_SHORTEST = 2e-3
_SPIN = f"""
extern "C" __global__ void __launch_bounds__({_THREADS}) spin(float* out, long long steps) {{
    float x = 1.0f / (2 + threadIdx.x), a[{_CHAINS}], sum = 0;
    for (int k = 0; k < {_CHAINS}; k++) a[k] = k;
    for (int step = 0; step < (int)steps; step++) {{
        #pragma unroll
        for (int k = 0; k < {_CHAINS * _UNROLL}; k++)
            a[k % {_CHAINS}] = fmaf(a[k % {_CHAINS}], x, x);
    }}
    for (int k = 0; k < {_CHAINS}; k++) sum += a[k];
    if (sum < 0) *out = sum;
}}
"""


def measure_card(on: str, seconds: float) -> Limits:
    try:
        context = Context(on)
    except ValueError as error:
        raise CommandError(error) from None
    with context:
        driver: GpuDriver = context.driver  # type: ignore[attr-defined]
        queue, size = driver.queue, context.device.memory // _COPY_SHARE
        source, target = driver.allocate(size), driver.allocate(size)
        queue.fill(source, 1, size)
        copying = _best_time(driver, partial(queue.copy, target, source, size), seconds, _COPIES)
        bandwidth = 2 * size * _COPIES / copying

        [kernel] = driver.link(driver.compile(_SPIN), [Signature("spin", 1, 1, _THREADS)])
        spin, steps = partial(queue.launch, kernel, kernel.resident_blocks, target), 1
        while _best_time(driver, partial(spin, steps), 0) < _SHORTEST:
            steps *= 2
        work = 2 * _CHAINS * _UNROLL * steps * kernel.resident_blocks * _THREADS
        flops = work / _best_time(driver, partial(spin, steps), seconds)
        model = context.device.description.partition(",")[0]
        return Limits(model, driver.gpu.processors, bandwidth, flops, "multiprocessors")


def _best_time(
    driver: GpuDriver, step: Callable[[], None], seconds: float, count: int = 1
) -> float:
    queue, times = driver.queue, list[float]()
    while len(times) < 2 or sum(times) < seconds:
        start = queue.mark()
        for _ in range(count):
            step()
        queue.wait_for(end := queue.mark())
        times.append(max(1, driver.between(start.event, end.event)) / 1e9)
        queue.forget(start)
        queue.forget(end)
    return min(times)
