"""Writes LLVM's textual IR: types, constants, instructions and declarations."""

import functools
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from fissile.backends.cpu.emit.masks import Masks
from fissile.ir.kernel import Module
from fissile.ir.types import BOOL, F32, F64, I32, I64, POINTER, DType
from fissile.schedule.cpu.target import Target

#: A `float16` is held as its bits: see `halves`.
_FLOATS = {2: "i16", 4: "float", 8: "double"}


@functools.cache
def scalar_type(dtype: DType) -> str:
    kind = dtype.kind
    if kind == "f":
        return _FLOATS[dtype.itemsize]
    return "i1" if kind == "b" else "ptr" if kind == "V" else f"i{dtype.itemsize * 8}"


@functools.cache
def type_of(dtype: DType, width: int) -> str:
    return f"<{width} x {scalar_type(dtype)}>" if width else scalar_type(dtype)


def suffix(dtype: DType, width: int) -> str:
    """A type as it is spelled in the name of an overloaded intrinsic."""
    element = f"f{dtype.itemsize * 8}" if dtype in (F32, F64) else scalar_type(dtype)
    return f"v{width}{element}" if width else element


class Register(NamedTuple):
    """An LLVM value. A `width` of 0 is a scalar: the same in all lanes."""

    name: str
    dtype: DType
    width: int = 0
    #: The value, if it is a constant that is the same in all lanes.
    constant: Any = None

    @property
    def type(self) -> str:
        return type_of(self.dtype, self.width)

    def __str__(self) -> str:
        return f"{type_of(self.dtype, self.width)} {self.name}"


def _literal(value: Any, dtype: DType) -> str:
    if dtype == POINTER:
        return f"inttoptr (i64 {int(value)} to ptr)" if value else "null"
    if dtype.kind == "b":
        return "true" if value else "false"
    if dtype.kind != "f":
        half = 1 << dtype.itemsize * 8 - 1
        return str((int(value) + half) % (2 * half) - half)
    scalar = np.array(value, dtype)
    if dtype.itemsize == 2:
        return str(int(scalar.view(np.int16)))
    if dtype.itemsize == 4 and np.isnan(scalar):  # widening it would quiet it
        return f"bitcast (i32 {int(scalar.view(np.int32))} to float)"
    return f"0x{struct.pack('>d', float(scalar)).hex().upper()}"


def constant(value: Any, dtype: DType, width: int = 0) -> Register:
    literal = _literal(value, dtype)
    if width:
        literal = f"splat ({scalar_type(dtype)} {literal})"
    return Register(literal, dtype, width, value)


def vector(values: Sequence[Any], dtype: DType) -> Register:
    element = scalar_type(dtype)
    items = ", ".join([f"{element} {_literal(value, dtype)}" for value in values])
    return Register(f"<{items}>", dtype, len(values))


def _bytes(data: bytes) -> str:
    if not any(data):
        return f"[{len(data)} x i8] zeroinitializer"
    return f'[{len(data)} x i8] c"' + "".join([f"\\{byte:02X}" for byte in data]) + '"'


class Units(NamedTuple):
    """A plan as LLVM modules, which are compiled and cached apart and then linked."""

    #: The host's loops, `main`, and the routines that the plan calls.
    functions: list[str]
    #: By their place in `Plan.kernels`. The text of each says nothing of that place.
    kernels: dict[int, str]

    def distinct(self) -> list[str]:
        return list(dict.fromkeys([*self.functions, *self.kernels.values()]))


class ModuleText:
    def __init__(self, module: Module, target: Target, units: Units | None = None) -> None:
        self.target = target
        #: Where kernels and outlined loops go, unless they are to be functions of this module.
        self.units = units
        self.defined = {function.name for function in module.functions} | set(module.variables)
        self.parts = [f'target triple = "{target.triple}"']
        self.parts += [
            f"@{name} = global {_bytes(data)}, align 64" for name, data in module.variables.items()
        ]
        self.declarations: dict[str, str] = {}
        self._tables: dict[bytes, str] = {}

    def table(self, data: bytes) -> str:
        if data not in self._tables:
            name = self._tables[data] = f"@table.{len(self._tables)}"
            self.parts.append(f"{name} = private unnamed_addr constant {_bytes(data)}, align 64")
        return self._tables[data]

    def finish(self) -> str:
        width = self.target.vector_bits
        return "\n".join(
            [
                *self.parts,
                *(text for name, text in self.declarations.items() if name not in self.defined),
                f'attributes #0 = {{ nounwind "no-builtins" "min-legal-vector-width"="{width}" '
                f'"prefer-vector-width"="{width}" }}',
                "!0 = !{i32 1}",
                '!1 = !{!"branch_weights", i32 2000, i32 1}',
                '!2 = !{!"branch_weights", i32 1, i32 2000}',
                "",
            ]
        )


class FunctionText:
    """The body of one function, written in order."""

    def __init__(self, module: ModuleText) -> None:
        self.module = module
        self.target = module.target
        self.block = "entry"
        self._allocas: list[str] = []
        self._lines: list[str] = []
        self._count = 0
        self._known: list[dict[tuple[str, DType], Register]] = [{}]
        self.masks = Masks(self)
        #: The attributes that choose its passes: see `llvm.COLD`.
        self.marks: set[str] = set()

    def finish(self, header: str) -> None:
        header = " ".join([header, *sorted(self.marks)])
        lines = [f"define {header} #0 {{", "entry:", *self._allocas, *self._lines, "}"]
        self.module.parts.append("\n".join(lines))

    def name(self, prefix: str = "%v") -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def line(self, text: str) -> None:
        self._lines.append(text)

    def assign(self, text: str, dtype: DType, width: int = 0) -> Register:
        name = self.name()
        self._lines.append(f"{name} = {text}")
        return Register(name, dtype, width)

    def pure(self, text: str, dtype: DType, width: int = 0) -> Register:
        """Like `assign`, but reuses an equal instruction from an enclosing scope."""
        key = text, dtype  # the text does not tell a signed result from an unsigned one
        for known in reversed(self._known):
            if key in known:
                found: Register = known[key]
                return found
        register = self._known[-1][key] = self.assign(text, dtype, width)
        return register

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Code that may be skipped, so that its values must not be reused after it."""
        self._known.append({})
        yield
        self._known.pop()

    def alloca(self, type_: str, align: int) -> str:
        name = self.name("%m")
        self._allocas.append(f"{name} = alloca {type_}, align {align}")
        return name

    # Blocks

    def label(self) -> str:
        return self.name("b")

    def start(self, label: str) -> None:
        self.block = label
        self._lines.append(f"{label}:")

    def jump(self, label: str) -> None:
        self._lines.append(f"br label %{label}")

    def fork(self, condition: Register, yes: str, no: str, expected: bool | None = None) -> None:
        weights = {None: "", True: ", !prof !1", False: ", !prof !2"}[expected]
        self._lines.append(f"br {condition}, label %{yes}, label %{no}{weights}")

    # Instructions

    def binary(self, op: str, left: Register, right: Register | int | float) -> Register:
        if not isinstance(right, Register):
            right = constant(right, left.dtype, left.width)
        compares = op[1:4] == "cmp"
        if op in ("and", "or", "xor") and self._is_wide(left):
            return self.masks.logic(op, left, right)
        dtype = BOOL if compares else left.dtype
        result = self.pure(f"{op} {left}, {right.name}", dtype, left.width)
        if compares and left.width and left.dtype != BOOL:
            self.masks.compared(result, left.dtype.itemsize)
        return result

    def _is_wide(self, value: Register) -> bool:
        return value.dtype == BOOL and bool(self.masks.size(value.width))

    def select(self, condition: Register, yes: Register, no: Register) -> Register:
        if condition.width and self._is_wide(yes):
            return self.masks.select(condition, yes, no)
        return self.pure(f"select {condition}, {yes}, {no}", yes.dtype, yes.width)

    def convert(self, op: str, value: Register, dtype: DType) -> Register:
        if scalar_type(dtype) == scalar_type(value.dtype):
            return Register(value.name, dtype, value.width)
        return self.pure(f"{op} {value} to {type_of(dtype, value.width)}", dtype, value.width)

    def call_text(self, name: str, returns: str, args: Sequence[Register | str]) -> str:
        """Declares `name`. An argument given as text is its type, a space, then the rest."""
        types = [a.type if isinstance(a, Register) else _type_in(a) for a in args]
        self.module.declarations[name] = f"declare {returns} @{name}({', '.join(types)})"
        return f"call {returns} @{name}({', '.join(map(str, args))})"

    def intrinsic(self, name: str, first: Register, *rest: Register) -> Register:
        """`llvm.<name>`, overloaded on the type of `first`, which is also that of the result."""
        full = f"llvm.{name}.{suffix(first.dtype, first.width)}"
        return self.pure(self.call_text(full, first.type, (first, *rest)), first.dtype, first.width)

    def symbol(self, name: str) -> Register:
        """The address of a function or a variable."""
        self.module.declarations.setdefault(name, f"@{name} = external global i8")
        return Register(f"@{name}", POINTER)

    # Vectors

    def splat(self, value: Register, width: int) -> Register:
        if value.width or not width:
            return value
        if value.constant is not None:
            return constant(value.constant, value.dtype, width)
        type_ = type_of(value.dtype, width)
        one = self.pure(f"insertelement {type_} poison, {value}, i64 0", value.dtype, width)
        text = f"shufflevector {one}, {type_} poison, <{width} x i32> zeroinitializer"
        return self.pure(text, value.dtype, width)

    def shuffle(
        self, pattern: Sequence[int], left: Register, right: Register | None = None
    ) -> Register:
        other = f"{left.type} poison" if right is None else right
        text = f"shufflevector {left}, {other}, {vector(pattern, I32)}"
        return self.pure(text, left.dtype, len(pattern))

    def extract(self, value: Register, lane: Register | int) -> Register:
        if not value.width:
            return value
        position = lane if isinstance(lane, Register) else constant(lane, I64)
        return self.pure(f"extractelement {value}, {position}", value.dtype)

    def concatenate(self, parts: Sequence[Register]) -> Register:
        """Vectors of one width, end to end. The result is padded to a power of two of them."""
        while len(parts) > 1:
            pattern = range(2 * parts[0].width)
            pairs = zip(parts[::2], [*parts[1::2], None], strict=False)
            parts = [self.shuffle(pattern, left, right) for left, right in pairs]
        return parts[0]

    def pieces(self, value: Register, width: int) -> list[Register]:
        """`value` in vectors of `width` lanes; a narrower one is repeated to fill one."""
        if value.width == width:
            return [value]
        return [
            self.shuffle([(start + k) % value.width for k in range(width)], value)
            for start in range(0, value.width, width)
        ]

    def joined(self, parts: Sequence[Register], width: int) -> Register:
        """The inverse of `pieces`."""
        whole = self.concatenate(parts)
        return whole if whole.width == width else self.shuffle(range(width), whole)

    def any(self, mask: Register) -> Register:
        if not mask.width:
            return mask
        mask = self.masks.folded(mask)
        name = f"llvm.vector.reduce.or.v{mask.width}i1"
        return self.pure(self.call_text(name, "i1", (mask,)), BOOL)

    def count_bits(self, name: str, mask: Register) -> Register:
        """`ctpop` or `cttz` of the lanes of `mask`."""
        bits = f"i{mask.width}"
        word = self.assign(f"bitcast {mask} to {bits}", I64).name
        args = [f"{bits} {word}", "i1 false"][: 1 + (name == "cttz")]
        count = self.assign(self.call_text(f"llvm.{name}.{bits}", bits, args), I64)
        if mask.width == 64:
            return count
        return self.assign(
            f"{'zext' if mask.width < 64 else 'trunc'} {bits} {count.name} to i64", I64
        )


def _type_in(argument: str) -> str:
    return argument[: argument.index(">") + 1] if argument[0] == "<" else argument.split(" ", 1)[0]
