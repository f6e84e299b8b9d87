"""What is in scope while a script is written, and random expressions of each kind of value.

Numbers stay small, and floats are multiples of a half, so that no order of a sum rounds. Lists and
arrays are never empty, so that most calls end.
"""

import contextlib
import itertools
import random
import string
from typing import NamedTuple

#: Each script uses a random half of these, which finds more than all of them at once would.
FEATURES = (
    *("aliases", "closures", "dicts", "effects", "generators", "globals", "handlers"),
    *("lists", "objects", "operators", "tables", "views"),
)


class Name(NamedTuple):
    text: str
    kind: str
    #: Whether the present function may bind it anew.
    is_assignable: bool = True


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.features = {feature for feature in FEATURES if self.chance(0.5)}
        self.lines, self.names, self.indent = [], [], 0
        #: Of the present function: how many loops and branches are open, and what it returns.
        self.loops = self.depth = 0
        self.returns = None
        #: The names of what has been defined so far.
        self.helpers, self.methods, self.generators = [], [], []
        self._numbers = itertools.count(1)

    def chance(self, share):
        return self.random.random() < share

    def pick(self, *options):
        return self.random.choice(options)

    def small(self):
        return self.pick(0, 1, 1, 2, 3, 5, 7)

    def line(self, text):
        self.lines.append("    " * self.indent + text)

    @contextlib.contextmanager
    def block(self, head, *names):
        """What is defined in it is forgotten afterwards, so no variable is read unbound."""
        self.line(head)
        outer, self.names = self.names, [*self.names, *names]
        self.indent, self.depth, start = self.indent + 1, self.depth + 1, len(self.lines)
        yield
        if len(self.lines) == start:
            self.line("pass")
        self.names, self.indent, self.depth = outer, self.indent - 1, self.depth - 1

    @contextlib.contextmanager
    def function(self, head, parameters, returns):
        outer = self.names, self.loops, self.depth, self.returns
        self.names = [name._replace(is_assignable=False) for name in self.names]
        self.loops, self.depth, self.returns = 0, -1, returns
        with self.block(head, *parameters):
            yield
        self.names, self.loops, self.depth, self.returns = outer

    def fresh(self, stem):
        return f"{stem}{next(self._numbers)}"

    def known(self, kind, assignable=False):
        return [n.text for n in self.names if n.kind == kind and n.is_assignable >= assignable]

    def bind(self, kind, value):
        """Assigns `value` to a new variable, or to an old one of its kind."""
        if (old := self.known(kind, assignable=True)) and self.chance(0.5):
            self.line(f"{self.pick(*old)} = {value}")
        else:
            self.line(f"{(name := self.fresh(kind))} = {value}")
            self.names.append(Name(name, kind))

    def fill(self, *templates, depth=2):
        """One of `templates` for which there are values. A field names a kind: `{list}[{int}]`.

        `{list!s}` is a name or an attribute, and is the same one each time that it stands there.
        """
        for template in self.random.sample(templates, len(templates)):
            with contextlib.suppress(LookupError):
                return self._filled(template, depth)
        raise LookupError(templates)

    def _filled(self, template, depth):
        text, same = "", {}
        for literal, kind, _, conversion in _FORMATTER.parse(template):
            text += literal
            if conversion:
                text += same.get(kind) or same.setdefault(kind, self.place(kind))
            elif kind:
                text += self.value(kind, depth - 1)
        return text

    def place(self, kind):
        """An existing object. It raises `LookupError` if there is none."""
        found = self.known(kind)
        if kind in _ATTRIBUTES and "objects" in self.features:
            found += [f"{box}.{_ATTRIBUTES[kind]}" for box in self.known("box")]
        if kind == "list" and "tables" in self.features:
            found += [f"{table}[{self.pick(0, -1)}]" for table in self.known("table")]
        return self.pick(*found)

    def value(self, kind, depth=2):
        if kind == "small":
            return str(self.small())
        if kind in ("helper", "method", "generator"):
            return self.pick(*getattr(self, f"{kind}s"))
        if kind == "key":
            return self.pick("'p'", "'q'")
        if kind not in _VALUES:
            return self.place(kind)
        if depth <= 0 or self.chance(0.3):
            with contextlib.suppress(LookupError):
                return self.place(kind)
        table = _VALUES[kind]
        usable = [t for key in table if key in self.features or key == "any" for t in table[key]]
        return self.fill(*(table["leaf"] + usable * (depth > 0)), depth=depth)


_FORMATTER = string.Formatter()
_ATTRIBUTES = {"int": "count", "float": "level", "list": "items", "array": "data"}
#: By kind, and by the feature that each needs. A `leaf` has no parts that could nest.
_VALUES = {
    "int": {
        "leaf": ["{small}", "{int!s}"],
        "any": [
            *["({int} + {int})", "({int} - {int})", "({int} * {small})", "({int} // 2)"],
            *["({int} % 5)", "min({int}, {int})", "max({int}, {small})", "abs({int})"],
            *["({int} if {test} else {int})", "int({float})", "len({array!s})", "({int} or {int})"],
            *[
                "int({ints!s}[{int} % len({ints!s})])",
                "{ints!s}[{int} % 2]",
                "{helper}({int}, {list})",
            ],
        ],
        "closures": ["{closure}({int})", "{closure}({int})", "(lambda v: v + {int})({int})"],
        "dicts": ["{dict!s}[{key}]", "{dict!s}.get('r', {int})", "sum({dict!s}.values())"],
        "effects": ["next(TICKETS)"],
        "generators": [
            *["sum({items})", "next({items}, {small})", "max({items}, default={int})"],
            "sum(u * v for u, v in zip({items}, {list}))",
        ],
        "globals": ["STEP", "Settings.scale", "WEIGHTS[{int} % len(WEIGHTS)]"],
        "lists": [
            *["{list!s}[{int} % len({list!s})]", "{list}[-1]", "len({list})", "sum({list})"],
            *["max({list})", "{list}.count({int})", "{pair}[0]"],
        ],
        "objects": ["{box!s}.{method}({int})", "{box!s}.double", "{record!s}.first"],
        "operators": ["{box!s}({int})", "{box!s}[{int}]", "len({box!s})", "({box!s} + {int})"],
        "tables": ["{table!s}[{int} % len({table!s})][-1]", "len({table!s})"],
    },
    "float": {
        "leaf": ["{small}.5", "{float!s}"],
        "any": [
            *["({float} + {float})", "({float} - {int})", "({int} * 0.5)", "-{float!s}"],
            *["({float} if {test} else {float})", "{array}.sum()", "{array}.max()"],
            *["{array!s}[{int} % len({array!s})]", "float({array}[0])", "max({float}, {int})"],
        ],
        "objects": ["{record!s}.second"],
        "views": ["{matrix}[0, -1]", "{matrix}.flat[1]"],
    },
    "test": {
        "leaf": ["{int!s} % 2 == 0", "{int!s} > {small}", "{small} < 3"],
        "any": [
            *["{int} < {int}", "{int} % 3 == 1", "{float} > {small}", "({test} and {test})"],
            *["({test} or {test})", "not {test}", "0 < {int} <= {int}", "({array} > 1).any()"],
            "isinstance({int!s}, int)",
        ],
        "aliases": ["{list!s} is {list}", "{array!s} is {array}", "{box!s} is {box}"],
        "dicts": ["'r' in {dict!s}"],
        "generators": ["any(v > {int} for v in {list})", "{int} in {items}"],
        "lists": ["{int} in {list}", "{list} == {list}", "{pair} < {pair}"],
    },
    "list": {
        "leaf": ["[{small}, {small}]", "[{int!s}]"],
        "any": ["[{int}, {int}, {int}]", "{list!s}"],
        "aliases": ["({list} if {test} else {list})"],
        "generators": ["(list({items}) + [1])[:6]"],
        "lists": [
            *["([{int}] * (1 + {int} % 3))", "({list} + {list})[:6]", "{list}[::-1]"],
            *["sorted({list})", "{ints!s}.tolist()", "list({list})", "{list}[: 1 + {int} % 4]"],
            *["[(v + {int}) % 23 for v in {list}]", "([v for v in {list} if v % 2] + [0])[:6]"],
        ],
    },
    "table": {
        "leaf": ["[[{small}], [{small}, 4]]"],
        "tables": [
            *["[[{small}] * 2 for _ in range(1 + {int} % 3)]", "[[0, 1]] * (1 + {int} % 3)"],
            *["[{list}, {list}]", "[row[:] for row in {table!s}]", "{table!s}[::-1]"],
        ],
    },
    "array": {
        "leaf": ["np.arange(3.0)", "np.ones(4)"],
        "any": [
            *["({array} + {float})", "({array} * 2 % 16)", "{array}.copy()"],
            *["np.full(1 + {int} % 3, {float}, float)", "np.cumsum({array})"],
        ],
        "aliases": ["({array} if {test} else {array})"],
        "globals": ["BUFFER"],
        "lists": ["np.array({list}, float)"],
        "views": [
            *["{array}[::-1]", "{array}[::2]", "{array}[: 1 + {int} % 3]", "{array}[[0, -1]]"],
            *["{matrix}[0]", "{matrix}[:, -1]", "{matrix}.ravel()", "{matrix}.reshape(-1)"],
            *["{matrix}.flatten()", "np.asarray({array})", "np.ascontiguousarray({array})"],
        ],
    },
    "matrix": {
        "leaf": ["np.ones((2, 3))"],
        "views": [
            *["{matrix}.T", "{matrix}[::-1]", "{matrix}[:, :2]", "({matrix} + 1)"],
            *["np.asfortranarray({matrix})", "np.ascontiguousarray({matrix})"],
        ],
    },
    "dict": {
        "leaf": ["dict(p={small}, q={small})"],
        "dicts": ["dict(p={int}, q={int})", "dict({dict!s})"],
        "aliases": ["({dict} if {test} else {dict})"],
    },
    "box": {
        "leaf": ["Box({small}, [{small}], np.zeros(2))"],
        "objects": ["Box({int}, {list}, {array})"],
        "aliases": ["({box} if {test} else {box})"],
    },
    "record": {"leaf": ["Record({small}, 0.5)"], "objects": ["Record({int}, {float})"]},
    "pair": {"leaf": ["({small}, {small})"], "any": ["({int}, {int})"]},
    "items": {
        "leaf": ["(v + 1 for v in range({small}))"],
        "generators": ["{generator}({int}, {list})", "(v - 1 for v in {list} if v != {int})"],
    },
}
