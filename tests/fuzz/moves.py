"""The statements of random programs, each aimed at something that the compiler does cleverly."""

from fuzz.drafts import Rejected
from fuzz.expressions import condition, costly, expression

#: Each move, as many times as its weight.
MOVES = []
REAL, WHOLE = "biuf", "iu"
_SLICES = ("1:", ":-1", "1:-1", "2:", "::-1", "::2", "1::3", "-2::-2", ":3", "-2:", ":", ":")
_SHIFTED = {"1:": ":-1", ":-1": "1:", "1:-1": "2:", "2:": ":-2", "0": "1", "-1": "0", ":": "::-1"}
_TYPES = "int8 uint8 int16 uint16 int32 int32 uint32 int64 float32 float32 float64 float16 bool"


def move(weight):
    return lambda function: MOVES.extend([function] * weight) or function


def mixed(d, x, depth=2):
    """An expression of `x` and other arrays, of the same shape."""
    return expression(d, [x, *[d.beside(x) for _ in range(d.pick(0, 1, 1, 2))]], depth)


def cast(value, x):
    return f"xp.astype({value}, {x.type})"


def _subscript(d, x):
    parts = [d.pick(*_SLICES) for _ in range(x.rank)]
    if d.chance(0.4):
        s = d.pick("0", "-1", "1", d.parameter("(n + m) % 3"))
        parts[d.axis(x)] = d.pick(s, s, f"{s}:", f":{s} + 2", f"{s}::2")
    return ", ".join(parts)


def _indices(d, like, extent):
    """Whole numbers below `extent`: few of them or many, and some negative."""
    wide = f"xp.astype({like}, np.{d.pick('int32', 'int64')})"
    spread = f"({wide} * 7919 + xp.arange({like}.shape[-1]) * {d.pick(1, 3, 1021)})"
    return f"{d.pick(wide, spread)} % {extent}{d.pick('', '', '', f' - {extent}')}"


@move(8)
def arithmetic(d):
    x = d.array((0, 1, 2, 2, 3))
    d.let(d.pick(*[mixed(d, x)] * 8, condition(d, [x])))


@move(3)
def convert(d):
    x = d.array(kinds=REAL)
    converted = f"xp.astype({x}, np.{d.pick(*_TYPES.split())})"
    d.let(d.pick(converted, converted, costly(d, x), f"xp.compute({x} * 2)"))


@move(2)
def narrowed(d):
    x = d.array(kinds=WHOLE)
    terms = [d.let(f"xp.astype({v}, np.{d.pick('uint8', 'int8', 'int16')})") for v in (x, x)]
    wide = [v._replace(name=f"xp.astype({d.use(v)}, np.int32)") for v in terms]
    value = f"({expression(d, wide)} * 150 + {wide[1]}) {d.pick('>> 8', '>> 1', '// 3', '')}"
    d.let(f"xp.astype({value}, np.{d.pick('uint8', 'int8', 'int16', 'int32')})")


@move(5)
def view(d):
    x = d.array()
    order = tuple(d.random.sample(range(x.rank), x.rank))
    sliced, turned = f"{x}[{_subscript(d, x)}]", f"xp.transpose({x}, {order})"
    d.let(d.pick(sliced, sliced, sliced, turned, turned, f"{x}[:, None]", f"{x}[None]"))


@move(2)
def transposed(d):
    x = d.array((2, 2, 2, 3))
    record = [d.pick("2", "3", "4")] if x.rank == 2 and d.chance(0.4) else []
    y, way = d.fresh([*x.shape[::-1], *record]), d.pick(":", ":", "::-1")
    if record:
        turned = f"xp.transpose({y}, (1, 0, 2))[{way}]"
        x = x._replace(name=f"{x}[..., None]")
    else:
        turned = f"{y}.T[{way}]"
    d.let(expression(d, [y._replace(name=turned), x], 1))


@move(5)
def rearrange(d):
    x = d.array()
    axis, shift = d.axis(x), d.pick(1, -1, 2, -5, d.parameter("n % 7 - 3"))
    y = d.beside(x, stretched=False)
    widths = [(d.pick(0, 1, 2), d.pick(0, 1, 3)) for _ in range(x.rank)]
    forms = [
        f"xp.roll({x}, {shift}, {axis})",
        f"xp.pad({x}, {widths}, {d.pick('constant', 'edge', 'wrap', 'reflect')!r})",
        f"xp.concat([{x}, {y}[{':, ' * axis}{d.pick(':', ':2', '::-1')}]], axis={axis})",
        f"xp.stack([{x}, {y}, {x} + 1], axis={d.pick(0, -1, -1)})",
        f"{x}.reshape(-1).copy()",
        f"{x}.reshape({x}.shape[::-1]).copy()",
        f"{x}.reshape(-1)[: {x}.size // 3 * 3].reshape({d.pick('-1, 3', '3, -1')}).copy()",
        f"xp.repeat({x}, 2, axis={axis})",
        f"xp.diff({x}, axis={axis})",
        f"xp.{d.pick('tril', 'triu')}({x}, {shift})",
        f"np.lib.stride_tricks.sliding_window_view({x}, {d.pick(2, 3, 5)}, {axis}).copy()",
    ]
    d.let(d.pick(*forms))


def _reduction(d, x, operand, axis, keepdims=False):
    names = ["sum"] * 4 + ["max", "min", "max", "argmax", "argmin", "any", "count_nonzero"]
    name = "sum" if x.dtype.kind == "c" else d.pick(*names)
    return f"xp.{name}({operand}, axis={axis}{', keepdims=True' * keepdims})"


@move(8)
def reduce(d):
    """Often several of one array, to be joined."""
    x = d.array()
    axes = [None, *range(x.rank), *range(x.rank), *[(0, 2), (0, 1), (1, 2)] * (x.rank > 2)]
    axis = d.pick(*axes)
    for _ in range(d.pick(1, 1, 2, 3)):
        axis = d.pick(axis, axis, axis, d.pick(*axes))
        d.let(_reduction(d, x, mixed(d, x, d.pick(0, 0, 1)), axis, d.chance(0.2)))


@move(4)
def normalise(d):
    x = d.array()
    axis = d.axis(x)
    for _ in range(d.pick(1, 2)):
        total = d.use(d.let(_reduction(d, x, x, axis, keepdims=True)))
        x = d.let(f"{d.use(x)} {d.pick('-', '+')} {expression(d, [total], d.pick(0, 1))}")


def _monoid(d):
    return f"xp.{d.pick('add', 'add', 'maximum', 'minimum')}"


def _scan_options(d, init):
    mode = "inclusive" if init == "None" else d.pick("inclusive", "exclusive", "full")
    return f"mode={mode!r}, reverse={d.chance(0.3)}"


def _consume(d, x):
    if d.chance(0.6):
        d.attempt(d.pick(reduce, arithmetic, lambda d: d.let(f"xp.max({mixed(d, d.use(x), 1)})")))


@move(5)
def scan(d):
    x, init = d.array(kinds="iuf"), d.pick("None", "0", "3")
    general = f"xp.scan({_monoid(d)}, {init}, {x}, {d.axis(x)}, {_scan_options(d, init)})"
    _consume(d, d.let(d.pick(general, general, f"xp.cumsum({x}, {d.pick(None, d.axis(x))})")))


@move(3)
def ordered(d):
    """A fold or a scan of records, which notices any change of order."""
    x, name = d.array(kinds=REAL), d.name("r")
    fields = [f"xp.astype({v}, np.int32)" for v in (x, d.beside(x))]
    init = d.pick("None", "Line(np.int32(3), np.int32(5))")
    operands = f"compose, {init}, Line({fields[0]} * 2 + 1, {fields[1]}), {d.axis(x)}"
    call = d.pick(f"fold({operands})", f"scan({operands}, {_scan_options(d, init)})")
    d.cost(*x.shape, weight=8)
    d.write(f"{name} = xp.{call}")
    for field in d.pick(["shift"], ["scale", "shift"]):
        _consume(d, d.let(f"{name}.{field}"))


@move(5)
def compact(d):
    x = d.array()
    if x.rank > 1 and d.chance(0.2):
        return d.let(f"xp.sum({x}[xp.sum({x}, axis={(*range(1, x.rank),)}) > 3], axis=0)")
    y = d.beside(x, stretched=False)
    mask = d.use(d.let(condition(d, [x, y])))
    kept = d.let(d.pick(f"{x}[{mask}]", f"{x}[{mask}]", f"xp.nonzero({mask})[{d.axis(x)}]"))
    if d.chance(0.3):
        kept = d.let(expression(d, [d.use(kept), d.use(d.let(f"{y}[{mask}]"))]))
    if d.chance(0.2):
        d.let(f"{d.use(kept)} + len({kept})")
    _consume(d, kept)
    # No item is 0, so the result shows if a dropped one is taken for that.
    return d.attempt(lambda d: d.let(f"xp.min(abs(xp.real({d.use(kept)})) % 5 + 1)"))


@move(2)
def gather(d):
    x, like = d.array(), d.array((1, 2), REAL)
    axis = d.axis(x)
    d.cost(*x.shape[:axis], *like.shape, *x.shape[axis + 1 :])
    d.let(f"xp.take({x}, {_indices(d, like, f'{x}.shape[{axis}]')}, axis={axis})")


@move(5)
def permute(d):
    x = d.array(kinds="iuf")
    like = d.beside(x, stretched=False)
    rest = x.shape[1:] if d.chance(0.4) else ()
    bins = d.fresh([d.pick("n", "m", "k", "5", "1", "300"), *rest], x.dtype.str[1:])
    at = d.use(d.let(_indices(d, like, f"len({bins})")))
    index = ", ".join("hijl"[: x.rank])
    place = f"{at}[{index}]" if not rest else f"({at}[{index}], {index[3:]})"
    forms = [f"xp.permute({_monoid(d)}, {bins}, lambda {index}: {place}, {x})"] * 3
    forms += [f"xp.bincount({at}.reshape(-1) % 11, minlength=3)"]
    forms += [f"xp.scatter({bins}, {at}{'[:, 0]' * bool(rest)}, {x})"] * (x.rank == 1 or bool(rest))
    _consume(d, d.let(d.pick(*forms)))


@move(7)
def update(d):
    x = d.array(kinds=REAL)
    x = d.pick(x, d.use(d.let(f"{x}.copy()")), x) if d.chance(0.7) else x
    for _ in range(d.pick(1, 1, 2, 3)):
        part = _subscript(d, x)
        other = d.pick(part, ", ".join(_SHIFTED.get(p, p) for p in part.split(", ")))
        other = d.pick(other, other, f"{other}][::-1")
        value = d.pick(cast(f"({mixed(d, x, 1)})[{other}]", x), f"{x}[{other}].copy()", "1")
        forms = [f"{x}[{part}] {d.pick('=', '=', '+=')} {value}"] * 6
        forms += [f"{x}[{condition(d, [x])}] = 1", f"{x} += {cast(mixed(d, x, 1), x)}"]
        forms += [f"{x}[xp.arange(len({x})) * 3 % len({x})] = {cast(mixed(d, x, 1), x)}"]
        d.write(d.pick(*forms))
    d.let(f"{x}.copy()")


def _neighbours(d, x, others=()):
    """Arithmetic on the neighbours of each item, in one of three notations."""
    reach = d.pick(1, 1, 1, 2, 3)
    arrays = [x, *others]
    reads = [
        (d.pick(*arrays) if n else x, [d.pick(0, d.random.randint(-reach, reach)) for _ in x.shape])
        for n in range(d.pick(2, 3, 4))
    ]
    notation = d.pick("stencil", "stencil", "roll", "slices")
    if notation == "stencil":
        terms = [f"p{arrays.index(v)}[{', '.join(map(str, at))}]" for v, at in reads]
    elif notation == "roll":
        terms = [f"xp.roll({v}, {(*at,)}, {(*range(x.rank),)})" for v, at in reads]
    else:
        parts = [[f"{reach + n}:{n - reach or ''}" for n in at] for _, at in reads]
        terms = [f"{v}[{', '.join(part)}]" for (v, _), part in zip(reads, parts)]
    operands = [v._replace(name=term) for (v, _), term in zip(reads, terms)]
    value = " + ".join([expression(d, operands, d.pick(0, 1)), *terms[1:]])
    if notation == "stencil":
        rules = ("clamp", "mirror", "wrap", 0, 2)
        usual = d.pick(*rules)
        boundary = tuple(d.pick(usual, usual, d.pick(*rules)) for _ in x.shape)
        names, given = ", ".join(f"p{n}" for n in range(len(arrays))), ", ".join(map(str, arrays))
        value = f"xp.stencil(lambda {names}: {value}, {given}, boundary={boundary})"
    return value, ", ".join([f"{reach}:-{reach}"] * x.rank) if notation == "slices" else None


@move(7)
def stencils(d):
    x = d.array(kinds="iuf")
    for _ in range(d.pick(1, 2, 2, 3, 4)):
        others = [d.beside(x, "iuf", stretched=False)] if d.chance(0.3) else []
        x = d.let(_neighbours(d, d.use(x), others)[0])


@move(3)
def regridded(d):
    """Stencils of which only some have short last axes."""
    x = d.array((2, 2, 3), "iuf")
    x = d.use(d.let(_neighbours(d, x)[0]))
    for _ in range(d.pick(1, 1, 2)):
        short = ", ".join([d.pick(":1", ":2", ":3")] * d.pick(1, x.rank - 1))
        if d.chance(0.4):
            wide = d.fresh([*x.shape[:-1], d.pick(*"nmk")])
            value = f"({x}[1:, ..., :1] + {x}[:-1, ..., -1:]) * {wide}[1:]"
        else:
            value = f"{x}[1:, ..., {short}] + {x}[:-1, ..., {short}]"
        x = d.use(d.let(value))
    d.let(d.pick(_neighbours(d, x)[0], f"{x}.copy()"))


@move(6)
def time_steps(d):
    x = d.array(kinds="iuf")
    fields = [d.let(f"{x}.copy()"), *[d.let(f"{x} + 1") for _ in range(d.pick(0, 0, 1))]]
    steps = d.parameter(d.pick("(n + m) % 4", "(n + k) % 12", "(m + k) % 7 + 1"))
    d.cost(*x.shape, weight=6)
    lines = [f"for t in range({d.pick(steps, steps, steps, 3, 33)}):"]
    for u in [*fields, *fields[: d.chance(0.3)]]:
        others = [v for v in (*fields, x) if v != u and d.chance(0.5)]
        value, inside = _neighbours(d, u, others)
        value = f"({value}){' * 0.25' * (x.dtype.kind == 'f')}{d.pick('', '', '', ' + t')}"
        lines.append(f"    {u}{f'[{inside}]' if inside else ''} = {cast(value, u)}")
        if d.chance(0.15):
            lines.append(f"    {u}[{d.pick('0', '-1', '..., 0')}] = {d.pick(1, 't')}")
    if len(fields) > 1 and d.chance(0.3):
        lines.append("    {0}, {1} = {1}, {0}".format(*fields))
    d.write(*lines)


@move(7)
def contract(d):
    a = d.array((2, 2, 2, 1, 3), "iufc")
    inner, outer = a.shape[-1], d.pick(*"nmkk")
    b = d.fresh([inner, outer]) if d.chance(0.7) else d.fresh([outer, inner])
    right = str(b) if b.shape[0] == inner else f"{b}.T"
    d.cost(*a.shape, outer)
    forms = [f"xp.einsum('...j,jk->{d.pick('...k', 'k...')}', {a}, {right})"]
    if a.rank < 3:
        forms += [f"xp.matmul({a}, {right})", f"xp.matmul({right}.T, {a}.T)"]
        forms += [f"xp.matmul({a}, {right}[:, 0])"]
    if "c" not in (a.dtype.kind, b.dtype.kind):
        for left, other, axis in (("[..., None]", "", -2), ("[..., None, :]", ".T", -1)):
            pair = [a._replace(name=f"{a}{left}"), b._replace(name=f"{right}{other}")]
            joined = f"{expression(d, pair, d.pick(0, 1))} {d.pick(*'+*-')} {pair[1]}"
            forms.append(_reduction(d, a, joined, axis))
    _consume(d, d.let(d.pick(*forms)))


@move(2)
def revisit(d):
    """Along the rows of a matrix and then down its columns, as in a gradient."""
    x = d.array((2,), "iuf")
    rows = d.use(d.let(_reduction(d, x, f"{x} * {d.beside(x)}", 1)))
    rows = d.use(d.let(f"{expression(d, [rows], 1)} % 5"))
    d.let(d.pick(f"xp.matmul({x}.T, {rows})", _reduction(d, x, f"{x} * {rows}[:, None]", 0)))


@move(2)
def segments(d):
    x, init = d.array((1, 1, 2), "iuf"), d.pick("0", "3")
    if x.shape[-1] is None:
        raise Rejected
    operands = f"{_monoid(d)}, {init}, {x}, {d.parameter(f'offsets({x.shape[-1]})')}"
    d.cost(*x.shape[:-1], "41")
    scanned = f"xp.scan_segments({operands}, {_scan_options(d, init)})"
    d.let(d.pick(f"xp.fold_segments({operands})", scanned))


@move(1)
def sort(d):
    x = d.array(kinds=REAL)
    d.cost(*x.shape, weight=4)
    d.let(f"xp.{d.pick('sort', 'argsort')}({x}, axis={d.axis(x)}, stable=True)")


@move(1)
def ranked(d):
    x, count = d.array((1, 2), REAL), d.pick(2, 3, 4, 5, 9)
    items, axis = [cast(mixed(d, x, 1), x) for _ in range(count)], d.pick(0, -1)
    ordered = f"xp.sort(xp.stack([{', '.join(items)}], axis={axis}), axis={axis}, stable=True)"
    d.let(f"{ordered}[{'..., ' * -axis}{d.random.randrange(count)}]")


@move(1)
def small_matrices(d):
    x, columns = d.array((1, 1, 2), REAL), d.pick(2, 3)
    rows = [[cast(mixed(d, x, 1), x) for _ in range(columns)] for _ in range(d.pick(2, 3))]
    stacked = [f"xp.stack([{', '.join(row)}], axis=-1)" for row in rows]
    d.let(f"xp.stack([{', '.join(stacked)}], axis=-2)")
