"""Most transforms take a few lines at a time through all their passes, in fast memory.

On a CPU, `lower.cpu.fourier` does that for most lengths, and the pocketfft in NumPy for the rest.
CUDA does it for lines that fit a block. The kernels of `stockham` pass over the whole array
instead. On a CPU they win only for one long vector, since they give each pass to all threads.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fissile.ir.array import FALSE, TRUE, Foreign, Fourier, Reshape, RunsOn
from fissile.ir.array.build import ZERO, conjunction, const, prim
from fissile.ir.array.node import Node
from fissile.ir.types import C64, DType, part_type
from fissile.language.interop.facts import decide
from fissile.language.operands import node_of
from fissile.language.ops.control import cond
from fissile.language.ops.producers import generate
from fissile.language.trace import scope
from fissile.language.trace.state import current
from fissile.language.values import Acc, Exp
from fissile.library.elementwise.elements import astype
from fissile.library.elementwise.ufuncs import sqrt
from fissile.library.fft.roots import root

#: A vector whose length is a multiple of this is long, and most of its passes are butterflies.
_LONG = 1 << 16


class Step(NamedTuple):
    """A call of the function `name` of `np.fft`, along one axis."""

    name: str
    axis: int
    length: Any


@dataclass(frozen=True)
class _Routine:
    name: str
    axis: int
    norm: Any
    dtype: DType
    is_pure: ClassVar[bool] = True

    @property
    def __name__(self) -> str:
        return f"pocketfft through numpy.fft.{self.name}"

    def __call__(self, *operands: Any) -> tuple[NDArray[Any]]:
        return self.fill(np.empty, *operands)

    def fill(self, empty: Callable[..., Any], *operands: Any) -> tuple[NDArray[Any]]:
        """As a call, on memory that it only borrows, with a result from `empty(shape, dtype)`."""
        items, *_, n, _ = operands
        shape = list(items.shape)
        shape[self.axis] = _kept(self.name, int(n))
        result = empty(shape, self.dtype)
        with np.errstate(all="ignore"):
            getattr(np.fft, self.name)(items, int(n), self.axis, self.norm, out=result)
        return (result,)


def _kept(name: str, n: Any) -> Any:
    return n // 2 + 1 if name == "rfft" else n


def where_faster(
    items: Callable[[], Any], steps: Sequence[Step], norm: Any, rank: int, own: Callable[[], Any]
) -> Any:
    """`own()`, or else the `steps` on `items()`, an array of this `rank` and of their types."""
    is_elsewhere = current.backend not in (None, "cpu", "cuda") or scope.in_scalar_function()
    if is_elsewhere or current.derivatives or (rank == 1 and _is_long(steps[0])):
        return own()

    def outside() -> Any:
        node = items().node
        for step in steps:
            node = _along(node, step, norm)
        return Acc(node)

    if current.backend == "cpu":
        return outside()
    test = decide(_fit_a_block(items(), steps))  # which spares a card the kernels of the other way
    if current.backend is None:
        test = prim("bitwise_or", RunsOn("cpu"), prim("bitwise_and", RunsOn("cuda"), test))
    return outside() if test is TRUE else own() if test is FALSE else cond(Exp(test), outside, own)


def _fit_a_block(items: Any, steps: Sequence[Step]) -> Node:
    """Whether the lines of all `steps` are as `Fourier` asks for a GPU."""
    room = Fourier.SHARED_BYTES // np.promote_types(items.dtype, C64).itemsize
    multiple = math.lcm(*[radix ** math.ceil(math.log(room, radix)) for radix in Fourier.RADICES])
    tests = []
    for name, axis, length in steps:
        n, parts = node_of(length), 2 if name in ("rfft", "irfft") else 1
        tests += [
            prim("less", ZERO, items.extents[axis]),
            prim("less_equal", n, const(parts * room)),
            prim("equal", prim("remainder", n, const(parts)), ZERO),
            prim("equal", prim("remainder", const(parts * multiple), n), ZERO),
        ]
    return conjunction(tests)


def _along(items: Node, step: Step, norm: Any) -> Node:
    (name, axis, length), dtype = step, np.promote_types(items.dtype, C64)
    n = Exp(node_of(length))
    roots = generate(n, lambda k: root(k, n, dtype))
    is_scaled = name.startswith("i") != (norm == "forward")
    scale = astype(1 / (sqrt(n) if norm == "ortho" else n if is_scaled else 1), part_type(dtype))
    dtype = part_type(dtype) if name == "irfft" else dtype
    args = (items, roots.real.node, roots.imag.node, n.node, node_of(scale))
    routine = _Routine(name, axis, norm, dtype)
    op = Foreign(scope.anchor(), args, routine, ((dtype, items.rank),), Fourier(name, axis))
    [made] = scope.results(op)
    shape = (*items.shape[:axis], node_of(_kept(name, length)), *items.shape[axis + 1 :])
    return Reshape(scope.anchor(), made, shape).mark(op.line)


def _is_long(step: Step) -> bool:
    n = node_of(step.length)
    tests = prim("less", ZERO, n), prim("equal", prim("bitwise_and", n, const(_LONG - 1)), ZERO)
    return decide(conjunction(tests)) is TRUE
