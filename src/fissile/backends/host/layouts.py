"""The structures that the native runtime shares with Python.

Whatever native code reads about a program is held in ordinary tuples, lists and bytes, so the
garbage collector sees every reference and nothing needs freeing by hand.
"""

from enum import IntEnum
from typing import Any, NamedTuple

from fissile.backends.host.structs import Struct
from fissile.ir.types import F64, I64, POINTER
from fissile.lower.plan import MOST_VALUES

#: Bits of a call's flag. An interrupted call goes on unless Python's signal handler raises.
INTERRUPTED, STOPPED = 1, 2


class Cause(IntEnum):
    """Why a call has stopped."""

    NONE = 0
    CHECK = 1
    #: Both record the number of bytes as their one value.
    NO_MEMORY = 2
    MEMORY_LIMIT = 3
    CANCELLED = 4
    #: A Python exception is already set.
    RAISED = 5


#: The state of one call, on its caller's stack. The flag has its cache line to itself.
CALL = Struct(
    flag=I64,
    _line=56,
    control=POINTER,
    variant=POINTER,
    threads=I64,
    work=I64,
    launches=I64,
    in_kernel=I64,
    # While the GIL is released: Python's thread state, and the next call in that state.
    python=POINTER,
    caller=I64,
    next=POINTER,
    buffers=POINTER,
    allocated=I64,
    peak=I64,
    # For the profiler: a buffer of `RECORD`s, how many it holds, that of the step that has just
    # ended or else null, and the workers that took part in that step.
    records=POINTER,
    recorded=I64,
    latest=POINTER,
    helpers=I64,
    lock=I64,
    cause=I64,
    task=I64,
    site=I64,
    # The number of the allocation that has failed.
    allocation=I64,
    values=8 * MOST_VALUES,
)


class Step(IntEnum):
    """What a `RECORD` has timed."""

    KERNEL = 0
    COPY = 1
    CALL = 2


#: `number` is the step's place in the plan's kernels or copies, or -1 for the runtime's own copy.
RECORD = Struct(step=I64, number=I64, start=I64, end=I64, bytes=I64, tasks=I64, threads=I64)

#: `running` is the number of calls under it.
CONTROL = Struct(threads=I64, memory_limit=I64, cancelled=I64, running=I64)

#: `occupied` points to the count in `cores`.
SETTINGS = Struct(
    threads=I64, main_thread=I64, pool_bytes=I64, largest_buffer=I64, occupied=POINTER
)

#: A signature is this header, a `VALUE` for each input, then one for each result.
SIGNATURE = Struct(inputs=I64, results=I64, input_slots=I64, result_slots=I64)
VALUE = Struct(
    rank=I64,
    itemsize=I64,
    #: 2 for a complex type, else 1.
    parts=I64,
    slots=I64,
    dtype=POINTER,
    numpy_type=POINTER,
    #: The Python scalar type that has this dtype, or null.
    python_type=POINTER,
    #: The flags that an array must have.
    flags=I64,
)

#: A variant's code is this header, then a byte for each site: 1 if it is `WRONG_VARIANT`.
CODE = Struct(main=POINTER)

#: NumPy's flags for an array.
C_CONTIGUOUS, OWNDATA, ALIGNED, WRITEABLE = 0x1, 0x4, 0x100, 0x400

#: A fast path is this header, its `GUARD`s, the number of the guard for each input, and the
#: position of each input that is written.
PATH = Struct(positional=I64, guards=I64, inputs=I64, written=I64, form=I64, absent=POINTER)
#: A `fissile.ir.guards.Guard`. It fetches from `constant`, or if that is null from the value of the
#: guard numbered `holder`. `number` is the rank, the length or the guard that is expected.
GUARD = Struct(
    fetch=I64,
    constant=POINTER,
    holder=I64,
    key=POINTER,
    position=I64,
    test=I64,
    expected=POINTER,
    number=I64,
    is_column_major=I64,
    otherwise=POINTER,
    is_distinct=I64,
)
#: Their values are kept on the stack.
MOST_GUARDS = 1024


#: One of `fissile.ir.polynomials`.
INSTRUCTION = Struct(code=I64, first=F64, axis=I64)


class Form(IntEnum):
    """How results are returned."""

    LIST = 0
    TUPLE = 1
    SINGLE = 2
    #: The path's `program` is a function of the guards' values, which gives the call's own.
    DELEGATED = 3


class Miss(IntEnum):
    """Why a program did not run. Natively these stand where an object's address would."""

    ARGUMENTS = 1
    VARIANT = 2


class NativeVariant(NamedTuple):
    code: bytes
    #: `error(call)` gives the exception for a call that has stopped. Addresses are ints.
    error: Any
    #: `foreign(call, number, args, results)`.
    foreign: Any
    #: `report(call, records, count)`.
    report: Any


class NativeProgram(NamedTuple):
    signature: bytes
    #: In the order to try them. While calls run, items are added but never removed.
    variants: list[NativeVariant]


class FastPath(NamedTuple):
    #: A `PATH`.
    code: bytes
    keywords: tuple[str, ...]
    #: The traced program, the `Form`, and the guards, which keep alive what `code` points to.
    guards: tuple[Any, ...]
    #: A `NativeProgram`, or what `DeviceProgram.direct` gives.
    program: object
    #: An array that holds a `CONTROL`; None for a device's program.
    control: object
    #: Called on the results, unless it is None.
    finish: object
