"""What a `Tagged` node can say to a transform, and how it leaves the program."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fissile.ir.array import TRUE, Lambda, Op, Result, Tagged
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import reachable, redirect


@dataclass(frozen=True, eq=False)
class Distinct:
    """The values are variables of their own, whatever else equals them."""


@dataclass(frozen=True)
class Held:
    """The values are constants to every derivative."""


@dataclass(frozen=True)
class Surrogate:
    """The values have the derivatives of `related`, which are the same but for rounding."""


@dataclass(frozen=True)
class Supersedes:
    """`related` holds the results of an operation, and then the same from one that does more.

    A loop that also fills a tape takes the place of the user's, and so the steps run once.
    """


@dataclass(frozen=True, eq=False)
class Rule:
    """The values are a function's results, and its derivative is given.

    `related` holds its arguments, then its residuals, then whatever else the values depend on.
    """

    name: str
    arguments: int
    residuals: int
    #: Whether `linear` takes tangents of the arguments. If not, it takes cotangents of the results.
    is_forward: bool
    #: Traces the derivative at a tagged call, on a node for each inexact argument or result.
    linear: Callable[[Tagged, Nodes], Lambda]


def smooth_values(op: Tagged) -> Nodes:
    """The nodes whose derivatives are those of the results of `op`, which has no `Rule`."""
    return op.related if isinstance(op.tag, Surrogate) else op.values


def distinct(values: Sequence[Node]) -> Nodes:
    return tuple([Tagged(TRUE, (value,), (), Distinct()).results[0] for value in values])


def superseding(old: Op, new: Op) -> Nodes:
    """The further results of `new`, whose first ones are those of `old`."""
    count = len(old.outputs)
    return Tagged(
        TRUE, new.results[count:], old.results + new.results[:count], Supersedes()
    ).results


def erase(roots: Nodes) -> Nodes:
    """`roots` without tags."""
    targets: dict[Node, Node] = {}
    for node in reachable(roots):
        if isinstance(node, Tagged):
            targets.update(zip(node.results, node.values, strict=True))
            if isinstance(node.tag, Supersedes):
                targets.update(_superseded(node.related, targets))
    return redirect(roots, targets) if targets else roots


def _superseded(related: Nodes, known: dict[Node, Node]) -> dict[Node, Node]:
    """Nothing, if a copy has since parted the two operations, or another has come first."""
    old, new = related[: len(related) // 2], related[len(related) // 2 :]
    if not (isinstance(old[0], Result) and isinstance(new[0], Result)):
        return {}
    before, after = old[0].op, new[0].op
    is_whole = before.results == old and after.results[: len(new)] == new
    if (
        not is_whole
        or type(before) is not type(after)
        or before in known
        or after.free - before.free
    ):
        return {}
    return {before: after, **dict(zip(old, new, strict=True))}
