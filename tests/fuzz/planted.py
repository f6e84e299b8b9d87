"""Plants bugs in copies of the compiler, one at a time. The seeded run must catch each."""

import shutil
import tempfile
from pathlib import Path

from fuzz import programs
from fuzz.runner import SOURCE, Runner
from fuzz.scripts import programs as scripts

#: By what goes wrong: the file, its text, and the text to put there.
BUGS = {
    "a seed is joined on the wrong side": (
        "passes/simplify/monoids.py",
        "op.init + results[:-1], op.init)",
        "results[:-1] + op.init, op.init)",
    ),
    "the sides of a branch change places": (
        "passes/simplify/algebraic.py",
        "branch.condition, *values)",
        "branch.condition, *values[::-1])",
    ),
    "an update misses its corner": ("passes/loops/in_place.py", "append(start)", "append(0)"),
    "the wrong results are pruned": (
        "passes/simplify/dce.py",
        "Result(smaller, new) for",
        "Result(smaller, min(new, 0)) for",
    ),
    "folds of the same items count as one": (
        "passes/fusion/horizontal.py",
        "if key not in known:",
        "if (key := own) not in known:",
    ),
    "dropped items count as zeros": (
        "passes/fusion/filters.py",
        "dropped = consumer.neutral if",
        "dropped = blanks if",
    ),
    "integers are narrowed too far": (
        "passes/simplify/narrowing.py",
        "bits + count <= self.width",
        "bits <= self.width",
    ),
    "a stencil's reach is too short": (
        "analysis/bounds/footprints.py",
        "found.span.plus(Span(offset, offset))",
        "found.span.plus(Span(offset, min(offset, 1)))",
    ),
    "the interior starts too early": (
        "passes/loops/partitioning.py",
        'self.start, prim("negative", limit))',
        'self.start, prim("invert", limit))',
    ),
    "neighbouring steps are not compared": (
        "analysis/dependence/arrays.py",
        "same + at_most(a, b, 1)",
        "same + at_most(a, b, 2)",
    ),
    "a negative index does not count from the end": (
        "analysis/dependence/regions.py",
        "if not may_hold([*self._facts, index.negation()]):",
        "if True:",
    ),
    "a test on sizes is off by one": (
        "analysis/dependence/regions.py",
        'prim("less", self.node(row), ZERO)',
        'prim("less_equal", self.node(row), ZERO)',
    ),
    "a running total is taken for a sum": (
        "analysis/dependence/scalars.py",
        "bool(self._others(bit, chain))",
        "False",
    ),
    "a tail has one lane too many": ("lower/cpu/vector_loop.py", "lane < count", "lane <= count"),
}
#: These are for the scripts to catch.
FRONT_END = {
    "an item of a container is not written back": (
        "language/objects/recipes.py",
        "if part is not before[key])",
        "if part is None)",
    ),
    "the length of a container is not guarded": (
        "language/objects/world.py",
        "(outline := kinds.outline(container)) is not None",
        "(outline := None) is not None",
    ),
    "a handler misses a run-time error": (
        "language/trace/handlers.py",
        "if issubclass(cls, x.classes)), None)",
        "if cls in x.classes), None)",
    ),
    "a view misses a later write": (
        "language/memory/places.py",
        "return is_open and self._base == self.root.contents",
        "return is_open",
    ),
    "a generator goes on after its consumer stops": (
        "language/conversion/generators/iterators.py",
        "return negation(ways[Exit.ONWARD])",
        "return False",
    ),
}


def planted(bug, folder):
    """A copy of the source tree in `folder`, with the bug in it."""
    name, right, wrong = (BUGS | FRONT_END)[bug]
    path = Path(shutil.copytree(SOURCE, Path(folder, "src")), "fissile", name)
    if right not in (text := path.read_text()):
        raise LookupError(f"{name} no longer holds {right!r}: plant {bug!r} anew")
    path.write_text(text.replace(right, wrong))
    return Path(folder, "src")


def _seeded(bug):
    """The cases of the seeded run that could show `bug`."""
    if bug in FRONT_END:
        seeded = scripts.SEEDED
    else:
        is_of_loops = BUGS[bug][0].startswith("analysis/dependence")
        seeded = dict(programs.SEEDED_LOOPS if is_of_loops else programs.SEEDED)
        if not (is_of_loops or BUGS[bug][0].startswith("passes")):
            del seeded["passes"]
    for on, seeds in seeded.items():
        for seed in seeds:
            yield seed, programs.case(seed, on, brief=bug in FRONT_END)


def first_catch(bug, cache):
    """The first case of the seeded run that fails with the bug and passes without, in words."""
    with (
        tempfile.TemporaryDirectory() as folder,
        Runner(cache, source=planted(bug, folder)) as buggy,
        Runner(cache) as sound,
    ):
        for seed, case in _seeded(bug):
            if (verdict := buggy(case)).failed and not sound(case).failed:
                return f"seed {seed} on {case.on}: {verdict.kind}"
    return None


def hunt(bugs=BUGS):
    """Gives the number of bugs that were missed."""
    missed = 0
    with tempfile.TemporaryDirectory() as cache:
        for bug in bugs:
            found = first_catch(bug, cache)
            missed += found is None
            print(f"{bugs[bug][0]}, {bug}: {found or 'MISSED'}", flush=True)
    return missed
