"""Finds the way for an operation each of whose pieces would read more than a device holds."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from fissile.distribute.members import Member
from fissile.distribute.placement import WHOLES_IN_MEMORY, Placement
from fissile.ir.array.node import Node
from fissile.passes.fission.host_program import Stage
from fissile.passes.fission.lookups import Lifted
from fissile.passes.fission.scalars import Values


class Detour(NamedTuple):
    """The operation runs on `place` alone: as it is, or with the host making some reads."""

    place: Member
    lifted: Lifted | None


def detour(
    stage: Stage, values: Values, layout: Placement | None, places: Sequence[Member]
) -> Detour | None:
    """None if every place holds what a piece needs, or if nothing would help."""
    wide = _read_widely(stage, values, layout)
    size = sum(values[array].nbytes for array in wide)
    able = [place for place in places if place.is_host or size <= WHOLES_IN_MEMORY * place.limit]
    if len(able) == len(places):
        return None
    place = min(able or places, key=lambda each: each.pace)
    sources = tuple([a for a in wide if values[a].nbytes > place.limit / 2 / len(wide)])
    if (lifted := stage.without(sources)) is None or able:
        # Affine reads get smaller windows when the pieces are cut again.
        return Detour(place, None) if able and not (lifted and lifted.is_regular) else None
    if lifted.is_regular:
        picked = sum(math.prod(values.each(lookup.extents)) for lookup in lifted.lookups)
        if 2 * picked > max(math.prod(values[array].shape) for array in sources):
            return None
    return Detour(place, lifted)


def _read_widely(stage: Stage, values: Values, layout: Placement | None) -> list[Node]:
    """The arrays of which a piece needs most."""
    if layout is None:
        return stage.arrays
    wide = dict.fromkeys(array for array in stage.arrays if array in layout.split.piece.sources)
    for share in layout.shares if len(layout.shares) > 2 else ():
        for window, (start, stop) in zip(layout.split.footprint.windows, share.bounds):
            if 2 * (stop - start) > values[window.array].shape[window.axis]:
                wide[window.array] = None
    return list(wide)
