"""Seeded functions of Python's control flow on integers and an array, as source."""

import random
import runpy

_NAMES = "abcd"


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.loops = 0

    def pick(self, *choices):
        return self.random.choice(choices)

    def number(self, names, depth=2):
        if depth == 0 or self.random.random() < 0.3:
            return self.pick(*names, *names, "1", "2", "5")
        left, right = self.number(names, depth - 1), self.number(names, depth - 1)
        return self.pick(
            f"({left} + {right})",
            f"({left} - {right})",
            f"({left} * {right} % 11)",
            f"({left} if {self.condition(names, depth - 1)} else {right})",
            f"({left} {self.pick('and', 'or')} {right})",
            f"min({left}, {right})",
            f"int({self.read(left)})",
        )

    def condition(self, names, depth=1):
        a, b, c = (self.number(names, min(depth, 1)) for _ in range(3))
        simple = self.pick(f"{a} < {b}", f"{a} % 3 == 0", f"{a} <= {b} < {c}", f"{a} != {b}")
        if depth == 0 or self.random.random() < 0.6:
            return simple
        return f"({simple} {self.pick('and', 'or', 'and not')} {self.condition(names, depth - 1)})"

    def read(self, number):
        return f"v[{number} % 4]"

    place = read

    def exits(self, number):
        return f"return {number}, a, v", f"raise KeyError({number})"

    def block(self, names, depth, in_loop):
        count = self.random.randint(1, 3)
        lines = [line for _ in range(count) for line in self.statement(names, depth, in_loop)]
        return ["    " + line for line in lines]

    def statement(self, names, depth, in_loop):
        kind = self.pick("assign", "assign", "store", "exit", *["if", "if", "for", "while"] * depth)
        number, condition = self.number(names), self.condition(names)
        if kind == "assign":
            return [f"{self.pick(*_NAMES)} {self.pick('=', '=', '+=')} {number} % 13"]
        if kind == "store":
            return [f"{self.place(self.number(names, 1))} {self.pick('=', '+=')} {number} % 7"]
        if kind == "exit":
            jumps = ["break", "continue"] * 3 * in_loop
            leave = self.pick(*self.exits(number), *jumps)
            return [f"if {condition}:", f"    {leave}"]
        otherwise = ["else:", *self.block(names, depth - 1, in_loop)] * self.pick(0, 0, 1)
        if kind == "if":
            return [f"if {condition}:", *self.block(names, depth - 1, in_loop), *otherwise]
        self.loops += 1
        k = f"k{self.loops}"
        body = self.block([*names, k], depth - 1, True)
        if kind == "for":
            bounds = self.pick("2", "33" if depth == 1 else "1", f"{number} % 4", "b % 5, 0, -2")
            return [f"for {k} in range({bounds}):", *body, *otherwise]
        head = f"while {k} < {self.pick('2', 'a % 4')} and {self.pick('True', condition)}:"
        return [f"{k} = 0", head, f"    {k} += 1", *body, *otherwise]


def body(seed):
    """The lines of a function of the integers `a` and `b`, and the array of four `v`."""
    writer = Writer(seed)
    lines = [line for _ in range(2) for line in writer.block(_NAMES, 2, False)]
    return ["    c, d, v = 0, 3, v.copy()", *lines, "    return b + c, d, v"]


def function(seed, folder):
    """That function, and its source."""
    lines = ["def f(a, b, v):", *body(seed), ""]
    script = folder / f"program_{seed}.py"
    script.write_text("\n".join(lines))
    return runpy.run_path(str(script))["f"], script.read_text()


def outcome(f, *args):
    """What `f` returns or raises, in plain Python values."""
    try:
        first, second, array = f(*args)
    except KeyError as error:
        return int(error.args[0])
    return int(first), int(second), array.tolist()
