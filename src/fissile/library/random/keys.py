"""Keys. One is a `uint64`, so it can be an argument, an element, or the state of a loop."""

from enum import IntEnum
from typing import Any

import numpy as np

from fissile.ir.types import U64
from fissile.language.operands import constant, operand, type_of
from fissile.language.ops import producers
from fissile.language.trace import scope
from fissile.language.trace.scope import mistake
from fissile.language.values import Traced
from fissile.library.argument_checks import with_kind
from fissile.library.elementwise.elements import astype
from fissile.library.random.philox import philox


class Use(IntEnum):
    """The high half of the counter, which keeps the blocks of one key's uses apart."""

    DRAW = 0
    SPLIT = 1
    FOLD_IN = 2


def block(key: Any, position: Any, use: Use) -> tuple[Any, Any]:
    """128 random bits, as two `uint64` scalars."""
    return philox(key, astype(position, U64), constant(use, U64))


def checked_key(key: Any) -> Any:
    found = operand(key)
    if (dtype := type_of(found).dtype) != U64:
        message = f"a key is a uint64, not {dtype}: make one with fs.random.key(seed)"
        raise mistake(TypeError, message)
    return found


def _bits(value: Any, what: str) -> Any:
    """Integers as `uint64`. Negative ones wrap, whether they are known now or only later."""
    if isinstance(value, int | np.integer):
        if not -(2**63) <= int(value) < 2**64:
            raise mistake(OverflowError, f"{what} must fit in 64 bits, and {value} does not")
        return np.uint64(int(value) % 2**64)
    array = with_kind(value, "biu", what)
    return astype(value if isinstance(value, Traced) else array, U64)


def key(seed: Any) -> Any:
    """The key of the stream that the integer `seed` names."""
    return _bits(seed, "the seed")


@scope.one_operation()
def split(key: Any, n: Any = 2) -> Any:
    """An array of `n` new keys, whose streams are independent of each other and of `key`'s."""

    def children(parent: Any) -> Any:
        return producers.generate((n,), lambda i: block(parent, i, Use.SPLIT)[0])

    return producers.map(children, checked_key(key))


def fold_in(key: Any, i: Any) -> Any:
    """A new key for each integer `i`, such as the number of a step or of an element."""
    return producers.map(
        lambda parent, position: block(parent, position, Use.FOLD_IN)[0],
        checked_key(key),
        _bits(i, "what is folded into a key"),
    )
