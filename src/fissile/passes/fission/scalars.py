"""The values of the scalars that stand between kernels, such as extents and the tests of loops.

They are computed as constants are folded, so no device waits for them.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from fissile.ir.array import Affine, After, Bounded, Check, Const, Extent, Lookup, Prim
from fissile.ir.array.affine import wrap
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import postorder
from fissile.ir.prims import evaluate
from fissile.ir.types import BOOL, I64, DType

#: On `int64` and `bool`, for which Python's own numbers are far quicker than NumPy's.
_ON_INDICES: dict[str, Callable[..., Any]] = {
    "minimum": min,
    "maximum": max,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "likely": bool,
    "select": lambda condition, then, otherwise: then if condition else otherwise,
}


def scalar(value: Any, dtype: DType) -> Any:
    """`value` as `Values` holds it."""
    return int(value) if dtype == I64 else bool(value) if dtype == BOOL else dtype.type(value)


def formula(node: Node) -> Nodes | None:
    """The operands of `node`, if it is arithmetic that cannot fail."""
    if isinstance(node, After):
        return (node.value,)
    return node.operands if isinstance(node, Const | Prim | Affine | Lookup) else None


class Values(dict[Node, Any]):
    """Arithmetic is done when it is asked for. What else is missing raises a `KeyError`.

    An array is anything that has a `shape`.
    """

    def __missing__(self, node: Node) -> Any:
        for each in postorder((node,), self._needs):
            if each not in self:
                self[each] = self._computed(each)
        return self[node]

    def _needs(self, node: Node) -> Nodes:
        return () if node in self else formula(node) or ()

    def each(self, nodes: Nodes) -> tuple[Any, ...]:
        return tuple([self[node] for node in nodes])

    def check(self, node: Check | Bounded) -> None:
        """Gives `node` its value, or raises its error."""
        if isinstance(node, Check):
            if not self[node.condition]:
                raise node.site.error([np.asarray(v).item() for v in self.each(node.values)])
            self[node] = True
            return
        index, extent = self[node.index], self[node.extent]
        if not -extent <= index < extent:
            raise node.site.error([index, extent])
        self[node] = index % extent

    def _computed(self, node: Node) -> Any:
        match node:
            case Affine(terms, scales, offset):
                return wrap(offset + sum([s * self[term] for term, s in zip(terms, scales)]))
            case Const(dtype, bits):
                return node.value if dtype in (I64, BOOL) else np.frombuffer(bits, dtype)[0]
            case Prim(op, dtype, args):
                values = [self[arg] for arg in args]
                if op in _ON_INDICES and all(type(value) in (int, bool) for value in values):
                    return _ON_INDICES[op](*values)
                typed = [arg.dtype.type(value) for arg, value in zip(args, values)]
                return scalar(evaluate(op, dtype, *typed), dtype)
            case After(_, value):
                return self[value]
            case Extent(array, axis) if array in self:
                return self[array].shape[axis]
            case Lookup(dtype, table, position):
                items = np.frombuffer(table, dtype)
                return scalar(items[int(self[position]) % len(items)], dtype)
        raise KeyError(node)
