"""The frequency of each item of a spectrum, and the shift that puts zero in the middle."""

from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import DTypeLike

from fissile.ir.errors import Lacking
from fissile.ir.types import F64
from fissile.language.indices import checked_axes, integer
from fissile.language.interop.data import element_type
from fissile.language.operands import operand, type_of
from fissile.language.ops.producers import generate
from fissile.language.trace import scope
from fissile.language.trace.scope import mistake
from fissile.language.values import Exp
from fissile.library.argument_checks import demand
from fissile.library.arrays import as_array, require_no_device
from fissile.library.creation.repetition import roll
from fissile.library.elementwise.elements import astype, where


@scope.one_operation()
def _frequencies(n: Any, d: Any, dtype: DTypeLike | None, device: Any, real: bool) -> Any:
    require_no_device(device)
    wanted = F64 if dtype is None else element_type(dtype)
    if wanted.kind != "f":
        raise mistake(TypeError, f"frequencies are real floats, not {wanted}")
    points = Exp(integer(n, "the number of points", ValueError), weak=True)
    demand(points != 0, "a spectrum needs at least one point, not 0", error=ZeroDivisionError)
    demand(points >= 1, "a spectrum needs at least one point, not {}", points)
    spacing = operand(d)
    if type_of(spacing).dtype.kind == "c":
        raise mistake(Lacking, "the spacing of the samples must be real")
    if type_of(spacing).weak:
        demand(spacing != 0, "the spacing of the samples is zero", error=ZeroDivisionError)
    step = 1 / (points * spacing)
    if real:
        return astype(generate(points // 2 + 1, lambda k: k) * astype(step, F64), wanted)
    cycles = generate(points, lambda k: where(2 * k < points, k, k - points))
    return astype(cycles * astype(step, F64), wanted)


def fftfreq(n: Any, /, d: Any = 1.0, device: Any = None, *, dtype: DTypeLike | None = None) -> Any:
    """The frequency of each item of the `fft` of `n` samples that are `d` apart."""
    return _frequencies(n, d, dtype, device, real=False)


def rfftfreq(n: Any, /, d: Any = 1.0, device: Any = None, *, dtype: DTypeLike | None = None) -> Any:
    """The frequency of each item of the `rfft` of `n` samples that are `d` apart."""
    return _frequencies(n, d, dtype, device, real=True)


def _shifted(x: Any, axes: Any, shift: Callable[[Any], Any]) -> Any:
    array = as_array(x)
    chosen = checked_axes(axes, array.ndim)
    return roll(array, [shift(array.shape[a]) for a in chosen], chosen) if chosen else array.copy()


def fftshift(x: Any, /, axes: int | Sequence[int] | None = None) -> Any:
    """A spectrum, rolled along `axes` so that its frequencies rise."""
    return _shifted(x, axes, lambda n: n // 2)


def ifftshift(x: Any, /, axes: int | Sequence[int] | None = None) -> Any:
    """The inverse of `fftshift`."""
    return _shifted(x, axes, lambda n: -(n // 2))
