"""The pullback that `vjp` returns outside `jit`. It outlives the call that made it."""

from collections.abc import Sequence
from typing import Any

from fissile.api.jitting import jit
from fissile.ir.array import UNKNOWN, Foreign, Input, Result, Var, build
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import postorder, redirect
from fissile.language.derivatives import Parts
from fissile.language.operands import node_of
from fissile.language.trace import scope
from fissile.language.values import wrap
from fissile.transforms.building import is_host_call, transplant
from fissile.transforms.reverse import pullback


class Pullback:
    """The traced function, as a function of its `residuals`: its inputs, and what host calls gave.

    The first call returns copies of those, so the user's function is never entered again.
    """

    def __init__(
        self, results: Parts, arguments: Parts, sources: Nodes, effects: Sequence[Node]
    ) -> None:
        self._results, self._arguments = results, arguments.structure
        roots = (*results.nodes, *sources, *[e for e in effects if not isinstance(e, Foreign)])

        def is_residual(node: Node) -> bool:
            is_given = isinstance(node, Result) and isinstance(node.op, Foreign) and not node.free
            return isinstance(node, Input) or (is_given and is_host_call(node.op))  # type: ignore[attr-defined]

        order = postorder(roots, lambda node: () if is_residual(node) else node.operands)
        self.residuals = list(filter(is_residual, order))
        self._variables = [
            Var(build.fresh_id(), node.dtype, (UNKNOWN,) * node.rank) for node in self.residuals
        ]
        self._roots = redirect(roots, dict(zip(self.residuals, self._variables)))
        self._counts = len(results.nodes), len(sources)
        self.compiled = jit(self._pull)

    def __call__(self, residuals: Sequence[Any], cotangent: Any) -> Any:
        """Being a function, it passes through `jit` as it is."""
        return self.compiled(residuals, cotangent)

    def _pull(self, residuals: Sequence[Any], cotangent: Any) -> Any:
        values = {var.id: node_of(x) for var, x in zip(self._variables, residuals, strict=True)}
        roots, (results, sources) = transplant(self._roots, values), self._counts
        for effect in build.live_effects(roots[results + sources :]):
            scope.add_effect(effect)
        outputs = roots[:results]

        def pull(seeds: Nodes) -> Nodes:
            effects, found = pullback(
                outputs, seeds, roots[results : results + sources], scope.anchor()
            )
            for effect in effects:
                scope.add_effect(effect)
            return found

        found = self._results.pulled_back(cotangent, outputs, pull)
        return self._arguments.build(map(wrap, found))
