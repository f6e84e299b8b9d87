"""What is known of how an array lies in memory."""

from enum import IntEnum

#: An axis of up to this many items is unrolled, if its extent is a constant.
SHORT = 16


class Layout(IntEnum):
    DENSE = 0
    #: The last axis is contiguous.
    ROWS = 1
    #: The first axis is contiguous.
    COLUMNS = 2
    STRIDED = 3
