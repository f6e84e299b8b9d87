"""The case that a seed stands for."""

import re

import numpy as np

from fuzz import control, derivatives, loop_nests, moves
from fuzz.cases import FLAVOURS, Case
from fuzz.drafts import Draft
from fuzz.scripts import programs as scripts
from support.programs import random_aliases, random_python

#: Both sides of every vector width, unrolled block, tile and short axis.
_SIZES = [2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 19, 31, 32, 33, 47, 63, 64, 65, 100, 127, 129, 255, 257]
_LONG = [256, 300, 513, 1023, 1025, 2049, 4099, 8200, 16_385, 33_000, 70_001, 140_003]
#: The most items in any array, for each call. A simulated GPU takes far longer for each.
_ITEMS, _GPU_ITEMS = (300, 3000, 20_000, 60_000, 250_000), (300, 2000, 20_000)
BACK_ENDS = (
    "reference",
    "passes",
    "lowering",
    "fission-reference",
    "cpu",
    "cpu-avx2",
    "cpu-sse2",
    "cuda",
    "cuda-real",
    "opencl",
    "fission",
)
#: The seeds that run with the tests.
SEEDED = {
    "passes": range(200),
    "cpu,cpu-sse2,cpu-avx2": range(100, 150),
    "lowering": range(180, 190),
    "fission-reference": range(200, 220),
    "fission": range(220, 224),
    "cuda": range(230, 234),
    "opencl": range(240, 244),
}
#: The seeds from here on are nests of loops; and those of them that run with the tests.
LOOPS = 10**12
SEEDED_LOOPS = {
    "passes": range(LOOPS, LOOPS + 100),
    "cpu,cpu-sse2,cpu-avx2": range(LOOPS + 150, LOOPS + 162),
    "cuda": range(LOOPS + 170, LOOPS + 173),
    "opencl": range(LOOPS + 173, LOOPS + 176),
}
_MOVES = [*moves.MOVES, *control.MOVES]


def _source(names, body):
    return "\n".join([f"def f({', '.join(['xp', *names])}):", *body, ""])


def _calls(draft, budgets):
    """A short last axis in a long array needs code of its own, so few programs get one."""
    calls, shorts = [], draft.pick((), (), (), (draft.pick(1, 2, 3, 3, 4, 5, 8, 12, 16, 21, 32),))
    for budget in budgets:
        sizes = [draft.pick(*_SIZES) for _ in range(3)]
        while draft.work(sizes) > budget and max(sizes) > 2:
            sizes[sizes.index(max(sizes))] = max(sizes) * 2 // 3
        for axis in draft.random.sample(range(3), 3):
            for size in draft.random.sample(_LONG + _SIZES[12:], 6):
                larger = [max(size, n) if each == axis else n for each, n in enumerate(sizes)]
                if size >= 256 or shorts:
                    larger = [n if n > 32 else [*shorts, 33 + n][0] for n in larger]
                sizes = larger if draft.work(larger) <= budget else sizes
        calls.append([*sizes, draft.pick("small", "small", *FLAVOURS)])
    if draft.chance(0.3):
        calls.append([*[draft.pick(0, 1, 1, 2, 3, 20) for _ in range(3)], "small"])
    return calls


def _array_program(draft, on, moves_made):
    # On whole numbers, one contraction is exact with fused multiply-adds too.
    fast_math = draft.chance(0.02)
    for _ in range(1 if fast_math else draft.pick(*moves_made)):
        while not draft.attempt(moves.contract if fast_math else draft.pick(*_MOVES)):
            pass
    made = [v.name for v in draft.variables if v.name not in draft.recipes]
    results = [v for v in made if v not in draft.used or v == made[-1] or draft.chance(0.1)]
    body = [f"    {line}" for line in (*draft.lines, f"return {', '.join(results)},")]
    words = set(re.findall(r"\w+", "\n".join(body)))
    recipes = {name: recipe for name, recipe in draft.recipes.items() if name in words}
    calls = _calls(draft, _ITEMS if on.startswith(("cpu", "fission")) else _GPU_ITEMS)
    if fast_math:
        fast_math = not re.search(r"0\.3|sqrt|/ \(", "".join(body))
        calls = [[*call[:3], "small"] for call in calls]
    return Case(_source(recipes, body), recipes, calls, on, draft.chance(0.6), fast_math)


def differentiated(seed, on="cpu", brief=False):
    """A case whose derivatives are checked. Most of its arrays hold floats."""
    return derivatives.widened(case(seed, on, brief, usual_dtype="f8"))


def case(seed, on="cpu", brief=False, usual_dtype=None):
    """`on` may be several names with commas between them, of which the seed picks one.

    A `brief` case has one or two moves and one call, and so needs only one small compile.
    """
    draft = Draft(seed)
    draft.usual_dtype = usual_dtype or draft.usual_dtype
    names = on.split(",")
    on, calls = names[seed % len(names)], [[n, n * 5 % 11, n, "small"] for n in range(8)]
    if seed >= scripts.FIRST:
        return scripts.script(seed, on, brief)
    if seed >= LOOPS:
        return loop_nests.case(seed, on)
    if brief:
        with np.errstate(all="ignore"):
            whole = _array_program(draft, on, (1, 1, 2))
        return whole._replace(calls=[draft.pick(*whole.calls)])
    if draft.chance(0.02):
        recipes = {"a": "n - 2", "b": "m - 2", "v": "data((4,), 'i8')"}
        return Case(_source(recipes, random_python.body(seed)), recipes, calls, on)
    if draft.chance(0.02):
        recipes = {"x": "data((3,), 'i8')", "n": "n"}
        return Case(_source(recipes, random_aliases.body(seed, seed % 4 > 0)), recipes, calls, on)
    with np.errstate(all="ignore"):
        return _array_program(draft, on, (1, 2, 2, 3, 3, 4))
