"""The status of a call on a GPU: the device memory that `call` points to in a kernel.

It holds the flag, a failed check's site and values, and then a slot for each scalar that a kernel
gives. The host may load a slot, and nothing else of the device's. It waits for the value only if a
host step needs it.
"""

from fissile.lower.plan import MOST_VALUES

#: Offsets: of the second `int32`, after the flag; of a failed check's 8-byte values; of the slots.
SITE, VALUES = 4, 8
SLOTS = VALUES + 8 * MOST_VALUES
