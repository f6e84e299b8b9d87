"""Takes complex values apart: a scalar becomes two reals, and an array two real arrays.

    generate(n, i -> z[i] * s)   ->   v = reinterpret(z)
                                      re, im = generate(n, i -> v[i, 0] * real(s) - ..., ...)
                                      reinterpret(generate((n, 2), (i, k) -> im[i] if k else re[i]))

Items are interleaved only where they meet the outside: in arguments, results and foreign calls.
Fusion removes the arrays in between.
"""

from dataclasses import replace
from itertools import accumulate
from typing import Any

from fissile.ir.array import (
    TRUE,
    After,
    Const,
    Foreign,
    Index,
    Input,
    Lambda,
    Op,
    Prim,
    Program,
    Reinterpret,
    Reshape,
    Result,
    Stored,
    Var,
    build,
)
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import nodes_of
from fissile.ir.errors import CompilerError
from fissile.ir.types import DType, part_type
from fissile.passes.simplify.algebraic import simplify

_FIELDS = build.ZERO, build.ONE
_TWO = build.const(2)


def _is_complex(node: Node) -> bool:
    return not isinstance(node, Op | Lambda) and node.dtype.kind == "c"


def split_complex(program: Program) -> Program:
    if not any(map(_is_complex, nodes_of(program))):
        return program
    program = simplify(program)  # leaves no `Map`
    split = _Split()
    for node in nodes_of(program):
        split.visit(node)
    return replace(
        program,
        effects=build.live_effects(split.flat(program.effects)),
        results=tuple(map(split.whole, program.results)),
    )


class _Split:
    def __init__(self) -> None:
        #: What stands for each node: two nodes if it is complex, and otherwise one.
        self.parts: dict[Node, Nodes] = {}
        #: For the complex arrays that are stored interleaved: the reals, with a last axis of 2.
        self.interleaved: dict[Node, Node] = {}
        #: For each operation: where each of its results starts among those of its replacement.
        self.starts: dict[Op, list[int]] = {}

    def first(self, node: Node) -> Node:
        return self.parts[node][0]

    def flat(self, nodes: Nodes) -> Nodes:
        return tuple([part for node in nodes for part in self.parts[node]])

    def whole(self, node: Node) -> Node:
        """`node` as the outside sees it."""
        if not _is_complex(node):
            return self.first(node)
        if not node.rank:
            return build.prim("complex", *self.parts[node])
        reals = self._as_reals(node)
        return reals.array if isinstance(reals, Reinterpret) else Reinterpret(reals, node.dtype)

    def visit(self, node: Node) -> None:
        parts = self.parts[node] = self._replacement(node)
        for part in parts:
            part.mark(node.line)

    def _replacement(self, node: Node) -> Nodes:
        match node:
            case Foreign(anchor, args):
                return (node.replace(anchor=self.first(anchor), args=tuple(map(self.whole, args))),)
            case Op():
                widths = [1 + (dtype.kind == "c") for dtype, _ in node.outputs]
                self.starts[node] = list(accumulate(widths, initial=0))
                return (type(node)(*self._fields(node)),)
            case Lambda():
                token, params, effects, results = self._fields(node)
                return (Lambda(token, params, build.live_effects(effects), results),)
            case Result(Foreign()) | Input() if _is_complex(node):
                return self._arriving(node, build.remake(node, self.first))
            case Result(op, position) if op in self.starts:
                places = range(*self.starts[op][position : position + 2])
                return tuple([Result(self.first(op), place) for place in places])  # type: ignore[arg-type]
            case After(waits, value):
                return tuple([build.after(self.flat(waits), part) for part in self.parts[value]])
            case Prim(op, dtype, args) if any(map(_is_complex, (node, *args))):
                from fissile.passes.legalise.complex_numbers.primitives import on_parts

                return on_parts(op, dtype, [self.parts[arg] for arg in args])
            case Reinterpret(array) if _is_complex(array):
                return (self._as_reals(array),)
        if _is_complex(node):
            return self._complex(node, part_type(node.dtype))
        return (build.remake(node, self.first),)

    def _complex(self, node: Node, real: DType) -> Nodes:
        match node:
            case Const(_, bits):
                return Const(real, bits[: real.itemsize]), Const(real, bits[real.itemsize :])
            case Var(id_, _, extents):
                return tuple([Var(n, real, self.flat(extents)) for n in (id_, build.fresh_id())])
            case Index(array, at) if array in self.interleaved:
                return tuple([Index(self.interleaved[array], (*self.flat(at), k)) for k in _FIELDS])
            case Index(array, at):
                return tuple([Index(part, self.flat(at)) for part in self.parts[array]])
            case Reshape(anchor, array, extents) if array in self.interleaved:
                shape = (*self.flat(extents), _TWO)
                return self._views(node, Reshape(self.first(anchor), self._as_reals(array), shape))
            case Reshape(anchor, array, extents):
                shape = self.flat(extents)
                return tuple([Reshape(self.first(anchor), p, shape) for p in self.parts[array]])
            case Stored(array):
                return tuple(map(Stored, self.parts[array]))
            case Reinterpret(array):
                return self._views(node, self.first(array))
        raise CompilerError(f"split_complex: no rule for {type(node).__name__}")

    def _fields(self, node: Node) -> list[Any]:
        """The fields of an operation or a lambda, whose tuples all hold nodes."""
        return [
            self.flat(f) if isinstance(f, tuple) else self.first(f) if isinstance(f, Node) else f
            for f in node.fields()
        ]

    def _arriving(self, node: Node, value: Node) -> Nodes:
        if value.rank:
            return self._views(node, Reinterpret(value, part_type(value.dtype)))
        return build.prim("real", value), build.prim("imag", value)

    def _views(self, node: Node, reals: Node) -> Nodes:
        self.interleaved[node] = reals

        def view(field: Node) -> Node:
            made = build.generate(TRUE, reals.shape[:-1], lambda at: [Index(reals, (*at, field))])
            return Result(made, 0)

        return tuple(map(view, _FIELDS))

    def _as_reals(self, array: Node) -> Node:
        if array in self.interleaved:
            return self.interleaved[array]
        re, im = self.parts[array]

        def element(at: Nodes) -> Nodes:
            is_real = build.prim("equal", at[-1], build.ZERO)
            return (build.prim("select", is_real, Index(re, at[:-1]), Index(im, at[:-1])),)

        made = build.generate(TRUE, (*re.shape, _TWO), element).mark(array.line or re.line)
        return Result(made, 0)
