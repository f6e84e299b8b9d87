"""Handles to arrays from outside, which have the layouts and the classes of the user's objects."""

import functools
from array import array as typed_array
from typing import Any, NoReturn, TypeAlias

import numpy as np

from fissile.ir.array import Input, build
from fissile.ir.array.node import Node, Nodes
from fissile.ir.errors import Unsupported
from fissile.language.interop import facts
from fissile.language.interop.data import host_view
from fissile.language.memory.layouts import Layout, dense
from fissile.language.trace import scope
from fissile.language.values import Acc, new_array

#: For each axis from the innermost: its number, a factor, and whether its stride is that many times
#: the span of the axis before, or else that many bytes. Arrays of many sizes share one.
_Description: TypeAlias = tuple[tuple[int, int, bool], ...]


def borrowed(node: Input, is_array: bool | None = None) -> Acc:
    """The handle of an input. What has no axes may be an array or a NumPy scalar."""
    if is_array is None:
        is_array = bool(node.rank or facts.ask(node, _is_array, is_by_class=True))
    handle = new_array(node) if is_array else Acc(node)
    handle.cell.input = node
    if node.rank:
        handle.cell.layout = Layout(functools.partial(_strides, node))
    return handle


#: These offer their items as an array, but index and compute as Python's sequences do.
PYTHON_SEQUENCES = (typed_array, bytearray, memoryview)


class SequenceHandle(Acc):
    """One of `PYTHON_SEQUENCES`, the class `cls`. To NumPy's functions it is a plain array."""

    __slots__ = ("cls",)

    def __init__(self, handle: Acc, cls: type) -> None:
        super().__init__(handle.node)
        self._place, self.cls = handle.place, cls

    def as_array(self) -> Acc:
        made = Acc.of(self.place)
        made.is_alias = True
        return made

    def widened(self) -> Any:
        """The items in the types of Python's numbers."""
        return self.as_array().astype(float if self.dtype.kind == "f" else int)

    def __copy__(self) -> Any:
        return SequenceHandle(Acc(self.node), self.cls)

    def __getitem__(self, key: Any) -> Any:
        found = self.as_array()[key]
        if not found.ndim:
            return found.item()
        return SequenceHandle(found if self.cls is memoryview else Acc(found.node), self.cls)

    def _refuse_operator(self, other: Any = None) -> NoReturn:
        message = f"the operators of {self.cls.__name__} are not NumPy's, and have no kernels"
        raise scope.mistake(Unsupported, f"{message}: pass np.asarray(x)")

    __add__ = __iadd__ = __mul__ = __imul__ = __rmul__ = _refuse_operator
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse_operator


def class_of(handle: Acc) -> type:
    """That of the user's own object, if it is a subclass of `ndarray` or a sequence of Python's."""
    if isinstance(handle, SequenceHandle):
        return handle.cls
    source = getattr(handle.place, "input", None)
    return np.ndarray if source is None or handle.is_alias else facts.ask(source, _class, True)


def _class(data: Any) -> type:
    return type(data) if isinstance(data, np.ndarray) else np.ndarray


def _is_array(data: Any) -> bool:
    return isinstance(data, np.ndarray)


def _describe(data: Any) -> _Description | None:
    """None stands for row-major order with no gaps, as arrays on devices have."""
    array = data if type(data) is np.ndarray else host_view(data)
    if array is None or (array.flags.c_contiguous and 1 not in array.shape):
        return None
    strides, span, found = array.strides, array.itemsize, []
    for axis in sorted(range(array.ndim), key=lambda k: (abs(strides[k]), array.shape[k], -k)):
        is_multiple = span != 0 and strides[axis] % span == 0
        found.append((axis, strides[axis] // span if is_multiple else strides[axis], is_multiple))
        span = strides[axis] * array.shape[axis]
    return None if strides == _dense_strides(array) else tuple(found)


def _dense_strides(array: Any) -> tuple[int, ...]:
    strides = [array.itemsize]
    for extent in array.shape[:0:-1]:
        strides.append(strides[-1] * extent)
    return tuple(strides[::-1])


def _strides(node: Input) -> Nodes:
    description: _Description | None = facts.ask(node, _describe)
    if description is None:
        return dense(node.shape, node.dtype.itemsize)
    found: dict[int, Node] = {}
    span: Node = build.const(node.dtype.itemsize)
    for axis, factor, is_multiple in description:
        found[axis] = build.prim(
            "multiply", span if is_multiple else build.ONE, build.const(factor)
        )
        span = build.prim("multiply", found[axis], node.shape[axis])
    return tuple([found[axis] for axis in range(node.rank)])
