"""Joins the language to the runtime."""

from fissile.api.explaining import explain
from fissile.api.jitting import jit
from fissile.api.running import run
from fissile.runtime.contexts import clear_cache
from fissile.runtime.counters import stats

__all__ = ["clear_cache", "explain", "jit", "run", "stats"]
