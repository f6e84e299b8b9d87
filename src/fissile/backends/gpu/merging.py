"""A plan's merged kernel: one block that runs a list of small kernels in turn.

    launch(a, 1 block);  launch(b, 1 block)    ->    merged([1, a's parameters, 2, b's, 0])

Sizes are known only at the call, so `native/launches.py` makes the lists. A barrier orders the
accesses of one block as the end of a kernel would, and the code is the same, so no bit changes.
"""

from collections.abc import Iterator
from typing import NamedTuple

from fissile.backends.gpu.handles import Signature
from fissile.backends.gpu.native.layouts import MERGED_WORDS
from fissile.backends.gpu.source import Definition, KernelSource, Source
from fissile.ir import kernel
from fissile.ir.kernel import Block, Function
from fissile.ir.kernel.gpu import Launch

#: A kernel that may merge is compiled twice. So it has few lines, and all of them do together.
_MOST_LINES, _MOST_LINES_IN_ALL = 400, 3000
#: Of one kernel's shared memory. That of all adds up.
_MOST_SHARED_BYTES = 1024
_MERGED = """\
typedef struct {{ i64 words[{words}]; }} List;
{head} {name}(const List list) {{
    i32 at = 0;
    u64 stopped = 0;
    while (true) {{
        switch ((i32)list.words[at]) {{
{cases}
        default: return;
        }}
        {barrier}
    }}
}}
"""


class _Ends(NamedTuple):
    """Of some host steps: the small launches with which they may start and end."""

    first: frozenset[Launch]
    last: frozenset[Launch]
    may_be_empty: bool


_NOTHING, _WAIT = _Ends(frozenset(), frozenset(), True), _Ends(frozenset(), frozenset(), False)


class Merged:
    def __init__(self, main: Function, source: Source) -> None:
        self._source, target = source, source.target
        self.signature = Signature("merged", 0, 1, target.threads)
        self._small = self._small_launches() if target.addresses else {}
        self._paired: set[Launch] = set()
        self._polling = {own for each, own in self._small.items() if _lets(each, "stopping")}
        self._ends(main.body)
        members = dict.fromkeys(own for each, own in self._small.items() if each in self._paired)
        #: What stands for each of its kernels in a list.
        self.cases = {own: case for case, own in enumerate(members, 1)}

    def _small_launches(self) -> dict[Launch, Definition]:
        kernels, target = self._source.kernels, self._source.target
        fit = {each.definition: _shared_bytes(each.launch) for each in kernels if self._fits(each)}
        chosen, lines, shared = set[Definition](), 0, 0
        for own in sorted(fit, key=_lines):
            lines, shared = lines + _lines(own), shared + fit[own]
            if lines <= _MOST_LINES_IN_ALL and shared <= target.shared_bytes:
                chosen.add(own)
        return {each.launch: each.definition for each in kernels if each.definition in chosen}

    def _fits(self, each: KernelSource) -> bool:
        return (
            not each.heap
            and each.launch.threads in (1, self.signature.threads)
            and 2 * len(each.definition.params) < MERGED_WORDS
            and _lines(each.definition) <= _MOST_LINES
            and _shared_bytes(each.launch) <= _MOST_SHARED_BYTES
        )

    def _ends(self, block: Block) -> _Ends:
        """Also notes the small launches that may come one straight after another."""
        whole, deferred = _NOTHING, self._source.flow.deferred.keys()
        for statement in block:
            own = _NOTHING
            if isinstance(statement, Launch):
                last = frozenset([statement] if statement in self._small else [])
                own = _Ends(frozenset() if statement.follows_many else last, last, False)
            elif isinstance(statement, kernel.If):
                a, b = map(self._ends, statement.blocks())
                own = _Ends(a.first | b.first, a.last | b.last, a.may_be_empty or b.may_be_empty)
            elif isinstance(statement, kernel.For | kernel.Loop):
                own = self._ends(statement.body)._replace(may_be_empty=True)
                self._joined(own, own)
            if isinstance(statement, kernel.If | kernel.Set | kernel.Leave):
                whole = self._joined(
                    whole, _NOTHING if deferred.isdisjoint(statement.uses()) else _WAIT
                )
            whole = self._joined(whole, own)
        return whole

    def _joined(self, a: _Ends, b: _Ends) -> _Ends:
        if a.last and b.first:
            self._paired |= a.last | b.first
        first = a.first | b.first if a.may_be_empty else a.first
        last = a.last | b.last if b.may_be_empty else b.last
        return _Ends(first, last, a.may_be_empty and b.may_be_empty)

    def texts(self) -> Iterator[str]:
        """Of all the plan's kernels."""
        for own in self._source.distinct.values():
            if (case := self.cases.get(own)) is None:
                yield own.text
                continue
            names = ", ".join(param.split()[-1] for param in own.params)
            yield own._replace(head=f"FUNCTION void case{case}").text
            yield own._replace(body=f"{{ case{case}({names}); }}\n").text
        if self.cases:
            d = self._source.dialect
            yield _MERGED.format(
                words=MERGED_WORDS,
                # With one block, the compiler need not spill to leave registers for others.
                head=d.head.format(f"{self.signature.threads}, 1"),
                name=self.signature.name,
                cases="\n".join(self._case(own, case) for own, case in self.cases.items()),
                barrier=d.stop_together.format("stopped"),
            )

    def _case(self, own: Definition, case: int) -> str:
        count, buffers = len(own.params), own.signature.buffers
        args = [f"{'(GLOBAL char*)' * (n < buffers)}list.words[at + {1 + n}]" for n in range(count)]
        who = f"if ({self._source.dialect.thread} == 0) " * (own.signature.threads == 1)
        steps = [f"{who}case{case}({', '.join(args)});", f"at += {1 + count};", "break;"]
        if own in self._polling:  # the next kernel's own look at the flag may come from a cache
            steps.insert(1, "stopped = *(volatile GLOBAL u64*)list.words[1];")
        return f"        case {case}: {' '.join(steps)}"


def _lines(definition: Definition) -> int:
    return definition.body.count("\n")


def _lets(launch: Launch, op: str) -> list[kernel.Let]:
    return [s for s in kernel.statements(launch.body) if isinstance(s, kernel.Let) and s.op == op]


def _shared_bytes(launch: Launch) -> int:
    arrays = [let.detail for let in _lets(launch, "shared")]
    return sum(dtype.itemsize * count + 15 & -16 for dtype, count in arrays)
