"""Takes out of a step the checks of indices that a test before the loop has made needless."""

from fissile.analysis.dependence.steps import Step
from fissile.ir.array import Lambda, build
from fissile.ir.array.node import Node
from fissile.ir.array.walk import rewrite_inside


def unchecked(step: Step, checks: set[Node]) -> Lambda:
    """The step, in which each of `checks` is known to pass and not to count from the end."""

    def rule(old: Node, node: Node) -> Node | None:
        if old not in checks or type(node) is not type(old):
            return None
        index, home = node.operands[0], step.home(old)
        return build.pin(home.token, index) if index.free.isdisjoint(home.ids) else index

    return rewrite_inside(step.function, rule) if checks else step.function
