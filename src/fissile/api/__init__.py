"""Joins the language to the runtime."""

from fissile.api.explaining import explain
from fissile.api.jitting import jit
from fissile.api.profiling import profile
from fissile.api.running import array, run, run_async
from fissile.api.streaming import stream
from fissile.api.transforms.batching import vmap
from fissile.api.transforms.derivatives import grad, hessian, jacobian, jvp, value_and_grad, vjp
from fissile.backends.driver import Device
from fissile.runtime.contexts import Context, clear_cache
from fissile.runtime.counters import stats
from fissile.runtime.devices import devices

__all__ = [
    "Context",
    "Device",
    "array",
    "clear_cache",
    "devices",
    "explain",
    "grad",
    "hessian",
    "jacobian",
    "jit",
    "jvp",
    "profile",
    "run",
    "run_async",
    "stats",
    "stream",
    "value_and_grad",
    "vjp",
    "vmap",
]
