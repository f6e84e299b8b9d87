"""Loads and stores for all active lanes: contiguous, reversed, interleaved, strided or gathered.

An inactive lane never touches memory. A `mask` of None means that all lanes are active.
"""

from collections.abc import Iterator, Sequence
from itertools import product

from fissile.backends.cpu.emit import scalarised_access
from fissile.backends.cpu.emit.instruction_selection import cast
from fissile.backends.cpu.emit.lane_partition import can_part, parted
from fissile.backends.cpu.emit.ramps import Lanewise, Ramp, as_register
from fissile.backends.cpu.emit.records import fields_of, records_of
from fissile.backends.cpu.emit.text import (
    FunctionText,
    Register,
    constant,
    scalar_type,
    suffix,
    type_of,
)
from fissile.ir.types import BOOL, I32, I64, POINTER, U8, DType, signed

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
    if mask is not None and scalarised_access.takes_turns(
        f, dtype, width, False, bool(address.width)
    ):
        return scalarised_access.read(f, dtype, address, mask)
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
    if mask is not None and scalarised_access.takes_turns(
        f, dtype, width, bool(address.width), False
    ):
        scalarised_access.write(f, value, address, mask)
        return
    kind = (
        f"scatter.{suffix(dtype, width)}.v{width}"
        if address.width
        else f"store.{suffix(dtype, width)}."
    )
    args = (value, _aligned(address, dtype), mask or constant(True, BOOL, width))
    f.line(f.call_text(f"llvm.masked.{kind}p0", "void", args))


def _vectors(
    f: FunctionText, dtype: DType, count: int, pointer: Register, index: Ramp, mask: Register | None
) -> Iterator[tuple[Register, Register | None]]:
    """The address and the mask of each vector that the lanes' records of `count` items fill."""
    width, active = index.width, mask
    for start in range(0, count * width, width):
        if mask is not None and count > 1:  # LLVM shuffles a plain mask one bit at a time
            form = f.masks.wide(mask, max(dtype.itemsize, 16 // width))
            active = f.masks.narrow(f.shuffle([(start + k) // count for k in range(width)], form))
        yield _address(f, dtype, pointer, index.base, start), active


def _reversed(f: FunctionText, value: Register) -> Register:
    return f.shuffle(range(value.width - 1, -1, -1), value)


def _turned_round(f: FunctionText, index: Ramp, count: int) -> Ramp:
    """The positions of `index`, which falls by `count` in each lane, from the last lane's."""
    lowest = f.binary("add", index.base, (1 - index.width) * count)
    return Ramp(lowest, constant(count, I64), index.width)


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
            places = _vectors(f, dtype, count, pointer, index, mask)
            return fields_of(f, [_read(f, dtype, width, *place) for place in places])
        if stride == -count:
            rising = _turned_round(f, index, count), mask and _reversed(f, mask)
            return [_reversed(f, field) for field in load(f, dtype, count, pointer, *rising)]
        if 1 < stride <= min(_DENSE_STRIDE, width + 1) and count == 1 and mask is None:
            return [_strided(f, dtype, pointer, index, stride)]
    if lanes := _lane_by_lane(f, dtype, pointer, index, mask):
        return [_inserted(f, dtype, lanes, field) for field in range(count)]
    position = as_register(f, index)
    addresses = [_address(f, dtype, pointer, position, k) for k in range(count)]
    return [_read(f, dtype, width, address, mask if width else None) for address in addresses]


def _lane_by_lane(
    f: FunctionText, dtype: DType, pointer: Register, index: Lanewise, mask: Register | None
) -> list[Register]:
    """Each lane's address, if single accesses beat a gather.

    On Zen 3 they are twice as fast. On Zen 4 they are faster if no index has to leave a vector.
    """
    if not index.width or pointer.width or mask is not None:
        return []
    if not isinstance(index, Ramp):
        if f.target.wide_gathers:
            return []
        texts = [f"extractelement {index}, i32 {lane}" for lane in range(index.width)]
        return [_address(f, dtype, pointer, f.assign(text, index.dtype)) for text in texts]
    places = [_address(f, dtype, pointer, index.base)]
    while len(places) < index.width:
        places.append(_address(f, dtype, places[-1], index.stride))
    return places


def _field(f: FunctionText, dtype: DType, record: Register, field: int) -> Register:
    return _address(f, dtype, record, constant(field, I64))


def _inserted(f: FunctionText, dtype: DType, places: list[Register], field: int) -> Register:
    items = Register("poison", dtype, len(places))
    for lane, place in enumerate(places):
        item = _read(f, dtype, 0, _field(f, dtype, place, field), None)
        items = f.assign(f"insertelement {items}, {item}, i32 {lane}", dtype, len(places))
    return items


def _strided(
    f: FunctionText, dtype: DType, pointer: Register, index: Ramp, stride: int
) -> Register:
    """Reads whole vectors; the last overlaps the one before, so as to end at the last item.

    With a stride above the width plus one, the vector before it would pass that item."""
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
        places = _vectors(f, dtype, count, pointer, index, mask)
        for items, (address, active) in zip(records_of(f, values), places, strict=True):
            if streaming:
                align = min(64, width * dtype.itemsize)
                f.line(f"store {items}, {address}, align {align}, !nontemporal !0")
            else:
                _write(f, items, address, active)
    elif isinstance(index, Ramp) and stride == -count:
        rising = _turned_round(f, index, count), mask and _reversed(f, mask)
        store(f, [_reversed(f, value) for value in values], pointer, *rising, streaming=False)
    elif lanes := _lane_by_lane(f, dtype, pointer, index, mask):
        for (lane, place), (field, value) in product(enumerate(lanes), enumerate(values)):
            item = f.assign(f"extractelement {value}, i32 {lane}", dtype)
            _write(f, item, _field(f, dtype, place, field), None)
    else:
        position = f.splat(as_register(f, index), width)
        for k, value in enumerate(values):
            _write(f, value, _address(f, dtype, pointer, position, k), mask if width else None)


def _store_parted(
    f: FunctionText, value: Register, pointer: Register, index: Register, mask: Register
) -> None:
    """Narrow items are widened, as `parted` takes nothing smaller than four bytes."""
    # As integers before it is cut into pieces, or LLVM loads each piece once in each type.
    value = f.convert("bitcast", value, signed(value.dtype.itemsize))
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
