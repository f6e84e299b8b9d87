"""Runs an operation that reads all over an array which its device cannot hold.

The device computes the positions, the host picks those items, and the device does the rest.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fissile.backends import cancellation
from fissile.distribute.launching import Launcher
from fissile.distribute.members import Member
from fissile.distribute.spilling import host_array
from fissile.ir.array.node import Node
from fissile.ir.contents import Contents
from fissile.passes.fission.lookups import Lifted
from fissile.passes.fission.scalars import Values

#: The host picks so many items at a time, which bounds its scratch and a cancellation's wait.
_AT_A_TIME = 1 << 18


def fetched(launcher: Launcher, lifted: Lifted, values: Values, place: Member) -> Sequence[Any]:
    given: dict[Node, Contents] = {}
    for source, positions, slot, extents in lifted.lookups:
        items = host_array(values.each(extents), slot.dtype, launcher.room)
        inputs = [given.get(n) or values[n] for p in positions for n in p.sources if n.rank]
        # Where a position would come from an empty array, the read is never made.
        if items.size and all(math.prod(array.shape) for array in inputs):
            at = [launcher.run(piece, values, given, place)[0].read() for piece in positions]
            _pick(items, values[source].read(), [np.broadcast_to(a, items.shape) for a in at])
        given[slot] = Contents.of(items)
    return launcher.run(lifted.rest, values, given, place)


def _pick(items: NDArray[Any], source: NDArray[Any], positions: list[NDArray[Any]]) -> None:
    obeyed, rows = cancellation.current(), _AT_A_TIME * len(items) // items.size
    for first in range(0, len(items), rows or 1):
        if obeyed is not None:
            obeyed.check()
        if rows:
            own = slice(first, first + rows)
            items[own] = source[tuple([at[own] for at in positions])]
        else:
            _pick(items[first], source, [at[first] for at in positions])
