"""The subscripts of `einsum`, as a label for each axis of each operand and of the result."""

import re
from collections import Counter
from collections.abc import Sequence
from string import ascii_letters
from typing import Any, TypeAlias

from fissile.language.trace.scope import mistake

#: A letter; or, for an axis under the ellipsis, its negative position counted from the last one.
Label: TypeAlias = str | int
Labels: TypeAlias = tuple[Label, ...]

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")
_LETTERS = sorted(ascii_letters)


def from_sublists(arguments: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """The subscripts and operands of the form `einsum(a, [0, 1], b, [1, ...], [0, ...])`."""

    def term(sublist: Any) -> str:
        if not isinstance(sublist, list | tuple) or not all(
            item is ... or (isinstance(item, int) and 0 <= item < len(_LETTERS)) for item in sublist
        ):
            wanted = f"a string, or after each operand a list of integers below {len(_LETTERS)}"
            raise mistake(ValueError, f"einsum's subscripts must be {wanted}, not {sublist!r}")
        return "".join("..." if item is ... else _LETTERS[item] for item in sublist)

    paired = len(arguments) // 2 * 2
    inputs = ",".join(map(term, arguments[1:paired:2]))
    return "->".join([inputs, *map(term, arguments[paired:])]), arguments[:paired:2]


def parse(subscripts: str, ranks: Sequence[int]) -> tuple[list[Labels], Labels]:
    """The labels of operands of `ranks`, and those of the result."""

    def wrong(reason: str) -> Exception:
        return mistake(ValueError, f"in einsum's subscripts {subscripts!r}, {reason}")

    def split(term: str) -> tuple[str, bool, str]:
        found = _TERM.fullmatch(term)
        if found is None:
            raise wrong(f"{term!r} must be letters, with at most one '...'")
        return found[1], bool(found[2]), found[3]

    left, arrow, right = subscripts.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != len(ranks):
        raise wrong(f"there are {len(terms)} terms for {len(ranks)} operands")
    inputs: list[Labels] = []
    for term, rank in zip(terms, ranks):
        head, dots, tail = split(term)
        spare = rank - len(head) - len(tail)
        if spare < 0 or (spare and not dots):
            raise wrong(f"{term!r} does not fit an operand with {rank} axes")
        inputs.append((*head, *range(-spare, 0), *tail))

    counts = Counter(label for labels in inputs for label in labels)
    hidden = sorted(label for label in counts if isinstance(label, int))
    if not arrow:
        once = [label for label, count in counts.items() if isinstance(label, str) and count == 1]
        return inputs, (*hidden, *sorted(once))
    head, dots, tail = split(right)
    if hidden and not dots:
        raise wrong("the result needs a '...' for the axes under that of an operand")
    for letter in head + tail:
        if letter not in counts:
            raise wrong(f"the result's {letter!r} is in no operand")
        if (head + tail).count(letter) > 1:
            raise wrong(f"the result has {letter!r} twice")
    return inputs, (*head, *hidden, *tail)
