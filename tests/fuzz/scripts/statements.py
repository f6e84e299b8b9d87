"""Random statements. Each function writes one, or raises `LookupError` before it has begun."""

import contextlib

from fuzz.scripts.writer import Name

_DEEPEST = 2
#: The features that each needs, how often it is picked, and the function.
_STATEMENTS = []


def _statement(weight, *features):
    def register(function):
        _STATEMENTS.append((set(features), weight, function))
        return function

    return register


def statements(w, count):
    usable = [(weight, write) for needs, weight, write in _STATEMENTS if needs <= w.features]
    weights, writers = zip(*usable)
    while count:
        with contextlib.suppress(LookupError):
            w.random.choices(writers, weights)[0](w)
            count -= 1


def _inside(w):
    statements(w, w.pick(1, 1, 2, 2, 3))


def _nests(w):
    if w.depth >= _DEEPEST:
        raise LookupError


def _simple(weight, features, *templates):
    _statement(weight, *features.split())(lambda w: _lines(w, w.fill(*templates)))


def _lines(w, text):
    for line in text.split("\n"):
        w.line(line)


def _binding(weight, kind, *features, template=None):
    _statement(weight, *features)(
        lambda w: w.bind(kind, w.fill(template or f"{{{kind}}}", depth=3))
    )


_binding(4, "int", template="{int} % 97")
_binding(2, "float", template="{float} % 32")
_binding(2, "array")
_binding(3, "array", "views")
_binding(1, "matrix", "views")
_binding(3, "list", "lists")
_binding(2, "table", "tables")
_binding(2, "dict", "dicts")
_binding(2, "box", "objects")
_binding(1, "record", "objects")
_simple(
    4,
    "",
    *["{array!s}[{int} % len({array!s})] = {float} % 32", "{array!s}[0] += {small}"],
    *[
        "{array!s}[:] = {float} % 32",
        "{ints!s}[-1] = {int} % 9",
        # NumPy 2.4's `negative` reads the wrong items of some strided arrays.
        "np.subtract(1, {array!s}, out={array!s})",
    ],
)
_simple(
    4,
    "views",
    *["{array}[0] = {float} % 32", "{array}[...] += 1", "{matrix}[0] = {small}"],
    *["{matrix}.flat[::2] += 1", "{array!s}[1:] = {array!s}[:-1]", "{array}.fill({small})"],
    "{array!s}.sort()",
)
_simple(
    6,
    "lists",
    *["{list!s}[{int} % len({list!s})] = {int} % 97", "{list!s}[-1] += {small}"],
    *["if len({list!s}) < 8:\n    {list!s}.append({int} % 97)", "{list!s}.reverse()"],
    *["if len({list!s}) < 8:\n    {list!s}.insert({int}, {small})", "{list!s}.sort()"],
    *["if len({list!s}) > 1:\n    {list!s}.pop({small} % 2 - 1)", "del {list!s}[3:]"],
    "if len({list!s}) < 5:\n    {list!s}.extend({list})",
)
_simple(
    4,
    "tables",
    *["{table!s}[{int} % len({table!s})][0] = {int} % 97", "{table!s}[0] = {list}"],
    *["if len({table!s}) < 4:\n    {table!s}.append({list})", "{table!s}.reverse()"],
)
_simple(
    4,
    "dicts",
    *["{dict!s}[{key}] = {int} % 97", "{dict!s}[{key}] += {small}"],
    "{dict!s}.update(p={int} % 97)",
)
_simple(
    5,
    "objects",
    *["{box!s}.count += {small}", "{box!s}.count = {int} % 97", "{box!s}.level = {float} % 32"],
    *["{box!s}.data = {array}", "{box!s}.data += 1", "{box!s}.items = {list}"],
    *["{box!s}.{method}({int})", "{record!s}.first = {int} % 97", "{box!s}.double = {int} % 97"],
)
_simple(2, "operators", "{box!s}[{int}] = {int} % 97")
_simple(3, "globals", "Settings.scale = {int} % 7", "BUFFER[-1] += 1", "HISTORY.append({int})")
_simple(
    4,
    "effects",
    *["print({int}, {float})", "print(f'{{{int!s}:3d}} and {{{float!s}:.1f}}')", "print({list})"],
    *["print('here', {array})", "LOG.warning('at %d', {int})", "warnings.warn('careful')"],
)


@_statement(1, "dicts")
def _adds_a_key(w):
    if w.depth or w.indent > 1:
        raise LookupError
    w.line(w.fill("{dict!s}['r'] = {int} % 97", "{dict!s}.pop('r', None)"))


@_statement(2, "lists")
def _appends(w):
    """With no test of its length, so not where a loop could be visiting it."""
    if w.loops or w.returns != "results":
        raise LookupError
    w.line(w.fill("{list!s}.append({int} % 97)"))


@_statement(3)
def _updates(w):
    kind = w.pick("int", "int", "float", "array")
    w.line(f"{w.pick(*w.known(kind, assignable=True))} {w.pick('+=', '-=')} {w.small()}")


@_statement(2, "aliases")
def _swaps(w):
    found = w.known(w.pick("int", "list", "array", "dict", "box"), assignable=True)
    first, second = w.pick(*found), w.pick(*found)
    w.line(f"{first}, {second} = {second}, {first}")


@_statement(3, "views")
def _writes_under_a_view(w):
    base, view = w.place("array"), w.fresh("array")
    _lines(w, f"{view} = {base}[::-1]\n{base}[0] += 1\n{base}[-1] = {view}[-1] % 32")
    w.names.append(Name(view, "array"))


@_statement(2, "aliases")
def _may_be_none(w):
    _nests(w)
    kind, name = w.pick("array", "list", "dict", "box", "record"), w.fresh("maybe")
    w.line(f"{name} = {w.place(kind)} if {w.value('test')} else None")
    statements(w, w.pick(0, 1))
    with w.block(f"if {name} is not None:", Name(name, kind, False)):
        _inside(w)


@_statement(5)
def _branches(w):
    _nests(w)
    heads = [f"if {w.value('test')}:", f"elif {w.value('test')}:", "else:"]
    for head in w.pick(heads[:1], heads[::2], heads[::2], heads):
        with w.block(head):
            _inside(w)


@_statement(1)
def _matches(w):
    _nests(w)
    with w.block(f"match {w.value('int')} % 4:"):
        for pattern in ("0", "1 | 2", "_")[: w.pick(2, 3)]:
            with w.block(f"case {pattern}:"):
                statements(w, 1)


@_statement(2)
def _leaves(w):
    ways = ["break", "continue"] * bool(w.loops) * 2
    ways += [f"return {w.value('int')} % 97"] * (w.returns == "int")
    ways += [f"raise Problem({w.value('int')})"] * ("handlers" in w.features and w.chance(0.2))
    way = w.pick(*ways)
    with w.block(f"if {w.value('test')}:"):
        w.line(way)


def _loop_head(w):
    item, position = Name(w.fresh("item"), "int", False), Name(w.fresh("at"), "int", False)
    sources = ["range({int} % 4)", "range(3)", "range(len({array!s}))", "{ints!s}"]
    sources += ["{list}", "{list!s}", "reversed({list})"] * ("lists" in w.features)
    sources += ["{items}", "{items}"] * ("generators" in w.features)
    if "tables" in w.features and w.known("table") and w.chance(0.3):
        return f"for {item.text} in {w.place('table')}:", item._replace(kind="list")
    if "views" in w.features and w.chance(0.2):
        return f"for {item.text} in {w.value('matrix')}:", item._replace(kind="array")
    if w.chance(0.2):
        return f"for {position.text}, {item.text} in enumerate({w.fill(*sources)}):", position, item
    return f"for {item.text} in {w.fill(*sources)}:", item


@_statement(5)
def _loops(w):
    _nests(w)
    if w.chance(0.2):
        w.line(f"{(left := w.fresh('left'))} = {w.value('int')} % 4")
        head = f"while ({left} := {left} - 1) >= 0:", Name(left, "int", False)
    else:
        head = _loop_head(w)
    with w.block(*head):
        w.loops += 1
        _inside(w)
        w.loops -= 1
    if w.chance(0.1):
        with w.block("else:"):
            statements(w, 1)


_RISKS = {
    "IndexError": ["{array!s}[{int}]", "{list!s}[{int}]"],
    "ZeroDivisionError": ["12 // (int({int}) % 3)", "3.0 % (int({int}) % 2)"],
    "ValueError": ["math.sqrt(({int} % 3 - 1) * 4)", "{list!s}.index({int})"],
    "Problem": ["checked({int})"],
}


@_statement(5, "handlers")
def _tries(w):
    _nests(w)
    error = w.pick(*_RISKS)
    risk = w.fill(*_RISKS[error])
    with w.block("try:"):
        statements(w, w.pick(0, 1))
        w.bind("int", f"int({risk})")
        statements(w, w.pick(0, 1))
    if error == "Problem" and w.chance(0.5):
        name = w.fresh("error")
        with w.block(f"except Problem as {name}:", Name(f"{name}.args[0]", "int", False)):
            _inside(w)
    else:
        with w.block(f"except {w.pick(error, error, 'Exception', f'({error}, KeyError)')}:"):
            _inside(w)
    for head in ("else:", "finally:"):
        if w.chance(0.25):
            outer, w.loops, w.returns = (w.loops, w.returns), 0, None  # no jump leaves `finally`
            with w.block(head):
                statements(w, 1)
            w.loops, w.returns = outer


@_statement(2, "handlers", "objects")
def _manages(w):
    _nests(w)
    with w.block(w.fill("with {box!s}:", "with contextlib.suppress(Problem):")):
        _inside(w)


@_statement(4, "closures")
def _defines_a_closure(w):
    if w.depth:
        raise LookupError
    name, own = w.fresh("closure"), [n for n in w.known("int", assignable=True) if n != "STEP"]
    parameter = Name(w.fresh("given"), "int")
    with w.function(f"def {name}({parameter.text}):", [parameter], "int"):
        if own and w.chance(0.7):
            w.line(f"nonlocal {(shared := w.pick(*own))}")
            w.names.append(Name(shared, "int"))
        w.depth = 1
        _inside(w)
        w.line(f"return {w.value('int')} % 97")
    w.names.append(Name(name, "closure", False))
