"""Philox4x32-10, from Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3".

Each word of 32 bits is held in a `uint64`, because vector units multiply words in that form.
"""

from typing import Any

WORD = 0xFFFF_FFFF
_MULTIPLIERS = 0xD251_1F53, 0xCD9E_8D57
_KEY_STEPS = 0x9E37_79B9, 0xBB67_AE85
_ROUNDS = 10


def philox(key: Any, low: Any, high: Any) -> tuple[Any, Any]:
    """The low and high halves of the block for a counter, given as halves. All are `uint64`."""
    a, b, c, d = low & WORD, low >> 32, high & WORD, high >> 32
    first, second = key, key >> 32
    for _ in range(_ROUNDS):
        left, right = a * _MULTIPLIERS[0], c * _MULTIPLIERS[1]
        a, b = ((right >> 32) ^ b ^ first) & WORD, right
        c, d = ((left >> 32) ^ d ^ second) & WORD, left
        first, second = first + _KEY_STEPS[0], second + _KEY_STEPS[1]
    return a | (b << 32), c | (d << 32)
