"""A program as bytes for another process. Its errors stay behind, and are known by their number."""

import pickle
from collections import defaultdict
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fissile.ir import array
from fissile.ir.array import Program, build
from fissile.ir.array.node import Node
from fissile.ir.array.walk import reachable
from fissile.ir.errors import Site
from fissile.runtime.expression_key import SiteFailed


class Packed(NamedTuple):
    code: bytes
    sites: list[Site]


class _Operand(NamedTuple):
    number: int


def packed(program: Program) -> Packed:
    import cloudpickle

    # In the order of creation, which operands precede, and which keeps sums canonical.
    nodes = sorted(reachable(program.inputs + program.roots), key=lambda node: node.serial)
    numbers = {node: _Operand(number) for number, node in enumerate(nodes)}
    names: dict[str, dict[Any, int]] = {"id": {}, "source": {}, "site": {}}

    def spelt(field: Any) -> Any:
        if isinstance(field, Node):
            return numbers[field]
        return tuple(map(spelt, field)) if type(field) is tuple else field

    rows = []
    for node in nodes:
        fields = [
            names[name].setdefault(field, len(names[name])) if name in names else spelt(field)
            for name, field in zip(node.__match_args__, node.fields())
        ]
        rows.append((type(node).__name__, node.line, fields))
    ends = spelt((program.inputs, program.effects, program.results, program.written))
    return Packed(cloudpickle.dumps((rows, ends)), list(names["site"]))


def unpacked(code: bytes) -> Program:
    """Its checks raise `SiteFailed`. `code` comes from the cluster's client, as any task does."""
    rows, ends = pickle.loads(code)
    nodes: list[Node] = []
    names: dict[str, dict[int, Any]] = {
        "id": defaultdict(build.fresh_id),
        "source": defaultdict(object),
    }
    sites: dict[int, Site] = {}

    def read(field: Any) -> Any:
        if isinstance(field, _Operand):
            return nodes[field.number]
        if isinstance(field, np.dtype):
            return np.dtype(field.name)
        return tuple(map(read, field)) if type(field) is tuple else field

    for kind, line, spelt in rows:
        cls, fields = getattr(array, kind), []
        for name, field in zip(cls.__match_args__, spelt):
            if name == "site":
                fields.append(sites.setdefault(field, Site(partial(SiteFailed, field), line)))
            else:
                fields.append(names[name][field] if name in names else read(field))
        nodes.append(cls(*fields))
        nodes[-1].mark(line)
    return Program(*read(ends))
