"""Random nests of loops over single items, rows and overlapping views, for dependence analysis."""

import random

import numpy as np

from fuzz import plain
from fuzz.cases import Case, arguments

_RECIPES = {
    "a": "data((n, m), '{}')",
    "b": "data((n, m), '{}')",
    "v": "data((n,), '{}')",
    "w": "data((2 * n + 9,), '{}')",
    "p": "data((n,), 'i8')",
    "starts": "offsets(2 * n)",
    "d": "k",
}
_VIEWS = {
    1: ["v[::-1]", "v[1:]", "w[::2]", "w[3:]", "w[d:]", "a[0]", "a[:, 1]", "a.reshape(-1)"],
    2: ["a.T", "a[1:]", "a[:, ::-1]", "a[:, 1:]", "b[::-1]", "w[: len(w) // 3 * 3].reshape(-1, 3)"],
}
_OUTER = [
    *["len(v)", "len(a)", "len(a)", "a.shape[1]", "1, len(a)", "len(a) - 1", "1, len(a) - 1"],
    *["len(a) - 1, -1, -1", "len(a) - 1, 0, -1", "0, len(a) - 1, 2", "1, len(a), 2"],
    *["d, len(a)", "len(a) // 2", "-2, len(a) - 2", "len(a) - d"],
]
#: Bounds that depend on an enclosing loop's variable.
_INNER = [
    *["{0}", "{0} + 1, len(a)", "{0}, a.shape[1]", "{0} % 2, len(a), 2", "{0} - 1, -1, -1"],
    *["max(0, {0} - 2), min(len(a), {0} + 3)", "min(abs(p[{0}]), 99)", "3", "abs(d)"],
    "starts[{0} % (len(starts) - 1)], starts[{0} % (len(starts) - 1) + 1]",
]
_INDICES = [
    *["{0} + 1", "{0} - 1", "{0} - 2", "-{0}", "-1 - {0}", "2 * {0}", "2 * {0} + 1", "{0} // 2"],
    *["{0} + d", "{0} - d", "d", "0", "1", "-1", "p[{0}]", "({0} + 1) % max(len(a), 1)", "{0} % 3"],
    *["{0} + {1}", "{0} - {1}", "len(a) - 1 - {0}", "min({0}, {1})", "max({0} - 1, 0)"],
    *["{0} * a.shape[1] + {1}", "3 * {0} + {1}", "{0} * abs(d) + {1}"],
]
_TESTS = ["{0} > 0", "{0} != {1}", "{0} < {1}", "{0} == d", "{0} != d", "{0} % 2 == 0", "{0} > d"]


class _Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.is_float = self.chance(0.3)
        self.dtype = self.pick(
            *(["f8", "f8", "f4", "c16"] if self.is_float else ["i8", "i8", "i4"])
        )
        self.arrays = {"a": 2, "b": 2, "v": 1, "w": 1}
        self.lines, self.loops, self.locals, self.results = [], [], [], {}
        #: Most programs stay with one array and plain indices, or hardly any would be parallel.
        self.wildness = self.pick(0.1, 0.25, 0.5)
        if self.chance(0.25):
            rank = self.pick(1, 2)
            self.lines.append(f"    c = {self.pick(*_VIEWS[rank])}")
            self.arrays["c"] = rank
        self.written = self.random.sample(list(self.arrays), self.pick(1, 1, 2))
        self.written += ["c"] * ("c" in self.arrays)

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, *options):
        return self.random.choice(options)

    def say(self, depth, *lines):
        self.lines += ["    " * depth + line for line in lines]

    def variables(self):
        return self.pick(*self.loops), self.pick(*self.loops)

    def item(self, array):
        rank, loops = self.arrays[array], self.loops
        usual = loops[-2:] if len(loops) >= rank else [*loops, self.pick("0", "1", "-1")]
        usual = (
            self.random.sample(loops, rank) if self.chance(0.2) and len(loops) >= rank else usual
        )
        indices = [
            self.pick(*_INDICES).format(*self.pick((usual[axis], loops[-1]), self.variables()))
            if self.chance(self.wildness)
            else usual[axis]
            for axis in range(rank)
        ]
        return f"{array}[{', '.join(indices)}]"

    def value(self, terms=2):
        def term():
            if self.locals and self.chance(0.3):
                return self.pick(*self.locals)
            return self.item(self.pick(*self.arrays, *self.written))

        if terms == 1 or self.chance(0.3):
            return term()
        if self.dtype[0] == "f" and self.chance(0.3):
            return f"np.sqrt(abs({term()})) / (abs({term()}) + 3)"
        return (
            f"{term()} {self.pick('+', '-', '+ 2 *')} {self.pick(term(), self.pick(*self.loops))}"
        )

    def test(self):
        if self.chance(0.5):
            return self.pick(*_TESTS).format(*self.variables())
        return f"{self.value(1)} {self.pick('>', '<')} {self.pick(0, 3, self.value(1))}"

    def scalar(self, name, first=None):
        self.results[name] = first or f"np.{np.dtype(self.dtype)}(1)"
        return name

    def assign(self, depth):
        target = self.item(self.pick(*self.written))
        form = self.pick(
            "{0} = {1}", "{0} = {1}", "{0} += {1}", "{0} -= {1}", "{0} = max({0}, {1})"
        )
        self.say(depth, form.format(target, self.value()))

    def swap(self, depth):
        one, other = (self.item(self.pick(*self.written)) for _ in range(2))
        self.say(depth, f"{one}, {other} = {other}, {one}")

    def row(self, depth):
        rows = [
            self.item(self.pick("a", "b")).partition(",")[0].partition("[")[2] for _ in range(2)
        ]
        if any(row.count("(") != row.count(")") for row in rows):
            return self.assign(depth)
        form = self.pick(
            "a[{0}] = b[{1}] + a[{1}]",
            "a[{0}, 1:] += a[{1}, :-1]",
            "b[{0}, :2] = v[{1}]",
            "r[{0}, 0], r[{0}, 2] = r[{1}, 1] + v[{0}], r[{0}, 0]",
            "r[{0}] += r[{1}, ::-1]",
            "b[{0}] = a[{1}] - a[{1}].max()",
            "v[{0}] = a[{1}].min()",
            "t = a[{0}].copy(); a[{0}] = a[{1}]; a[{1}] = t",
            "t = b[{0}] * 2; t[0] = t[-1]; v[{1}] = t[d]",
        )
        return self.say(depth, form.format(*rows))

    def reduce(self, depth):
        value, index = self.value(), self.loops[-1]
        forms = [
            lambda: [f"{self.scalar('s')} {self.pick('+=', '-=')} {value}"],
            lambda: [f"{self.scalar('m')} = {self.pick('min', 'max')}(m, {value})"],
            lambda: [f"{self.scalar('count', '0')} += {self.pick(1, 1, 2, index)}"],
            lambda: [f"{self.scalar('last')} = {value}"],
            lambda: [f"if {self.test()}:", f"    {self.scalar('found', 'False')} = True"],
            lambda: [
                f"if {value} {self.pick('<', '>', '<', '>=')} {self.scalar('best')}:",
                f"    best, {self.scalar('at', '-1')} = {value}, {index}",
            ],
        ]
        self.say(depth, *self.pick(*forms)())

    def compact(self, depth):
        counter = self.scalar("count", self.pick("0", "0", "-3"))
        inner = depth + self.chance(0.7)
        self.say(depth, *[f"if {self.test()}:"] * (inner > depth))
        self.say(inner, f"w[{counter}] = {self.value()}", f"{counter} += {self.pick(1, 1, 1, 2)}")

    def scratch(self, depth):
        if len(self.loops) == 3:
            return self.assign(depth)
        start, stop = self.pick("0", "0", "1"), self.pick("len(a)", "a.shape[1]", "len(a) - 1")
        self.say(depth, *[f"w[0] = {self.value()}"] * (start == "1" and self.chance(0.8)))
        arrays, self.arrays = self.arrays, {"a": 2, "b": 2, "v": 1}
        written, self.written = self.written, []
        older = self.pick("", "", " + w[{0} - 1]", " + w[{0}]")
        fill = lambda inner: self.say(
            inner, f"w[{{0}}] = {self.value()}{older}".format(self.loops[-1])
        )
        self.loop(depth, fill, f"{start}, {stop}")
        self.arrays, self.written = arrays, written
        use = lambda inner: self.say(inner, f"{self.item('b')} += {self.item('w')}")
        return self.loop(depth, use, self.pick(stop, stop, None))

    def running(self, depth):
        self.say(depth, f"{self.scalar('s')} += {self.value()}")
        self.say(depth, f"{self.item(self.pick(*self.written))} = s")

    def local(self, depth):
        name = f"x{len(self.lines)}"
        self.say(depth, f"{name} = {self.value()}")
        if len(self.loops) < 3 and self.chance(0.5):
            self.loop(depth, lambda inner: self.say(inner, f"{name} += {self.value()}"))
        self.locals.append(name)
        self.statement(depth)

    def branch(self, depth):
        self.say(depth, f"if {self.test()}:")
        self.block(depth + 1)
        if self.chance(0.25):
            self.say(depth, "else:")
            self.block(depth + 1)

    def loop(self, depth, body=None, given=None):
        is_bound = self.loops and self.chance(0.4)
        bounds = (
            self.pick(*_INNER).format(self.pick(*self.loops)) if is_bound else self.pick(*_OUTER)
        )
        steps = "xp.prange" if not self.is_float and self.chance(0.2) else "range"
        self.loops.append("ijl"[len(self.loops)])
        self.say(depth, f"for {self.loops[-1]} in {steps}({given or bounds}):")
        (body or self.block)(depth + 1)
        self.loops.pop()

    def statement(self, depth):
        kinds = [self.assign] * 7 + [self.reduce] * 3
        kinds += [self.swap, self.row, self.compact, self.running, self.scratch]
        if depth < 5:
            kinds += [self.branch, self.branch, self.local]
            kinds += [self.loop] * (10, 2, 0)[len(self.loops) - 1]
        self.pick(*kinds)(depth)

    def block(self, depth):
        known = len(self.locals)
        for _ in range(self.pick(1, 1, 1, 2, 2, 3) if len(self.lines) < 10 else 1):
            self.statement(depth)
        del self.locals[known:]

    def case(self, on):
        self.loop(1)
        first = [f"    {name} = {value}" for name, value in self.results.items()]
        if any("r[" in line for line in self.lines):
            first.append(
                "    r = np.zeros((len(a), 3), a.dtype) + v[:, None] * np.arange(3, dtype='i1')"
            )
            self.results["r"] = None
        body = [*first, *self.lines, f"    return {''.join(f'{x}, ' for x in self.results)}d,"]
        source = "\n".join([f"def f(xp, {', '.join(_RECIPES)}):", *body, ""])
        recipes = {x: text.format(self.dtype) for x, text in _RECIPES.items()}
        most = 20 if "for l" in source or not on.startswith("cpu") else 70
        flavours = ("fractions", "extreme", "small") if self.dtype[0] == "f" else ("small",)
        sizes = [self.random.randrange(10, most) for _ in range(2)] + [self.pick(0, 1, 2, 3, 9)]
        calls = [
            [
                n,
                n + self.pick(0, 0, 0, 1, -1, 5),
                self.pick(0, 1, 2, 3, 7, -1, -3),
                self.pick(*flavours),
            ]
            for n in sizes
        ]
        return Case(source, recipes, calls, on, squeezed=True)


def _runs(case):
    try:
        with np.errstate(all="ignore"):
            case.function()(plain, *arguments(case.recipes, case.calls[0]))
    except (IndexError, OverflowError, TypeError):
        return False
    return True


def case(seed, on):
    """Its first call stays in range."""
    attempts = (_Writer(f"{seed}.{attempt}").case(on) for attempt in range(1000))
    return next(filter(_runs, attempts))
