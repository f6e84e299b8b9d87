"""Broadcasting, between extents that may be known only at run time.

Each check's whole condition is one `broadcastable`, `stretchable` or `equal`: the pass that unifies
extents looks for exactly these.
"""

from collections.abc import Iterable

from fissile.ir.array import Prim, build
from fissile.ir.array.build import ONE, prim
from fissile.ir.array.node import Node, Nodes
from fissile.ir.errors import Site
from fissile.language.trace import scope


def shape_site(template: str, *shapes: Nodes) -> Site:
    """A `ValueError` with a shape in each `{}` of `template`. The check records every extent."""
    fields = ["({},)" if len(s) == 1 else f"({', '.join(['{}'] * len(s))})" for s in shapes]
    return scope.site(ValueError, template.format(*fields))


def common_shape(nodes: Iterable[Node]) -> Nodes:
    """The shape to which `nodes` broadcast, checked."""
    shape: Nodes = ()
    for node in nodes:
        if node.rank and (own := node.shape) != shape:
            shape = broadcast_shapes(shape, own) if shape else own
    return shape


def broadcast_shapes(left: Nodes, right: Nodes) -> Nodes:
    """The shape to which two shapes broadcast, checked."""
    rank = max(len(left), len(right))
    padded = [(ONE,) * (rank - len(shape)) + shape for shape in (left, right)]
    full = []
    for a, b in zip(*padded, strict=True):
        if a is b or a is ONE or b is ONE:
            full.append(b if a is ONE else a)
            continue
        extent = prim("broadcast", a, b)
        # An extent that was broadcast from the other one has been checked against it.
        if not (isinstance(extent, Prim) and extent.op == "broadcast" and extent in (a, b)):
            template = "operands could not be broadcast together with shapes {} and {}"
            site = shape_site(template, left, right)
            scope.require(prim("broadcastable", a, b), site, *left, *right)
        full.append(extent)
    return tuple(full)


def require_stretchable(own: Nodes, full: Nodes) -> None:
    """Checks that the shape `own` broadcasts to `full`."""
    if len(own) > len(full):
        message = f"cannot broadcast an array with {len(own)} axes to a shape with {len(full)}"
        raise scope.mistake(ValueError, message)
    site = shape_site("cannot broadcast shape {} to shape {}", own, full)
    for a, b in zip(own, full[len(full) - len(own) :], strict=True):
        scope.require(prim("stretchable", a, b), site, *own, *full)


def read(node: Node, shape: Nodes, indices: Nodes) -> Node:
    """The element at `indices` of `node` broadcast to `shape`, which has been checked."""
    skipped = len(shape) - node.rank
    axes = zip(indices[skipped:], node.shape, shape[skipped:], strict=True)
    return build.index(node, [prim("stretch", *axis) for axis in axes])


def expand(node: Node, shape: Nodes, anchor: Node) -> Node:
    """`node` broadcast to `shape`, which has been checked under `anchor`."""
    if node.shape == shape:
        return node
    view = build.generate(anchor, shape, lambda indices: [read(node, shape, indices)])
    return scope.results(view)[0]
