"""Predictive commoning: an item that a step writes, and the next step reads, stays in a register.

    for i, a:  a[i + 1] = f(a[i])    ->    for i, a, last = a[0]:  a[i + 1] = last = f(last)

A recurrence then does not wait for each store to reach the load that follows it.
"""

from fissile.analysis.accesses import reads_in
from fissile.analysis.dependence.invariants import guarded_read
from fissile.analysis.dependence.scalars import is_overwrite
from fissile.analysis.versions import is_plain_write, state_of, target_of
from fissile.ir.array import TRUE, For, Index, Permute, Program, Result, UnorderedFor, affine, build
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import body_of, nodes_of, replace_inside, rewrite_program


def keep_last_writes(program: Program) -> Program:
    if not any(isinstance(node, For) for node in nodes_of(program)):
        return program
    # The new state comes last, so each result of a loop keeps its position.
    return rewrite_program(program, _commoned)


def _commoned(op: Node) -> For | None:
    if not isinstance(op, For) or type(op) not in (For, UnorderedFor):
        return None
    body, reads = op.body, reads_in(body_of(op.body))
    targets: dict[Node, Node] = {}
    init, params, results = op.init, body.params, body.results
    for var, first, new in zip(state_of(op), op.init, body.results):
        write = new.op if isinstance(new, Result) else None
        if not (isinstance(write, Permute) and _always_writes(write, var)):
            continue
        if (before := _target_before(op, write)) is None:
            continue
        wanted = [*map(affine.unpinned_form, before)]
        found = [x for x in reads if x.array is var and _forms(x) == wanted]
        if found:
            last, start = build.var(var.dtype), [_at_first_step(op, x) for x in before]
            targets |= dict.fromkeys(found, last)
            init += (guarded_read(first, tuple(start)),)
            params, results = (*params, last), (*results, write.element.results[-1])
    if not targets:
        return None
    return op.replace(
        init=init, body=replace_inside(body.replace(params=params, results=results), targets)
    )


def _forms(read: Index) -> list[affine.Form]:
    return [*map(affine.unpinned_form, read.indices)]


def _always_writes(write: Permute, array: Node) -> bool:
    """Whether `write` puts one item into `array`, and that item is known outside it."""
    element = write.element
    return (
        is_plain_write(write)
        and write.defaults == (array,)
        and is_overwrite(write.combine)
        and element.results[0] is TRUE
        and element.results[-1].free.isdisjoint(element.ids)
        and not element.effects
    )


def _target_before(op: For, write: Permute) -> Nodes | None:
    """Where the step before has written, if the target moves evenly with the step."""
    index, own, found = op.body.params[0], (*op.body.ids, *write.element.ids), []
    for terms, offset in map(affine.unpinned_form, target_of(write)):
        if not all(term is index or term.free.isdisjoint(own) for term in terms):
            return None
        found.append(affine.from_form(affine.plus((terms, offset), ({}, -terms.get(index, 0)))))
    return tuple(found)


def _at_first_step(op: For, subscript: Node) -> Node:
    terms, offset = affine.unpinned_form(subscript)
    return affine.from_form(
        ({x: n for x, n in terms.items() if x is not op.body.params[0]}, offset)
    )
