"""Takes out of a step the checks of indices that a test before the loop has made needless."""

from fissile.analysis.dependence.steps import Step
from fissile.ir.array import Lambda, build
from fissile.ir.array.node import Node
from fissile.ir.array.walk import rewrite_inside
from fissile.passes.simplify.error_order import with_indices


def unchecked(step: Step, checks: set[Node]) -> Lambda:
    """The step, in which each of `checks` is known to pass and not to count from the end."""

    def rule(old: Node, node: Node) -> Node | None:
        if isinstance(node, Lambda):
            return _without_proved(node)
        if old not in checks or type(node) is not type(old):
            return None
        index, home = node.operands[0], step.home(old)
        return build.pin(home.token, index) if index.free.isdisjoint(home.ids) else index

    return _without_proved(rewrite_inside(step.function, rule)) if checks else step.function


def _without_proved(function: Lambda) -> Lambda:
    return with_indices(function, lambda _: True)
