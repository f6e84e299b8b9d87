"""Drops the results of operations that nothing needs, and what computed them.

a, b = while_loop(test(a), (a, b) -> (f(a), g(a, b)), ...);  return a
->  a = while_loop(test(a), a -> f(a), ...);  return a
"""

from collections import defaultdict

from fissile.ir.array import (
    Cond,
    Filter,
    Fold,
    For,
    Generate,
    Lambda,
    Op,
    Params,
    Permute,
    Program,
    Result,
    Scan,
    Var,
    While,
)
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import redirect_program

_PRUNABLE = (Generate, Fold, Scan, Filter, Permute, Cond, While, For)


def prune(program: Program) -> Program:
    live = _live_results(program)
    targets: dict[Node, Node] = {}
    for op, positions in live.items():
        if len(positions) < len(op.outputs):
            kept = sorted(positions)
            smaller = targets[op] = _keeping(op, kept)
            targets.update({Result(op, old): Result(smaller, new) for new, old in enumerate(kept)})
    return redirect_program(program, targets)


def _state(function: Lambda) -> Params:
    """The parameters that stand for results of its operation, once or twice over."""
    return tuple(param for param in function.params if isinstance(param, Var))


def _yielded(op: Op, function: Lambda) -> int:
    """How many of the last results of `function` stand for results of `op`."""
    return 0 if isinstance(op, While) and function is op.test else len(op.outputs)


def _per_result(op: Op) -> list[Nodes]:
    """The fields of `op` that have a node for each result."""
    return [field for field in op.fields() if isinstance(field, tuple) and field]


def _live_results(program: Program) -> dict[Op, set[int]]:
    live: dict[Op, set[int]] = defaultdict(set)
    owners: dict[int, tuple[Op, int]] = {}
    seen: set[Node] = set()
    pending = list(program.roots)

    def need(op: Op, position: int) -> None:
        if position not in live[op]:
            live[op].add(position)
            pending.extend(field[position] for field in _per_result(op))
            for function in op.lambdas:
                if count := _yielded(op, function):
                    pending.append(function.results[position - count])

    def keep_one() -> bool:
        """A collective operation that runs only for its checks still needs a result."""
        for op in [op for op in live if not live[op] and not isinstance(op, Cond | While | For)]:
            need(op, 0)
        return bool(pending)

    while pending or keep_one():
        node = pending.pop()
        if node in seen:
            continue
        seen.add(node)
        match node:
            case Result(op, position) if isinstance(op, _PRUNABLE):
                need(op, position)
                pending.append(op)
            case Op() if isinstance(node, _PRUNABLE):
                live.setdefault(node, set())
                pending.extend(
                    f for f in node.fields() if isinstance(f, Node) and not isinstance(f, Lambda)
                )
                for function in node.lambdas:
                    for k, param in enumerate(_state(function)):
                        owners[param.id] = node, k % len(node.outputs)
                    fixed = len(function.results) - _yielded(node, function)
                    pending += [*function.extents, *function.effects, *function.results[:fixed]]
            case Var(id_) if id_ in owners:
                need(*owners[id_])
                pending.extend(node.operands)
            case _:
                pending.extend(node.operands)
    return live


def _keeping(op: Op, kept: list[int]) -> Op:
    count = len(op.outputs)

    def smaller(field: object) -> object:
        if isinstance(field, tuple) and field:
            return tuple(field[k] for k in kept)
        if not isinstance(field, Lambda):
            return field
        state = _state(field)
        dead = {param for k, param in enumerate(state) if k % count not in kept}
        results = field.results
        if _yielded(op, field):
            results = results[:-count] + tuple(results[k - count] for k in kept)
        params = tuple(param for param in field.params if param not in dead)
        return Lambda(field.token, params, field.effects, results)

    return type(op)(*map(smaller, op.fields())).mark(op.line)
