"""SciPy's compressed matrices. They are told by their class's name, so SciPy is never imported.

As an argument or a global, one is a record of its `PARTS`, and the trace sees `fs.sparse`'s class.
"""

from typing import Any

from fissile.language.notation import METHODS

PARTS = ("data", "indices", "indptr", "shape")


def is_scipys(value: Any) -> bool:
    """Whether `value` is a sparse matrix of SciPy's, in any format."""
    return str(type(value).__module__).startswith("scipy.sparse._") and hasattr(value, "tocsr")


def class_for(value: Any) -> Any:
    """The class that stands for `value`, if that is a CSR or CSC matrix of SciPy's; or None."""
    if is_scipys(value) and value.format in ("csr", "csc"):
        return METHODS[value.format]
    return None
