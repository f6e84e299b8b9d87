"""One side of a contraction: its operands for some steps of a block's rows, or of its columns.

A panel lies in shared memory step by step, whichever way its arrays lie, and there are two: threads
load the next one into registers, work on this one, and only then wait for the loads and store them.
"""

from collections.abc import Sequence
from typing import NamedTuple

from fissile.ir.array import Index
from fissile.ir.array.node import Node
from fissile.ir.kernel.builder import Cell, Value
from fissile.ir.types import BOOL, I32, I64
from fissile.lower import buffers
from fissile.lower.gpu.groups import Records
from fissile.lower.gpu.state import GpuLowering, Thread
from fissile.schedule.gpu.contraction import BANKS, RUN, Side, ThreadSplit, panel_items
from fissile.schedule.gpu.target import VECTOR_BYTES


class _Stream(NamedTuple):
    """A read that a thread makes for one run of each panel."""

    address: Cell
    #: In items along the run, and in bytes from panel to panel.
    stride: Value
    advance: Value
    registers: Value


class _Load(NamedTuple):
    """A thread's run in each panel."""

    exists: Value
    line: Value
    offset: Value
    #: In shared memory. Like the addresses it is a cell, or the compiler would work it out afresh.
    place: Cell
    streams: dict[Index, _Stream]


class Panels:
    def __init__(
        self,
        lw: GpuLowering,
        side: Side,
        at: Thread,
        share: ThreadSplit,
        depth: int,
        corner: Sequence[Value],
        rank: Value,
    ) -> None:
        """`corner` is the block's first row, or column, and its first step."""
        self.side, self.lw, self.share, self.depth, self.rank = side, lw, share, depth, rank
        k, (self.start, self.first) = self.lw.k, corner
        self.count = (self.lw.value(side.index.extent) - self.start).min(share.size).to(I32)
        self.vector, self.items = min(side.vector, share.each), panel_items(share, depth)
        self.memory = [k.shared(dtype, 2 * self.items) for dtype in side.dtypes]
        #: Whether each run exists and is aligned. It is the same in all threads.
        self.is_regular = self.count.eq(share.size)
        runs = depth * share.size // RUN
        self.loads = [
            self._load(
                at.thread + n, at.thread < runs if runs < at.threads else k.const(True, BOOL)
            )
            for n in range(0, runs if side.operands else 0, at.threads)
        ]
        #: Of the thread's first operand in the panel that it works on, and from there to the other.
        self.place = k.cell((rank * self.vector + self.items).to(I32))
        self.jump = k.cell(-self.items, I32)

    def _load(self, number: Value, exists: Value) -> _Load:
        lw, k, side = self.lw, self.lw.k, self.side
        across = (self.depth if side.along_steps else self.share.size) // RUN
        line, offset = number >> across.bit_length() - 1, (number & (across - 1)) * RUN
        streams = {}
        with lw.scope(self._corner(self.first)):
            for read, slopes in side.early.items():
                buffer, size = lw.buffer(read.array), read.dtype.itemsize
                corner = buffer.data + buffers.flat_index(buffer, lw.values(read.indices)) * size
                pitch, stride = [buffers.flat_index(buffer, [*map(k.const, s)]) for s in slopes]
                if stride.constant == 1:
                    odd = (corner.to(I64) | pitch * size) & (min(VECTOR_BYTES, RUN * size) - 1)
                    self.is_regular &= odd.eq(0)
                advance = (stride if side.along_steps else pitch) * (self.depth * size)
                address = k.cell(corner + (line * pitch + offset * stride) * size)
                streams[read] = _Stream(address, stride, advance, k.private(read.dtype, RUN))
        place = self._row(offset) + line if side.along_steps else self._row(line) + offset
        return _Load(exists, line, offset, k.cell(place.to(I32)), streams)

    def _corner(self, step: Value) -> list[tuple[int, Value]]:
        corner = (self.start, step) if self.side.along_steps else (step, self.start)
        return list(zip(self.side.element.ids[1:], corner))

    def _row(self, step: Value) -> Value:
        """Each quarter of the steps is skewed by a quarter of the banks. So the runs of one line
        are stored in other banks, and the lanes that feed a tensor core load from others."""
        size = max([2, *[dtype.itemsize for dtype in self.side.dtypes]])
        return step * self.share.size + (step >> self.depth.bit_length() - 3) * (BANKS // size)

    def _inside(self, load: _Load, steps: Value) -> Value:
        """The items of a run that exist, when `steps` are left. It may exceed the run."""
        lines, items = (self.count, steps) if self.side.along_steps else (steps, self.count)
        is_line = load.exists & (load.line.to(I32) < lines)
        return self.lw.k.select(is_line, items - load.offset.to(I32), 0)

    def position(self, place: Value) -> Value:
        """Of one of a thread's rows, or columns. Neighbouring threads have neighbouring vectors."""
        piece = place // self.vector * self.share.threads + self.rank
        return self.start + piece * self.vector + place % self.vector

    def item(self, step: Value, shift: Value, first: int, further: Value) -> Value:
        """What `own` gives at `first + further`, in the thread whose rank is greater by `shift`.
        That must be in the same vector as `first`."""
        within = first % self.vector
        place = self._row(step) + (first - within) * self.share.threads + within
        place += self.place.get().to(I64) + shift * self.vector + further
        return self.lw.k.load(self.side.dtypes[0], self.memory[0], place)

    def own(self, step: Value) -> Records:
        """For a step of the panel: the operands of the thread's rows, or columns."""
        k, dtypes = self.lw.k, self.side.dtypes
        found = Records(dtypes, [k.private(dtype, self.share.each) for dtype in dtypes])
        for dtype, panel, registers in zip(dtypes, self.memory, found.fields):
            for first in range(0, self.share.each, self.vector):
                place = self.place.get().to(I64) + self._row(step) + first * self.share.threads
                k.store(registers, first, *k.load_vector(dtype, panel, place, self.vector))
        return found

    def fetch_whole(self) -> None:
        """Starts on the next panel, which must be regular and have all its steps."""
        k = self.lw.k
        for load in self.loads:
            for read, (address, stride, _, registers) in load.streams.items():
                count = min(RUN, VECTOR_BYTES // read.dtype.itemsize) if stride.constant == 1 else 1
                with k.when(load.exists), k.unrolled(RUN // count) as piece:
                    values = k.load_vector(read.dtype, address.get(), piece * count * stride, count)
                    k.store(registers, piece * count, *values)

    def fetch(self, steps: Value) -> None:
        """Starts on any next panel, from which `steps` are left."""
        k = self.lw.k
        for load in self.loads:
            for read, (address, stride, _, registers) in load.streams.items():
                with k.unrolled(RUN) as j:
                    k.store(registers, j, k.const(0, read.dtype))
                    with k.when(j.to(I32) < self._inside(load, steps)):
                        k.store(registers, j, k.load(read.dtype, address.get(), j * stride))

    def complete(self, step: Value, steps: Value) -> None:
        """Stores the next panel, which begins at `step`. After a barrier it is the thread's own."""
        k, side, jump = self.lw.k, self.side, self.jump.get()
        for load in self.loads:
            ready: dict[Node, Value] = {read: s.registers for read, s in load.streams.items()}
            ready |= self._computed(load, step, steps)
            place = load.place.get().to(I64)
            with k.when(load.exists):
                for node, panel in zip(side.operands, self.memory):
                    count = 1 if side.along_steps else side.vector
                    for j in range(0, RUN, count):
                        values = [k.load(node.dtype, ready[node], j + n) for n in range(count)]
                        gap = self._row(k.const(j)) if side.along_steps else j
                        k.store_vector(panel, place + gap, values)
            load.place.set(load.place.get() - jump)
            for stream in load.streams.values():
                stream.address.set(stream.address.get() + stream.advance)
        self.place.set(self.place.get() + jump)
        self.jump.set(-jump)

    def _computed(self, load: _Load, step: Value, steps: Value) -> dict[Node, Value]:
        lw, k = self.lw, self.lw.k
        nodes = [node for node in self.side.operands if node not in load.streams]
        if not nodes:
            return {}
        found = Records([n.dtype for n in nodes], [k.private(n.dtype, RUN) for n in nodes])
        (outer, first), (inner, start) = self._corner(step)
        with k.unrolled(RUN) as j:
            found[j] = [k.const(0, node.dtype) for node in nodes]
            indices = (outer, first + load.line), (inner, start + load.offset + j)
            with k.when(j.to(I32) < self._inside(load, steps)), lw.attempt():
                with lw.scope([(self.side.element.ids[0], None), *indices]):
                    for read, stream in load.streams.items():
                        lw.define(read, k.load(read.dtype, stream.registers, j))
                    found[j] = lw.values(nodes)
        return dict(zip(nodes, found.fields))
