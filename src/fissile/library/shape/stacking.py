"""NumPy's shorthands for joining and splitting arrays."""

import itertools
from typing import Any

from numpy.typing import DTypeLike

from fissile.language.indices import checked_axis, items_in
from fissile.language.trace import scope
from fissile.language.trace.scope import mistake
from fissile.language.values import Acc
from fissile.library.argument_checks import demand
from fissile.library.arrays import as_array, known
from fissile.library.elementwise.ufuncs import minimum
from fissile.library.shape.joining import concat

__all__ = [
    "append",
    "array_split",
    "atleast_1d",
    "atleast_2d",
    "atleast_3d",
    "column_stack",
    "dsplit",
    "dstack",
    "hsplit",
    "hstack",
    "split",
    "vsplit",
    "vstack",
]

_ALL = slice(None)


def _raised(arrays: tuple[Any, ...], *keys: tuple[Any, ...]) -> Any:
    """Views of `arrays`, each indexed by the key for its rank, if there is one."""
    found = [x[keys[x.ndim]] if x.ndim < len(keys) else x for x in map(as_array, arrays)]
    return found[0] if len(found) == 1 else tuple(found)


def atleast_1d(*arys: Any) -> Any:
    """Each array with at least one axis."""
    return _raised(arys, (None,))


def atleast_2d(*arys: Any) -> Any:
    """Each array with at least two axes. A vector becomes a row."""
    return _raised(arys, (None, None), (None,))


def atleast_3d(*arys: Any) -> Any:
    """Each array with at least three axes: shape (1, n, 1) for a vector, (m, n, 1) for a matrix."""
    return _raised(arys, (None, None, None), (None, _ALL, None), (..., None))


def hstack(tup: Any, *, dtype: DTypeLike | None = None, casting: Any = "same_kind") -> Any:
    """The arrays side by side: along the second axis, or the only one."""
    if isinstance(tup, Acc) and tup.ndim:
        rows = tup[:, None] if tup.ndim == 1 else tup
        return concat(rows, int(rows.ndim > 2), dtype=dtype, casting=casting)
    arrays = [atleast_1d(x) for x in tup]
    return concat(arrays, 0 if arrays and arrays[0].ndim == 1 else 1, dtype=dtype, casting=casting)


def vstack(tup: Any, *, dtype: DTypeLike | None = None, casting: Any = "same_kind") -> Any:
    """The arrays one under another. A vector is a row."""
    if isinstance(tup, Acc) and tup.ndim:
        return concat(tup[:, *[None] * (3 - tup.ndim)], 0, dtype=dtype, casting=casting)
    return concat([atleast_2d(x) for x in tup], 0, dtype=dtype, casting=casting)


def dstack(tup: Any) -> Any:
    """The arrays along the third axis."""
    return concat([atleast_3d(x) for x in items_in(tup, "the sequence")], 2)


def column_stack(tup: Any) -> Any:
    """The arrays side by side. A vector is a column."""
    if isinstance(tup, Acc) and tup.ndim:
        return concat(tup[..., *[None] * (3 - tup.ndim)], 1)
    return concat([_raised((x,), (None, None), (_ALL, None)) for x in tup], 1)


def append(arr: Any, values: Any, axis: int | None = None) -> Any:
    """A copy of `arr` with `values` at the end of `axis`. Without an axis, both are flattened."""
    return concat([as_array(arr), as_array(values)], axis=axis)


def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    """Views of `ary` cut at the given indices, or into that many parts, the longer ones first."""
    array = as_array(ary)
    along = checked_axis(axis, array.ndim)
    if _is_count(indices_or_sections):
        parts = int(_parts(indices_or_sections))
        each, spare = divmod(array.shape[along], parts)
        cuts = [k * each + minimum(k, spare) for k in range(1, parts)]
    else:
        cuts = list(items_in(indices_or_sections, "the array of indices"))
    bounds = itertools.pairwise([None, *cuts, None])
    return [array[(*[_ALL] * along, slice(*pair))] for pair in bounds]


@scope.one_operation()
def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    """Views of `ary` cut at the given indices, or into that many equal parts."""
    array = as_array(ary)
    if _is_count(indices_or_sections):
        length, parts = array.shape[checked_axis(axis, array.ndim)], _parts(indices_or_sections)
        message = f"{{}} items do not split into {parts} equal parts: use array_split"
        demand(length % parts == 0, message, length)
    return array_split(array, indices_or_sections, axis)


def hsplit(ary: Any, indices_or_sections: Any) -> list[Any]:
    """`split` along the second axis, or the only one."""
    array = as_array(ary)
    return split(array, indices_or_sections, 1 if array.ndim > 1 else 0)


def vsplit(ary: Any, indices_or_sections: Any) -> list[Any]:
    """`split` along the first of two or more axes."""
    return split(ary, indices_or_sections, -max(as_array(ary).ndim, 2))


def dsplit(ary: Any, indices_or_sections: Any) -> list[Any]:
    """`split` along the third axis."""
    return split(ary, indices_or_sections, 2)


def _is_count(given: Any) -> bool:
    return not (isinstance(given, list | tuple | range) or getattr(given, "ndim", None))


def _parts(given: Any) -> Any:
    """NumPy takes a float too."""
    parts = known(given, "the number of parts")
    if parts < 1:
        raise mistake(ValueError, f"the number of parts must be positive, not {parts}")
    return parts
