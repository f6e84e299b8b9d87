"""`parted`: one permutation that moves the chosen lanes of a register before the others."""

import functools

from fissile.backends.cpu.emit.text import FunctionText, Register, constant, type_of
from fissile.ir.errors import CompilerError
from fissile.ir.types import I32, I64, POINTER, U8

#: By the bits of a register: the feature, the instruction that permutes 8 pieces, and their type.
_PERMUTES = {
    256: ("avx2", "llvm.x86.avx2.permd", I32),
    512: ("avx512f", "llvm.x86.avx512.permvar.di.512", I64),
}


@functools.cache
def _orders(width: int) -> bytes:
    """For each mask of `width` lanes, the order of the 8 pieces."""
    return bytes(
        piece
        for mask in range(1 << width)
        for piece in sorted(range(8), key=lambda piece: ~mask >> piece * width // 8 & 1)
    )


def can_part(f: FunctionText, value: Register) -> bool:
    """Whether `parted` is the best way to pack `value`."""
    fills = value.width * max(4, value.dtype.itemsize) >= 32
    return fills and f.target.has("avx2") and not f.target.has("avx512f")


def parted(f: FunctionText, value: Register, chosen: Register) -> Register:
    width, bits = value.width, value.width * value.dtype.itemsize * 8
    if width <= 1:
        return value
    if width > 8 or bits not in _PERMUTES or not f.target.has(_PERMUTES[bits][0]):
        if not f.target.has("avx512f"):
            raise CompilerError(f"emit: {f.target.name} cannot part {value.type}")
        compress, others = "experimental.vector.compress", f.binary("xor", chosen, True)
        rest = f.intrinsic(compress, value, others, constant(0, value.dtype, width))
        return f.intrinsic(compress, value, chosen, f.shuffle(range(width - 1, -1, -1), rest))
    _, name, piece = _PERMUTES[bits]
    mask = f.pure(f"bitcast {chosen} to i{width}", I64)
    row = f.pure(f"zext i{width} {mask.name} to i64", I64)
    address = f.pure(f"getelementptr i64, ptr {f.module.table(_orders(width))}, {row}", POINTER)
    order = f.convert("zext", f.pure(f"load <8 x i8>, {address}, align 8", U8, 8), piece)
    pieces = f.pure(f"bitcast {value} to {type_of(piece, 8)}", piece, 8)
    moved = f.pure(f.call_text(name, pieces.type, (pieces, order)), piece, 8)
    return f.pure(f"bitcast {moved} to {value.type}", value.dtype, width)
