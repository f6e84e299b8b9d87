"""Batcher's bitonic sorting network, on items that stay in vector registers.

Each item travels on a numbered wire, and each stage compares wires whose numbers differ in some
bits. Some bits of the number choose the register, and the others the lane. A stage on a register
bit is just a minimum and a maximum; a lane bit first trades places with the register bit that is
needed last, for one shuffle in each register. Nothing is shuffled back until the end.
"""

from collections.abc import Sequence

from fissile.ir.kernel.builder import Value

#: Where the item of each wire is: a register and a lane.
_Places = dict[int, tuple[Value, int]]


def _stages(bits: int) -> list[tuple[int, int]]:
    """The bit that is clear in the wire that gets the minimum, and the bits that differ."""
    stages = []
    for top in range(bits):
        stages.append((1 << top, (2 << top) - 1))
        stages += [(1 << bit, 1 << bit) for bit in reversed(range(top))]
    return stages


def _groups(places: _Places, chosen: int) -> dict[int, list[int]]:
    """The wires of each register, if the bits `chosen` pick it, in an order that moves few."""
    groups: dict[int, list[int]] = {}
    for wire in places:
        groups.setdefault(wire & chosen, []).append(wire)
    for wires in groups.values():
        sources = list(dict.fromkeys(places[wire][0] for wire in wires))
        lanes = [places[wire][1] for wire in wires if places[wire][0] is sources[0]]
        # Half of each of two registers comes in runs of `run` lanes, which then alternate.
        run = 1
        while lanes[0] ^ run in lanes:
            run *= 2
        wires.sort(
            key=lambda w: (places[w][1] // (2 * run), sources.index(places[w][0]), places[w][1])
        )
    return groups


def _gathered(places: _Places, wires: Sequence[int]) -> Value:
    sources = list(dict.fromkeys(places[wire][0] for wire in wires))
    pattern = [sources.index(places[w][0]) * len(wires) + places[w][1] for w in wires]
    if pattern == list(range(len(wires))):
        return sources[0]
    return sources[0].builder.shuffle(pattern, *sources)


def _settle(places: _Places, wires: Sequence[int], register: Value) -> None:
    places.update({wire: (register, lane) for lane, wire in enumerate(wires)})


def _traded(chosen: int, needs: list[int]) -> int:
    """`chosen` with the first of `needs`, in place of its bit that is needed last."""
    if chosen & needs[0]:
        return chosen
    held = [1 << bit for bit in range(chosen.bit_length()) if chosen >> bit & 1]
    return chosen ^ needs[0] ^ max(held, key=lambda bit: [*needs, bit].index(bit))


def sorted_registers(registers: Sequence[Value], width: int) -> list[Value]:
    """The items of 2, 4, 8, ... `registers` in rising order, laid end to end."""
    count = len(registers)
    places = {wire: (registers[wire % count], wire // count) for wire in range(count * width)}
    stages = _stages((count * width).bit_length() - 1)
    last = [width << bit for bit in range(count.bit_length() - 1)]
    needs = [bit for bit, _ in stages] + last
    chosen = count - 1
    for step, (bit, differing) in enumerate(stages):
        chosen = _traded(chosen, needs[step:])
        for register, lower in _groups(places, chosen).items():
            if not register & bit:
                upper = [wire ^ differing for wire in lower]
                left, right = _gathered(places, lower), _gathered(places, upper)
                _settle(places, lower, left.min(right))
                _settle(places, upper, left.max(right))
    for bit in [bit for bit in last if not bit & chosen]:
        chosen = _traded(chosen, [bit, *last])
        for wires in _groups(places, chosen).values():
            _settle(places, wires, _gathered(places, wires))
    return [
        _gathered(places, range(first, first + width)) for first in range(0, len(places), width)
    ]
