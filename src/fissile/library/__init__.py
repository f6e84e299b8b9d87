"""NumPy's notation, written with the collective operations.

To export a module's `__all__`, add a line here. Each function then also answers the method and
NumPy's function of its name. A submodule that NumPy has too, such as `linalg`, is exported whole.
"""

# ruff: noqa: F403
import types as _types
import typing as _typing

from fissile.library import linalg as linalg
from fissile.library import methods
from fissile.library.averages import *
from fissile.library.convolution import *
from fissile.library.coordinates import *
from fissile.library.creation import *
from fissile.library.cumulative import *
from fissile.library.data_types import *
from fissile.library.diagonals import *
from fissile.library.einstein import *
from fissile.library.elements import *
from fissile.library.histograms import *
from fissile.library.inspection import *
from fissile.library.joining import *
from fissile.library.manipulation import *
from fissile.library.membership import *
from fissile.library.moments import *
from fissile.library.multilinear import *
from fissile.library.nans import *
from fissile.library.orientation import *
from fissile.library.padding import *
from fissile.library.pointwise import *
from fissile.library.products import *
from fissile.library.quantiles import *
from fissile.library.ranges import *
from fissile.library.reductions import *
from fissile.library.repetition import *
from fissile.library.rounding import *
from fissile.library.sampled import *
from fissile.library.searching import *
from fissile.library.sets import *
from fissile.library.sorting import *
from fissile.library.stacking import *
from fissile.library.taking import *
from fissile.library.ufuncs import *


def _is_exported(name: str, value: object) -> object:
    if isinstance(value, _types.ModuleType):
        return name in ("linalg", "fft", "random")
    return not name.startswith("_") or name.startswith("__array")


_exports = {name: value for name, value in globals().items() if _is_exported(name, value)}
methods.install(_exports)

if not _typing.TYPE_CHECKING:  # a type checker follows the star imports instead
    __all__ = sorted(_exports)
