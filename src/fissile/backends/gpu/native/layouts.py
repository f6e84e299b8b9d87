"""The structures that the GPUs' native runtime shares with Python."""

from enum import IntEnum
from typing import Any, NamedTuple

from fissile.backends.host.structs import Struct
from fissile.ir.types import I64, POINTER
from fissile.lower.plan import MOST_VALUES

#: The driver's event, or 0 if it has none yet; and the last step before it.
MARK = Struct(event=I64, ticket=I64)

#: The most dead buffers that a queue keeps.
MOST_CACHED = 64
CACHED = Struct(buffer=I64, size=I64)

QUEUE = Struct(
    #: The driver's own handles.
    context=I64,
    stream=I64,
    #: The `Queue`, which takes `Request`s, and its `fissile.backends.driver.Ledger`.
    owner=POINTER,
    ledger=POINTER,
    #: In nanoseconds: how long a wait polls before it starts to sleep.
    spin=I64,
    #: Tickets: of the last step, of the last that is known to be done, and of the last that a call
    #: has left behind.
    submitted=I64,
    completed=I64,
    unsettled=I64,
    settling=MARK.size,
    #: Two `MARK`s, used in turn, which keep the host near the device.
    pacing=2 * MARK.size,
    turn=I64,
    #: Lists of idle statuses: for calls that wait, and for those that return queued.
    idle=16,
    #: `CACHED` buffers, oldest first.
    cached=I64,
    cached_bytes=I64,
    most_cached=I64,
    most_cached_bytes=I64,
    cache=MOST_CACHED * CACHED.size,
)

#: A call's status on the device, with the host's memory into which it is read.
STATUS = Struct(
    buffer=I64,
    report=POINTER,
    #: The address of `report` for kernels, or 0 if they do not write to it.
    mirror=I64,
    #: Whether a copy to `report` would wait inside the driver, deaf to Ctrl-C.
    reads_block=I64,
    mark=MARK.size,
    next=POINTER,
)

#: What a pointer is to the host steps. One that is borrowed, or empty, has no size.
BLOCK = Struct(buffer=I64, size=I64, users=I64, next=POINTER)

#: A plan's code is this header, a `KERNEL` for each launch and for any merged kernel, then a byte
#: for each site: 1 if it is `WRONG_VARIANT`.
PLAN = Struct(main=POINTER, kernels=I64, can_fail=I64, has_heap=I64, never_waits=I64)
KERNEL = Struct(
    function=I64,
    threads=I64,
    #: Its parameters, as in `KernelSource`.
    buffers=I64,
    integers=I64,
    mirrors=I64,
    has_heap=I64,
    most_blocks=I64,
    #: Its place in `Plan.kernels`.
    number=I64,
    #: What stands for it in a list for the merged kernel; 0 if that cannot run it.
    case=I64,
)
MOST_BLOCKS = 2**31 - 1
#: The size of such a list, with the 0 that ends it. The driver copies all of it at each launch.
MERGED_WORDS = 128


class Cause(IntEnum):
    """Why a call has stopped, if not for an exception."""

    NONE = 0
    CHECK = 1
    NO_MEMORY = 2
    #: Its site is the kernel's place in `Plan.kernels`, and its value the number of blocks.
    TOO_MANY_BLOCKS = 3


class Mode(IntEnum):
    """Bits that say how a call runs."""

    #: It may return once its steps are queued.
    QUEUED = 1
    #: Python gives it each buffer, under the context's limit, and frees them afterwards.
    LEASED = 2
    TIMED = 4


#: The state of one call, on its caller's stack.
CALL = Struct(
    queue=POINTER,
    plan=POINTER,
    status=POINTER,
    #: The `Run`, which takes `Request`s.
    owner=POINTER,
    mode=I64,
    blocks=POINTER,
    held=I64,
    peak=I64,
    #: For `fs_speculate`: whether spares must stay, and whether a buffer has been taken lately.
    speculates=I64,
    has_grown=I64,
    #: Its steps since it last waited, and the bytes of the status that it has read since its last.
    pending=I64,
    fetched=I64,
    #: Whether the status holds a failure.
    spoilt=I64,
    #: For `fs_poll`: how often it has been called, and when Python last had a turn.
    polls=I64,
    breathed=I64,
    #: The launches that are held back in `merged`: their number, their words, the last's `KERNEL`.
    listed=I64,
    words=I64,
    last_listed=POINTER,
    cause=I64,
    site=I64,
    values=8 * MOST_VALUES,
    merged=8 * MERGED_WORDS,
)


class Request(IntEnum):
    """What native code asks of an owner. Each is the method of that name, on two integers."""

    # Of the `Queue`.
    REFUSED = 0
    RELEASE = 1
    NEW_STATUS = 2
    HALT = 3
    # Of either.
    CHECK = 4
    # Of the `Run`.
    ALLOCATE = 5
    FREE = 6
    HEAP = 7
    FOREIGN = 8
    FAILED = 9
    BEFORE_KERNEL = 10
    BEFORE_COPY = 11
    AFTER_STEP = 12
    ACCOUNT = 13


class Owner:
    """Takes `Request`s. An answer is an integer that is not negative, or None for 0."""

    def __call__(self, request: int, first: int, second: int) -> int:
        return getattr(self, f"_on_{Request(request).name.lower()}")(first, second) or 0


#: Of the whole process: whether a profile is open, and where launches are counted.
SETTINGS = Struct(profiling=I64, launches=POINTER)


class NativePlan(NamedTuple):
    #: A `PLAN`.
    code: bytes
    #: That of `fissile.backends.cpu.slots`.
    signature: bytes
    #: The address of the `QUEUE`.
    queue: int
    #: The `Run` for all direct calls. It keeps the code and the queue alive.
    owner: Owner


#: The attributes that direct calls use, of `Contents`, of a copy and of an `fs.Array`.
ATTRIBUTES = (
    *("dtype", "shape", "home", "host", "copies", "uploading"),
    *("buffer", "size", "pins", "loans"),
    "_contents",
)


class Home(NamedTuple):
    """What direct calls need in order to find, make and free the arrays of one context."""

    queue: int
    #: Keeps the queue alive.
    owner: Owner
    attributes: tuple[str, ...]
    contents_type: type
    new_lock: Any
    as_array: Any
    #: The fields of `fissile.backends.driver.Residency`.
    memory: object
    copies: dict[Any, None]
    copy_type: type
    orphaned: Any


class DirectProgram(NamedTuple):
    signature: bytes
    #: In the order to try them. Items are added but never removed.
    variants: list[NativePlan]
    home: Home
    #: `fs_bury`, bound to `home`.
    bury: Any
    #: The class that each result is wrapped in, or None. With one, a call may return queued.
    wrapper: type | None
    #: A `fissile.backends.host.layouts.Form`.
    form: int
