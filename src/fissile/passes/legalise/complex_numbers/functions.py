"""The elementary functions of a complex number, from those of reals.

Branch cuts, signed zeros, infinities and NaN are those of the array API standard. The formulas for
`tanh` and the inverse functions are from Kahan, "Branch Cuts for Complex Elementary Functions"
(1987). An odd circular function is its hyperbolic twin with the parts swapped before and after.
"""

import math

from fissile.ir.array import Const
from fissile.ir.types import F64, signed
from fissile.passes.legalise.complex_numbers.arithmetic import Complex
from fissile.passes.legalise.elementary.value import Scalar, loop, select

_LN2 = math.log(2)
#: NumPy multiplies out whole exponents below this.
_FEW_FACTORS = 100
#: Its product starts from 1, except for positive exponents below this.
_SEEDED = 4


def _finite(x: Scalar) -> Scalar:
    return abs(x) < math.inf


def _infinite(x: Scalar) -> Scalar:
    return abs(x).equals(math.inf)


def _has_infinity(z: Complex) -> Scalar:
    return _infinite(z.re) | _infinite(z.im)


def _dwarfs_one(x: Scalar) -> float:
    """Beyond this, adding 1 changes nothing."""
    return 2.0 ** (x.format.fraction_bits + 2)


def _unit(angle: Scalar) -> Complex:
    return Complex(angle.prim("cos"), angle.prim("sin"))


# Roots and logarithms


def _rescaling(z: Complex) -> tuple[float, int]:
    """The size past which `z` is scaled before its parts are joined, and by how many bits."""
    form = z.re.format
    return 2.0 ** (form.bias - 3), 2 * (form.fraction_bits // 2 + 2)


def sqrt(z: Complex) -> Complex:
    far, bits = _rescaling(z)
    w = z.scaled(z.by_size(far, 2.0**-bits, 2.0**bits))
    major = ((abs(w.re) + abs(w)) * 0.5).sqrt()
    major *= z.by_size(far, 2.0 ** (bits // 2), 2.0 ** (-bits // 2))
    minor = select(major.equals(0.0), 0.0, abs(z.im) / (major + major))
    root = Complex(minor, major).where(z.re < 0.0, Complex(major, minor))
    root = z.like(math.inf, math.inf).where(_infinite(z.im), root)
    return Complex(root.re, root.im.copysign(z.im))


def _log_size(z: Complex) -> Scalar:
    """`log|z|`, to a small relative error unless `|z|` is near 1."""
    far, bits = _rescaling(z)
    size = abs(z.scaled(z.by_size(far, 2.0**-bits, 2.0**bits)))
    shift = select(z.within(1 / far), -bits * _LN2, size.like(0.0))
    return size.prim("log") + select(z.exceeds(far), bits * _LN2, shift)


def log(z: Complex) -> Complex:
    x, y = abs(z.re), abs(z.im)
    major, minor = select(x < y, y, x), select(x < y, x, y)
    excess = (major - 1.0) * (major + 1.0) + minor * minor
    size = select(abs(excess) < 0.5, excess.prim("log1p") * 0.5, _log_size(z))
    return Complex(size, z.im.prim("arctan2", z.re))


def log2(z: Complex) -> Complex:
    return log(z).scaled(math.log2(math.e))


def log10(z: Complex) -> Complex:
    return log(z).scaled(math.log10(math.e))


def log1p(z: Complex) -> Complex:
    w = Complex(z.re + 1.0, z.im)
    excess = z.re * (z.re + 2.0) + z.im * z.im
    size = select(abs(excess) < 0.5, excess.prim("log1p") * 0.5, _log_size(w))
    return Complex(size, w.im.prim("arctan2", w.re))


# Exponentials


def _exponential(op: str, x: Scalar, angle: Scalar, limit: float) -> Complex:
    """Past `limit` the size is applied in two halves, as a part may fit where it does not."""
    large = x > limit
    size = select(large, x * 0.5, x).prim(op)
    w = _unit(angle).scaled(size).scaled(select(large, size, 1.0))
    lost = Complex(size, select(x < 0.0, 0.0, w.im))
    w = lost.where(_infinite(x) & ~_finite(angle), w)
    return Complex(w.re, select(angle.equals(0.0), angle, w.im))


def exp(z: Complex) -> Complex:
    return _exponential("exp", z.re, z.im, z.re.format.bias * _LN2)


def exp2(z: Complex) -> Complex:
    return _exponential("exp2", z.re, z.im * _LN2, z.re.format.bias)


def expm1(z: Complex) -> Complex:
    w, half_sine = exp(z), (z.im * 0.5).prim("sin")
    near = z.re.prim("expm1") * z.im.prim("cos") - 2.0 * half_sine * half_sine
    return Complex(select(abs(z.re) < 1.0, near, w.re - 1.0), w.im)


def _whole_power(z: Complex, count: Scalar) -> Complex:
    """The product of `abs(count)` factors, by squaring. An infinity can tell a factor of 1."""
    one = z.like(1.0)
    if isinstance(count.node, Const):
        total, rest = one, abs(count.node.value)
        while rest:
            if rest & 1:
                total = z if total is one and 0 < count.node.value < _SEEDED else total * z
            z, rest = z * z, rest >> 1
        return total

    def step(rest: Scalar, *parts: Scalar) -> list[Scalar]:
        total, base = Complex(*parts[:2]), Complex(*parts[2:])
        is_first = total.equals(one) & (count > 0) & (count < _SEEDED)
        total = total.where((rest & 1).equals(0), base.where(is_first, total * base))
        base = base * base
        return [rest >> 1, total.re, total.im, base.re, base.im]

    return Complex(*loop([abs(count), one.re, one.im, z.re, z.im], lambda n, *_: n > 0, step)[1:3])


def _recovered_product(a: Complex, b: Complex) -> Complex:
    """C's product (Annex G), in which an infinity beside a NaN is still an infinity."""

    def direction(z: Complex) -> Complex:
        def part(x: Scalar) -> Scalar:
            boxed = select(_infinite(x), 1.0, x.like(0.0)).copysign(x)
            return select(_has_infinity(z) | x.differs(x), boxed, x)

        return Complex(part(z.re), part(z.im))

    plain = a * b
    is_lost = plain.re.differs(plain.re) & plain.im.differs(plain.im)
    recovered = (direction(a) * direction(b)).scaled(math.inf)
    return recovered.where(is_lost & (_has_infinity(a) | _has_infinity(b)), plain)


def power(z: Complex, w: Complex) -> Complex:
    zero, part = z.like(0.0), z.re.dtype
    whole = w.im.equals(0.0) & (abs(w.re) < _FEW_FACTORS) & w.re.prim("trunc").equals(w.re)
    product = _whole_power(z, select(whole, w.re, 0.0).cast(signed(part.itemsize)))
    product = (z.like(1.0) / product).where(w.re < 0.0, product)
    result = product.where(whole, exp(_recovered_product(w.cast(F64), log(z.cast(F64)))).cast(part))
    of_zero = zero.where(w.re > 0.0, z.like(math.nan, math.nan))
    return of_zero.where(z.equals(zero) & ~w.equals(zero), result)


# Hyperbolic and circular functions


def _hyperbolic(x: Scalar) -> tuple[Scalar, Scalar, Scalar]:
    """`sinh(x)` and `cosh(x)`, without a factor that is to be applied last; and that factor."""
    large, root = abs(x) > x.format.bias * _LN2, (abs(x) * 0.5).prim("exp")
    return (
        select(large, (root * 0.5).copysign(x), x.prim("sinh")),
        select(large, root * 0.5, x.prim("cosh")),
        select(large, root, 1.0),
    )


def sinh(z: Complex) -> Complex:
    (odd, even, factor), unit = _hyperbolic(z.re), _unit(z.im)
    w = Complex(odd * unit.re, even * unit.im).scaled(factor)
    kept = (z.re.equals(0.0) | _infinite(z.re)) & ~_finite(z.im)
    return Complex(select(kept, z.re, w.re), select(z.im.equals(0.0), z.im, w.im))


def cosh(z: Complex) -> Complex:
    (odd, even, factor), unit = _hyperbolic(z.re), _unit(z.im)
    w = Complex(even * unit.re, odd * unit.im).scaled(factor)
    im = select(z.im.equals(0.0), z.im.flipped(z.re.sign_bit), w.im)
    lost = Complex(select(_infinite(z.re), math.inf, w.re), select(z.re.equals(0.0), 0.0, w.im))
    return Complex(w.re, im).where(_finite(z.im), lost)


def tanh(z: Complex) -> Complex:
    x, y = z.re, z.im
    t, s = y.prim("tan"), x.prim("sinh")
    secant2 = 1.0 + t * t
    below = 1.0 + secant2 * s * s
    near = Complex(secant2 * (1.0 + s * s).sqrt() * s / below, t / below)
    sign = x.like(1.0).copysign(x)
    far = Complex(sign, 4.0 * t / secant2 * (abs(x) * -2.0).prim("exp"))
    w = far.where((abs(x) > math.log(_dwarfs_one(x)) / 2 + 1) & _finite(y), near)
    w = Complex(sign, x.like(0.0).copysign(y)).where(_infinite(x) & ~_finite(y), w)
    return Complex(select(x.equals(0.0), x, w.re), select(y.equals(0.0), y, w.im))


def sin(z: Complex) -> Complex:
    return sinh(z.swapped()).swapped()


def cos(z: Complex) -> Complex:
    return cosh(Complex(-z.im, z.re))


def tan(z: Complex) -> Complex:
    return tanh(z.swapped()).swapped()


# Their inverses


def _arc(z: Complex) -> tuple[Complex, Complex, Scalar, Scalar]:
    """`sqrt(1 - z)`, `sqrt(1 + z)`, whether `z` dwarfs 1, and the imaginary part of `arcsin(z)`."""
    minus, plus = sqrt(Complex(1.0 - z.re, -z.im)), sqrt(Complex(1.0 + z.re, z.im))
    large = z.exceeds(_dwarfs_one(z.re))
    near = (minus.re * plus.im - minus.im * plus.re).prim("arcsinh")
    return minus, plus, large, select(large, _log_size(z) + _LN2, near).copysign(z.im)


def arcsin(z: Complex) -> Complex:
    minus, plus, large, im = _arc(z)
    re = z.re.prim("arctan2", select(large, abs(z.im), (minus * plus).re))
    return Complex(select(z.re.equals(0.0), z.re, re), im)


def arccos(z: Complex) -> Complex:
    minus, plus, large, im = _arc(z)
    angle = select(large, abs(z.im), minus.re).prim("arctan2", select(large, z.re, plus.re))
    return Complex(select(z.re.equals(0.0), math.pi / 2, select(large, angle, angle * 2.0)), -im)


def arcsinh(z: Complex) -> Complex:
    return arcsin(z.swapped()).swapped()


def arccosh(z: Complex) -> Complex:
    w = arccos(z)
    return Complex(abs(w.im), w.re.copysign(z.im))


def arctanh(z: Complex) -> Complex:
    x, y, far = abs(z.re), z.im, _dwarfs_one(z.re)
    gap = 1.0 - x
    re = (4.0 * x / (gap * gap + y * y)).prim("log1p") * 0.25
    re = select(gap.equals(0.0) & (abs(y) < 1 / far), (_LN2 - abs(y).prim("log")) * 0.5, re)
    im = (y + y).prim("arctan2", gap * (1.0 + x) - y * y) * 0.5
    size, large = abs(z), z.exceeds(far)
    re = select(_infinite(size) | x.equals(0.0), 0.0, select(large, x / size / size, re))
    im = select((large & ~z.has_nan()) | _infinite(y), y.like(math.pi / 2).copysign(y), im)
    return Complex(re.copysign(z.re), im)


def arctan(z: Complex) -> Complex:
    return arctanh(z.swapped()).swapped()
