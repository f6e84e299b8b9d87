"""Masks on targets that have no registers for them.

LLVM packs a vector of `i1` into bytes or words and unpacks it at each use, which costs more than
most of the work that it guards. So logic on masks, and masks in cells, use a wide form: an integer
in each lane, with all bits set or none. A fence keeps LLVM from narrowing it again.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from fissile.ir.types import F32, signed

if TYPE_CHECKING:
    from fissile.backends.cpu.emit.text import FunctionText, Register

_SMALLEST_REGISTER = 16


class Masks:
    def __init__(self, f: FunctionText) -> None:
        self.f = f
        self._needed = not f.target.mask_registers
        #: The bytes in most of the items that the current lanes compare and select.
        self.usual = 4
        #: By the name of a mask: its wide form, and the bytes of what was compared to make it.
        self._forms: dict[str, Register] = {}
        self._sizes: dict[str, int] = {}

    def size(self, width: int) -> int:
        """The bytes in each lane of a wide mask, or 0 if masks stay as they are."""
        return max(self.usual, _SMALLEST_REGISTER // width) if self._needed and width > 1 else 0

    def compared(self, mask: Register, size: int) -> None:
        self._sizes[mask.name] = size

    def wide(self, mask: Register, size: int) -> Register:
        f, dtype = self.f, signed(size)
        if mask.constant is not None:
            return f.convert("sext", mask, dtype)
        form = self._forms.get(mask.name)
        if form is None:
            own = max(self._sizes.get(mask.name, size), _SMALLEST_REGISTER // mask.width)
            form = self._fenced(f.convert("sext", mask, signed(own)))
        return f.convert("sext" if size > form.dtype.itemsize else "trunc", form, dtype)

    def _fenced(self, form: Register) -> Register:
        f, count = self.f, form.width * form.dtype.itemsize // 4
        floats = f.pure(f"bitcast {form} to <{count} x float>", F32, count)
        fenced = f.intrinsic("arithmetic.fence", floats)
        return f.pure(f"bitcast {fenced} to {form.type}", form.dtype, form.width)

    def narrow(self, form: Register) -> Register:
        mask = self.f.binary("icmp slt", form, 0)
        self._forms[mask.name] = form
        return mask

    def _common(self, *masks: Register) -> list[Register]:
        width = masks[0].width
        sizes = {self._sizes[mask.name] for mask in masks if mask.name in self._sizes}
        size = max(sizes.pop(), _SMALLEST_REGISTER // width) if len(sizes) == 1 else 0
        return [self.wide(mask, size or self.size(width)) for mask in masks]

    def logic(self, op: str, left: Register, right: Register) -> Register:
        return self.narrow(self.f.binary(op, *self._common(left, right)))

    def select(self, condition: Register, yes: Register, no: Register) -> Register:
        return self.narrow(self.f.select(condition, *self._common(condition, yes, no)[1:]))

    def folded(self, mask: Register) -> Register:
        """A mask of one register, with a lane set if `mask` has."""
        f = self.f
        size = self._sizes.get(mask.name, 0)
        lanes = f.target.vector_bits // 8 // (size or 1)
        if not (size and self._needed and mask.width > lanes):
            return mask
        first, *rest = f.pieces(self.wide(mask, size), lanes)
        for piece in rest:
            first = f.binary("or", first, piece)
        return self.narrow(first)
