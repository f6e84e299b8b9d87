"""What a trace has asked about the objects behind its inputs. It serves calls that answer alike.

    a.ravel()[0] = 1     ->  asks how `a` lies in memory, so a strided array gets another trace
    np.squeeze(a)        ->  asks which of its extents are 1

Most functions ask nothing, and are traced once for all sizes and layouts.
"""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from fissile.ir.array import Const, Extent, Input, build
from fissile.ir.array.node import Node
from fissile.ir.array.walk import postorder, redirect
from fissile.ir.guards import Guard, is_column_major
from fissile.language.interop.data import as_argument
from fissile.language.trace.state import current

#: How many sets of sizes a decided expression remembers its value for.
_REMEMBERED = 64


def _subject(node: Any) -> Guard | None:
    """The guard that finds the object behind the input `node`, unless that is always the same."""
    return getattr(node.source, "guard", None) if current.world is not None else None


def ask(node: Input, question: Callable[[Any], Hashable], is_by_class: bool = False) -> Any:
    """`question(x)`, for the object `x` that `node` reads; `x` is None if there is no such one."""
    subject = _subject(node)
    if subject is None:
        return question(getattr(node.source, "view", None))
    return current.world.learn((node, question), (subject,), question, is_by_class)


def has_columns(node: Input) -> bool:
    """Whether the object that `node` reads `is_column_major`, which its own guard holds to."""
    subject = _subject(node)
    return subject is not None and is_column_major(current.world.values[subject.number])


def ask_of_several(nodes: Sequence[Any], question: Callable[..., Hashable]) -> Any:
    """`question(x, y, ...)`, as in `ask`."""
    subjects = [_subject(node) for node in nodes]
    fixed = [getattr(node.source, "view", None) for node in nodes]

    def with_fixed(*objects: Any) -> Hashable:
        rest = iter(objects)
        return question(*[x if s is None else next(rest) for s, x in zip(subjects, fixed)])

    varying = tuple([subject for subject in subjects if subject is not None])
    return current.world.learn((*nodes, question), varying, with_fixed) if varying else with_fixed()


def decide(value: Node) -> Node:
    """The scalar `value` as a constant, if the inputs' sizes and real scalars tell it."""
    if isinstance(value, Const) or value.free or current.world is None:
        return value
    order = postorder([value], lambda node: () if _is_size(node) else node.operands)
    if any(node.rank for node in order):
        return value
    sizes: dict[Node, Any] = {
        node: getattr(node, "array", node) for node in order if _is_size(node)
    }
    subjects = {x: _subject(x) for x in sizes.values()}
    fixed = {x: getattr(x.source, "view", None) for x, found in subjects.items() if found is None}
    if any(data is None or not x.rank for x, data in fixed.items()):
        return value
    varying = [x for x in subjects if x not in fixed]

    @functools.lru_cache(_REMEMBERED)
    def evaluate(*numbers: float) -> Node | None:
        targets = {node: build.const(n, node.dtype) for node, n in zip(sizes, numbers, strict=True)}
        (found,) = redirect([value], targets)
        return found if isinstance(found, Const) else None

    def question(*objects: Any) -> Node | None:
        given = fixed | dict(zip(varying, objects, strict=True))
        return evaluate(*[_measure(node, given[x]) for node, x in sizes.items()])

    if not varying:
        return question() or value
    return current.world.learn(value, tuple([subjects[x] for x in varying]), question) or value


def _is_size(node: Node) -> bool:
    if isinstance(node, Extent):
        return isinstance(node.array, Input)
    return isinstance(node, Input) and not node.rank and node.dtype.kind in "biuf"


def _measure(size: Node, data: Any) -> float:
    if not isinstance(size, Extent):
        return float(data) if size.dtype.kind == "f" else int(data)
    return int((data if hasattr(data, "shape") else as_argument(data)).shape[size.axis])
