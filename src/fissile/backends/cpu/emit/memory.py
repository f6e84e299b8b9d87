"""Loads and stores for all active lanes: contiguous, reversed, interleaved, strided or gathered.

An inactive lane never touches memory. A `mask` of None means that all lanes are active.
"""

from collections.abc import Sequence

from fissile.backends.cpu.emit import turns
from fissile.backends.cpu.emit.parting import can_part, parted
from fissile.backends.cpu.emit.ramps import Lanewise, Ramp, as_register
from fissile.backends.cpu.emit.spelling import cast
from fissile.backends.cpu.emit.text import (
    FunctionText,
    Register,
    constant,
    scalar_type,
    suffix,
    type_of,
)
from fissile.ir.types import BOOL, I32, POINTER, U8, DType

#: Up to this stride, reading whole vectors and dropping items beats a gather.
_DENSE_STRIDE = 4


def _address(
    f: FunctionText, dtype: DType, pointer: Register, index: Register, plus: int = 0
) -> Register:
    if plus:
        index = f.binary("add", index, plus)
    if index.constant == 0 and not index.width:
        return pointer
    text = f"getelementptr {scalar_type(dtype)}, {pointer}, {index}"
    return f.pure(text, POINTER, max(pointer.width, index.width))


def _stride(pointer: Register, index: Lanewise) -> int | None:
    if isinstance(index, Ramp) and not pointer.width and index.stride.constant is not None:
        return int(index.stride.constant)
    return None


def _aligned(address: Register, dtype: DType) -> str:
    return f"{address.type} align {dtype.itemsize} {address.name}"


def _read(
    f: FunctionText, dtype: DType, width: int, address: Register, mask: Register | None
) -> Register:
    """A vector from one address, or from an address for each lane."""
    type_ = type_of(dtype, width)
    if mask is None and not address.width:
        return f.assign(f"load {type_}, {address}, align {dtype.itemsize}", dtype, width)
    if mask is not None and turns.takes_turns(f, dtype, width, False, bool(address.width)):
        return turns.read(f, dtype, address, mask)
    kind = (
        f"gather.{suffix(dtype, width)}.v{width}"
        if address.width
        else f"load.{suffix(dtype, width)}."
    )
    args = (
        _aligned(address, dtype),
        mask or constant(True, BOOL, width),
        f"{type_} zeroinitializer",
    )
    return f.assign(f.call_text(f"llvm.masked.{kind}p0", type_, args), dtype, width)


def _write(f: FunctionText, value: Register, address: Register, mask: Register | None) -> None:
    dtype, width = value.dtype, value.width
    if mask is None and not address.width:
        f.line(f"store {value}, {address}, align {dtype.itemsize}")
        return
    if mask is not None and turns.takes_turns(f, dtype, width, bool(address.width), False):
        turns.write(f, value, address, mask)
        return
    kind = (
        f"scatter.{suffix(dtype, width)}.v{width}"
        if address.width
        else f"store.{suffix(dtype, width)}."
    )
    args = (value, _aligned(address, dtype), mask or constant(True, BOOL, width))
    f.line(f.call_text(f"llvm.masked.{kind}p0", "void", args))


def _repeated(f: FunctionText, mask: Register | None, times: int) -> Register | None:
    if mask is None or times == 1:
        return mask
    return f.shuffle([k // times for k in range(mask.width * times)], mask)


def _reversed(f: FunctionText, value: Register) -> Register:
    return f.shuffle(range(value.width - 1, -1, -1), value)


def _fields(f: FunctionText, block: Register, count: int) -> list[Register]:
    """Splits records of `count` items. Halving takes count * log(count) shuffles, not count²."""
    if count == 1:
        return [block]
    if count % 2:
        return [f.shuffle(range(k, block.width, count), block) for k in range(count)]
    even, odd = (_fields(f, f.shuffle(range(k, block.width, 2), block), count // 2) for k in (0, 1))
    return [field for pair in zip(even, odd, strict=True) for field in pair]


def _records(f: FunctionText, fields: Sequence[Register]) -> Register:
    """The inverse of `_fields`."""
    count, width = len(fields), fields[0].width
    if count == 1:
        return fields[0]
    if count % 2:
        pattern = [k % count * width + k // count for k in range(count * width)]
        return f.shuffle(pattern, f.concatenate(fields))
    even, odd = _records(f, fields[::2]), _records(f, fields[1::2])
    return f.shuffle([k % 2 * even.width + k // 2 for k in range(2 * even.width)], even, odd)


def load(
    f: FunctionText,
    dtype: DType,
    count: int,
    pointer: Register,
    index: Lanewise,
    mask: Register | None,
) -> list[Register]:
    if dtype == BOOL:
        return [cast(f, byte, BOOL) for byte in load(f, U8, count, pointer, index, mask)]
    width, stride = max(pointer.width, index.width), _stride(pointer, index)
    if isinstance(index, Ramp) and stride is not None:
        if stride == count:
            address = _address(f, dtype, pointer, index.base)
            return _fields(
                f, _read(f, dtype, width * count, address, _repeated(f, mask, count)), count
            )
        if stride == -1 and count == 1:
            address = _address(f, dtype, pointer, index.base, 1 - width)
            return [_reversed(f, _read(f, dtype, width, address, mask and _reversed(f, mask)))]
        if 1 < stride <= _DENSE_STRIDE and count == 1 and mask is None:
            return [_strided(f, dtype, pointer, index, stride)]
    position = as_register(f, index)
    addresses = [_address(f, dtype, pointer, position, k) for k in range(count)]
    return [_read(f, dtype, width, address, mask if width else None) for address in addresses]


def _strided(
    f: FunctionText, dtype: DType, pointer: Register, index: Ramp, stride: int
) -> Register:
    """Reads whole vectors; the last overlaps the one before, so as to end at the last item."""
    width = index.width
    starts = [k * width for k in range(stride - 1)] + [(width - 1) * (stride - 1)]
    parts = [
        _read(f, dtype, width, _address(f, dtype, pointer, index.base, s), None) for s in starts
    ]
    edge = (stride - 1) * width
    items = range(0, width * stride, stride)
    return f.shuffle(
        [k if k < edge else k - starts[-1] + edge for k in items], f.concatenate(parts)
    )


def _in_memory(f: FunctionText, value: Register, width: int) -> Register:
    return f.splat(cast(f, value, U8) if value.dtype == BOOL else value, width)


def store(
    f: FunctionText,
    values: Sequence[Register],
    pointer: Register,
    index: Lanewise,
    mask: Register | None,
    streaming: bool,
) -> None:
    width = max(pointer.width, index.width, *[value.width for value in values])
    values = [_in_memory(f, value, width) for value in values]
    dtype, count, stride = values[0].dtype, len(values), _stride(pointer, index)
    if isinstance(index, Ramp) and stride == count:
        block, address = _records(f, values), _address(f, dtype, pointer, index.base)
        if streaming:
            size = block.width * dtype.itemsize
            f.line(f"store {block}, {address}, align {min(64, size & -size)}, !nontemporal !0")
        else:
            _write(f, block, address, _repeated(f, mask, count))
    elif isinstance(index, Ramp) and stride == -1 and count == 1:
        address = _address(f, dtype, pointer, index.base, 1 - width)
        _write(f, _reversed(f, values[0]), address, mask and _reversed(f, mask))
    else:
        position = f.splat(as_register(f, index), width)
        for k, value in enumerate(values):
            _write(f, value, _address(f, dtype, pointer, position, k), mask if width else None)


def _store_parted(
    f: FunctionText, value: Register, pointer: Register, index: Register, mask: Register
) -> None:
    """Narrow items are widened, as AVX2 permutes nothing smaller than four bytes."""
    dtype, size = value.dtype, max(4, value.dtype.itemsize)
    lanes = f.target.vector_bits // 8 // size
    forms = f.pieces(f.masks.wide(mask, size), lanes)
    for items, active in zip(f.pieces(value, lanes), map(f.masks.narrow, forms)):
        if size == dtype.itemsize:
            packed = parted(f, items, active)
        else:
            packed = f.convert("trunc", parted(f, f.convert("zext", items, I32), active), dtype)
        _write(f, packed, _address(f, dtype, pointer, index), None)
        index = f.binary("add", index, f.count_bits("ctpop", active))


def store_packed(
    f: FunctionText,
    value: Register,
    pointer: Register,
    index: Register,
    width: int,
    mask: Register | None,
) -> None:
    value = _in_memory(f, value, width)
    if mask is None:
        _write(f, value, _address(f, value.dtype, pointer, index), None)
        return
    if can_part(f, value):
        _store_parted(f, value, pointer, index, mask)
        return
    lanes = min(width, f.target.vector_bits // 8 // value.dtype.itemsize)
    if (lanes, value.dtype.itemsize) == (8, 1):
        lanes = 4  # with AVX-512, LLVM 22 aborts on compressing eight bytes
    # Without an instruction to compress, LLVM 22 aborts on a filler that is a constant float.
    # It also aborts on vectors narrower than a register, so those get inactive lanes.
    padded = max(lanes, 16 // value.dtype.itemsize)
    filler = Register("undef", value.dtype, padded)
    for items, active in zip(f.pieces(value, lanes), f.pieces(mask, lanes)):
        # In a register: on some processors, compressing straight to memory is very slow.
        chosen = active
        if padded > lanes:
            none = Register("zeroinitializer", BOOL, lanes)
            chosen = f.shuffle([min(lane, lanes) for lane in range(padded)], active, none)
        packed = f.intrinsic(
            "experimental.vector.compress", *f.pieces(items, padded), chosen, filler
        )
        packed = f.joined([packed], lanes)
        _write(f, packed, _address(f, value.dtype, pointer, index), None)
        index = f.binary("add", index, f.count_bits("ctpop", active))
