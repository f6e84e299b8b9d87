"""What to write in place of the options that other compilers' `jit` takes."""

from collections.abc import Mapping
from typing import Any

from fissile.language.trace.scope import mistake

_INSTEAD = {
    "nopython": "leave it out, since your own code is always compiled or refused",
    "parallel": "leave it out, since independent steps always run in parallel, and prange works",
    "cache": "leave it out, since kernels are always kept on disk",
    "nogil": "leave it out, since all but tiny calls release the GIL",
    "fastmath": "write fast_math=True",
    "boundscheck": "leave it out, since indices are always checked",
    "error_model": "leave it out, since Python's numbers raise Python's errors and NumPy's do not",
    "inline": "leave it out, since helpers are always inlined",
    "forceinline": "leave it out, since helpers are always inlined",
    "forceobj": "leave it out, since a library's function with no kernel runs as a host call",
    "looplift": "leave it out, since loops are always compiled",
    "locals": "convert the variables where you assign them, as in np.float32(x)",
    "debug": "leave it out, and see fs.explain and fs.profile",
    "target": "name the device with on=",
    "signature": "leave it out, since the types come from each call's arguments",
    "static_argnums": "write static=",
    "static_argnames": "write static=",
    "device": "name the device with on=",
}


def refuse_numbas_options(first: Any, options: Mapping[str, Any]) -> None:
    """`first` is what `jit` was given as a function, where Numba's may have signatures."""
    is_numbas = type(first).__module__.startswith(("numba.core.typing", "numba.core.types"))
    is_written = isinstance(first, list | tuple) or (isinstance(first, str) and "(" in first)
    names = [*["signature"] * (is_numbas or is_written), *options]
    unknown = "its options are on, static, fast_math and resident"
    if names:
        found = [f"fs.jit takes no `{name}`: {_INSTEAD.get(name, unknown)}" for name in names]
        raise mistake(TypeError, "\n".join(found))
