"""Between records that lie end to end and a vector for each of their fields.

An even count of fields is halved, which takes count * log(count) shuffles. With an odd count, the
items of one field lie in different lanes of their registers, so blends and one shuffle gather them.
No vector here has a width that is not a power of two: LLVM would move its items one at a time.
"""

from collections.abc import Sequence

from fissile.backends.cpu.emit.text import FunctionText, Register


def _lanes(f: FunctionText, value: Register) -> int:
    """As many as one instruction can shuffle in any order."""
    size = value.dtype.itemsize
    crosses = size >= 4 or f.target.has("avx512vbmi" if size == 1 else "avx512bw")
    return min(value.width, (f.target.vector_bits // 8 if crosses else 16) // size)


def _blended(f: FunctionText, parts: Sequence[Register], sources: Sequence[int]) -> Register:
    """Each lane from the same lane of the part that `sources` names."""
    first, *others = sorted(set(sources))
    blend, lanes = parts[first], len(sources)
    for other in others:
        pattern = [lane + lanes * (source == other) for lane, source in enumerate(sources)]
        blend = f.shuffle(pattern, blend, parts[other])
    return blend


def fields_of(f: FunctionText, vectors: Sequence[Register]) -> list[Register]:
    """`vectors` are neighbours in memory, and as many as the fields."""
    count, width = len(vectors), vectors[0].width
    if count == 1:
        return list(vectors)
    if count % 2 == 0:
        pairs = list(zip(vectors[::2], vectors[1::2], strict=True))
        halves = [[f.shuffle(range(k, 2 * width, 2), *pair) for pair in pairs] for k in (0, 1)]
        even, odd = (fields_of(f, half) for half in halves)
        return [field for pair in zip(even, odd, strict=True) for field in pair]
    lanes, fields = _lanes(f, vectors[0]), []
    parts = [part for vector in vectors for part in f.pieces(vector, lanes)]
    for field in range(count):
        items = range(field, count * lanes, count)
        sources = [item // lanes for item in sorted(items, key=lambda item: item % lanes)]
        blends = [_blended(f, parts[k : k + count], sources) for k in range(0, len(parts), count)]
        order = [item % lanes for item in items]
        fields.append(f.concatenate([f.shuffle(order, blend) for blend in blends]))
    return fields


def records_of(f: FunctionText, fields: Sequence[Register]) -> list[Register]:
    """The inverse of `fields_of`."""
    count, width = len(fields), fields[0].width
    if count == 1:
        return list(fields)
    if count % 2 == 0:
        pairs = zip(records_of(f, fields[::2]), records_of(f, fields[1::2]), strict=True)
        pattern = [k % 2 * width + k // 2 for k in range(2 * width)]
        halves = pattern[:width], pattern[width:]
        return [f.shuffle(half, *pair) for pair in pairs for half in halves]
    lanes, parts = _lanes(f, fields[0]), []
    for group in zip(*[f.pieces(field, lanes) for field in fields], strict=True):
        turned = [
            f.shuffle(sorted(range(lanes), key=lambda k: (field + k * count) % lanes), items)
            for field, items in enumerate(group)
        ]
        for start in range(0, count * lanes, lanes):
            parts.append(_blended(f, turned, [(start + k) % count for k in range(lanes)]))
    each = width // lanes
    return [f.concatenate(parts[k : k + each]) for k in range(0, len(parts), each)]
