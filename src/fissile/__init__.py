"""fissile: an array language embedded in Python, fused and compiled at run time."""

from typing import TYPE_CHECKING

from fissile import api, language, library
from fissile.api import *  # noqa: F403
from fissile.ir.errors import CompilerError, Unsupported
from fissile.language import *  # noqa: F403
from fissile.library import *  # noqa: F403

if TYPE_CHECKING:
    from fissile import par
    from fissile.runtime.futures import Async
else:

    def __getattr__(name):
        """These are imported late, since `concurrent.futures` brings `logging` with it."""
        if name == "par":
            import fissile.par

            return fissile.par
        if name != "Async":
            raise AttributeError(f"module 'fissile' has no attribute {name!r}")
        from fissile.runtime.futures import Async

        return Async


__version__ = "0.1.0"

__all__ = ["Async", "CompilerError", "Unsupported", "par"]
__all__ += api.__all__
__all__ += language.__all__
__all__ += library.__all__  # type: ignore[attr-defined]
