"""A program as plain data, which means the same in every process.

Its digest names the program in the kernel cache, and its pickle carries it to a Dask worker.
"""

import hashlib
from collections import defaultdict
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fissile.ir import array
from fissile.ir.array import Program, build
from fissile.ir.array.node import Node
from fissile.ir.array.walk import postorder
from fissile.ir.errors import Awaits, Line, Site, SiteFailed

#: Fields whose values belong to one process. Each is known by the order of its first appearance.
_NUMBERED = ("id", "source", "site", "function")


class Serialised(NamedTuple):
    #: For each node: its class, the number of its line, and its fields. An operand is `[its row]`.
    rows: list[tuple[str, int, list[Any]]]
    #: The fields of the `Program`.
    ends: tuple[Any, ...]
    #: What the numbers in `rows` stand for. The functions are those of `Foreign` nodes.
    sites: list[Site]
    functions: list[Any]
    lines: list[Line | None]

    def digest(self) -> str:
        """Equal for programs that differ only in `sites`, `functions`, `lines` and their data."""
        return hashlib.sha256(repr((self.rows, self.ends)).encode()).hexdigest()


def serialise(program: Program, by_age: bool = False) -> Serialised:
    """The order of the rows follows from the graph alone, unless it is `by_age`.

    Age orders the operands of a sum, so it is what a copy needs to be as canonical as `program`.
    """
    nodes = postorder(program.inputs + program.roots)
    if by_age:
        nodes.sort(key=lambda node: node.serial)
    numbers = {node: number for number, node in enumerate(nodes)}
    seen: dict[str, dict[Any, int]] = {name: {} for name in _NUMBERED}
    lines: dict[Line | None, int] = {None: 0}

    def spelt(name: str, field: Any) -> Any:
        if name in seen:
            number = seen[name].setdefault(field, len(seen[name]))
            if name != "site":
                return number
            # The passes read what a site awaits, so that is part of the program.
            return number, lines.setdefault(field.line, len(lines)), int(field.awaits)
        if isinstance(field, Node):
            return [numbers[field]]
        return tuple([spelt(name, each) for each in field]) if type(field) is tuple else field

    rows = []
    for node in nodes:
        fields = list(map(spelt, node.__match_args__, node.fields()))
        rows.append((type(node).__name__, lines.setdefault(node.line, len(lines)), fields))
    ends = spelt("", (program.inputs, program.effects, program.results, program.written))
    return Serialised(rows, ends, list(seen["site"]), list(seen["function"]), list(lines))


def deserialise(serialised: Serialised) -> Program:
    """It needs no `sites`: its checks raise `SiteFailed`, with their numbers."""
    nodes: list[Node] = []
    values: dict[str, Any] = {
        "id": defaultdict(build.fresh_id),
        "source": defaultdict(object),
        "function": serialised.functions,
        "site": {},
    }

    def read(name: str, field: Any) -> Any:
        if name == "site":
            site = Site(partial(SiteFailed, field[0]), serialised.lines[field[1]], Awaits(field[2]))
            return values[name].setdefault(field, site)
        if name in values:
            return values[name][field]
        if type(field) is list:
            return nodes[field[0]]
        if isinstance(field, np.dtype):  # types are compared by identity, which a pickle loses
            return np.dtype(field.name)
        return tuple([read(name, each) for each in field]) if type(field) is tuple else field

    for kind, line, fields in serialised.rows:
        cls = getattr(array, kind)
        nodes.append(cls(*map(read, cls.__match_args__, fields)).mark(serialised.lines[line]))
    return Program(*read("", serialised.ends))
