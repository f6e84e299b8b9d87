"""`fs.sparse`: compressed matrices, and their products with dense vectors and matrices."""

from dataclasses import dataclass
from typing import Any, ClassVar, NoReturn

from fissile.ir.errors import Unsupported
from fissile.ir.types import F16, F32, DType
from fissile.language import compressed
from fissile.language.indices import checked_extent
from fissile.language.interop.data import element_type
from fissile.language.ops.permutes import permute
from fissile.language.ops.producers import generate
from fissile.language.ops.segmented import fold_segments, scan_segments
from fissile.language.trace import scope
from fissile.language.trace.scope import mistake
from fissile.language.union_dispatch import for_each_alternative
from fissile.library.argument_checks import demand_equal, with_kind, with_rank
from fissile.library.arrays import common_type
from fissile.library.creation.constructors import zeros
from fissile.library.elementwise.elements import astype
from fissile.library.elementwise.ufuncs import add
from fissile.library.reductions.basic import working_type

__all__ = ["CSC", "CSR", "asarray", "matmul"]


@dataclass(frozen=True, eq=False)
class _Compressed:
    data: Any
    indices: Any
    indptr: Any
    shape: tuple[Any, Any]

    ndim: ClassVar[int] = 2
    #: Makes `x @ matrix` come here, whether `x` is NumPy's or ours.
    __array_ufunc__: ClassVar[None] = None

    @property
    def dtype(self) -> DType:
        return element_type(self.data.dtype)

    @property
    def nnz(self) -> Any:
        """The number of stored items."""
        return self.data.shape[0]

    @property
    def T(self) -> "CSR | CSC":
        """The transpose, which is the same arrays in the other format."""
        made: CSR | CSC = _TRANSPOSED.get(type(self), CSC if isinstance(self, CSR) else CSR)(
            self.data, self.indices, self.indptr, self.shape[::-1]
        )
        return made

    def __matmul__(self, other: Any) -> Any:
        return for_each_alternative(matmul, self, other)

    def __rmatmul__(self, other: Any) -> Any:
        return for_each_alternative(matmul, other, self)

    dot = __matmul__

    def __getitem__(self, key: Any) -> NoReturn:
        message = "a sparse matrix cannot be indexed in a traced function"
        raise mistake(Unsupported, f"{message}: use its data, indices and indptr")

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        self.__getitem__(key)


class CSR(_Compressed):
    """A matrix whose row `i` has `data[k]` in column `indices[k]`, for each `k` from `indptr[i]`
    up to `indptr[i + 1]`. Items at one place add up."""


class CSC(_Compressed):
    """The transpose of the `CSR` matrix of the same arrays."""


class _RowArray(CSR):
    _stands_for, format = "csr_array", "csr"


class _ColumnArray(CSC):
    _stands_for, format = "csc_array", "csc"


class _RowMatrix(CSR):
    _stands_for, format = "csr_matrix", "csr"


class _ColumnMatrix(CSC):
    _stands_for, format = "csc_matrix", "csc"


#: The classes that stand for SciPy's under `jit`, each with that of its transpose.
_TRANSPOSED: dict[Any, Any] = {
    _RowArray: _ColumnArray,
    _ColumnArray: _RowArray,
    _RowMatrix: _ColumnMatrix,
    _ColumnMatrix: _RowMatrix,
}
STAND_INS = {cls._stands_for: cls for cls in _TRANSPOSED}


def asarray(matrix: Any, /) -> CSR | CSC:
    """SciPy's `matrix` as ours. CSR and CSC are borrowed, and other formats converted to CSR."""
    if isinstance(matrix, CSR | CSC):
        return matrix
    if not compressed.is_scipys(matrix):
        raise mistake(TypeError, f"expected a sparse matrix, not {type(matrix).__name__}")
    theirs = matrix if compressed.class_for(matrix) else matrix.tocsr()
    ours = CSR if theirs.format == "csr" else CSC
    return ours(*[getattr(theirs, part) for part in compressed.PARTS])


def _is_sparse(value: Any) -> bool:
    return isinstance(value, _Compressed) or compressed.is_scipys(value)


@scope.one_operation()
def matmul(a: Any, b: Any, /) -> Any:
    """`a @ b`, where one is a sparse matrix and the other a dense vector or matrix."""
    if _is_sparse(a) == _is_sparse(b):
        raise mistake(TypeError, "one operand must be sparse and the other dense")
    dense = with_rank(b if _is_sparse(a) else a, (1, 2), "the dense operand")
    if _is_sparse(a):
        return _product(asarray(a), dense)
    product = _product(asarray(b).T, dense.T if dense.ndim == 2 else dense)
    return product.T.copy() if dense.ndim == 2 else product


def _product(matrix: CSR | CSC, x: Any) -> Any:
    if len(matrix.shape) != 2:
        raise mistake(ValueError, f"a sparse matrix has two axes, not {len(matrix.shape)}")
    rows, columns = map(checked_extent, matrix.shape)
    data = with_rank(matrix.data, (1,), "`data`")
    indices = with_kind(with_rank(matrix.indices, (1,), "`indices`"), "iu", "`indices`")
    offsets = with_rank(matrix.indptr, (1,), "`indptr`")
    lines = rows if isinstance(matrix, CSR) else columns
    demand_equal(columns, x.extents[0], "matmul cannot sum a sparse axis of {} with one of {}")
    demand_equal(data.extents[0], indices.extents[0], "`data` has {} items, but `indices` has {}")
    demand_equal(offsets[1:].extents[0], lines, "`indptr` marks {} rows or columns, not {}")
    dtype = common_type(data.node, x.node)
    if dtype == F16 and compressed.shown_class(matrix):  # SciPy has no such type
        dtype = F32
    data, x = astype(data, working_type(dtype)), astype(x, working_type(dtype))
    zero, shape = data.dtype.type(0), (data.shape[0], *x.shape[1:])

    def terms(sources: Any) -> Any:
        return generate(shape, lambda k, *j: data[k] * x[sources[k], *j])

    if isinstance(matrix, CSR):
        items = terms(indices) if x.ndim == 1 else terms(indices).T
        totals = fold_segments(add, zero, items, offsets, commutative=True)
        return astype(totals if x.ndim == 1 else totals.T, dtype)
    numbers = generate(x.shape[0], lambda column: column)
    own = scan_segments(add, numbers, zeros(shape[0], numbers.dtype), offsets)
    empty = zeros((matrix.shape[0], *x.shape[1:]), data.dtype)
    return astype(permute(add, empty, lambda k, *j: (indices[k], *j), terms(own)), dtype)
