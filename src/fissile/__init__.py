"""fissile: an array language embedded in Python, fused and compiled at run time."""

# ruff: noqa: F401
from typing import TYPE_CHECKING

from fissile import api, language, library
from fissile.api import *  # noqa: F403
from fissile.ir.errors import CompilerError as CompilerError
from fissile.ir.errors import Unsupported as Unsupported
from fissile.language import *  # noqa: F403

if TYPE_CHECKING:
    from fissile import par
    from fissile.library import *  # noqa: F403
    from fissile.library import fft, linalg, random, sparse, special  # pyright misses them in `*`
    from fissile.library.inspection import __array_api_version__ as __array_api_version__
    from fissile.library.inspection import __array_namespace_info__ as __array_namespace_info__
    from fissile.runtime.futures import Async as Async

    __all__: list[str]
else:
    globals().update(library._exports)

    def __dir__():
        return sorted({*globals(), *__getattr__("__all__")})

    def __getattr__(name):
        """These are imported when first wanted, to keep a process's start short."""
        if name == "__all__":
            own = ["Async", "CompilerError", "Unsupported", "par"]
            return [*own, *api.__all__, *language.__all__, *library.__all__]
        if name == "par":
            import fissile.par

            return fissile.par
        if name != "Async":
            return globals().setdefault(name, library.__getattr__(name))
        from fissile.runtime.futures import Async

        return Async


__version__ = "0.1.0"
