"""Calls of programs that assign into their arguments."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fissile.ir.contents import Contents
from fissile.ir.errors import Unsupported
from fissile.language.interop.data import Array, host_view
from fissile.language.mutation.overlaps import overlap
from fissile.language.mutation.striding import may_overlap_itself
from fissile.language.trace.scope import mistake
from fissile.runtime.expression_cache import Loaded


def call_writing(
    loaded: Loaded, written: Sequence[int], args: list[Any], originals: Sequence[Any]
) -> list[Any]:
    """`loaded(args)`, where the arguments at `written` change the user's `originals`."""
    views: list[Any] = list(map(host_view, originals))
    for position in written:
        _require_writable(position, originals, views)
    results = loaded(args)
    for position in written:
        if not np.may_share_memory(views[position], args[position]):  # swapped or misaligned
            views[position][...] = args[position]
    return results


class ReadOnly(Unsupported, ValueError):
    """NumPy's own error if the assignment is reached, and a refusal if it is not."""


class Overlapping(Unsupported):
    """A written input overlaps another, and the trace takes them to be apart."""


def has_overlap(written: Sequence[int], originals: Sequence[Any]) -> bool:
    views = list(map(host_view, originals))
    return any(views[at] is not None and _overlaps_another(at, views) for at in written)


def _overlaps_another(position: int, views: Sequence[Any]) -> bool:
    others = (view for at, view in enumerate(views) if at != position and view is not None)
    return any(overlap(views[position], other) for other in others)


def _require_writable(position: int, originals: Sequence[Any], views: Sequence[Any]) -> None:
    target, start = views[position], "the function assigns into an argument that"
    if isinstance(originals[position], Array | Contents):
        raise mistake(ReadOnly, f"{start} is an immutable fs.Array; pass a copy")
    if target is None:
        raise mistake(ReadOnly, f"{start} is not an array in the caller's memory; pass a copy")
    if not target.flags.writeable:
        raise mistake(ReadOnly, f"{start} is read-only; pass a copy")
    if _overlaps_another(position, views):
        advice = "pass a copy, or pass their common base and take the views inside"
        raise mistake(Overlapping, f"{start} overlaps another; {advice}")
    if may_overlap_itself(target):
        raise mistake(Unsupported, f"{start} may hold one item at several indices; pass a copy")
