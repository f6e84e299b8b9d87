"""The transforms, with NumPy's arguments. An inverse is the forward one between conjugations."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from fissile.ir.types import C64, F16, F64, part_type
from fissile.language.indices import checked_axes, integer, several
from fissile.language.ops.control import cond
from fissile.language.ops.producers import generate
from fissile.language.trace import scope
from fissile.language.trace.scope import mistake
from fissile.language.values import Exp
from fissile.library.argument_checks import checked, demand, with_kind
from fissile.library.arrays import as_array, one_of
from fissile.library.elementwise.elements import astype, where
from fissile.library.elementwise.ufuncs import maximum, sqrt
from fissile.library.fft.bluestein import transform
from fissile.library.fft.lines import Step, where_faster
from fissile.library.fft.reals import half_spectrum, real_signal
from fissile.library.fft.roots import from_parts
from fissile.library.shape.manipulation import moveaxis

Norm: TypeAlias = Literal["backward", "ortho", "forward"] | None
Axes: TypeAlias = Sequence[int] | None


class _Job(NamedTuple):
    """An array with the axes to transform moved last, and the length of each transform."""

    items: Any
    axes: tuple[int, ...]
    lengths: list[Any]

    def fitted(self, dtype: Any, last: Any = None) -> Any:
        """The items, cut or padded with zeros to the lengths; but along the last axis to `last`."""
        x, rank = astype(self.items, dtype), len(self.axes)
        shape = (*x.shape[:-rank], *self.lengths[:-1], self.lengths[-1] if last is None else last)
        changed = [a for a, n in enumerate(shape) if integer(n, "a length") is not x.extents[a]]

        def item(*at: Any) -> Any:
            inside = functools.reduce(operator.and_, [at[a] < x.shape[a] for a in changed])
            return cond(inside, lambda: x[at], lambda: 0)

        return generate(shape, item) if changed else x

    def steps(self, name: str, last: str) -> list[Step]:
        """One for each axis, in order. That of the last axis is called `last`."""
        names = [*[name] * (len(self.axes) - 1), last]
        return list(map(Step, names, self.axes, self.lengths))

    def unmoved(self, dtype: Any) -> Any:
        return astype(moveaxis(self.items, range(-len(self.axes), 0), self.axes), dtype)

    def finished(self, x: Any, norm: Norm, inverse: bool) -> Any:
        """`x`, scaled and with its axes back in place."""
        if norm == "ortho" or inverse != (norm == "forward"):
            size = math.prod(self.lengths)
            scale = astype(1 / (sqrt(size) if norm == "ortho" else size), part_type(x.dtype))
            x = from_parts(x.real * scale, x.imag * scale) if x.dtype.kind == "c" else x * scale
        return moveaxis(x, range(-len(self.axes), 0), self.axes).copy()


def _lengths_by_axis(array: Any, s: Any, axes: Axes) -> dict[int, Any]:
    """Each axis to transform, in order, with the length that was given for it or None."""
    if s is None:
        return dict.fromkeys(checked_axes(axes, array.ndim))
    given = several(s)
    chosen = checked_axes(range(-len(given), 0) if axes is None else axes, array.ndim)
    if len(given) != len(chosen):
        raise mistake(ValueError, f"`s` has {len(given)} lengths, but `axes` has {len(chosen)}")
    return dict(zip(chosen, given, strict=True))


def _job(x: Any, s: Any, axes: Axes, norm: Norm, hermitian: bool = False) -> _Job:
    """A `hermitian` array holds only the first half of its last axis."""
    one_of(norm, "norm", "backward", "ortho", "forward", None)
    array = as_array(x)
    wanted = _lengths_by_axis(array, s, axes)
    chosen = tuple(wanted)
    lengths = []
    for axis, n in wanted.items():
        if n is None:
            own = array.shape[axis]
            n = 2 * (own - 1) if hermitian and axis == chosen[-1] else own
        length = Exp(integer(n, "the length of a transform"), weak=True)
        demand(length >= 1, "a transform needs at least one point, not {}", length)
        # A constant that fails the check is still traced under `jit`.
        lengths.append(maximum(length, 1) if isinstance(n, int) else length)
    return _Job(moveaxis(array, chosen, range(-len(chosen), 0)), chosen, lengths)


def _with_whole(x: Any, s: Any, axes: Axes) -> Any:
    """`s`, with the length of its axis for each -1."""
    if s is None:
        return None
    array = as_array(x)
    wanted = _lengths_by_axis(array, s, axes).items()
    return [n if n is None else where(n == -1, array.shape[axis], n) for axis, n in wanted]


def _complex_type(x: Any) -> Any:
    return np.promote_types(x.dtype if x.dtype.kind in "fc" else F64, C64)


def _conjugated(x: Any, inverse: bool) -> Any:
    return x.conj() if inverse else x


def _leading(x: Any, rank: int) -> Any:
    """The forward transform along the `rank` axes before the last."""
    return moveaxis(transform(moveaxis(x, -1, 0), rank), 0, -1) if rank else x


def _opposite(norm: Norm, is_opposite: bool) -> Norm:
    """The `norm` that gives the same scale in the other direction."""
    if not is_opposite or norm == "ortho":
        return norm
    return "backward" if norm == "forward" else "forward"


@scope.one_operation()
def _complex(x: Any, s: Any, axes: Axes, norm: Norm, inverse: bool) -> Any:
    job = _job(x, s, axes, norm)
    if not job.axes:
        return as_array(x) if scope.scopes() else checked(job.items)
    dtype, name = _complex_type(job.items), "ifft" if inverse else "fft"

    def own() -> Any:
        items = _conjugated(job.fitted(dtype), inverse)
        return job.finished(_conjugated(transform(items, len(job.axes)), inverse), norm, inverse)

    steps = job.steps(name, name)[::-1]
    return where_faster(lambda: job.unmoved(dtype), steps, norm, job.items.ndim, own)


def _real_job(x: Any, s: Any, axes: Axes, norm: Norm, hermitian: bool) -> _Job:
    job = _job(x, s, axes, norm, hermitian)
    if not job.axes:
        raise mistake(ValueError, "a real transform needs at least one axis")
    return job


@scope.one_operation()
def _from_real(x: Any, s: Any, axes: Axes, norm: Norm, inverse: bool) -> Any:
    job = _real_job(with_kind(x, "biuf", "the signal"), s, axes, norm, False)
    dtype, steps = part_type(_complex_type(job.items)), job.steps("fft", "rfft")[::-1]

    def own() -> Any:
        half = half_spectrum(job.fitted(dtype))
        return job.finished(_leading(half, len(job.axes) - 1), norm, inverse)

    items, scaled = lambda: job.unmoved(dtype), _opposite(norm, inverse)
    return _conjugated(where_faster(items, steps, scaled, job.items.ndim, own), inverse)


@scope.one_operation()
def _to_real(x: Any, s: Any, axes: Axes, norm: Norm, inverse: bool) -> Any:
    job = _real_job(x, s, axes, norm, True)
    n, dtype, steps = job.lengths[-1], _complex_type(job.items), job.steps("ifft", "irfft")

    def own() -> Any:
        half = _conjugated(job.fitted(dtype, n // 2 + 1), inverse)
        return job.finished(real_signal(_leading(half, len(job.axes) - 1), n), norm, inverse)

    items = lambda: _conjugated(job.unmoved(dtype), not inverse)
    signal = where_faster(items, steps, _opposite(norm, not inverse), job.items.ndim, own)
    return astype(signal, F16) if len(job.axes) == 1 and job.items.dtype == F16 else signal


def fft(x: Any, /, n: Any = None, axis: int = -1, norm: Norm = "backward") -> Any:
    """The discrete Fourier transform along `axis`, which is first cut or padded to `n` items."""
    return _complex(x, [n], [axis], norm, inverse=False)


def ifft(x: Any, /, n: Any = None, axis: int = -1, norm: Norm = "backward") -> Any:
    """The inverse of `fft`."""
    return _complex(x, [n], [axis], norm, inverse=True)


def rfft(x: Any, /, n: Any = None, axis: int = -1, norm: Norm = "backward") -> Any:
    """The first n // 2 + 1 items of the `fft` of a real signal. The rest are their conjugates."""
    return _from_real(x, [n], [axis], norm, inverse=False)


def irfft(x: Any, /, n: Any = None, axis: int = -1, norm: Norm = "backward") -> Any:
    """The inverse of `rfft`: a real signal of `n` items, which by default is an even number."""
    return _to_real(x, [n], [axis], norm, inverse=True)


def hfft(x: Any, /, n: Any = None, axis: int = -1, norm: Norm = "backward") -> Any:
    """The real `fft` of a Hermitian signal of `n` items, given its first half."""
    return _to_real(x, [n], [axis], norm, inverse=False)


def ihfft(x: Any, /, n: Any = None, axis: int = -1, norm: Norm = "backward") -> Any:
    """The inverse of `hfft`."""
    return _from_real(x, [n], [axis], norm, inverse=True)


def fftn(x: Any, /, s: Any = None, axes: Axes = None, norm: Norm = "backward") -> Any:
    """`fft` along each of `axes`, with the lengths `s`. By default, along all axes."""
    return _complex(x, _with_whole(x, s, axes), axes, norm, inverse=False)


def ifftn(x: Any, /, s: Any = None, axes: Axes = None, norm: Norm = "backward") -> Any:
    """The inverse of `fftn`."""
    return _complex(x, _with_whole(x, s, axes), axes, norm, inverse=True)


def rfftn(x: Any, /, s: Any = None, axes: Axes = None, norm: Norm = "backward") -> Any:
    """`rfft` along the last of `axes`, and `fft` along the others."""
    return _from_real(x, _with_whole(x, s, axes), axes, norm, inverse=False)


def irfftn(x: Any, /, s: Any = None, axes: Axes = None, norm: Norm = "backward") -> Any:
    """The inverse of `rfftn`."""
    return _to_real(x, _with_whole(x, s, axes), axes, norm, inverse=True)


def fft2(x: Any, /, s: Any = None, axes: Axes = (-2, -1), norm: Norm = "backward") -> Any:
    """`fftn` along the last two axes."""
    return fftn(x, s, axes, norm)


def ifft2(x: Any, /, s: Any = None, axes: Axes = (-2, -1), norm: Norm = "backward") -> Any:
    """`ifftn` along the last two axes."""
    return ifftn(x, s, axes, norm)


def rfft2(x: Any, /, s: Any = None, axes: Axes = (-2, -1), norm: Norm = "backward") -> Any:
    """`rfftn` along the last two axes."""
    return rfftn(x, s, axes, norm)


def irfft2(x: Any, /, s: Any = None, axes: Axes = (-2, -1), norm: Norm = "backward") -> Any:
    """`irfftn` along the last two axes."""
    return irfftn(x, s, axes, norm)
