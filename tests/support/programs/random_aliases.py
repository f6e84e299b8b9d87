"""Seeded functions that bind, view and assign into arrays under run-time conditions, as source."""

import random
import runpy

_NAMES = "pqr"


class _Writer:
    def __init__(self, seed, views):
        self.random, self.views, self.count = random.Random(seed), views, 0

    def array(self):
        a, b = self.random.choices([*_NAMES, *_NAMES, "a", "b"], k=2)
        forms = [a, a, a, f"{a} + 1", f"({a} if {self.condition()} else {b})", "np.zeros(3, int)"]
        if self.views:
            forms += [f"{a}[::-1]", f"m[{self.random.randrange(3)}]", "m[:, n % 3]"]
        return self.random.choice(forms)

    def condition(self):
        return f"(n + k) >> {self.random.randrange(3)} & 1"

    def statement(self, depth):
        self.count += 1
        p, q = self.random.sample(_NAMES, 2)
        target = self.random.choice([p, p, p, "a", "m[1]" if self.views else "b"])
        simple = [
            f"{p} = {self.array()}",
            f"{p} = {q} = {self.array()}",
            f"{p}, {q} = {q}, {p}",
            f"{target}[{self.count % 3}] += {self.count}",
            f"{target}[:] = {self.array()} * 2",
            f"k += {target}[{self.count % 3}] % 5",
        ]
        if not depth or self.random.random() < 0.6:
            return [self.random.choice(simple)]
        branch = [f"if {self.condition()}:", *self.block(depth - 1)]
        body = [*self.block(depth - 1), "    k += 1"]
        return self.random.choice(
            [
                branch,
                [*branch, "else:", *self.block(depth - 1)],
                ["for _ in range(n % 4):", *body],
                ["for _ in range(4):", *body],
                ["for _ in range(n % 5):", *body, f"    if {self.condition()}:", "        break"],
            ]
        )

    def block(self, depth, least=1):
        count = self.random.randint(least, least + 2)
        return ["    " + line for _ in range(count) for line in self.statement(depth)]


def body(seed, views):
    """The lines of a function of three integers `x`, and the integer `n`."""
    return [
        "    a, b, m, k = x + 1, x * 10, x[:, None] * x, n * 0",
        "    p, q, r = a, b, x * 100",
        *_Writer(seed, views).block(2, least=4),
        "    return p, q, r, a, b, m, k",
    ]


def random_function(seed, folder, views):
    """That function, and its source."""
    lines = ["import numpy as np", "def f(x, n):", *body(seed, views)]
    source, path = "\n".join(lines) + "\n", folder / f"aliases_{seed}_{views}.py"
    path.write_text(source)
    return runpy.run_path(str(path))["f"], source
