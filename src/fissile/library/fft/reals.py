"""Transforms of real signals along the last axis. An even length is half as many complex items."""

from typing import Any

from fissile.ir.types import complex_type
from fissile.language.ops.control import cond
from fissile.language.ops.producers import generate
from fissile.library.elementwise.elements import astype, where
from fissile.library.elementwise.ufuncs import conj
from fissile.library.fft.bluestein import transform
from fissile.library.fft.roots import from_parts, root
from fissile.library.fft.stockham import laid_out
from fissile.library.shape.joining import concat, stack


def _butterflies(own: Any, mirrored: Any, n: Any) -> Any:
    """Joins the spectra of the even and odd items of a real signal, from that of their pairs."""
    roots = generate(own.shape[-1], lambda k: root(k, n, own.dtype))
    odd = (own - conj(mirrored)) * roots
    return own + conj(mirrored) + from_parts(odd.imag, -odd.real)


def half_spectrum(x: Any) -> Any:
    """The first n // 2 + 1 items of the forward transform of `x`."""
    *batch, n = x.shape
    half, is_even = n // 2, n % 2 == 0

    def pair(*at: Any) -> Any:
        return from_parts(x[*at[:-1], 2 * at[-1]], x[*at[:-1], 2 * at[-1] + 1])

    def joined() -> Any:
        closed = concat([spectrum, spectrum[..., :1]], axis=-1)
        whole = _butterflies(closed, closed[..., ::-1], n)
        return from_parts(whole.real * 0.5, whole.imag * 0.5)

    pairs = lambda: generate((*batch, half), pair)
    spectrum = transform(cond(is_even, pairs, lambda: astype(x, complex_type(x.dtype))), 1)
    return laid_out(cond(is_even, joined, lambda: spectrum[..., : half + 1]), *batch, half + 1)


def real_signal(spectrum: Any, n: Any) -> Any:
    """The forward transform of the Hermitian signal of `n` items that starts with `spectrum`."""
    *batch, length = spectrum.shape
    is_even = n % 2 == 0
    has_mirror = generate(length, lambda k: (k > 0) & (2 * k != n))
    x = from_parts(spectrum.real, where(has_mirror, spectrum.imag, 0))
    packed = lambda: _butterflies(x[..., :-1], x[..., :0:-1], n)
    whole = lambda: concat([x, conj(x[..., :0:-1])], axis=-1)
    signal = transform(cond(is_even, packed, whole), 1)
    unpacked = lambda: laid_out(stack([signal.real, -signal.imag], axis=-1), *batch, n)
    return laid_out(cond(is_even, unpacked, lambda: signal.real), *batch, n)
