"""Tells the transforms of given derivatives, and of values that are held constant."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from fissile.ir.array import TRUE, Check, Lambda, Tagged, build
from fissile.ir.array.build import prim
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import body_of, postorder
from fissile.ir.errors import Line, Unsupported, at_line, message_site
from fissile.ir.types import BOOL
from fissile.language.interop.data import is_data
from fissile.language.memory.places import remap
from fissile.language.memory.storage import Journal
from fissile.language.operands import convert, node_of, operand, type_of
from fissile.language.pytrees import LEAF, Structure, flatten
from fissile.language.trace import scope
from fissile.language.trace.scope import Scope, mistake
from fissile.language.trace.speculation import Unreached
from fissile.language.trace.state import current
from fissile.language.values import Acc, Exp, Traced, wrap
from fissile.transforms.building import is_host_call
from fissile.transforms.tags import Held, Rule, Surrogate, distinct


@contextmanager
def differentiating(step: int = 1) -> Iterator[None]:
    """Surrounds the tracing of a function whose derivative is wanted. Only there do rules count."""
    current.derivatives += step
    try:
        yield
    finally:
        current.derivatives -= step


def is_inexact(leaf: Any) -> bool:
    """Whether `leaf` is a float or a complex number, or an array of them."""
    is_number = isinstance(leaf, Traced | float | complex | np.generic) or is_data(leaf)
    return is_number and type_of(operand(leaf)).dtype.kind in "fc"


def like(leaf: Any, node: Node) -> Any:
    """A handle to `node` that behaves as `leaf` does."""
    if isinstance(leaf, Acc) or node.rank:
        return Acc(node)
    weak = type_of(operand(leaf)).weak
    return Exp(node, weak) if isinstance(leaf, Exp) else wrap(node, weak)


def fitted(given: Any, primal: Node, what: str, line: Line | None) -> Node:
    """The tangent or cotangent `given`, checked to have the type and shape of `primal`."""
    found = operand(given)
    dtype, weak = type_of(found)
    if dtype != primal.dtype and not (weak and np.can_cast(dtype, primal.dtype, "same_kind")):
        raise TypeError(
            at_line(f"{what} must be {primal.dtype}, as its value is, not {dtype}", line)
        )
    node = convert(found, primal.dtype)
    if node.rank != primal.rank:
        message = f"{what} must have {primal.rank} axes, as its value has, not {node.rank}"
        raise ValueError(at_line(message, line))
    if node.shape == primal.shape:
        return node
    shown = "({},)" if node.rank == 1 else f"({', '.join(['{}'] * node.rank)})"
    site = message_site(
        ValueError, f"{what} must have shape {shown}, as its value has, not {shown}", line
    )
    for pair in zip(primal.shape, node.shape):
        scope.require(prim("equal", *pair), site, *primal.shape, *node.shape)
    return remap(node, primal.shape, lambda at: at)


def stop_gradient(x: Any) -> Any:
    """The nest `x`, as a constant to every derivative that is being taken."""
    if not current.derivatives:
        return x
    leaves, structure = flatten(x)

    def held(leaf: Any) -> Any:
        if not (isinstance(leaf, Traced) and is_inexact(leaf)):
            return leaf
        return like(leaf, Tagged(TRUE, (leaf.node,), (), Held()).results[0])

    return structure.build(map(held, leaves))


def differentiated_as(value: Node, plain: Callable[[], Node]) -> Node:
    """`value`, which is worked out on bits, with the derivative of its `plain` formula."""
    if not current.derivatives:
        return value
    return Tagged(TRUE, (value,), (plain(),), Surrogate()).results[0]


class Parts:
    """A nest, as its run-time values and the rest."""

    def __init__(
        self, nest: Any, is_value: Callable[[Any], bool] = lambda x: isinstance(x, Traced)
    ) -> None:
        self.leaves, self.structure = flatten(nest)
        self.positions = [k for k, leaf in enumerate(self.leaves) if is_value(leaf)]
        self.nodes = tuple([node_of(self.leaves[k]) for k in self.positions])
        self._kinds = [
            (isinstance(x, Acc), type_of(operand(x)).weak)
            for x in map(self.leaves.__getitem__, self.positions)
        ]

    def holding(
        self, nodes: Sequence[Node], others: Callable[[Any], Any] = lambda leaf: leaf
    ) -> Any:
        """The same nest, with `nodes` for its values and `others(leaf)` for each other leaf."""
        leaves = list(map(others, self.leaves))
        for k, node, (is_array, weak) in zip(self.positions, nodes, self._kinds, strict=True):
            leaves[k] = Acc(node) if is_array else wrap(node, weak)
        return self.structure.build(leaves)

    def matching(self, nest: Any, primals: Nodes, what: str, line: Line | None) -> Nodes:
        """The nodes of the derivative `nest`, one for each of `primals`. None stands for zeros."""
        leaves = _aligned(self.structure, nest)
        if leaves is None:
            message = f"{what} must have the structure {self.structure}, not {flatten(nest)[1]}"
            raise TypeError(at_line(message, line))
        pairs = zip(map(leaves.__getitem__, self.positions), primals, strict=True)
        return tuple([zeros_like(p) if x is None else fitted(x, p, what, line) for x, p in pairs])

    def pulled_back(self, cotangent: Any, outputs: Nodes, pull: Callable[[Nodes], Nodes]) -> Nodes:
        """`pull` of the seeds in `cotangent`, which are checked against the shapes of `outputs`.

        Those shapes rest on what the derivative of a loop assumes, so that is checked first.
        """
        effects = scope.scopes()[-1].effects if scope.scopes() else []
        start = len(effects)
        seeds = self.matching(cotangent, outputs, "a cotangent", scope.user_line())
        stop = len(effects)
        found = pull(seeds)
        if start < stop and all(isinstance(each, Check) for each in effects[start:stop]):
            later = {*seeds, *effects[start:stop]}
            early = [each for each in effects[stop:] if later.isdisjoint(postorder([each]))]
            effects[start:] = dict.fromkeys([*early, *effects[start:]])
        return found


def zeros_like(node: Node) -> Node:
    return build.zeros(scope.anchor(), node.shape, node.dtype)


def children_like(structure: Structure, nest: Any) -> list[Any] | None:
    """The children of `nest`, in the order of those of `structure`; if the two containers agree."""
    items, own = flatten(nest, is_leaf=lambda item: item is not nest)
    rest = iter(items)
    children = [next(rest) if child.kind == "leaf" else None for child in own.children]
    wanted, given = (
        each._replace(children=(LEAF,) * len(each.children)) for each in (structure, own)
    )
    return wanted.arrange(given, children) if own.kind != "leaf" else None


def _aligned(structure: Structure, nest: Any) -> list[Any] | None:
    """The leaves of `nest` in the order of `structure`. A None stands for all that it replaces."""
    if nest is None or structure.kind == "kept":
        return [None] * structure.size
    if structure.kind == "leaf":
        return [nest] if isinstance(nest, list) or flatten(nest)[1] == LEAF else None
    if (ordered := children_like(structure, nest)) is None:
        return None
    parts = [_aligned(child, item) for child, item in zip(structure.children, ordered)]
    return None if None in parts else [leaf for part in parts for leaf in part or ()]


def with_rule(
    name: str,
    arguments: Parts,
    call: Callable[[Any], tuple[Any, Any]],
    is_forward: bool,
    linear: Callable[[Any, Any, Any, Any], Any],
) -> Any:
    """The result of `call(arguments)`, which also gives residuals; with `linear` as its derivative.

    That takes the arguments, the residuals, the result, and a tangent or a cotangent.
    """
    line, own = scope.user_line(), distinct(arguments.nodes)
    given = arguments.holding(own)
    # The rule is traced later, but the library must choose its methods as it would here.
    kind: Any = "element" if scope.in_scalar_function() else "guarded"
    params = (build.var(BOOL),) if any(each.params for each in scope.scopes()) else ()
    result, kept = call(given)
    if Parts(given, is_inexact).nodes != own:
        raise mistake(
            Unsupported, f"{name} assigns into an argument, which its rule cannot describe"
        )
    results, residuals = Parts(result, is_inexact), Parts(kept)
    if not results.nodes:
        return result

    def trace(op: Tagged, seeds: Nodes) -> Lambda:
        args, rest = op.related[: len(own)], op.related[len(own) :][: len(residuals.nodes)]
        source, target = (arguments, results) if is_forward else (results, arguments)
        with Journal() as journal, Scope(kind, params), Scope("guarded") as body, differentiating():
            if (
                current.host is not None and kind != "element"
            ):  # a call without effects need not follow any other
                current.host.token.hold(current.host.input)
            seed = source.holding(seeds, lambda _: None)
            found = None
            # A host call whose type is not known yet ends the run, which is then traced again.
            with suppress(Unreached):
                found = linear(
                    arguments.holding(args),
                    residuals.holding(rest),
                    results.holding(op.results),
                    seed,
                )
            what = f"each derivative from the rule of {name}"
            made = body.function(
                target.matching(found, op.results if is_forward else args, what, line)
            )
        written = [
            cell for cell in journal.written if not (current.host and cell is current.host.token)
        ]
        journal.restore()
        if written or any(map(is_host_call, body_of(made))):
            message = f"the rule of {name} may run any number of times, so it cannot have effects"
            advice = "if a call in it has none, say so with fs.foreign"
            raise Unsupported(at_line(f"{message}: {advice}", line))
        return made

    rule = Rule(name, len(own), len(residuals.nodes), is_forward, trace)
    related = own + residuals.nodes + _captured(results.nodes, own)
    return results.holding(scope.results(Tagged(scope.anchor(), results.nodes, related, rule)))


def _captured(results: Nodes, arguments: Nodes) -> Nodes:
    """What `results` depend on smoothly, other than through `arguments`, which were made last."""
    from fissile.transforms.activity import Flow, closure

    oldest = min(argument.serial for argument in arguments)
    flow = Flow(results, set(arguments), oldest)
    found = closure(results, flow.inputs)
    return tuple(
        [n for n in flow.order if n in found and n.serial < oldest and (n.operands or n.free)]
    )


def with_derivative(
    name: str,
    function: Callable[..., Any],
    args: Sequence[Any],
    *,
    jvp: Callable[..., Any] | None = None,
    vjp: Callable[..., Any] | None = None,
) -> Any:
    """`function(*args)`, for the library. Either rule serves both directions, and all orders.

    `jvp` takes the result, the arguments, and their tangents. `vjp` takes the result, the arguments
    and the result's cotangent, and gives a tuple.
    """
    if not current.derivatives or not any(
        isinstance(arg, Traced) and is_inexact(arg) for arg in args
    ):
        return function(*args)

    def call(given: Any) -> tuple[Any, None]:
        with differentiating(-current.derivatives):
            return function(*given), None

    def linear(given: Any, _: None, result: Any, seed: Any) -> Any:
        return jvp(result, *given, *seed) if jvp else vjp(result, *given, seed)  # type: ignore[misc]

    return with_rule(name, Parts(tuple(args), is_inexact), call, jvp is not None, linear)
