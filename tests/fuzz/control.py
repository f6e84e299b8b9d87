"""The moves with control flow: in scalar functions, where lanes diverge, and around arrays."""

from fuzz import moves
from fuzz.drafts import Rejected
from fuzz.expressions import condition, expression
from fuzz.moves import REAL, cast
from support.programs import random_python


class _ScalarWriter(random_python.Writer):
    def exits(self, number):
        return (f"return {number}",)


class _TableWriter(_ScalarWriter):
    """Its function has no array of its own, but reads one that all lanes share."""

    def __init__(self, seed, table):
        super().__init__(seed)
        self.table = table

    def read(self, number):
        return f"{self.table}[{number} * 5 % len({self.table})] % 9"

    def place(self, number):
        return "c"


def divergent(d):
    x, name = d.array(kinds=REAL), d.name("g")
    table = d.fresh([d.pick(*"nmk")], "i4")
    seed, depth = d.random.getrandbits(32), d.pick(1, 1, 2)
    if d.chance(0.5):
        body, head = _TableWriter(seed, table).block("abcd", depth, False), "c, d = 0, 3"
    else:
        body = [*_ScalarWriter(seed).block("abcd", depth, False), "    d += v[1] + v[a % 4]"]
        head = "c, d, v = 0, 3, xp.local(4, np.int64)"
    d.write(f"def {name}(a, b):", f"    {head}", *body, "    return b + c + d")
    dtype = d.pick("int32", "int64")
    operands = [f"xp.astype({v}, np.{dtype}) % 11 - 2" for v in (x, d.beside(x))]
    d.cost(*x.shape, weight=4)
    d.let(f"xp.astype(xp.map({name}, {', '.join(operands)}), np.int64)")


def nested(d):
    """Guarded reads, and collective operations inside a scalar function."""
    x = d.array((1, 2), "iuf")
    if x.rank == 1:
        part = d.pick("i : i + 3", ": i % 40 + 1", "i // 2 : i // 2 + i % 37 + 1", "i :: -9")
        row, item, shape, index = f"{x}[{part}]", f"{x}[i]", f"{x}.shape", "i"
    elif d.chance(0.5):
        row, item, shape, index = f"{x}[i]", f"{x}[i, 0]", f"{x}.shape[:1]", "i"
    else:
        row = f"{x}[{d.pick('i, : j % 20 + 1', 'i : i + 2, j', 'i, j : j + 4')}]"
        item, shape, index = f"{x}[i, j]", f"{x}.shape", "i, j"
    items, own = x._replace(name=row), x._replace(name=item)
    inner = d.pick(
        expression(d, [items, own], 1),
        f"xp.cumsum({row})",
        f"{row}[{condition(d, [items])} | ({row} == {row}[0]) | ({row} != {row})]",
        f"xp.sort({row})[:2]",
        f"{row} - xp.min({row})",
        row,
    )
    value = cast(f"xp.{d.pick('sum', 'sum', 'max', 'argmin')}({inner})", x)
    step = d.pick(1, 2, 17)
    ahead, behind = item.replace("[i", f"[i + {step}"), item.replace("[i", f"[i - {step}")
    value = d.pick(
        value,
        f"{value} if {condition(d, [own])} else {item}",
        f"{ahead} if i + {step} < len({x}) else {value}",
        f"{behind} if i >= {step} and {behind} > 0 else {item}",
        f"xp.stack([{value}, {item}])",
    )
    d.cost(*x.shape[: len(index) // 2 + 1], weight=300)
    d.let(f"xp.generate({shape}, lambda {index}: {value})")


def around(d):
    """A loop or a branch around any other moves."""
    x = d.array(kinds=REAL)
    steps, counter = d.parameter("(n + k) % 4"), d.name("t")
    state = d.let(f"{x}.copy()")
    first, outside = len(d.lines), len(d.variables)
    for _ in range(d.pick(1, 1, 2)):
        d.attempt(d.pick(*moves.MOVES, *MOVES))
    made = [v for v in d.variables[outside:] if v.name not in d.recipes and v.dtype.kind in REAL]
    if not made:
        raise Rejected
    last = made[-1]
    if last.extents != x.extents and not (last.rank == x.rank == 1 and d.chance(0.5)):
        last = f"{state} + xp.max({last})"
    elif last.extents != x.extents:  # its length changes, but never grows
        last = f"{last}[: len({state})]"
    test = f"xp.any({condition(d, [state])})"
    head = d.pick(
        [f"for {counter} in range({steps}):"],
        [f"if {d.pick(test, f'{steps} > 1')}:"],
        [f"{counter} = 0", f"while {counter} < {steps} and {test}:", f"    {counter} += 1"],
    )
    body = [*d.lines[first:], f"{state} = {cast(last, state)}"]
    d.lines[first:] = [*head, *[f"    {line}" for line in body]]
    d.variables[outside - 1 :] = [v for v in d.variables[outside:] if v.name in d.recipes]
    d.rerun()
    d.used.discard(d.adopt(state.name).name)


def _item(d, array, indices, usual):
    """Mostly the item that the loop is at, so that many loops have independent steps."""
    places = [d.pick(*[at] * 3, f"{at} - 1", f"{at} + 1", "0", "-1", *indices) for at in usual]
    return array._replace(name=f"{array}[{', '.join(d.pick(usual, usual, places))}]")


def by_item(d):
    """Loops that assign to single items, as in Numba."""
    x = d.array((1, 2, 2), "iuf")
    outs = [d.use(d.let(d.pick(f"{x}.copy()", f"xp.zeros_like({x})"))) for _ in range(d.pick(1, 2))]
    indices, lines = [d.name("i") for _ in range(x.rank)], []
    for depth, axis in enumerate(d.random.sample(range(x.rank), x.rank)):
        n, earlier = f"{x}.shape[{axis}]", indices[1 - axis] if depth else "0"
        spans = [
            n,
            f"1, {n} - 1",
            f"1, {n} - 1",
            f"{n} - 2, 0, -1",
            f"1, {n} - 1, 2",
            f"-2, {n} - 1",
        ]
        span = d.pick(*spans, f"{earlier} + 1, {n} - 1")
        lines.append(f"{'    ' * depth}for {indices[axis]} in range({span}):")

    def write():
        reads = [_item(d, d.pick(x, x, *outs), indices, indices) for _ in range(2)]
        target = _item(d, d.pick(*outs), indices, indices)
        return f"{target} {d.pick('=', '=', '+=')} {cast(expression(d, reads, 1), x)}"

    for _ in range(d.pick(1, 1, 2)):
        test = f"if {condition(d, [_item(d, d.pick(x, *outs), indices, indices)])}:"
        counted = f"for {d.name('t')} in range({x}.shape[0] % 3):"
        forms = [write()], [test, f"    {write()}"], [counted, f"    {write()}"]
        form = d.pick(*forms, forms[0], [*forms[1], "else:", f"    {write()}"])
        lines += ["    " * x.rank + line for line in form]
    d.cost(*x.shape, weight=8)
    d.write(*lines)
    d.let(" + ".join(f"{out} * {factor}" for factor, out in enumerate(outs, 1)))


MOVES = [divergent] * 4 + [nested] * 4 + [around] * 6 + [by_item] * 4
