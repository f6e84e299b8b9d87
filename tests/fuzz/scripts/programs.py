"""The script that a seed stands for: helpers, `f`, its arguments, and what changes them."""

import hashlib
import linecache
import textwrap
from typing import NamedTuple

from fuzz.scripts.statements import statements
from fuzz.scripts.writer import Name, Writer

#: The seeds from here on are scripts; and those of them that run with the tests, which are brief.
FIRST = 2 * 10**12
SEEDED = {"reference": range(FIRST, FIRST + 60), "cpu": range(FIRST + 60, FIRST + 66)}

#: Every script starts with this. The shrinker leaves it alone.
PREAMBLE = """\
import contextlib, dataclasses, itertools, logging, math, warnings
import numpy as np

STEP, WEIGHTS, HISTORY, BUFFER = 2, [3, 1, 2], [], np.arange(3.0)
TICKETS, LOG = itertools.cycle([4, 1, 6]), logging.getLogger("fuzzed")

class Settings:
    scale = 3

class Problem(Exception):
    pass

@dataclasses.dataclass
class Record:
    first: int
    second: float

def checked(value):
    if value % 3 == 0:
        raise Problem(value % 7)
    return value

class Base:
    def __init__(self, count, items, data):
        self.count, self.level, self.items, self.data = count, 0.5, items, data

    @property
    def double(self):
        return 2 * self.count

    @double.setter
    def double(self, value):
        self.count = value // 2

    def __call__(self, value):
        return self.count if value % 2 else value

    def __add__(self, other):
        return self.count + other if other > 2 else 0

    def __len__(self):
        return len(self.items)

    def __getitem__(self, at):
        return self.items[at % len(self.items)]

    def __setitem__(self, at, value):
        self.items[at % len(self.items)] = value

    def __enter__(self):
        self.level += 1

    def __exit__(self, kind, error, traceback):
        self.count += 1
"""

#: By kind: the feature that it needs, and what may be passed.
_ARGUMENTS = {
    "int": (None, ["3", "4", "-2", "0"]),
    "float": (None, ["1.5", "-2.0"]),
    "ints": (None, ["np.array([3, 0, 4, 1])", "np.array([2, 5, 8, 1, 6, 3])[::2]"]),
    "array": (None, ["np.arange(4.0)", "np.arange(8.0)[::-2]", "np.array([2.5, -1.0, 0.5])"]),
    "matrix": ("views", [f"np.arange(12.0).reshape(3, 4){v}" for v in ("", ".T", "[:, 1:]")]),
    "list": ("lists", ["[1, 4, 2]", "[5]", "list(range(70))"]),
    "table": ("tables", ["[[1, 2], [3]]", "[[0, 6]] * 2"]),
    "dict": ("dicts", ["dict(p=1, q=6)"]),
    "box": ("objects operators", ["Box(1, [2, 7], np.ones(3))"]),
    "record": ("objects", ["Record(2, 1.5)"]),
}
_CHANGES = {
    "int": ["{0} += 1", "{0} = 7 - {0}"],
    "float": ["{0} += 0.5"],
    "ints": ["{0}[0] += 1", "{0} = np.array([1, 2, 7, 7, 0])"],
    "array": ["{0} += 1", "{0} = np.arange(5.0)[::-1]"],
    "matrix": ["{0} = {0}.T", "{0} = {0}.copy()"],
    "list": ["{0}[0] += 1", "{0}.append(3)", "{0} = [6, 6]"],
    "table": ["{0}[-1].append(2)", "{0}[0] = {0}[-1]"],
    "dict": ["{0}['p'] += 2", "{0}['r'] = 1", "{0} = dict(q=0, p=2)"],
    "box": ["{0}.count += 3", "{0}.items.append(1)", "{0}.data = np.arange(2.0)", "{0}.level = 2"],
    "record": ["{0}.first -= 1", "{0} = Record(0, 2.5)"],
}
_OUTSIDE = [
    *["STEP += 1", "WEIGHTS[1] += 2", "WEIGHTS.append(5)", "Settings.scale += 1"],
    *["BUFFER[0] += 2", "BUFFER = np.ones(2)"],
]
#: Pairs of names for one object, by the kinds of the arguments that they need.
_SHARING = {
    ("box", "list"): "box.items = list_",
    ("box", "array"): "box.data = array",
    ("table", "list"): "table[0] = list_",
}


class Script(NamedTuple):
    #: What follows `PREAMBLE`. It defines `f`, `arguments()` and `between(call, *args)`.
    source: str
    on: str = "reference"

    def module(self):
        """A new namespace in which it has run."""
        text = f"{PREAMBLE}\n{self.source}"
        name = f"<script {hashlib.sha256(text.encode()).hexdigest()[:16]}>"
        linecache.cache[name] = len(text), None, text.splitlines(True), name
        namespace = {"__name__": "fuzzed"}
        exec(compile(text, name, "exec"), namespace)
        return namespace

    def as_test(self, name):
        """For `tests/fuzz/scripts/test_found.py`."""
        body = f'check(\n    on,\n    """\n{textwrap.indent(self.source, "    ")}    """,\n)\n'
        return f"def test_{name}(on):  # failed on {self.on}\n{textwrap.indent(body, '    ')}"


def _definitions(w, size):
    given, items = Name("given", "int"), Name("items", "list")
    with w.block("class Box(Base):"):
        if "objects" in w.features:
            with w.function("def step(self, given):", [Name("self", "box", False), given], "int"):
                statements(w, size)
                w.line(f"return {w.value('int')} % 97")
            w.methods.append("step")
    if w.chance(0.5):
        with w.function("def helper(given, items):", [given, items], "int"):
            statements(w, size)
            w.line(f"return {w.value('int')} % 97")
        w.helpers.append("helper")
    if "generators" in w.features:
        with w.function("def produce(given, items):", [given, items], None):
            head = w.pick("for item in range(given % 4):", "for item in items:")
            with w.block(head, Name("item", "int", False)):
                w.depth = 2
                statements(w, size - 1)
                with w.block(f"if {w.value('test')}:"):
                    w.line(f"yield {w.value('int')} % 97")
                w.depth = 1
            if w.chance(0.5):
                w.line("yield given % 5")
        w.generators.append("produce")


def script(seed, on="reference", brief=False):
    w = Writer(seed)
    kinds = [
        k for k, (needs, _) in _ARGUMENTS.items() if not needs or w.features & {*needs.split()}
    ]
    names = {kind: kind + "_" * (kind in ("int", "float", "list", "dict")) for kind in kinds}
    listed = ", ".join(names.values())
    _definitions(w, 1 if brief else 2)
    with w.function(f"def f({listed}):", [Name(n, k) for k, n in names.items()], "results"):
        if "globals" in w.features:
            w.line("global STEP")
            w.names.append(Name("STEP", "int"))
        statements(w, w.pick(2, 3, 4) if brief else w.pick(5, 6, 8))
        results = [n.text for n in w.names if n.kind != "closure" and w.chance(0.4)]
        w.line(f"return {', '.join([*results, w.value('int')])},")
    with w.block("def arguments():"):
        for kind, name in names.items():
            w.line(f"{name} = {w.pick(*_ARGUMENTS[kind][1])}")
        for needs, line in _SHARING.items():
            if "aliases" in w.features and names.keys() >= {*needs} and w.chance(0.3):
                w.line(line)
        w.line(f"return {listed}")
    with w.block(f"def between(call, {listed}):"):
        w.line("global STEP, BUFFER")
        changes = [change.format(n) for kind, n in names.items() for change in _CHANGES[kind]]
        changes += _OUTSIDE * ("globals" in w.features)
        for head in ("if call == 0:", "else:"):
            with w.block(head):
                for change in w.random.sample(changes, w.pick(1, 2, 4)):
                    w.line(change)
        w.line(f"return {listed}")
    return Script("\n".join([*w.lines, ""]), on)
