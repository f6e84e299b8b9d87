"""fissile: an array language embedded in Python, fused and compiled at run time."""

from fissile import api, language, library
from fissile.api import *  # noqa: F403
from fissile.ir.errors import CompilerError, Unsupported
from fissile.language import *  # noqa: F403
from fissile.library import *  # noqa: F403

__version__ = "0.1.0"

__all__ = ["CompilerError", "Unsupported"]
__all__ += api.__all__
__all__ += language.__all__
__all__ += library.__all__  # type: ignore[attr-defined]
