"""Why Python met a run-time value where it needed a known one, as far as the call stack tells."""

import inspect
import sys
from types import FrameType

from fissile.language.trace import scope

_CONVERTED = (
    "Python's control flow is converted only in a traced function whose source can be read and has "
    "not changed since it was loaded, and not inside built-in functions; elsewhere "
)


def numpys_function() -> str | None:
    """The function of NumPy's, written in Python, that the user has called and that is running."""
    frame: FrameType | None = sys._getframe(1)
    found = None
    while frame is not None and not scope.is_users(frame.f_code.co_filename):
        if frame.f_globals.get("__name__", "").startswith("numpy."):
            found = frame.f_code.co_qualname.partition(".")[0]
        frame = frame.f_back
    return found


def why_unconverted() -> str:
    """The start of a sentence that goes on with what to write instead."""
    frame = scope.user_frame()
    code = frame and frame.f_code
    if code and code.co_flags & inspect.CO_GENERATOR:
        return (
            "a generator keeps Python's own control flow if it yields in `try`, `with` or `match`, "
            "or reads the value of a `yield`; there "
        )
    if code and code.co_name.startswith("__") and code.co_name not in ("__init__", "__call__"):
        return f"`{code.co_name}` keeps Python's own control flow: call an ordinary method, or "
    return _CONVERTED
