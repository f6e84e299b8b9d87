"""Random arithmetic on items, whose result is the same to the bit on every machine."""

_FUNCTIONS = ("exp", "sin", "log1p", "tanh", "cbrt", "arctan")


def condition(draft, operands):
    x, y = (draft.pick(*operands) for _ in range(2))
    if "c" in (x.dtype.kind, y.dtype.kind):
        return f"({x} != {y})"
    test = draft.pick("<", "<=", ">", "!=", "==", ">=")
    simple = f"({x} {test} {draft.pick(0, 1, 3, 8, *[y] * 2 * (x != y))})"
    if draft.chance(0.2):
        return f"({simple} {draft.pick('&', '|', '^', '& ~')} {condition(draft, operands)})"
    return simple


def expression(draft, operands, depth=2):
    """It uses the first of `operands`, which need only a `dtype` and a spelling."""
    if depth == 0:
        return str(operands[0])
    kinds = {x.dtype.kind for x in operands}
    others = draft.random.sample(operands, len(operands))
    a = expression(draft, operands, draft.random.randrange(depth))
    b = expression(draft, others, draft.random.randrange(depth))
    c = draft.pick(1, 2, 3, 4, 7, 8, 77)
    forms = [f"({a} + {b})", f"({a} + {b})", f"({a} - {b})", f"({a} + {c})", f"({c} - {a})"]
    forms += [f"xp.where({condition(draft, operands)}, {a}, {draft.pick(b, b, c)})"]
    if "c" not in kinds:
        forms += [f"({a} * {b})", f"({a} * {b})", f"({a} * {c})", f"abs({a})", f"({a} % {c})"]
        forms += [f"xp.maximum({a}, {b})", f"xp.minimum({a}, {draft.pick(b, c)})", f"({a} // {c})"]
    if kinds <= {"i", "u"}:
        forms += [f"({a} {draft.pick('&', '|', '^')} {draft.pick(b, c)})", f"(~{a})", f"(-{a})"]
        forms += [f"({a} {draft.pick('<<', '>>')} {draft.pick(c, f'({b} & 7)')})"]
        forms += [f"({a} {draft.pick('//', '%')} {b})"]
    if kinds == {"f"} and draft.chance(0.3):
        forms += [f"({a} * 0.3)", f"({a} / (abs({b}) + 1))", f"xp.sqrt(abs({a}))", f"xp.floor({a})"]
    return draft.pick(*forms)


def costly(draft, x):
    """An elementary function. At these seven arguments no result is close to a tie."""
    whole = f"xp.astype(xp.astype({x}, np.int32) % 7, np.{draft.pick('float32', 'float64')})"
    return f"xp.rint(xp.{draft.pick(*_FUNCTIONS)}({whole}) * 3)"
