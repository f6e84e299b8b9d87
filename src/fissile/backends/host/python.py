"""What the runtime uses of CPython's and NumPy's C interfaces.

In a free-threaded Python, to hold the GIL is only to have one's thread state attached. What the GIL
would guard there goes through the functions at the end, which cost nothing elsewhere.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from fissile.backends.host.abi import BYTES_CONTENTS, CELL, FREE_THREADED, LIST, TUPLE_ITEMS
from fissile.backends.host.os import system
from fissile.backends.host.routines import external
from fissile.ir.kernel.builder import Builder, Operand, Value
from fissile.ir.types import I32, I64, POINTER, U8, U32

incref = external("Py_IncRef", POINTER)
decref = external("Py_DecRef", POINTER)
vectorcall = external("PyObject_Vectorcall", POINTER, POINTER, I64, POINTER, returns=POINTER)
new_int = external("PyLong_FromLongLong", I64, returns=POINTER)
int_value = external("PyLong_AsLongLongAndOverflow", POINTER, POINTER, returns=I64)
new_list = external("PyList_New", I64, returns=POINTER)
new_tuple = external("PyTuple_New", I64, returns=POINTER)
dict_item = external("PyDict_GetItemWithError", POINTER, POINTER, returns=POINTER)
attribute = external("PyObject_GetAttr", POINTER, POINTER, returns=POINTER)
context_value = external("PyContextVar_Get", POINTER, POINTER, POINTER, returns=I32)
dict_next = external("PyDict_Next", POINTER, POINTER, POINTER, POINTER, returns=I32)
sequence_item = external("PySequence_GetItem", POINTER, I64, returns=POINTER)
#: An `unsigned long`, of which Windows has only these bits.
type_flags = external("PyType_GetFlags", POINTER, returns=U32)
compare = external("PyObject_RichCompareBool", POINTER, POINTER, I32, returns=I32)
error_is = external("PyErr_ExceptionMatches", POINTER, returns=I32)
dict_size = external("PyDict_Size", POINTER, returns=I64)
set_error = external("PyErr_SetObject", POINTER, POINTER)
fetch_error = external("PyErr_Fetch", POINTER, POINTER, POINTER)
restore_error = external("PyErr_Restore", POINTER, POINTER, POINTER)
error_occurred = external("PyErr_Occurred", returns=POINTER)
clear_error = external("PyErr_Clear")
no_memory = external("PyErr_NoMemory", returns=POINTER)
check_signals = external("PyErr_CheckSignals", returns=I32)
save_thread = external("PyEval_SaveThread", returns=POINTER)
restore_thread = external("PyEval_RestoreThread", POINTER)

new_scalar = external("PyArray_Scalar", POINTER, POINTER, POINTER, returns=POINTER)
same_dtype = external("PyArray_EquivTypes", POINTER, POINTER, returns=U8)
new_array = external(
    "PyArray_NewFromDescr",
    *(POINTER, POINTER, I32, POINTER, POINTER, POINTER, I32, POINTER),
    returns=POINTER,
)


def items(tuple_object: Value) -> Value:
    return tuple_object + TUPLE_ITEMS


def item(tuple_object: Value, index: Operand) -> Value:
    return tuple_object.builder.load(POINTER, items(tuple_object), index)


def member(tuple_object: Value, record: Any, name: str) -> Value:
    """A field of an instance of the `NamedTuple` class `record`."""
    return item(tuple_object, record._fields.index(name))


def contents(bytes_object: Value) -> Value:
    return bytes_object + BYTES_CONTENTS


def call_with(k: Builder, function: Value, *objects: Value) -> Value:
    args = k.scratch(8 * len(objects))
    for index, each in enumerate(objects):
        k.store(args, index, each)
    return vectorcall(k, function, args, len(objects), 0)


def call_with_ints(k: Builder, function: Value, *numbers: Value) -> Value:
    """Calls `function` on integers or addresses. Null if it raises."""
    objects = [new_int(k, number.to(I64)) for number in numbers]
    made = objects[0].ne(0)
    for each in objects[1:]:
        made = made & each.ne(0)
    result = k.cell(0, POINTER)
    with k.when(made):
        result.set(call_with(k, function, *objects))
    for each in objects:
        decref(k, each)
    return result.get()


def _owned(k: Builder, borrowed: Value) -> Value:
    incref(k, borrowed)
    return borrowed


def get_list_item(k: Builder, items: Value, index: Operand) -> Value:
    """A new reference."""
    if FREE_THREADED:
        return external("PyList_GetItemRef", POINTER, I64, returns=POINTER)(k, items, index)
    return _owned(k, k.load(POINTER, LIST(items).items, index))


def get_dict_item(k: Builder, dictionary: Value, key: Value) -> Value:
    """A new reference, or null."""
    if FREE_THREADED:
        found, get = k.scratch(8), external("PyDict_GetItemRef", *[POINTER] * 3, returns=I32)
        get(k, dictionary, key, found)
        return k.load(POINTER, found)
    return _owned(k, dict_item(k, dictionary, key))


def get_cell(k: Builder, cell: Value) -> Value:
    """A new reference, or null."""
    if FREE_THREADED:
        return external("PyCell_Get", POINTER, returns=POINTER)(k, cell)
    return _owned(k, CELL(cell).contents)


@contextmanager
def unchanging(k: Builder, container: Value) -> Iterator[None]:
    """Keeps other threads from changing a list or a dictionary. The body must not return."""
    if FREE_THREADED:
        section = k.scratch(64)  # a `PyCriticalSection`, of two words
        external("PyCriticalSection_Begin", POINTER, POINTER)(k, section, container)
        yield
        external("PyCriticalSection_End", POINTER)(k, section)
    else:
        yield


def exclusive(k: Builder, lock: Value) -> AbstractContextManager[None]:
    """Around changes of the runtime's own state, by a thread that holds the GIL."""
    return system.locked(k, lock) if FREE_THREADED else nullcontext()


def add_to(k: Builder, count: Value, amount: Operand) -> None:
    """By a thread that holds the GIL."""
    if FREE_THREADED:
        k.atomic("add", I64, count, amount)
    else:
        k.store(count, 0, k.load(I64, count) + amount)
