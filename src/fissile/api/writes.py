"""Calls of programs that assign into their arguments."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fissile.ir.contents import Contents
from fissile.language.interop.data import Array, elsewhere
from fissile.language.trace.scope import mistake
from fissile.language.values import Acc
from fissile.runtime.expression_cache import Loaded

#: Whether strided arrays overlap is NP-hard. Past this effort they are taken to.
_OVERLAP_EFFORT = 1 << 16


def call_writing(
    loaded: Loaded, written: Sequence[int], args: list[Any], originals: Sequence[Any]
) -> list[Any]:
    """`loaded(args)`, where the arguments at `written` change the user's `originals`."""
    # An expression has been computed into an array of its own, and takes the outcome afterwards.
    args = [
        np.asarray(arg) if at in written and isinstance(originals[at], Acc) else arg
        for at, arg in enumerate(args)
    ]
    pairs = zip(originals, args, strict=True)
    views = [_view(arg if isinstance(original, Acc) else original) for original, arg in pairs]
    for position in written:
        problem = _obstacle(position, originals, views)
        if problem is not None:
            message = f"the function assigns into an argument that {problem}; pass a copy"
            raise mistake(ValueError, message)
    results = loaded(args)
    for position in written:
        if isinstance(originals[position], Acc):
            originals[position][...] = args[position]
        elif not np.may_share_memory(views[position], args[position]):  # swapped or misaligned
            views[position][...] = args[position]
    return results


def _view(original: Any) -> Any:
    """The user's own memory."""
    if isinstance(original, np.ndarray):
        return original
    if isinstance(original, Array) or elsewhere(original) is not None:
        return None
    if hasattr(original, "__dlpack__"):
        return np.from_dlpack(original)
    try:
        return np.asarray(memoryview(original))
    except TypeError:
        return None


def _obstacle(position: int, originals: Sequence[Any], views: Sequence[Any]) -> str | None:
    target = views[position]
    if isinstance(originals[position], Array | Contents):
        return "is an immutable fs.Array"
    if target is None or not target.ndim:
        return "is not an array in the caller's memory"
    if not target.flags.writeable:
        return "is read-only"
    others = (view for at, view in enumerate(views) if at != position and view is not None)
    return "overlaps another" if any(_overlap(target, other) for other in others) else None


def _overlap(first: Any, second: Any) -> bool:
    try:
        return bool(np.shares_memory(first, second, max_work=_OVERLAP_EFFORT))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True
