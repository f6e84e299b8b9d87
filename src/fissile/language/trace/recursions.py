"""Foresees the size of a recursion that branches, from the levels that it has finished.

Calls that began together end from the innermost outwards. If the values made so far grow by one
steady factor with each that ends, those that are still open will multiply them by it too.
"""

import itertools
import sys
from collections import Counter, defaultdict
from types import CodeType, FrameType

from fissile.language.trace.scope import is_users

#: So many levels must have grown by factors that are this close to each other.
_LEVELS, _SPREAD = 3, 1.15
#: The growth of a polynomial looks steady too, below this factor.
_LEAST_FACTOR = 1.5
#: A level is measured well from this many values.
_FEWEST_VALUES = 384


class Recursions:
    def __init__(self) -> None:
        #: The size of the trace when each open call was first seen.
        self._starts: dict[FrameType, int] = {}
        #: For calls of one function with one start: the values made when so many were left.
        self._made: defaultdict[tuple[CodeType, int], dict[int, int]] = defaultdict(dict)

    def foreseen(self, size: int) -> float:
        """The values that a trace which has `size` now will reach. Ask at short intervals."""
        starts, frame = {}, sys._getframe().f_back
        while frame is not None:
            if is_users(frame.f_code.co_filename):
                starts[frame] = self._starts.get(frame, size)
            frame = frame.f_back
        self._starts, sizes = starts, defaultdict(list)
        for (code, start), left in Counter((f.f_code, at) for f, at in starts.items()).items():
            made = self._made[code, start]
            made.setdefault(left, size - start)
            levels = [made.get(left + level, 0) for level in range(_LEVELS + 1)]
            if min(levels) >= _FEWEST_VALUES:
                factors = [outer / inner for outer, inner in itertools.pairwise(levels)]
                if min(factors) >= max(_LEAST_FACTOR, max(factors) / _SPREAD):
                    sizes[start].append(levels[0] * min(factors) ** min(left, 64))
        # Each side of a conditional has frames of its own, and the outer calls may be in another.
        return max(map(min, sizes.values()), default=size)
