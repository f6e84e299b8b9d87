"""Where each node runs: just inside the innermost lambda that binds one of its free variables."""

from collections.abc import Iterable

from fissile.ir.array import Lambda, Op
from fissile.ir.array.node import Node
from fissile.ir.array.walk import postorder


class Nesting:
    """The tree of lambdas under `roots`. `None` stands for the top level."""

    def __init__(self, roots: Iterable[Node], order: list[Node] | None = None) -> None:
        """With an `order` in place of `roots`, it knows only those nodes."""
        #: Every node, after its operands.
        self.order = order or postorder(roots)
        #: The lambda that each node runs in. A lambda is its own home.
        self.home: dict[Node, Lambda | None] = {}
        self.owner: dict[Lambda, Op] = {}
        #: What runs directly in each lambda, in order. Lambdas themselves are left out.
        self.bodies: dict[Lambda | None, list[Node]] = {None: []}

        binders: dict[int, Lambda] = {}
        levels: dict[Lambda | None, int] = {None: 0}
        for node in reversed(self.order):  # a binder comes before all that uses its variables
            around = [binders[id_] for id_ in node.free if id_ in binders]
            home = max(around, key=levels.__getitem__, default=None)
            if isinstance(node, Lambda):
                binders.update(dict.fromkeys(node.ids, node))
                levels[node] = (
                    levels[self.home[self.owner[node]] if node in self.owner else home] + 1
                )
                self.home[node], self.bodies[node] = node, []
                continue
            self.home[node] = home
            self.bodies[home].append(node)
            if isinstance(node, Op):
                self.owner.update(dict.fromkeys(node.lambdas, node))
        for body in self.bodies.values():
            body.reverse()
