"""C structures, for native code and for the Python code that shares memory with it."""

from __future__ import annotations

import ctypes
import functools
import struct
from typing import TYPE_CHECKING, Any

from fissile.ir.types import POINTER, DType

if TYPE_CHECKING:
    from fissile.ir.kernel.builder import Operand, Value


class Struct:
    """Fields in C's layout. A number in place of a type reserves that many bytes, aligned to 8."""

    def __init__(self, **fields: DType | int) -> None:
        self.fields = fields
        self.offsets: dict[str, int] = {}
        end = 0
        for name, kind in fields.items():
            size, alignment = (kind, 8) if isinstance(kind, int) else (kind.itemsize,) * 2
            self.offsets[name] = end + -end % alignment
            end = self.offsets[name] + size
        self.size = end + -end % 8

    def __call__(self, pointer: Value, index: Operand = 0) -> Fields:
        """Item `index` of an array of these structures."""
        return Fields(self, pointer + index * self.size)

    def pack(self, **values: int) -> bytes:
        """The bytes of one structure, given its 8-byte fields. The rest is zero."""
        data = bytearray(self.size)
        for name, value in values.items():
            struct.pack_into("q", data, self.offsets[name], value)
        return bytes(data)

    def new(self, **values: int) -> Any:
        """One in memory that Python owns. Its 8-byte fields are attributes."""
        return self._ctype(**values)

    def at(self, address: int) -> Any:
        """As `new`, for the one at `address`."""
        return self._ctype.from_address(address)

    @functools.cached_property
    def _ctype(self) -> Any:
        sizes = {
            n: kind if isinstance(kind, int) else kind.itemsize for n, kind in self.fields.items()
        }
        assert not any(size % 8 for size in sizes.values())
        word = ctypes.c_int64
        fields = [(name, word if size == 8 else word * (size // 8)) for name, size in sizes.items()]
        return type("Struct", (ctypes.Structure,), {"_fields_": fields})

    def peek(self, address: int, name: str) -> int:
        """An 8-byte field of the structure at `address`."""
        return ctypes.c_int64.from_address(address + self.offsets[name]).value


class Fields:
    """A structure in generated code: `s.x` loads, `s.x = v` stores, and `s["x"]` is an address."""

    _struct: Struct
    pointer: Value

    def __init__(self, layout: Struct, pointer: Value) -> None:
        vars(self).update(_struct=layout, pointer=pointer)

    def __getitem__(self, name: str) -> Value:
        return self.pointer + self._struct.offsets[name]

    def __getattr__(self, name: str) -> Value:
        return self.pointer.builder.load(self._type(name), self[name])

    def __setattr__(self, name: str, value: Operand) -> None:
        k, dtype = self.pointer.builder, self._type(name)
        stored = k.value(value, dtype)
        assert stored.dtype == dtype, f"{name} is {dtype}, not {stored.dtype}"
        k.store(self[name], 0, stored)

    def _type(self, name: str) -> DType:
        kind = self._struct.fields[name]
        return POINTER if isinstance(kind, int) else kind
