"""The form of a program: what is left of it without its data, constants, sites and variable ids.

Outside `jit` every size is a constant, so these two programs differ. They have one form,

    generate i < 97: x[i + 3]      x: f32[100]
    generate i < 45: y[i + 5]      y: f32[50]

with three slots, and `generalise` makes the program that serves both:

    generate i < p: x[i + q]       x: f32[?]

A number used as an extent and the same number used in arithmetic fill different slots, so that a
length of 10 does not turn `x % 10` into a division by a parameter.
"""

from collections.abc import Collection, Hashable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from fissile.ir.array import FALSE, TRUE, UNKNOWN, Affine, Const, Input, Program, build
from fissile.ir.array.node import Node
from fissile.ir.array.walk import postorder
from fissile.ir.errors import Site, SiteFailed
from fissile.ir.types import I64

#: Extents up to this, unless an input has them, are mostly tiles and channels, which never change.
_SHORT_EXTENT = 16

#: The roles of fields: operands, operands whose constants are extents, operands whose constants
#: must stay, a site, the numbers of an `Affine`, and a plain part of the form.
_VALUES, _EXTENTS, _FIXED, _SITE, _NUMBERS, _PLAIN = range(6)
_ROLES = {
    "extent": _EXTENTS,
    "extents": _EXTENTS,
    "neutral": _FIXED,
    "site": _SITE,
    "scales": _NUMBERS,
    "offset": _NUMBERS,
}
#: Fields that only tell one node from another, which its number in the walk does too.
_NAMES = ("id", "source")


@cache
def _roles(kind: type[Node]) -> tuple[tuple[str, int], ...]:
    roles = []
    for name in kind.__match_args__:
        holds_nodes = kind.__annotations__[name] in ("Node", "Nodes", "Lambda", "Op", "Params")
        if name not in _NAMES:
            roles.append((name, _ROLES.get(name, _VALUES if holds_nodes else _PLAIN)))
    return tuple(roles)


class Form(NamedTuple):
    #: Equal for programs that differ only in `values`, `sites` and data.
    key: Hashable
    #: What this program has in each slot.
    values: list[Const | int]
    #: The slots: of a constant by (role, constant), of a number by (`Affine`, field, place).
    slots: dict[tuple[Any, ...], int]
    #: The position of each site.
    sites: dict[Site, int]


def form_of(program: Program) -> Form:
    """One breadth-first walk. A node is in the key as its number, a slot with its type too."""
    key: list[Any] = [len(program.inputs), len(program.effects), program.written]
    values: list[Const | int] = []
    slots: dict[tuple[Any, ...], int] = {}
    sites: dict[Site, int] = {}
    #: For each role: what stands in the key for an operand that has been seen.
    codes: tuple[dict[Node, Any], ...] = ({}, {}, {})
    numbers: dict[Node, int] = {}
    order: list[Node] = []
    emit = key.append

    def first(operand: Node, role: int) -> Any:
        if type(operand) is not Const:
            if (code := numbers.setdefault(operand, len(order))) == len(order):
                order.append(operand)
            return code
        if _stays(operand, role):
            return operand
        slots[role, operand] = len(values)
        values.append(operand)
        return len(values) - 1, operand.dtype.num

    roots = program.inputs + program.roots
    for root in roots:
        if root not in codes[_VALUES]:
            codes[_VALUES][root] = first(root, _VALUES)
        emit(codes[_VALUES][root])
    for node in order:
        emit(cls := type(node))
        state = node.__dict__
        for name, role in _roles(cls):
            field = state[name]
            if role == _PLAIN:
                emit(field)
            elif role <= _FIXED:
                known = codes[role]
                for operand in field if type(field) is tuple else (field,):
                    if operand not in known:
                        known[operand] = first(operand, role)
                    emit(known[operand])
                emit(None)
            elif role == _SITE:
                emit(sites.setdefault(field, len(sites)))
            else:
                for place, number in enumerate(field if type(field) is tuple else (field,)):
                    slots[node, name, place] = len(values)
                    values.append(number)
    return Form(tuple(key), values, slots, sites)


def _stays(constant: Const, role: int) -> bool:
    if role == _VALUES:
        return constant is TRUE or constant is FALSE
    return role == _FIXED or constant is UNKNOWN


def sizes(program: Program, form: Form) -> set[int]:
    """The slots that are likely to differ next time, and cost little as parameters."""
    of_inputs = {extent for each in program.inputs for extent in each.extents}
    return {
        slot
        for (role, constant, *_), slot in form.slots.items()
        if role == _EXTENTS and constant.value > (1 if constant in of_inputs else _SHORT_EXTENT)
    }


def argument(value: Const | int) -> Any:
    """What a parameter is given for the content of its slot."""
    if isinstance(value, int):
        return value
    return value.value if value.dtype == I64 else np.frombuffer(value.bits, value.dtype)[0]


def generalise(program: Program, form: Form, varying: Collection[int]) -> tuple[Program, list[int]]:
    """A program for any values in the `varying` slots, and the slots that it takes as parameters.

    The parameters come before the inputs; a slot that an input's shape gives needs none. The result
    keeps nothing of the data or the sites of `program` alive: its checks raise `SiteFailed`.
    """
    copier = _Copier(form, varying)
    for node in postorder(program.inputs + program.roots):
        if not isinstance(node, Const):
            copier.copy(node)
    inputs = [copier.done[each] for each in program.inputs]
    parameters = copier.parameters
    general = Program(
        (*parameters.values(), *[each for each in inputs if isinstance(each, Input)]),
        build.live_effects(map(copier.operand, program.effects)),
        tuple(map(copier.operand, program.results)),
        tuple(position + len(parameters) for position in program.written),
    )
    return general, list(parameters)


class _Copier:
    def __init__(self, form: Form, varying: Collection[int]) -> None:
        self.form = form
        self.varying = varying
        self.done: dict[Node, Node] = {}
        self.parameters: dict[int, Input] = {}
        #: For each slot that is read from the shape of an input: the extent.
        self.read: dict[int, Node] = {}
        self.sites = {
            site: Site(partial(SiteFailed, position), site.line)
            for site, position in form.sites.items()
        }

    def copy(self, node: Node) -> None:
        made: Node
        if isinstance(node, Input):
            made = self._input(node)
        elif isinstance(node, Affine):
            made = self._affine(node)
        elif all(role in (_VALUES, _PLAIN) for _, role in _roles(type(node))):
            made = build.remake(node, self.operand)
        else:
            fields = dict(zip(node.__match_args__, node.fields()))
            for name, role in _roles(type(node)):
                fields[name] = self._field(fields[name], role)
            made = type(node)(*fields.values())
        made.mark(node.line)
        self.done[node] = made

    def operand(self, node: Node, role: int = _VALUES) -> Node:
        if not isinstance(node, Const):
            return self.done[node]
        return node if _stays(node, role) else self._slot(self.form.slots[role, node])

    def _field(self, field: Any, role: int) -> Any:
        if role == _PLAIN:
            return field
        if role == _SITE:
            return self.sites[field]
        if isinstance(field, tuple):
            return tuple([self.operand(each, role) for each in field])
        return self.operand(field, role)

    def _slot(self, slot: int) -> Node:
        value = self.form.values[slot]
        constant = build.const(value) if isinstance(value, int) else value
        if slot not in self.varying:
            return constant
        if slot in self.read:
            return self.read[slot]
        if slot not in self.parameters:
            self.parameters[slot] = Input(object(), constant.dtype, ())
        return self.parameters[slot]

    def _input(self, node: Input) -> Input:
        gives: dict[int, int] = {}
        for axis, extent in enumerate(node.extents):
            slot = self.form.slots.get((_EXTENTS, extent), -1)
            unclaimed = slot not in self.read and slot not in self.parameters
            # An axis cannot name another of its own array, so a square one takes a parameter.
            if slot in self.varying and unclaimed and node.extents.count(extent) == 1:
                gives[axis] = slot
        extents = [
            UNKNOWN if axis in gives else self.operand(extent, _EXTENTS)
            for axis, extent in enumerate(node.extents)
        ]
        made = Input(object(), node.dtype, tuple(extents))
        self.read.update({slot: made.shape[axis] for axis, slot in gives.items()})
        return made

    def _affine(self, node: Affine) -> Node:
        total = self._slot(self.form.slots[node, "offset", 0])
        for place, term in enumerate(node.terms):
            scale = self._slot(self.form.slots[node, "scales", place])
            total = build.prim("add", total, build.prim("multiply", self.operand(term), scale))
        return total
