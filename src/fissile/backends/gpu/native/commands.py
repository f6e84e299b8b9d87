"""The routines that each back end defines, under these names, with calls of its driver.

Each takes the `QUEUE` first, returns at once, and gives 0 or the driver's code for an error.
"""

from fissile.backends.host.routines import Routine, external
from fissile.ir.types import I64, POINTER, DType

#: From `query`. It is no driver's code.
PENDING = 1 << 40


def _command(name: str, *params: DType) -> Routine:
    return external(f"native_device_{name}", POINTER, *params, returns=I64)


#: Readies this thread for the others; and leaves it as it was, with the steps so far under way.
enter, leave = _command("enter"), _command("leave")
#: `(KERNEL, blocks, parameters)`, of 8 bytes each. A buffer of 0 is a null pointer.
launch = _command("launch", POINTER, I64, POINTER)
#: `(buffer, byte, size)`, `(to, source, size)` and `(host, buffer, size)`. Sizes are positive.
fill = _command("fill", I64, I64, I64)
copy = _command("copy", I64, I64, I64)
fetch = _command("fetch", POINTER, I64, I64)
#: `(event, is_timed)`: the event at that address will happen after the steps so far. It may be
#: made or replaced.
record = _command("record", POINTER, I64)
#: `(event)`: 0 if it has happened, else `PENDING` or an error.
query = _command("query", I64)
destroy = _command("destroy", I64)
