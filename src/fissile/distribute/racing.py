"""Times a whole program on one device against its split, so that splitting never loses for long.

The cost model judges each stage alone. It cannot see what a split loses between stages: tiles that
span them, updates in place, and the host's time for each step of a loop.
"""

import math

#: The first run of each way compiles, so it takes this many to know its time.
_TRIALS = 2
#: The whole program must take less than this part of the split's time, which may yet adapt.
_MARGIN = 0.95
#: The losing way is tried again once the other has run for this many times as long as that takes.
_PATIENCE = 64
#: The most that one slow call multiplies the time of its way by.
_RISE = 1.1


class Race:
    """For calls of one size. Racing threads may lose a measurement, nothing else."""

    def __init__(self) -> None:
        #: Each is by whether the program ran whole.
        self._runs = {False: 0, True: 0}
        self._seconds = {False: math.inf, True: math.inf}
        self._since_retrial = 0.0

    @property
    def whole_leads(self) -> bool:
        return self._seconds[True] < _MARGIN * self._seconds[False]

    def runs_whole(self) -> bool:
        """Whether the next call should."""
        for whole in (False, True):
            if self._runs[whole] < _TRIALS:
                return whole
        leader = self.whole_leads
        is_due = self._since_retrial > _PATIENCE * self._seconds[not leader]
        return leader != is_due

    def record(self, whole: bool, seconds: float) -> None:
        self._runs[whole] += 1
        is_retrial = whole != self.whole_leads
        self._since_retrial = 0 if is_retrial else self._since_retrial + seconds
        # A pause makes a call slower, never faster, so a longer time is believed only by degrees.
        known = self._seconds[whole]
        self._seconds[whole] = min(seconds, _RISE * known)
