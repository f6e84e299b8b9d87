"""SciPy's compressed matrices. They are told by their class's name, so SciPy is never imported.

As an argument or a global, one is a record of its `PARTS`, and the trace sees a subclass of
`fs.sparse`'s class, which knows what it stands for.
"""

import sys
from typing import Any

from fissile.language.notation import METHODS

PARTS = ("data", "indices", "indptr", "shape")
_CLASSES = ("csr_array", "csc_array", "csr_matrix", "csc_matrix")


def is_scipys(value: Any) -> bool:
    """Whether `value` is a sparse matrix of SciPy's, in any format."""
    return str(type(value).__module__).startswith("scipy.sparse._") and hasattr(value, "tocsr")


def class_for(value: Any) -> Any:
    """The class that stands for `value`, if that is a CSR or CSC matrix of SciPy's; or None."""
    name = type(value).__name__
    return METHODS[name] if name in _CLASSES and is_scipys(value) else None


def shown_class(value: Any) -> Any:
    """The class of SciPy's for which `value` stands; or None."""
    name = vars(type(value)).get("_stands_for")
    return name and getattr(sys.modules["scipy.sparse"], name)
