"""Updates of records that other threads may be updating: by an instruction where there is one,
else by compare-and-swap."""

from collections.abc import Callable, Sequence

from fissile.analysis.operators import operators
from fissile.ir.array import Lambda
from fissile.ir.kernel.builder import Value
from fissile.ir.types import BOOL, F32, DType, unsigned
from fissile.lower.gpu.groups import Record
from fissile.lower.gpu.state import GpuLowering

_INSTRUCTIONS = {
    "add": "add",
    "minimum": "min",
    "maximum": "max",
    "bitwise_and": "and",
    "bitwise_or": "or",
    "bitwise_xor": "xor",
}
#: CUDA's atomic sum flushes subnormal numbers. Beside an addend of this size, none can matter.
_SAFE_ADDEND = 2.0**-100


def update(
    lw: GpuLowering, combine: Lambda, fields: Sequence[Value], place: Value, new: Record
) -> None:
    """Stores `combine(new, old)` at `place` in the arrays `fields`, one field at a time."""
    for field, value, op in zip(fields, new, operators(combine), strict=True):
        if op is None or combine.effects:
            _swap(lw, field, place, value.dtype, lambda old: lw.apply(combine, [*new, old])[0])
        else:
            _operate(lw, op, field, place, value)


def _operate(lw: GpuLowering, op: str, field: Value, place: Value, value: Value) -> None:
    k, dtype = lw.k, value.dtype
    address = field + place * dtype.itemsize

    def by_swapping() -> None:
        _swap(lw, field, place, dtype, lambda old: k.op(op, value, old))

    exists = (
        op == "add" and lw.target.backend == "cuda" if dtype.kind == "f" else op in _INSTRUCTIONS
    )
    if dtype.itemsize < 4 or not exists:
        by_swapping()
    elif dtype == F32:
        with k.when(k.op("absolute", value) < _SAFE_ADDEND, expected=False):
            by_swapping()
        with k.otherwise():
            k.atomic("add", dtype, address, value)
    else:
        k.atomic(_INSTRUCTIONS[op], dtype, address, value)


def _swap(
    lw: GpuLowering, field: Value, place: Value, dtype: DType, change: Callable[[Value], Value]
) -> None:
    """A narrow item changes with the word that holds it."""
    k, size = lw.k, dtype.itemsize
    bits, word = unsigned(size), unsigned(max(4, size))
    address = field + (place * size & -word.itemsize)
    shift = (8 * (place * size & 3)).to(word) if size < 4 else k.const(0, word)
    seen = k.cell(k.atomic("load", word, address))
    with k.loop():
        expected = seen.get()
        old = (expected >> shift).to(bits)
        new = change(old.ne(0) if dtype == BOOL else old.bits_as(dtype))
        difference = (old ^ (new.to(bits) if dtype == BOOL else new.bits_as(bits))).to(word)
        k.stay_while(difference.ne(0))
        seen.set(k.atomic("cas", word, address, expected, expected ^ (difference << shift)))
        k.stay_while(seen.get().ne(expected))
