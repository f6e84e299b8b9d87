"""Names a traced program, and the compiler itself, in a way that holds from process to process."""

import functools
import hashlib
import os
from typing import Any, NamedTuple

from fissile.ir.array import Program
from fissile.ir.array.node import Node
from fissile.ir.array.walk import postorder
from fissile.ir.errors import Line, Site

_PACKAGE = os.path.dirname(os.path.dirname(__file__))
#: Fields whose values belong to one process. Each is known by the order of its first appearance.
_NUMBERED = ("id", "source", "site", "function")


class Fingerprint(NamedTuple):
    #: Equal for programs that differ only in what follows, and in their data.
    digest: str
    sites: list[Site]
    #: Those of its `Foreign` nodes.
    functions: list[Any]
    lines: list[Line | None]


def fingerprint(program: Program) -> Fingerprint:
    numbers: dict[Node, int] = {}
    seen: dict[str, dict[Any, int]] = {name: {} for name in _NUMBERED}
    lines: dict[Line | None, int] = {None: 0}
    rows: list[Any] = []

    def spell(field: Any) -> Any:
        if isinstance(field, Node):
            return [numbers[field]]
        return tuple(map(spell, field)) if type(field) is tuple else field

    for node in postorder(program.inputs + program.roots):
        numbers[node] = len(numbers)
        rows += type(node).__name__, lines.setdefault(node.line, len(lines))
        for name, field in zip(node.__match_args__, node.fields(), strict=True):
            rows.append(
                seen[name].setdefault(field, len(seen[name])) if name in seen else spell(field)
            )
    rows += [lines.setdefault(site.line, len(lines)) for site in seen["site"]]
    rows.append(spell((program.inputs, program.effects, program.results, program.written)))
    digest = hashlib.sha256(repr(rows).encode()).hexdigest()
    return Fingerprint(digest, list(seen["site"]), list(seen["function"]), list(lines))


@functools.cache
def source_digest(*parts: str) -> str:
    """Of these files and folders of the package, such as "ir/types.py" and "passes"."""
    digest = hashlib.sha256()
    for part in parts:
        top = os.path.join(_PACKAGE, part)
        files = [os.path.join(folder, name) for folder, _, names in os.walk(top) for name in names]
        for path in sorted(each for each in (top, *files) if each.endswith(".py")):
            with open(path, "rb", buffering=0) as source:
                digest.update(source.read())
    return digest.hexdigest()
