"""The slots of `fissile.lower.plan`, as Python sees them: for errors and foreign functions."""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np

from fissile.backends.host.layouts import ALIGNED, SIGNATURE, VALUE, WRITEABLE
from fissile.ir.array import Program
from fissile.ir.types import BOOL, C128, F64, I64, DType, part_type

_PYTHON_TYPES = {BOOL: bool, I64: int, F64: float, C128: complex}


def signature(program: Program) -> bytes:
    """Tells the native entry how to fill a plan's slots and how to read its results."""
    returned = program.results[: len(program.results) - len(program.written)]
    input_slots = [_count(node.dtype, node.rank, per_axis=2) for node in program.inputs]
    result_slots = [_count(node.dtype, node.rank, per_axis=1) for node in returned]
    header = SIGNATURE.pack(
        inputs=len(program.inputs),
        results=len(returned),
        input_slots=sum(input_slots),
        result_slots=sum(result_slots),
    )
    nodes = zip((*program.inputs, *returned), input_slots + result_slots)
    return header + b"".join(
        _describe(node.dtype, node.rank, slots, number in program.written)
        for number, (node, slots) in enumerate(nodes)
    )


def _count(dtype: DType, rank: int, per_axis: int) -> int:
    return 1 + per_axis * rank if rank else _parts(dtype)


def _parts(dtype: DType) -> int:
    return 2 if dtype.kind == "c" else 1


def _describe(dtype: DType, rank: int, slots: int, written: bool) -> bytes:
    dtype = np.dtype(np.dtype(dtype.str).type)  # NumPy's own instance, whose address lasts
    return VALUE.pack(
        rank=rank,
        itemsize=dtype.itemsize,
        parts=_parts(dtype),
        slots=slots,
        dtype=id(dtype),
        numpy_type=id(dtype.type),
        python_type=id(_PYTHON_TYPES[dtype]) if dtype in _PYTHON_TYPES else 0,
        flags=ALIGNED | (WRITEABLE if written else 0),
    )


class Slots:
    """Reads or writes slots one after another, from an address on."""

    def __init__(self, address: int) -> None:
        self._address = address

    def read_scalar(self, dtype: DType) -> Any:
        size = part_type(dtype).itemsize
        parts = [ctypes.string_at(self._next(), size) for _ in range(_parts(dtype))]
        return np.frombuffer(b"".join(parts), dtype)[0]

    def read_argument(self, dtype: DType, rank: int) -> Any:
        """An array is a view of the plan's own memory."""
        if rank == 0:
            return self.read_scalar(dtype)
        data, *layout = (ctypes.c_int64 * (1 + 2 * rank)).from_address(self._address)
        self._address += 8 * (1 + 2 * rank)
        return view(data, dtype, layout[:rank], layout[rank:])

    def write_words(self, *words: int) -> None:
        (ctypes.c_int64 * len(words)).from_address(self._address)[:] = list(words)
        self._address += 8 * len(words)

    def write_scalar(self, value: Any) -> None:
        data = value.tobytes()
        size = part_type(value.dtype).itemsize
        for start in range(0, len(data), size):
            ctypes.memmove(self._next(), data[start : start + size].ljust(8, b"\0"), 8)

    def _next(self) -> int:
        self._address += 8
        return self._address - 8


def checked_results(
    gives: Sequence[tuple[DType, int]], returned: Any
) -> list[np.ndarray[Any, Any]]:
    """What a foreign function has `returned`, if it has the types and ranks that it `gives`."""
    if not isinstance(returned, tuple | list) or len(returned) != len(gives):
        raise TypeError(f"a foreign function must return {len(gives)} values")
    values = [np.asarray(value) for value in returned]
    for value, (dtype, rank) in zip(values, gives):
        if (value.dtype, value.ndim) != (dtype, rank):
            raise TypeError(
                f"a foreign function returned {value.dtype} of rank {value.ndim}, "
                f"but its fallback gives {dtype} of rank {rank}"
            )
    return values


class _Memory:
    def __init__(self, interface: dict[str, Any]) -> None:
        self.__array_interface__ = interface


def view(
    address: int, dtype: DType, shape: Sequence[int], strides: Sequence[int] | None = None
) -> np.ndarray[Any, Any]:
    """An array over memory that it does not keep alive."""
    if 0 in shape:
        return np.empty(shape, dtype)
    interface = {
        "version": 3,
        "data": (address, False),
        "typestr": dtype.str,
        "shape": tuple(shape),
        "strides": None if strides is None else tuple(strides),
    }
    return np.asarray(_Memory(interface))
