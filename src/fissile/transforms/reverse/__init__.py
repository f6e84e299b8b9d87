"""Reverse mode, after Schenck, Rønning, Henriksen and Oancea (SC22).

A scope is swept from its results back to its inputs. An element function keeps no tape: what its
adjoint needs is computed again. The adjoint of a read is a contribution to an accumulator, which
turns back into a gather where its indices are affine.

    generate((n, m), (i, j) -> fold(k -> a[i, k] * b[k, j]))
    ->  for i, j, k: da[i, k] += dc[i, j] * b[k, j]
    ->  da = generate((n, p), (i, k) -> fold(j -> dc[i, j] * b[k, j]))
"""

from collections.abc import Sequence

from fissile.ir.array import (
    After,
    Cond,
    Filter,
    Fold,
    For,
    Generate,
    Index,
    Map,
    Permute,
    Prim,
    Reshape,
    Scan,
    Sort,
    Stored,
    Tagged,
    While,
    build,
)
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import instantiate
from fissile.transforms.activity import TOP, Activity
from fissile.transforms.building import array, is_inexact, zeros
from fissile.transforms.reverse import collectives, control, elements
from fissile.transforms.reverse.sweep import Derivation, Rules, Sweep
from fissile.transforms.scalars import protected
from fissile.transforms.tags import Rule, distinct, smooth_values


def pullback(
    outputs: Sequence[Node], seeds: Sequence[Node], sources: Sequence[Node], anchor: Node
) -> tuple[Nodes, Nodes]:
    """Effects, and the cotangents of `sources`, given the `seeds` of `outputs`."""
    sweep = Sweep(Derivation(Activity(outputs, set(sources)), _RULES, pullback), TOP, anchor)
    for output, seed in zip(outputs, seeds, strict=True):
        sweep.add(output, seed)
    sweep.run()
    totals = {source: sweep.take(source) or zeros(anchor, source) for source in set(sources)}
    return tuple(sweep.effects), tuple([totals[source] for source in sources])


def apply_rule(op: Tagged, given: Nodes, anchor: Node, forward: bool) -> tuple[Nodes, Nodes]:
    """Effects, and the derivative of a call with a `Rule`. It is transposed if it must be."""
    rule: Rule = op.tag
    if rule.is_forward == forward:
        return instantiate(rule.linear(op, given), (), anchor)
    taken = op.related[: rule.arguments] if rule.is_forward else op.results
    origin = distinct([zeros(anchor, node) for node in taken if is_inexact(node)])
    checks, outputs = instantiate(rule.linear(op, origin), (), anchor)
    effects, found = pullback(outputs, given, origin, anchor)
    return checks + effects, found


def _protected(anchor: Node, product: Node, seed: Node) -> Node:
    """A rule for scalars, or one that keeps a shape, is taken to work item by item."""
    item = lambda at: protected(build.index(product, at), build.index(seed, at))
    return array(anchor, product.shape, item) if product.shape == seed.shape else product


def _tagged(sweep: Sweep, op: Tagged) -> None:
    seeds = sweep.seeds(op)
    if not isinstance(op.tag, Rule):
        for k, seed in seeds.items():
            sweep.add(smooth_values(op)[k], seed)
        return
    results = [(k, result) for k, result in enumerate(op.results) if is_inexact(result)]
    given = tuple([seeds.get(k) or zeros(sweep.anchor, result) for k, result in results])
    effects, found = apply_rule(op, given, build.anchor(sweep.anchor, op.anchor), forward=False)
    sweep.effects += effects
    if len(given) == 1 and results[0][1] in sweep.activity.masked:
        found = tuple([_protected(sweep.anchor, each, given[0]) for each in found])
    for argument, seed in zip(
        filter(is_inexact, op.related[: op.tag.arguments]), found, strict=True
    ):
        sweep.add(argument, seed)


_RULES: Rules = {
    Prim: elements.primitive,
    After: elements.pinned,
    Index: elements.read,
    Map: elements.mapped,
    Reshape: elements.reshaped,
    Stored: elements.reshaped,
    Generate: collectives.generate,
    Fold: collectives.fold,
    Scan: collectives.scan,
    Filter: collectives.filter_,
    Permute: collectives.permute,
    Sort: collectives.sort,
    Cond: control.branch,
    For: control.loop,
    While: control.loop,
    Tagged: _tagged,
}
