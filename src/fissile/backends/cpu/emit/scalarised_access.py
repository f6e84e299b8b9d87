"""Masked loads and stores that the target has no instruction for: a loop over the active lanes.

LLVM would write a branch for each lane, which is slow both to compile and to run.
"""

from fissile.backends.cpu.emit.text import FunctionText, Register, scalar_type, type_of
from fissile.ir.types import I64, POINTER, DType

#: Up to this many lanes, the branches do no harm.
_FEW_LANES = 4
_SMALLEST_PAGE = 4096


def takes_turns(f: FunctionText, dtype: DType, width: int, scatters: bool, gathers: bool) -> bool:
    if width <= _FEW_LANES:
        return False
    if f.target.has("avx512bw"):
        return (scatters or gathers) and dtype.itemsize < 4
    return scatters or dtype.itemsize < 4 or not f.target.has("avx2")


def _spilled(f: FunctionText, value: Register) -> Register:
    place = Register(f.alloca(value.type, 64), POINTER)
    f.line(f"store {value}, {place}")
    return place


def _move(
    f: FunctionText, dtype: DType, address: Register, own: Register, mask: Register, out: bool
) -> None:
    """Copies each active lane between its address and its place in `own`."""
    item, many = scalar_type(dtype), _spilled(f, address) if address.width else None
    for first in range(0, mask.width, 64):
        count = min(64, mask.width - first)
        word = f.assign(f"bitcast {f.shuffle(range(first, first + count), mask)} to i{count}", I64)
        if count < 64:
            word = f.assign(f"zext i{count} {word.name} to i64", I64)
        before, head, body, end, later = f.block, f.label(), f.label(), f.label(), f.name()
        f.jump(head)
        f.start(head)
        with f.scope():
            left = f.assign(f"phi i64 [{word.name}, %{before}], [{later}, %{body}]", I64)
            f.fork(f.binary("icmp ne", left, 0), body, end)
            f.start(body)
            zeros = f.assign(f.call_text("llvm.cttz.i64", "i64", (left, "i1 true")), I64)
            lane = f.binary("add", zeros, first)
            near = f.assign(f"getelementptr {item}, {own}, {lane}", POINTER)
            if many is None:
                far = f.assign(f"getelementptr {item}, {address}, {lane}", POINTER)
            else:
                slot = f.assign(f"getelementptr ptr, {many}, {lane}", POINTER)
                far = f.assign(f"load ptr, {slot}", POINTER)
            source, to = (near, far) if out else (far, near)
            f.line(f"store {f.assign(f'load {item}, {source}', dtype)}, {to}")
            f.line(f"{later} = and {left}, {f.binary('sub', left, 1).name}")
            f.jump(head)
        f.start(end)


def read(f: FunctionText, dtype: DType, address: Register, mask: Register) -> Register:
    """Inactive lanes get 0. A vector that lies in one page with an active lane is read whole."""
    width = mask.width
    zeros = Register("zeroinitializer", dtype, width)

    def in_turns() -> Register:
        own = _spilled(f, zeros)
        _move(f, dtype, address, own, mask, out=False)
        return f.assign(f"load {zeros.type}, {own}", dtype, width)

    if address.width:
        return in_turns()
    place = f.binary("and", f.convert("ptrtoint", address, I64), _SMALLEST_PAGE - 1)
    inside = f.binary("icmp sle", place, _SMALLEST_PAGE - width * dtype.itemsize)
    whole, parts, end = f.label(), f.label(), f.label()
    f.fork(f.binary("and", inside, f.any(mask)), whole, parts, expected=True)
    arms = []
    for label in (whole, parts):
        f.start(label)
        with f.scope():
            if label == whole:
                text = f"load volatile {zeros.type}, {address}, align {dtype.itemsize}"
                value = f.select(mask, f.assign(text, dtype, width), zeros)
            else:
                value = in_turns()
        arms.append(f"[{value.name}, %{f.block}]")
        f.jump(end)
    f.start(end)
    return f.assign(f"phi {type_of(dtype, width)} {', '.join(arms)}", dtype, width)


def write(f: FunctionText, value: Register, address: Register, mask: Register) -> None:
    _move(f, value.dtype, address, _spilled(f, value), mask, out=True)
