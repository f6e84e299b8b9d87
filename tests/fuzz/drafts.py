"""A program while it is being written. Each statement is kept only if NumPy can run it.

It runs at two small sets of sizes. That gives each variable's type, and its shape in terms of `n`,
`m` and `k`, with no rules of our own that could share a mistake with the compiler's.
"""

import math
import random
from typing import NamedTuple

import numpy as np

from fuzz import plain
from fuzz.cases import GLOBALS, argument

_PROBES = (9, 14, 6, "small"), (16, 9, 10, "small")
_RARE = "? i1 i2 u2 u4 u8 f2 c8"
_DTYPES = ["f4"] * 6 + ["f8", "i4"] * 4 + ["i8", "u1"] * 2 + _RARE.split()
_LAYOUTS = ["dense"] * 7 + ["columns", "rows", "strided"]


class Rejected(Exception):
    """The statement does not fit this program."""


class Variable(NamedTuple):
    name: str
    dtype: np.dtype
    #: For each axis, an expression for its extent; or None, as where it depends on the data.
    shape: tuple
    #: For each axis, its extent in each probe.
    extents: tuple

    def __str__(self):
        return self.name

    @property
    def rank(self):
        return len(self.shape)

    @property
    def type(self):
        return f"np.{self.dtype.name}"


def _expressions():
    """By their values in the probes. The likelier come later, and win."""
    forms = ["({}{:+}) // 3", "({}{:+}) // 2", "2 * {}{:+}", "{}{:+}"]
    texts = [form.format(s, c) for form in forms for s in "nmk" for c in range(-5, 9)]
    sizes = [dict(zip("nmk", probe)) for probe in _PROBES]
    return {tuple(eval(t, {**each}) for each in sizes): t.replace("+0", "") for t in texts}


_EXPRESSIONS = _expressions()


class Draft:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.recipes, self.lines, self.variables = {}, [], []
        #: The variables that some statement reads.
        self.used = set()
        #: Products of extents, each with a weight, that bound the time which NumPy takes.
        self.costs = []
        self.names = 0
        self.usual_dtype = self.pick(*_DTYPES)
        self.rerun()

    def pick(self, *choices):
        return self.random.choice(choices)

    def chance(self, probability):
        return self.random.random() < probability

    def name(self, prefix):
        self.names += 1
        return f"{prefix}{self.names}"

    def rerun(self):
        self.probes = [{**GLOBALS, "xp": plain} for _ in _PROBES]
        for name, recipe in self.recipes.items():
            self._bind(name, recipe)
        self._run(self.lines)

    def _bind(self, name, recipe):
        for probe, call in zip(self.probes, _PROBES):
            probe[name] = argument(name, recipe, call)

    def _run(self, lines):
        code = compile("\n".join(lines), "<draft>", "exec")
        try:
            for probe in self.probes:
                exec(code, probe)
        except (plain.Inexact, ValueError, TypeError, IndexError, OverflowError) as error:
            raise Rejected from error

    def attempt(self, move):
        """Runs `move`, and undoes all that it has written if it is rejected."""
        before = {name: getattr(self, name).copy() for name in ("recipes", "lines", "variables")}
        before |= {"used": self.used.copy(), "costs": self.costs.copy()}
        try:
            move(self)
        except Rejected:
            vars(self).update(before)
            self.rerun()
            return False
        return True

    def write(self, *lines):
        self._run(lines)
        self.lines += lines

    def let(self, expression):
        name = self.name("v")
        self.write(f"{name} = {expression}")
        return self.adopt(name)

    def adopt(self, name):
        first, second = (np.asarray(probe[name]) for probe in self.probes)
        extents = tuple(zip(first.shape, second.shape))
        shape = tuple(str(a) if a == b else _EXPRESSIONS.get((a, b)) for a, b in extents)
        varying = sum(a != b for a, b in extents)
        if (None in shape and varying > 1) or len(shape) > 4 or not first.size * second.size:
            raise Rejected
        self.cost(*shape)
        self.variables.append(Variable(name, first.dtype, shape, extents))
        return self.variables[-1]

    def cost(self, *extents, weight=1):
        """An extent that is not known counts as the largest array so far."""
        known = tuple(filter(None, extents))
        others = [each for _, each in self.costs] if None in extents else [()]
        self.costs += {(weight, (*known, *each)) for each in others} - {*self.costs}

    def work(self, sizes):
        sizes = dict(zip("nmk", sizes))
        values = {e: max(1, eval(e, sizes)) for e in {e for _, each in self.costs for e in each}}
        return max((w * math.prod(map(values.get, each)) for w, each in self.costs), default=1)

    def parameter(self, recipe):
        name = self.name("s")
        self.recipes[name] = recipe
        self._bind(name, recipe)
        return name

    def fresh(self, shape, dtype=None):
        """A new argument."""
        if None in shape:
            raise Rejected
        dtype = dtype or (self.usual_dtype if self.chance(0.7) else self.pick(*_DTYPES))
        layout = self.pick(*_LAYOUTS)
        layout = "" if layout == "dense" else f", {layout!r}"
        name = self.name("x")
        self.recipes[name] = f"data(({', '.join(shape)},), {dtype!r}{layout})"
        self._bind(name, self.recipes[name])
        return self.use(self.adopt(name))

    def use(self, variable):
        self.used.add(variable.name)
        return variable

    def array(self, ranks=(1, 2, 2, 1, 2, 3), kinds="biufc"):
        """An operand: most often the latest result, so that there is something to fuse."""
        fitting = [v for v in self.variables if v.rank in ranks and v.dtype.kind in kinds]
        if fitting and self.chance(0.9):
            return self.use(fitting[-1] if self.chance(0.7) else self.pick(*fitting))
        shape = self.random.sample("nmk", self.pick(*filter(None, ranks)))
        if len(shape) > 1 and self.chance(0.1):
            shape[0] = shape[1]
        elif len(shape) > 1 and self.chance(0.15):
            shape[-1] = self.pick("2", "3", "3", "4", "8")
            if len(shape) > 2 and self.chance(0.5):
                shape[-2] = self.pick("1", "2", "3", "4")
        dtypes = [self.usual_dtype] * 60 + _DTYPES
        return self.fresh(shape, self.pick(*[t for t in dtypes if np.dtype(t).kind in kinds]))

    def beside(self, x, kinds="biuf", stretched=True):
        """An operand of the shape of `x`, or as text, one that broadcasts to it."""
        fitting = [v for v in self.variables if v.dtype.kind in kinds]
        options = [v for v in fitting if v.extents == x.extents]
        for v in fitting if stretched else ():
            if v.extents != x.extents and v.rank <= x.rank:
                if all(a in (b, (1, 1)) for a, b in zip(v.extents[::-1], x.extents[::-1])):
                    options.append(v)
                if v.rank == 1 and x.rank > 1 and v.extents[0] == x.extents[-2]:
                    options.append(v._replace(name=f"{v}[:, None]"))
                if v.rank > 1 and v.extents == x.extents[::-1]:
                    options += [v._replace(name=f"{v}.T")] * 2
        if options and (not x.rank or None in x.shape or self.chance(0.7)):
            chosen = self.pick(*options)
            self.used.add(chosen.name.partition(".")[0].partition("[")[0])
            return chosen
        if not x.rank:
            raise Rejected
        dtype = None if "f" in kinds and self.usual_dtype != "c8" else self.pick("i4", "i8", "i2")
        shape = x.shape[self.pick(0, 0, x.rank - 1) * stretched :]
        made = self.fresh(shape, dtype)
        if made.dtype.kind not in kinds:
            raise Rejected
        return made

    def axis(self, x):
        return self.random.randrange(x.rank)
