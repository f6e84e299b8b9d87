"""`parted`: one permutation that moves the chosen lanes of a register before the others."""

import functools

from fissile.backends.cpu.emit.text import FunctionText, Register, constant, type_of
from fissile.ir.errors import CompilerError
from fissile.ir.types import I32, I64, POINTER, U8

#: By the bits of a register: the feature, the instruction that permutes its pieces, and their type.
_PERMUTES = {
    128: ("neon", "llvm.aarch64.neon.tbl1.v16i8", U8),
    256: ("avx2", "llvm.x86.avx2.permd", I32),
    512: ("avx512f", "llvm.x86.avx512.permvar.di.512", I64),
}


@functools.cache
def _orders(width: int, pieces: int) -> bytes:
    """For each mask of `width` lanes, the order of so many pieces."""
    return bytes(
        piece
        for mask in range(1 << width)
        for piece in sorted(range(pieces), key=lambda piece: ~mask >> piece * width // pieces & 1)
    )


def _order(f: FunctionText, chosen: Register, pieces: int) -> Register:
    mask = f.pure(f"bitcast {chosen} to i{chosen.width}", I64)
    row = f.pure(f"zext i{chosen.width} {mask.name} to i64", I64)
    table, type_ = f.module.table(_orders(chosen.width, pieces)), type_of(U8, pieces)
    address = f.pure(f"getelementptr {type_}, ptr {table}, {row}", POINTER)
    return f.pure(f"load {type_}, {address}, align {pieces}", U8, pieces)


def can_part(f: FunctionText, value: Register) -> bool:
    """Whether `parted` is the best way to pack `value`."""
    fills = value.width * max(4, value.dtype.itemsize) * 8 >= f.target.vector_bits
    return fills and f.target.partitions_lanes and not f.target.mask_registers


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
    count = bits // 8 // piece.itemsize
    order = f.convert("zext", _order(f, chosen, count), piece)
    pieces = f.pure(f"bitcast {value} to {type_of(piece, count)}", piece, count)
    moved = f.pure(f.call_text(name, pieces.type, (pieces, order)), piece, count)
    return f.pure(f"bitcast {moved} to {value.type}", value.dtype, width)
