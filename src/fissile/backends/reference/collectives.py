"""The operations that visit every index of a shape.

Each widens the batch: the indices of all its items become the items of the element function.
Associative functions are applied in a balanced tree, with their operands in order.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from fissile.backends.reference.frame import Frame
from fissile.backends.reference.values import (
    Arrays,
    Column,
    Space,
    fault,
    merge,
    pick,
    spread,
    take,
)
from fissile.ir.array import Filter, Fold, Generate, Lambda, Permute, Scan, Sort
from fissile.ir.types import I64

#: Indices in one batch: enough to hide the interpreter's own cost, few enough to stay in cache.
_CHUNK = 1 << 16

Fields = Sequence[Column]


def _chunks(frame: Frame, element: Lambda, space: Space) -> Iterator[tuple[Column, Fields]]:
    """The results of `element` in row-major order, with the item that each belongs to."""
    for start in range(0, space.total, _CHUNK):
        rows, indices = space.locate(start, min(start + _CHUNK, space.total))
        yield rows, [spread(field, len(rows)) for field in frame.call(element, rows, indices)]


def _elements(frame: Frame, element: Lambda) -> tuple[Space, Fields]:
    space = frame.space(frame.each(element.extents))
    for result in element.results:
        space.require_room(result.dtype)
    fields = [np.empty(space.total, result.dtype) for result in element.results]
    done = 0
    for rows, chunk in _chunks(frame, element, space):
        _put(fields, slice(done, done + len(rows)), chunk)
        done += len(rows)
    return space, fields


def _get(fields: Fields, where: Column) -> list[Column]:
    return [field[where] for field in fields]


def _put(fields: Fields, where: Column | slice, values: Fields) -> None:
    for field, value in zip(fields, values, strict=True):
        field[where] = value


def _reduce_runs(
    frame: Frame, combine: Lambda, keys: Column, rows: Column, fields: Fields
) -> tuple[Column, Fields]:
    """Where each run of equal `keys`, which are sorted, begins; and its `fields`, combined."""
    firsts = np.flatnonzero(np.diff(keys, prepend=-1))
    lengths = np.diff(firsts, append=len(keys))
    places = np.arange(len(keys)) - np.repeat(firsts, lengths)
    while len(places) > len(firsts):
        odd = (places & 1).astype(np.bool_)
        right, even = np.flatnonzero(odd), np.flatnonzero(~odd)
        pairs = frame.call(combine, rows[right], _get(fields, right - 1) + _get(fields, right))
        fields, rows, places = _get(fields, even), rows[even], places[even] >> 1
        _put(fields, right - np.arange(1, len(right) + 1), pairs)  # where the left ones now are
    return firsts, fields


def generate(frame: Frame, op: Generate) -> list[Arrays]:
    space, fields = _elements(frame, op.element)
    return [space.holding(field) for field in fields]


def fold(frame: Frame, op: Fold) -> Sequence[Column | Arrays]:
    space = Space(frame.each(op.element.extents), frame.size)
    init, empty = frame.each(op.init), np.flatnonzero(space.counts == 0)
    if len(empty) and not (init := init or frame.each(op.neutral)):
        raise fault("a fold has neither a seed nor an element")
    if not space.total:
        return init

    owners, partials = [], []
    for rows, fields in _chunks(frame, op.element, space):
        firsts, fields = _reduce_runs(frame, op.combine, rows, rows, fields)
        owners.append(rows[firsts])
        partials.append(fields)
    rows = np.concatenate(owners)
    fields = [np.concatenate(parts) for parts in zip(*partials, strict=True)]
    firsts, fields = _reduce_runs(frame, op.combine, rows, rows, fields)
    rows = rows[firsts]
    if init:
        fields = frame.call(op.combine, rows, [*[pick(seed, rows) for seed in init], *fields])
    if not len(empty):
        return fields
    return merge([(rows, fields), (empty, [pick(seed, empty) for seed in init])])


def scan(frame: Frame, op: Scan) -> list[Arrays]:
    space, fields = _elements(frame, op.element)
    rows, indices = space.locate(0, space.total)
    places, stride = indices[op.axis], np.ones(1, I64)
    for extent in space.extents[op.axis + 1 :]:
        stride = stride * pick(extent, rows)
    if op.reverse:
        places, stride = pick(space.extents[op.axis], rows) - 1 - places, -stride

    def extend(where: Column, earlier: list[Column]) -> None:
        own = _get(fields, where)
        operands = own + earlier if op.reverse else earlier + own
        _put(fields, where, frame.call(op.combine, rows[where], operands))

    # Blocks of `width` hold their own running folds. Each odd block takes in the one before it.
    width = 1
    while len(later := np.flatnonzero(places & width)):
        distance = (places[later] & (width - 1)) + 1
        extend(later, _get(fields, later - distance * pick(stride, later)))
        width *= 2
    if op.init and space.total:
        extend(np.arange(space.total), [pick(seed, rows) for seed in frame.each(op.init)])
    return [space.holding(field) for field in fields]


def filter_(frame: Frame, op: Filter) -> list[Arrays]:
    space, (keep, *fields) = _elements(frame, op.element)
    kept_before = np.concatenate([np.zeros(1, I64), np.cumsum(keep, dtype=I64)])
    kept = Space([kept_before[space.ends] - kept_before[space.starts]], frame.size)
    return [kept.holding(field[keep]) for field in fields]


def permute(frame: Frame, op: Permute) -> list[Arrays]:
    defaults = frame.each(op.defaults)
    space = frame.space(defaults[0].extents)
    stored = [default.packed(space).copy() for default in defaults]
    results = [space.holding(field) for field in stored]
    rank = len(space.extents)

    sources = Space(frame.each(op.element.extents), frame.size)
    for rows, (keep, *rest) in _chunks(frame, op.element, sources):
        kept = np.flatnonzero(keep)[::-1]  # the newer write is the left operand
        if not len(kept):
            continue
        written = take(results[0], rows[kept])
        assert isinstance(written, Arrays)
        targets = written.positions(_get(rest[:rank], kept))
        order = np.argsort(targets, kind="stable")
        kept, targets = kept[order], targets[order]
        firsts, new = _reduce_runs(frame, op.combine, targets, rows[kept], _get(rest[rank:], kept))
        targets = targets[firsts]
        operands = [*new, *_get(stored, targets)]
        _put(stored, targets, frame.call(op.combine, rows[kept[firsts]], operands))
    return results


def sort(frame: Frame, op: Sort) -> list[Arrays]:
    space, keys = frame.unpack(frame[op.keys])
    _, indices = space.locate(0, space.total)
    line_starts = np.arange(space.total) - indices[-1]
    order = np.lexsort((keys, line_starts))
    return [space.holding(order - line_starts if op.positions else keys[order])]
