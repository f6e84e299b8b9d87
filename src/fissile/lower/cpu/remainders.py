"""Integer division is slow, and lanes have none, but an index that wraps is seldom far out."""

from fissile.ir.array import Prim
from fissile.ir.kernel.builder import Value
from fissile.lower.cpu.state import Lowering
from fissile.lower.scalars import SCALARS
from fissile.lower.state import Item
from fissile.schedule.base import Level


def lower_prim(lw: Lowering, node: Prim) -> Item:
    if lw.level is not Level.HOST and node.op == "remainder" and node.dtype.kind == "i":
        return remainder(lw, *lw.values(node.args))
    return SCALARS[Prim](lw, node)


def remainder(lw: Lowering, number: Value, divisor: Value) -> Value:
    """Of signed integers. It divides only if `number` is more than one turn out."""
    k = lw.k
    if divisor.constant is not None:
        return k.op("remainder", number, divisor)
    lowered = k.select(number < divisor, number, number - divisor)
    near = k.select(number < 0, number + divisor, lowered)
    rest = k.cell(near)
    with k.when((near < 0) | (near >= divisor), expected=False):
        rest.set(k.op("remainder", number, divisor))
    return rest.get()
