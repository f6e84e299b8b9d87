"""Libraries' objects that folded calls have made, and whose state no branch or loop can carry.

    matrix = lil_matrix((n, n))     # folded, so it exists while tracing
    for k in edges:
        matrix[0, 0] += 1           # would happen once

Their state is compared after each block. A change starts the trace again, and such objects are then
made on the host. Failing that, loops of constant length are unrolled; failing that, it is refused.
"""

import functools
import gc
from collections import deque
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np

from fissile.ir.errors import Unsupported
from fissile.language.mutation import buffers
from fissile.language.objects import kinds, ownership
from fissile.language.trace import speculation
from fissile.language.trace.scope import mistake
from fissile.language.trace.speculation import assumed
from fissile.language.trace.state import current

MADE_ON_HOST, UNROLLED = "opaque objects are made on the host", "no loop is tried"


@functools.lru_cache(1024)
def _is_opaque_class(cls: type) -> bool:
    module = ownership.module_of(cls)
    is_librarys = module.partition(".")[0] in ("numpy", "scipy") and cls is not np.errstate
    return cls in (bytearray, memoryview) or (is_librarys and not issubclass(cls, tuple | dict))


def is_opaque(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.dtype.kind in "OSUT"
    return _is_opaque_class(type(value)) and not kinds.is_constant(value)  # type: ignore[arg-type]


def _parts(value: Any) -> Iterator[Any]:
    """`value` and all that it holds, but for what is inside the user's objects."""
    pending, seen = [value], set()
    while pending:
        yield (part := pending.pop())
        if type(part) in kinds.ATOMS or id(part) in seen:
            continue
        seen.add(id(part))
        if isinstance(part, np.ndarray):
            pending += kinds.members(part)
        elif isinstance(part, memoryview):
            pending.append(part.obj)
        elif hasattr(part, "__dict__") and is_opaque(part):
            pending.append(vars(part))
        elif type(part) in (list, tuple, dict, set, deque) or is_opaque(part):
            pending += gc.get_referents(part)


def arrays_in(value: Any) -> list[Any]:
    return [part for part in _parts(value) if isinstance(part, np.ndarray)]


def fingerprint(value: Any) -> list[Any]:
    """Two are equal if nothing has changed `value` between them."""
    return list(map(_mark, _parts(value)))


def _mark(part: Any) -> Any:
    if isinstance(part, np.ndarray):
        return kinds.contents(part)
    if isinstance(part, bytearray):
        return bytes(part)
    return kinds.typed(part) if type(part) in kinds.ATOMS or np.isscalar(part) else id(part)


def require_current(value: Any) -> None:
    """`value` holds NumPy's arrays, and would not see what the running program writes to them."""
    if any(buffers.current(array) is not array for array in arrays_in(value)):
        changed(value, "be used after a run-time value has been assigned into its array")


def make_on_host(value: Any) -> None:
    """Starts again with opaque objects on the host, if `value` is one and that may help."""
    has_host = current.host is not None and not current.derivatives
    if has_host and is_opaque(value) and not assumed(MADE_ON_HOST):
        speculation.revise(MADE_ON_HOST)


def changed(value: Any, purpose: str = "change in a run-time branch or loop") -> NoReturn:
    """Nothing can undo the change, so the trace must end."""
    make_on_host(value)
    if current.trials and not assumed(UNROLLED):
        speculation.revise(UNROLLED)
    message = f"this {type(value).__name__} cannot {purpose}"
    raise mistake(Unsupported, f"{message}: make it outside the function, or make a new one")
