"""`np.errstate` and `np.seterr`. Kernels report no floating-point errors, so "raise" is refused."""

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any

import numpy as np

from fissile.ir.errors import Unsupported
from fissile.ir.guards import Fetch, Test
from fissile.language.trace.scope import mistake

#: Where NumPy keeps its modes, as an object that it replaces at each change.
MODES: ContextVar[object] = np._core.umath._extobj_contextvar  # type: ignore[attr-defined]
#: The others only ignore or report, as warnings do.
_ACTING = ("raise", "call")

_last_passive: object = None


def require_passive(modes: Mapping[str, Any]) -> None:
    for error, mode in modes.items():
        if isinstance(mode, str) and mode in _ACTING:
            raise mistake(
                Unsupported,
                f"compiled code cannot act on NumPy's error mode {error}={mode!r}: use it under "
                "np.errstate(all='ignore'), and test the results with np.isfinite",
            )


def is_passive() -> bool:
    """Whether no floating-point error changes what a program does, under the present modes."""
    global _last_passive
    present = MODES.get()
    if present is not _last_passive and not any(mode in _ACTING for mode in np.geterr().values()):
        _last_passive = present
    return present is _last_passive


def guard_modes(add: Callable[..., object]) -> None:
    """Makes a trace serve only callers whose modes are those of this one, or are passive."""
    present, modes = MODES.get(), np.geterr()
    check = Test.IS, present, lambda _: is_passive() or np.geterr() == modes
    add(MODES, Fetch.CONTEXT, None, check, "np.geterr()", present)
