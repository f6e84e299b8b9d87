"""The expanded functions, run by the reference interpreter and measured against mpmath."""

import functools
import itertools
import math

import mpmath as mp
import numpy as np
import pytest

from fissile.backends.reference import run
from fissile.ir import prims
from fissile.ir.array import Cond, Index, Lookup, Prim, While, build
from fissile.ir.array.check import check
from fissile.ir.array.walk import postorder
from fissile.ir.types import F32, F64, I8, I64, U16
from fissile.passes.legalise.elementary import expand
from fissile.passes.machine import Maths
from support.programs.ir_programs import argument, program, tabulate

TARGETS = {"avx512": (True, 128), "avx2": (True, 32), "neon": (True, 0), "sse2": (False, 0)}
SETTINGS = {
    f"{name}-{'fast' if fast else 'strict'}": Maths(fast, *target)
    for name, target in TARGETS.items()
    for fast in (False, True)
}
STRICT, FAST = SETTINGS["avx512-strict"], SETTINGS["avx512-fast"]
floats = pytest.mark.parametrize("dtype", [F32, F64], ids=str)

SAME_NAME = "exp expm1 log log10 log1p power hypot sin cos tan sinh cosh tanh erf erfc"
INVERTED = "sin cos tan tan2 sinh cosh tanh"
EXACT = {
    **{name: getattr(mp, name) for name in SAME_NAME.split()},
    **{f"arc{name}": getattr(mp, f"a{name}") for name in INVERTED.split()},
    "exp2": lambda x: 2**x,
    "log2": lambda x: mp.log(x, 2),
    "cbrt": lambda x: mp.sign(x) * mp.cbrt(abs(x)),
}
ROUNDINGS = ["floor", "ceil", "trunc", "rint"]
REMAINDERS = ["fmod", "remainder", "floor_divide"]
#: Floats that lie unusually near a multiple of pi/2, so that most bits cancel in the reduction.
NEAR_QUADRANTS = {
    F32: [16367173 * 2.0**72, 252.89820861816406],
    F64: [6381956970095103 * 2.0**797, 45.553093477052, 321307.9594422229],
}


def applying(op, dtype, constant=None):
    """A program that maps `op` over its arguments, and then `constant` if there is one."""
    constants = [] if constant is None else [build.const(constant, dtype)]
    arrays = [argument(1, dtype) for _ in range(prims.PRIMITIVES[op].arity - len(constants))]
    element = lambda i: build.prim(op, *[Index(array, (i,)) for array in arrays], *constants)
    return program(arrays, tabulate(arrays[0].shape, element))


def outline(expanded):
    """Equal for two expansions exactly when they compute in the same way."""
    nodes = postorder(expanded.roots)
    return tuple(
        getattr(n, "op", None) if isinstance(n, Prim) else getattr(n, "bits", None) for n in nodes
    )


def results(op, args, constant=None):
    """(name, settings, result) for each setting that expands `op` in a way of its own."""
    original, seen = applying(op, args[0].dtype, constant), set()
    for name, maths in SETTINGS.items():
        expanded = expand(original, maths)
        if (key := outline(expanded)) not in seen:
            seen.add(key)
            check(expanded, "elementary")
            yield name, maths, run(expanded, list(args))[0]


def specials(dtype):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, 0.5, 1, 3, info.max, np.inf]
    return np.array([*sizes, *[-float(size) for size in sizes], np.nan], dtype)


def samples(dtype, seed):
    """Random floats: of every exponent, and crowded where algorithms change or cancel."""
    rng, info = np.random.default_rng(seed), np.finfo(dtype)
    count = 32
    uniform = functools.partial(rng.uniform, size=count)
    sizes = np.concatenate(
        [
            2 ** uniform(info.minexp - info.nmant, info.maxexp),
            2 ** uniform(-30, 30),
            uniform(0, 1),
            uniform(0, 4),
            uniform(0, 30),
            uniform(0.9, 1.06) * math.log(info.max),
            1 + uniform(-1, 1) * 2 ** uniform(-info.nmant, 0),
            np.rint(2 ** uniform(0, 22)) * (math.pi / 2),
            NEAR_QUADRANTS[dtype],
        ]
    )
    return (sizes * rng.choice([-1, 1, 1], sizes.size)).astype(dtype)


def arguments(op, dtype):
    x, edges = samples(dtype, 1), specials(dtype)
    if prims.PRIMITIVES[op].arity == 1:
        return [np.concatenate([x, edges])]
    rng = np.random.default_rng(2)
    y = rng.permutation(samples(dtype, 3))
    with np.errstate(all="ignore"):
        if op == "power":  # results of every size
            y[::2] = (
                rng.uniform(-1, 1, x[::2].size) * np.log(np.finfo(dtype).max) / np.log(abs(x[::2]))
            )
            y[x < 0] = np.rint(y[x < 0])
        else:
            y[::2] = x[::2] * rng.uniform(-1, 1, x[::2].size)
    grid = np.array(list(itertools.product(edges, edges))).T
    return [np.concatenate([x, grid[0]]), np.concatenate([y, grid[1]])]


def assert_identical(actual, expected, label):
    np.testing.assert_array_equal(actual, expected, label)
    zero = expected == 0
    np.testing.assert_array_equal(np.signbit(actual[zero]), np.signbit(expected[zero]), label)


def assert_accurate(op, args, constant=None):
    dtype = args[0].dtype
    info = np.finfo(dtype)
    operands = args if constant is None else [*args, np.full_like(args[0], constant)]
    numpy = prims.evaluate(op, dtype, *operands)
    # NumPy says what the special values are, and mpmath what the others are.
    ordinary = np.isfinite(numpy) & (numpy != 0)
    ordinary &= np.all([np.isfinite(x) & (x != 0) for x in operands], axis=0)
    measured = np.isfinite(numpy) & (numpy != 0)
    with mp.workprec(100):
        exact = [
            EXACT[op](*[mp.mpf(float(x[i])) for x in operands]) if ordinary[i] else float(numpy[i])
            for i in np.flatnonzero(measured)
        ]
        units = [mp.ldexp(1, max(mp.frexp(e)[1] - 1, info.minexp) - info.nmant) for e in exact]
        for name, maths, result in results(op, args, constant):
            assert_identical(result[~measured], numpy[~measured], name)
            found = zip(result[measured].tolist(), exact, units)
            errors = np.array([float(abs(mp.mpf(r) - e) / unit) for r, e, unit in found])
            worst = [x[measured][errors.argmax()] for x in operands]
            assert errors.max() <= (4 if maths.fast else 1 if dtype == F64 else 2), (name, worst)


@floats
@pytest.mark.parametrize("op", EXACT)
def test_functions_meet_their_bounds(op, dtype):
    assert_accurate(op, arguments(op, dtype))


@floats
@pytest.mark.parametrize("exponent", [0, 2, 3, 5, 16, -1, -2, -0.5, 1.5, -1.5])
def test_constant_exponents_meet_the_bounds(exponent, dtype):
    assert_accurate("power", arguments("exp", dtype), exponent)


@floats
@pytest.mark.parametrize("op", ROUNDINGS + REMAINDERS)
def test_roundings_and_remainders_are_numpys(op, dtype):
    args = arguments(op, dtype)
    if op in ROUNDINGS:
        whole = 2.0 ** np.finfo(dtype).nmant
        args = [np.append(args[0], np.array([1.5, -2.5, whole - 0.5, whole + 1], dtype))]
    for name, _, result in results(op, args):
        assert_identical(result, prims.evaluate(op, dtype, *args), name)


@floats
@pytest.mark.parametrize(
    ("op", "args", "expected"),
    [
        ("log2", [[2.0**k for k in range(-140, 120, 13)]], range(-140, 120, 13)),
        ("exp2", [range(-140, 120, 13)], [2.0**k for k in range(-140, 120, 13)]),
        ("log10", [[10.0**k for k in range(11)]], range(11)),
        ("cbrt", [[k**3 for k in range(-9, 9)]], range(-9, 9)),
        ("hypot", [[3, 5, 8], [4, 12, 15]], [5, 13, 17]),
        ("power", [[2, -2, 10, 3, 9], [10, 3, 2, 2, 0.5]], [1024, -8, 100, 9, 3]),
        ("tanh", [[20, -np.inf]], [1, -1]),
        ("erf", [[6, -np.inf]], [1, -1]),
    ],
)
def test_results_that_floats_can_hold_are_exact(op, args, expected, dtype):
    for name, maths, result in results(op, [np.array(arg, dtype) for arg in args]):
        if not (maths.fast and op == "power"):
            assert_identical(result, np.array(expected, dtype), name)


@pytest.mark.parametrize("dtype", [I8, U16, I64], ids=str)
@pytest.mark.parametrize("constant", [None, 0, 13])
def test_integer_powers_wrap_as_numpys_do(dtype, constant):
    x, y = np.arange(-20, 20).astype(dtype), np.arange(0, 120, 3).astype(dtype)
    for name, _, result in results("power", [x, y] if constant is None else [x], constant):
        assert_identical(result, x ** (y if constant is None else dtype.type(constant)), name)


def nodes_of(maths, dtype, body):
    x = argument(0, dtype)
    return postorder(expand(program([x], *body(x)), maths).roots)


def always_run(nodes):
    """The operations outside every branch, without the free ones."""
    outside = [n for n in nodes if isinstance(n, Prim | Lookup) and not n.free]
    return [op for n in outside if (op := getattr(n, "op", "lookup")) != "bitcast"]


@floats
@pytest.mark.parametrize("name", ["avx512-strict", "sse2-strict", "sse2-fast"])
def test_only_what_the_target_has_is_left(name, dtype):
    ops = [*EXACT, *REMAINDERS, *ROUNDINGS]
    body = lambda x: [build.prim(op, *[x] * prims.PRIMITIVES[op].arity) for op in ops]
    left = {n.op for n in nodes_of(SETTINGS[name], dtype, body) if isinstance(n, Prim)}
    assert left.isdisjoint([*EXACT, *REMAINDERS])
    assert SETTINGS[name].fma or left.isdisjoint(["fma", *ROUNDINGS])


@floats
def test_sine_and_cosine_share_a_reduction(dtype):
    nodes = nodes_of(STRICT, dtype, lambda x: [build.prim("sin", x), build.prim("cos", x)])
    assert sum(isinstance(node, Cond) for node in nodes) == 1


@pytest.mark.parametrize(
    ("op", "most"), [("exp", 14), ("log", 20), ("erf", 20), ("tanh", 20), ("sin", 24), ("cos", 23)]
)
def test_common_paths_are_short_and_never_divide(op, most):
    ops = always_run(nodes_of(STRICT, F32, lambda x: [build.prim(op, x)]))
    assert len(ops) <= most
    assert "divide" not in ops


@pytest.mark.parametrize("exponent", [2, 3, 4, -1, -2, 0.5, 1.5, -1.5])
def test_small_constant_exponents_need_no_logarithm(exponent):
    nodes = nodes_of(FAST, F64, lambda x: [build.prim("power", x, build.const(exponent, F64))])
    assert len(always_run(nodes)) <= 6
    assert not any(isinstance(node, Cond | While) for node in nodes)


def test_the_logarithm_of_a_constant_base_is_folded():
    nodes = nodes_of(STRICT, F32, lambda x: [build.prim("power", build.const(10, F32), x)])
    assert len(always_run(nodes)) <= 20
