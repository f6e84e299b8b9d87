"""Derives every coefficient and table of the elementary functions, with mpmath.

    python tools/derive_constants.py

rewrites `fissile/passes/legalise/elementary/constants.py` and prints the error of each fit, in
units of the type's rounding error. Fits are minimax (Remez's exchange, on a grid), and each
coefficient is rounded to its type before the later ones are fitted again.
"""

import itertools
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import mpmath as mp
import numpy as np

Real: TypeAlias = Any
Function: TypeAlias = Callable[[Real], Real]
Table: TypeAlias = tuple[float, ...]

TARGET = Path(__file__).parents[1] / "src/fissile/passes/legalise/elementary/constants.py"
PRECISION = {32: 24, 64: 53}
#: Without tables, erf is an odd polynomial below this, and 1 - exp(polynomial) above.
ERF_SWITCH = 0.875
mp.mp.prec = 200


def rounded(value: Real, width: int) -> float:
    return float(np.dtype(f"f{width // 8}").type(float(value)))


def _peaks(errors: Any, count: int) -> list[int]:
    """Up to `count` positions of the largest errors whose signs alternate."""
    runs = itertools.groupby(range(len(errors)), lambda i: errors[i] > 0)
    peaks = [max(run, key=lambda i: abs(errors[i])) for _, run in runs]
    while len(peaks) > count:
        peaks.pop(0 if abs(errors[peaks[0]]) < abs(errors[peaks[-1]]) else -1)
    return peaks


def _minimax(basis: Any, residual: Any) -> Any:
    """The combination of the columns of `basis` that is nearest to `residual`, in float64."""
    scale = np.abs(basis).max(axis=0)
    orthogonal, triangle = np.linalg.qr(basis / scale)
    count = basis.shape[1] + 1
    best = trial = orthogonal.T @ residual
    for _ in range(12):
        peaks = _peaks(residual - orthogonal @ trial, count)
        if len(peaks) < count:
            break
        system = np.column_stack([orthogonal[peaks], (-1.0) ** np.arange(count)])
        trial = np.linalg.lstsq(system, residual[peaks], rcond=None)[0][:-1]
        best = min(best, trial, key=lambda c: np.abs(residual - orthogonal @ c).max())
    return np.linalg.solve(triangle, best) / scale


def fit(
    function: Function,
    weight: Function,
    ends: tuple[Real, Real],
    terms: int,
    width: int,
    doubled: int = 0,
) -> tuple[list[float], list[float], float]:
    """The polynomial with the least `weight * |function - polynomial|`.

    Returns its coefficients, low parts for the first `doubled` of them, and that error.
    """
    low, high = map(mp.mpf, ends)
    size = 12 * terms + 40
    grid = [
        (low + high + (low - high) * mp.cospi((i + 0.5) / mp.mpf(size))) / 2 for i in range(size)
    ]
    weights = np.array([abs(weight(x)) for x in grid])
    residual = np.array([function(x) for x in grid]) * weights
    exact = np.array([[x**power for power in range(terms)] for x in grid]) * weights[:, None]
    basis = exact.astype(float)
    # Each solve in float64 corrects a residual that is kept in full precision.
    solution = np.array([mp.mpf(0)] * terms)
    for _ in range(2):
        step = _minimax(basis, residual.astype(float))
        solution, residual = solution + step, residual - exact @ step
    heads, tails = [], []
    for power in range(terms):
        step = _minimax(basis[:, power:], residual.astype(float))
        heads.append(rounded(solution[power] + step[0], width))
        kept = mp.mpf(heads[-1])
        if power < doubled:
            tails.append(rounded(solution[power] + step[0] - kept, width))
            kept += tails[-1]
        residual = residual - exact[:, power] * (kept - solution[power])
    return heads, tails, float(max(map(abs, residual)) * 2 ** PRECISION[width])


def logarithms(width: int, count: int) -> tuple[float, tuple[Table, ...], tuple[Real, Real]]:
    """The lowest mantissa; the tables of `1 / c` and of `log(c)` in two parts; the range of `r`.

    The intervals are equally long in bit patterns, and 1 is in the middle of one.
    """
    below = count * 9 // 16 + 0.5
    steps = [(j - below) / count for j in range(count + 1)]
    edges = [1 + (step if step > 0 else step / 2) for step in steps]
    unit = mp.mpf(2) ** -(42 if width == 64 else 15)
    rows, reach = [], []
    for low, high in itertools.pairwise(edges):
        options = []
        for digits in range(9):
            inverse = round(2**digits * 2 / (low + high)) / 2**digits
            size = max(abs(low * inverse - 1), abs(high * inverse - 1))
            if size <= 2.0 ** ((low >= 1) - digits):  # then m * inverse - 1 fits a float
                options.append((size, inverse))
        inverse = 1.0 if low < 1 < high else min(options)[1]
        head = mp.nint(-mp.log(inverse) / unit) * unit
        rows.append((inverse, float(head), rounded(-mp.log(inverse) - head, width)))
        reach += [low * inverse - 1, high * inverse - 1]
    return edges[0], tuple(zip(*rows, strict=True)), (min(reach), max(reach))


Problem: TypeAlias = tuple[Function, Function, tuple[Real, Real]]


def _rest(function: Function, known: Sequence[Real], ends: tuple[Real, Real]) -> Problem:
    """The terms of `function` after the `known` ones, to its relative error."""
    return (
        lambda x: (function(x) - mp.polyval(known[::-1], x)) / x ** len(known),
        lambda x: x ** len(known) / function(x),
        ends,
    )


def _odd(function: Function, end: Real, known: Sequence[Real] = (1,)) -> Problem:
    """The same for `function(x) / x`, in powers of `x * x`."""
    return _rest(lambda z: function(mp.sqrt(z)) / mp.sqrt(z), known, (0, end**2))


def problems() -> Iterator[tuple[str, Problem, dict[int, int]]]:
    """Each series, with its number of terms for each width."""
    half = mp.ln2 / 2 * 1.0001
    yield "exp", _rest(mp.exp, [1, 1], (-half, half)), {32: 5, 64: 10}
    yield "exp_fast", _rest(mp.exp, [1, 1], (-half, half)), {32: 4}
    yield "exp_table", _rest(mp.exp, [1, 1], (-half / 16, half / 16)), {64: 5}
    yield "expm1", _rest(mp.expm1, [0, 1], (-half, half)), {32: 5, 64: 10}
    rest, weight, ends = _rest(mp.expm1, [0, 1, 0.5], (-half, half))
    yield "expm1_cubic", (lambda x: 2 * rest(x), lambda x: weight(x) / 2, ends), {64: 10}
    yield "tanh", _odd(mp.tanh, half / 2), {32: 2, 64: 6}

    ends = mp.sqrt(0.5) - 1, mp.sqrt(2) - 1
    yield "log", _rest(mp.log1p, [0, 1], ends), {32: 8}
    yield "log", _odd(lambda s: 2 * mp.atanh(s), 3 - mp.sqrt(8), [2]), {64: 7}
    yield "log_table", _rest(mp.log1p, [0, 1], logarithms(64, 16)[2]), {64: 9}
    yield "log_table_fast", _rest(mp.log1p, [0, 1], logarithms(64, 16)[2]), {64: 8}
    for width, count, terms in ((64, 16, 9), (32, 32, 2), (32, 8, 4)):
        problem = _rest(mp.log1p, [0, 1, -0.5, mp.mpf(1) / 3], logarithms(width, count)[2])
        yield f"log_power_{count}", problem, {width: terms}
    yield "cbrt", _rest(lambda f: mp.cbrt(1 + f), [], ends), {32: 4, 64: 8}

    for width, slack, sine, tangent in ((32, 1.005, 3, 7), (64, 1.000001, 6, 15)):
        eighth = mp.pi / 4 * slack  # the quadrant comes from a rounded product
        yield "sin", _odd(mp.sin, eighth), {width: sine}
        yield "cos", _rest(lambda z: mp.cos(mp.sqrt(z)), [1, -0.5], (0, eighth**2)), {width: sine}
        yield "tan", _odd(mp.tan, eighth), {width: tangent}
    yield "arcsin", _odd(mp.asin, 0.5), {32: 5, 64: 13}
    yield "arctan", _odd(mp.atan, 0.5), {32: 5, 64: 13}

    rest, weight, ends = _odd(mp.erf, ERF_SWITCH, [])
    yield "erf", (lambda z: rest(z) - 1, weight, ends), {32: 6, 64: 12}
    for width, end, terms in ((32, 4, 6), (64, 6, 18)):
        problem = (
            lambda t: mp.log(mp.erfc(ERF_SWITCH + t) / mp.erfc(ERF_SWITCH)) / t,
            lambda t: t * max(mp.erfc(ERF_SWITCH + t), 1e-13),
            (0, end - ERF_SWITCH),
        )
        yield "erf_decay", problem, {width: terms}


def _even_intervals(count: int, spacing: float) -> Iterator[tuple[float, float, float]]:
    reach = spacing * 0.50001  # the piece comes from a rounded product
    for j in range(count):
        yield max(j * spacing - reach, 0), j * spacing, j * spacing + reach


def _widening_intervals(count: int) -> Iterator[tuple[float, float, float]]:
    """Centres are the floats with few bits in [2, 32), less 2."""
    octave = count // 4
    centres = [2 ** (j // octave + 1) * (1 + j % octave / octave) - 2 for j in range(count + 1)]
    for before, centre, after in zip([0.0, *centres], centres, centres[1:], strict=False):
        yield (before + centre) / 2, centre, (centre + after) / 2


PIECEWISE = {"erf": mp.erf, "tanh": mp.tanh, "erfc": lambda x: mp.erfc(x) * mp.exp(x * x)}

#: Name, width, pieces, spacing (0 if they widen), terms, and whether low parts are kept.
PIECES = (
    ("erf", 32, 32, 33 / 256, 5, True),
    ("erf_fast", 32, 32, 33 / 256, 5, False),
    ("erf", 32, 8, 9 / 16, 8, True),
    ("erf_fast", 32, 8, 9 / 16, 8, False),
    ("erf", 64, 16, 13 / 32, 14, True),
    ("erf_fast", 64, 16, 13 / 32, 13, False),
    ("tanh", 32, 32, 19 / 64, 7, False),
    ("tanh_fast", 32, 32, 19 / 64, 6, False),
    ("erfc", 32, 8, 0.0, 9, True),
    ("erfc", 64, 16, 0.0, 15, True),
)


def pieces(
    name: str, width: int, count: int, spacing: float, terms: int, doubled: bool
) -> tuple[list[Table], list[Table], float]:
    """The tables of coefficients and of low parts, and the largest error."""
    function = PIECEWISE[name.removesuffix("_fast")]
    rows, lows, worst = [], [], 0.0
    intervals = _even_intervals(count, spacing) if spacing else _widening_intervals(count)
    for low, centre, high in intervals:
        known = [float(function(0))] if centre == 0 else []

        def shifted(t: Real, centre: float = centre) -> Real:
            return function(centre + t)

        problem = _rest(shifted, known, (low - centre, high - centre))
        heads, tails, error = fit(*problem, terms - len(known), width, (2 - len(known)) * doubled)
        rows.append(known + heads)
        lows.append([0.0] * len(known) + tails if doubled else [])
        worst = max(worst, error)
    return list(zip(*rows, strict=True)), list(zip(*lows, strict=True)), worst


def _row(values: Iterable[float], indent: int, width: int = 64) -> str:
    """A tuple, in the fewest digits that give the same floats of that width."""
    kind = np.dtype(f"f{width // 8}").type
    text = "(" + ", ".join(str(kind(value)) for value in values) + "),"
    margin = " " * indent
    return textwrap.fill(
        text, 100, initial_indent=margin, subsequent_indent=margin + " ", break_on_hyphens=False
    )


def _fraction(name: str, value: Function, bits: int) -> str:
    with mp.workprec(bits + 64):
        digits = f"{int(mp.ldexp(value(1), bits)):x}"
    if len(digits) < 60:
        return f"{name} = Fraction(0x{digits}, 1 << {bits})"
    lines = "\n".join(f'    "{line}"' for line in textwrap.wrap(digits, 90))
    return f"{name} = Fraction(int(\n{lines}, 16), 1 << {bits})"


def source() -> Iterator[str]:
    yield '"""Coefficients and tables. Do not edit: tools/derive_constants.py writes them."""\n'
    yield "from fractions import Fraction\n\nTables = tuple[tuple[float, ...], ...]\n\n# fmt: off"
    yield "#: Long enough to reduce the largest float64."
    yield _fraction("PI", lambda one: mp.pi * one, 1344)
    yield _fraction("LN2", lambda one: mp.log(2 * one), 160)
    yield _fraction("LN10", lambda one: mp.log(10 * one), 160)
    yield f"ERF_SWITCH = {ERF_SWITCH}\nERFC_AT_SWITCH = {float(mp.erfc(ERF_SWITCH))}\n"
    powers = [mp.mpf(2) ** (mp.mpf(j) / 16) for j in range(16)]
    yield "#: 2^(j/16), and the relative error of each."
    yield f"POWERS_OF_TWO = (\n{_row(map(float, powers), 4)[:-1]}\n)"
    errors = [float(power / float(power) - 1) for power in powers]
    yield f"POWERS_OF_TWO_ERRORS = (\n{_row(errors, 4)[:-1]}\n)\n"

    yield "#: By name and width: coefficients, lowest first."
    yield "SERIES: dict[tuple[str, int], tuple[float, ...]] = {"
    for name, problem, lengths in problems():
        for width, terms in lengths.items():
            coefficients, _, error = fit(*problem, terms, width)
            print(f"{name:16} float{width} {terms:3} terms  {error:.3g}")
            yield f'    ("{name}", {width}):\n{_row(coefficients, 8, width)}'
    yield "}\n\n#: By width and length: the lowest mantissa, then 1 / c and two parts of log(c)."
    yield "LOGARITHMS: dict[tuple[int, int], tuple[float, Tables]] = {"
    for width, count in ((64, 16), (32, 32), (32, 8)):
        lowest, tables, _ = logarithms(width, count)
        yield f"    ({width}, {count}): ({lowest}, ("
        yield from (_row(table, 8, width) for table in tables)
        yield "    )),"
    yield "}\n\n#: By name, width and length. See `piecewise.Pieces`."
    yield "PIECES: dict[tuple[str, int, int], tuple[float, Tables, Tables]] = {"
    for name, width, count, spacing, terms, doubled in PIECES:
        columns, low_parts, error = pieces(name, width, count, spacing, terms, doubled)
        print(f"{name:16} float{width} {count:3} pieces {error:.3g}")
        yield f'    ("{name}", {width}, {count}): ({spacing}, ('
        yield from (_row(table, 8, width) for table in columns)
        yield "    ), ("
        yield from (_row(table, 8, width) for table in low_parts)
        yield "    )),"
    yield "}\n# fmt: on"


if __name__ == "__main__":
    TARGET.write_text("\n".join(source()) + "\n")
