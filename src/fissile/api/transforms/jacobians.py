"""A Jacobian, from one pass for each of its columns or for each of its rows."""

from collections.abc import Callable
from typing import Any

from fissile.ir.array import FALSE, TRUE, build
from fissile.ir.array.build import ZERO, prim
from fissile.ir.array.node import Node, Nodes
from fissile.language.memory.places import remap
from fissile.language.mutation.views import reshape_node
from fissile.language.ops.control import cond, for_loop
from fissile.language.trace import scope
from fissile.language.trace.scope import mistake
from fissile.language.values import Acc, Exp, wrap
from fissile.transforms.building import array, plus, write_row

Linear = Callable[[Nodes], Nodes]


def blocks(
    results: Nodes, sources: Nodes, tangents: Linear, cotangents: Linear, forward: bool
) -> list[list[Any]]:
    """For each result, its Jacobian by each source. With `forward`, there is no choice of mode."""

    def by_columns() -> list[list[Any]]:
        found = _passes(sources, results, tangents)
        return [
            [wrap(_turned(row[k], s, r)) for row, s in zip(found, sources)]
            for k, r in enumerate(results)
        ]

    def by_rows() -> list[list[Any]]:
        return [list(map(wrap, row)) for row in _passes(results, sources, cotangents)]

    has_complex = [any(node.dtype.kind == "c" for node in nodes) for nodes in (sources, results)]
    if all(has_complex):
        message = "a function from complex numbers to complex numbers has no single Jacobian"
        raise mistake(TypeError, f"{message}: take those of its .real and .imag, or use fs.jvp")
    if any(has_complex):
        return by_rows() if has_complex[0] else by_columns()
    columns, rows = (plus(build.size(node.shape) for node in nodes) for nodes in (sources, results))
    if forward or (columns is build.ONE and rows is not build.ONE):
        found = by_columns()
    elif rows is build.ONE or (is_tall := prim("less_equal", columns, rows)) is FALSE:
        found = by_rows()
    elif is_tall is TRUE:
        found = by_columns()
    else:
        found = cond(Exp(is_tall), by_columns, by_rows)
    return [
        [
            wrap(reshape_node(block.node, r.shape + s.shape) if block.ndim else block.node).astype(
                s.dtype
            )
            for block, s in zip(row, sources)
        ]
        for row, r in zip(found, results)
    ]


def _passes(given: Nodes, wanted: Nodes, linear: Linear) -> list[list[Node]]:
    """For each of `given` and each of `wanted`: what `linear` makes of each unit vector."""
    starts: list[Node] = [ZERO]
    for node in given:
        starts.append(prim("add", starts[-1], build.size(node.shape)))

    def units(number: Node) -> Nodes:
        def unit(node: Node, start: Node) -> Node:
            def item(at: Nodes) -> Node:
                position = prim("add", start, build.ravel(at, node.shape))
                return build.cast(prim("equal", position, number), node.dtype)

            return array(scope.anchor(), node.shape, item)

        return tuple(map(unit, given, starts))

    if len(given) == 1 and not given[0].rank:
        return [list(linear(units(ZERO)))]

    def step(number: Exp, tables: list[Acc]) -> list[Acc]:
        pairs = zip(tables, linear(units(number.node)), strict=True)
        return [
            Acc(write_row(scope.anchor(), table.node, (number.node,), row)) for table, row in pairs
        ]

    def empty(node: Node) -> Acc:
        return Acc(
            array(scope.anchor(), (starts[-1], *node.shape), lambda _: build.const(0, node.dtype))
        )

    tables = for_loop(0, Exp(starts[-1]), step, list(map(empty, wanted)))

    def block(table: Node, node: Node, start: Node, other: Node) -> Node:
        def source(at: Nodes) -> Nodes:
            return prim("add", start, build.ravel(at[: node.rank], node.shape)), *at[node.rank :]

        return remap(table, node.shape + other.shape, source)

    return [
        [block(t.node, node, start, w) for t, w in zip(tables, wanted)]
        for node, start in zip(given, starts)
    ]


def _turned(block: Node, source: Node, result: Node) -> Node:
    """`block`, with the axes of `result` first."""
    return remap(
        block, result.shape + source.shape, lambda at: at[result.rank :] + at[: result.rank]
    )
