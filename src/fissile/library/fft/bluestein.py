"""The transform of any length. One with a large prime factor is a convolution with a chirp."""

import functools
import math
from typing import Any

from fissile.language.derivatives import with_derivative
from fissile.language.ops.control import cond, for_loop
from fissile.language.ops.producers import compute, generate
from fissile.library.elementwise.elements import where
from fissile.library.elementwise.ufuncs import conj, minimum
from fissile.library.fft.factors import is_smooth, smooth_from
from fissile.library.fft.roots import root
from fissile.library.fft.stockham import MANY_ROWS, laid_out, transform_smooth, transposed
from fissile.library.shape.joining import stack


def transform(x: Any, rank: int) -> Any:
    """The forward transform of the complex `x` along its last `rank` axes, none of them empty."""
    # Its matrix is symmetric, so it is its own transpose.
    function = functools.partial(_transform, rank=rank)
    return with_derivative("fft", function, (x,), vjp=lambda y, x, dy: (transform(dy, rank),))


def _transform(x: Any, rank: int) -> Any:
    if rank == 1:
        rows = laid_out(x, math.prod(x.shape[:-1]), x.shape[-1])
        return laid_out(_transform_rows(rows), *x.shape)
    lengths, size = stack(x.shape[::-1][:rank]), x.size

    def rotated(axis: Any, items: Any) -> Any:
        """Each axis comes last in its turn, so that all of them share one set of kernels."""
        n = lengths[axis]
        return laid_out(_transform_rows(laid_out(items, size // n, n), transposing=True), size)

    items = for_loop(0, rank, rotated, laid_out(x, size))
    if x.ndim > rank:
        items = transposed(items, math.prod(x.shape[-rank:]), math.prod(x.shape[:-rank]))
    return laid_out(items, *x.shape)


def _transform_rows(rows: Any, transposing: bool = False) -> Any:
    """Both ways share one loop, for the same reason. The chirp travels as one more row.

    With `transposing`, the result is the transpose, as a flat array.
    """
    (count, n), dtype = rows.shape, rows.dtype
    direct, padded = is_smooth(n), smooth_from(2 * n - 1)
    as_columns = transposing and direct & (count >= MANY_ROWS)
    chirp = compute(generate(where(direct, 0, n), lambda k: root(k * k % (2 * n), 2 * n, dtype)))

    def operands(row: Any, k: Any) -> Any:
        is_data = row < count
        distance = where(is_data, k, minimum(k, padded - k))

        def item() -> Any:
            own = chirp[distance]
            return cond(is_data, lambda: rows[row, k] * own, lambda: conj(own))

        return cond(distance < n, item, lambda: 0)

    def product(spectra: Any) -> Any:
        """Conjugated, so that the forward transform that follows is an inverse one."""
        return generate((count, padded), lambda row, k: conj(spectra[row, k] * spectra[count, k]))

    def step(number: Any, items: Any) -> Any:
        spectra = transform_smooth(items, as_columns)
        return cond(direct | (number == 1), lambda: spectra, lambda: product(spectra))

    first = cond(direct, lambda: rows, lambda: generate((count + 1, padded), operands))
    last = for_loop(0, where(direct, 1, 2), step, first)
    scale = (1 / padded).astype(rows.real.dtype)
    unchirped = lambda: generate((count, n), lambda row, k: conj(last[row, k]) * chirp[k] * scale)
    done = cond(direct, lambda: last, unchirped)
    if not transposing:
        return done
    items = laid_out(done, count * n)
    return cond(as_columns, lambda: items, lambda: transposed(items, count, n))
