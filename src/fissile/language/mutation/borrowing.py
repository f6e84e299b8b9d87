"""Handles to arrays from outside, which have the layouts and the classes of the user's objects."""

import functools
from typing import Any, TypeAlias

import numpy as np

from fissile.ir.array import Input, build
from fissile.ir.array.node import Node, Nodes
from fissile.language.interop.data import host_view
from fissile.language.mutation.layouts import Layout, dense
from fissile.language.trace import facts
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
