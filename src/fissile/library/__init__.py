"""NumPy's notation, written with the collective operations.

To export a module's `__all__`, add a line here or in `extras`. Each function then also answers the
method and NumPy's function of its name. A submodule that NumPy has, like `linalg`, goes whole.
"""

# ruff: noqa: F403
import typing as _typing

from fissile.library import methods
from fissile.library.creation import *
from fissile.library.cumulative import *
from fissile.library.data_types import *
from fissile.library.elements import *
from fissile.library.inspection import *
from fissile.library.joining import *
from fissile.library.manipulation import *
from fissile.library.moments import *
from fissile.library.products import *
from fissile.library.ranges import *
from fissile.library.reductions import *
from fissile.library.searching import *
from fissile.library.sorting import *
from fissile.library.taking import *
from fissile.library.ufuncs import *

_exports = methods.exported(globals())
methods.install(_exports)

if _typing.TYPE_CHECKING:  # a type checker follows the star imports instead
    from fissile.library.extras import *
else:

    def __getattr__(name):
        if name == "__all__" or not name.startswith("_"):
            found = _exports | methods.extras()
            if name in found or name == "__all__":
                return found.get(name, sorted(found))
        raise AttributeError(f"module 'fissile' has no attribute {name!r}")
