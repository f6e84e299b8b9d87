"""Segments of an axis, given by offsets, lengths or flags, and the checks that make them safe."""

from typing import Any, NamedTuple

from fissile.ir.array import FALSE, TRUE, Filter, build
from fissile.ir.array.build import ONE, ZERO, prim
from fissile.ir.array.node import Node, Nodes
from fissile.ir.types import BOOL, I64
from fissile.language.elementwise import cast
from fissile.language.indices import as_integers, integer
from fissile.language.ops.permutes import Write, write
from fissile.language.ops.scans import running
from fissile.language.staging.tabulate import tabulate
from fissile.language.trace import scope
from fissile.language.trace.scope import mistake
from fissile.language.values import Exp

#: No array has this many items on an axis. Sums of lengths stop here, and so never wrap.
TOO_MANY = build.const(1 << 48)


class Segments(NamedTuple):
    """Consecutive ranges that cover an axis of `total` items."""

    offsets: Node
    #: How many there are.
    number: Node
    total: Node
    #: Whether the offsets are known to rise. The user's are checked where they are read.
    rising: bool = True

    def bounds(self, segment: Node) -> tuple[Node, Node]:
        """The start and the stop of one segment, inside a function of its number."""
        start, stop = _item(self.offsets, segment), _item(self.offsets, prim("add", segment, ONE))
        if not self.rising:
            chain = (ZERO, start), (start, stop), (stop, self.total)
            message = "`offsets` must rise from 0 to {}, but segment {} runs from {} to {}"
            scope.require(
                build.conjunction(prim("less_equal", *pair) for pair in chain),
                scope.site(ValueError, message),
                *(self.total, segment, start, stop),
            )
        # The reads may run before the check, so they must be safe on their own.
        start = prim("minimum", prim("maximum", start, ZERO), self.total)
        return start, prim(
            "maximum", prim("minimum", prim("maximum", stop, ZERO), self.total), start
        )

    def heads(self, reverse: bool = False, padded: bool = False) -> tuple[Node, Node]:
        """For each item: whether it is the first of its segment, and that segment if so, or 0.

        In `reverse` the last item is marked. If `padded`, each segment has one more item.
        """
        length = prim("add", self.total, self.number) if padded else self.total
        blank = scope.results(build.generate(scope.anchor(), (length,), lambda _: (FALSE, ZERO)))

        def element(at: Nodes) -> Write:
            start, stop = self.bounds(at[0])
            if padded:
                return TRUE, [prim("add", stop if reverse else start, at[0])], (TRUE, at[0])
            head = prim("subtract", stop, ONE) if reverse else start
            return prim("less", start, stop), [head], (TRUE, at[0])

        marked, numbers = write(blank, (self.number,), element, "none")
        return marked, numbers


def require_one_form(offsets: Any, lengths: Any, flags: Any) -> None:
    if sum(given is not None for given in (offsets, lengths, flags)) != 1:
        raise mistake(
            TypeError, "give the segments by exactly one of offsets=, lengths= and flags="
        )


def segments_of(total: Node, offsets: Any, lengths: Any, flags: Any) -> Segments:
    """The user's segments of an axis of `total` items, in whichever form is not None."""
    require_one_form(offsets, lengths, flags)
    if offsets is not None:
        return _from_offsets(_integers(offsets, "offsets"), total)
    if lengths is not None:
        return _from_lengths(_integers(lengths, "lengths"), total)
    return _from_flags(_vector(checked_flags(flags, total), "flags"), total)


def checked_flags(flags: Any, total: Node) -> Node:
    """Booleans whose last axis has `total` items."""
    node = _typed(flags, "flags", "biu", "booleans")
    message = "`flags` must have one item for each of the {} on the last axis, but it has {}"
    own = node.shape[-1]
    scope.require(prim("equal", own, total), scope.site(ValueError, message), total, own)
    return cast(node, BOOL)


def end_to_end(lengths: Node) -> Segments:
    """Segments of these `int64` lengths, none negative. Their total stops at `TOO_MANY`."""

    def at_most(value: Node) -> Node:
        return prim("minimum", value, TOO_MANY)

    [count] = lengths.shape
    limited = build.generate(scope.anchor(), (count,), lambda at: [at_most(_item(lengths, at[0]))])
    left, right = build.var(I64), build.var(I64)
    add = build.function((left, right), [at_most(prim("add", left, right))])
    [offsets] = running(scope.results(limited), (count,), 0, add, (ZERO,), (ZERO,), "full")
    return Segments(offsets, count, prim("maximum", _item(offsets, count), ZERO))


def _from_offsets(offsets: Node, total: Node) -> Segments:
    [length] = offsets.shape
    empty = scope.site(ValueError, "`offsets` must have one item more than there are segments")
    scope.require(prim("less", ZERO, length), empty)
    first, last = (
        _item(offsets, build.bounded(scope.pin(build.const(end)), length, empty)) for end in (0, -1)
    )
    message = "`offsets` must rise from 0 to {}, the number of items, but it runs from {} to {}"
    scope.require(
        build.conjunction((prim("equal", first, ZERO), prim("equal", last, total))),
        scope.site(ValueError, message),
        *(total, first, last),
    )
    count = prim("maximum", prim("subtract", length, ONE), ZERO)
    return Segments(offsets, count, total, rising=False)


def _from_lengths(lengths: Node, total: Node) -> Segments:
    def checked(at: Nodes) -> Exp:
        length = _item(lengths, at[0])
        fits = prim("less_equal", ZERO, length), prim("less_equal", length, total)
        message = "`lengths` must lie between 0 and {}, the number of items, but item {} is {}"
        scope.require(build.conjunction(fits), scope.site(ValueError, message), total, *at, length)
        return Exp(length)

    found = end_to_end(tabulate(lengths.shape, checked).node)
    message = "`lengths` must add up to {}, the number of items, but the sum is {}"
    scope.require(
        prim("equal", found.total, total), scope.site(ValueError, message), total, found.total
    )
    return found._replace(total=total)


def _from_flags(flags: Node, total: Node) -> Segments:
    [position] = indices = build.index_vars((prim("add", total, ONE),))
    inner = build.conjunction((prim("less", ZERO, position), prim("less", position, total)))
    [starts] = build.branch(
        prim("likely", inner),
        lambda token: [build.pinned_read(token, flags, [position])],
        lambda _: [TRUE],
    )
    [offsets] = scope.results(Filter(scope.anchor(), build.function(indices, (starts, position))))
    return Segments(offsets, prim("maximum", prim("subtract", offsets.shape[0], ONE), ZERO), total)


def _item(vector: Node, position: Node) -> Node:
    return integer(Exp(build.index(vector, (position,))), "an item")


def _integers(given: Any, name: str) -> Node:
    return _vector(_typed(given, name, "iu", "integers"), name)


def _typed(given: Any, name: str, kinds: str, wanted: str) -> Node:
    node = as_integers(given)
    if node.dtype.kind not in kinds or not node.rank:
        found = f"an array of {node.dtype}" if node.rank else "a scalar"
        raise mistake(TypeError, f"`{name}` must be an array of {wanted}, not {found}")
    return node


def _vector(node: Node, name: str) -> Node:
    if node.rank != 1:
        message = f"`{name}` must have one axis, not {node.rank}: every row has the same segments"
        raise mistake(ValueError, message)
    return node
