"""NumPy's notation, written with the collective operations.

To export a module's `__all__`, add a line here or in `extras`. Each function then also answers the
method and NumPy's function of its name. A submodule that NumPy has, like `linalg`, goes whole.
"""

# ruff: noqa: F403
import typing as _typing

from fissile.library import methods
from fissile.library.creation.constructors import *
from fissile.library.creation.ranges import *
from fissile.library.data_types import *
from fissile.library.elementwise.elements import *
from fissile.library.elementwise.ufuncs import *
from fissile.library.inspection import *
from fissile.library.products.matmul import *
from fissile.library.reductions.basic import *
from fissile.library.reductions.cumulative import *
from fissile.library.reductions.moments import *
from fissile.library.selection.taking import *
from fissile.library.shape.joining import *
from fissile.library.shape.manipulation import *
from fissile.library.sorting.searching import *
from fissile.library.sorting.sorts import *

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
