"""Makes a failing case smaller, for as long as it fails in the same way."""

import ast
import copy
import re


def _edits(tree):
    """Lists of statements or of results to put in place of others; then smaller expressions."""
    nodes = list(ast.walk(tree))
    for place, node in enumerate(nodes):
        if isinstance(node, ast.Return) and isinstance(node.value, ast.Tuple):
            assigned = [
                n.id
                for n in nodes
                if isinstance(getattr(n, "ctx", 0), ast.Store) and hasattr(n, "id")
            ]
            for name in dict.fromkeys(assigned):
                yield place, "value", ast.Tuple([ast.Name(name)])
            for gone in node.value.elts if len(node.value.elts) > 1 else ():
                yield place, "value", ast.Tuple([e for e in node.value.elts if e is not gone])
    for place, node in enumerate(nodes[1:], 1):
        for field in ("body", "orelse"):
            block = getattr(node, field, None)
            for n in reversed(range(len(block))) if isinstance(block, list) else ():
                yield place, field, block[:n] + block[n + 1 :]
                if isinstance(block[n], ast.If | ast.For | ast.While):
                    yield place, field, block[:n] + block[n].body + block[n + 1 :]
    for place, node in enumerate(nodes):
        for field, value in ast.iter_fields(node) if not isinstance(node, ast.Return) else ():
            items = value if isinstance(value, list) else [value]
            for n, item in enumerate(items):
                for part in _parts(item) if field not in ("func", "targets", "target") else ():
                    whole = [*items[:n], part, *items[n + 1 :]]
                    yield place, field, whole if items is value else part


def _parts(node):
    match node:
        case ast.BinOp(left, _, right) | ast.IfExp(_, left, right):
            return left, right
        case ast.BoolOp(_, values):
            return values
        case ast.UnaryOp(_, value) | ast.Subscript(value) | ast.Attribute(value, "T"):
            return (value,)
        case ast.Call(func, args):
            operands = [*args, getattr(func, "value", None)]
            return [x for x in operands if x and re.search(r"\b[xvp]\d", ast.unparse(x))]
    return ()


def _without_dead_code(function):
    """Drops assignments to names that nothing reads, and then such parameters."""
    while True:
        read = {
            n.id
            for n in ast.walk(function)
            if isinstance(n, ast.Name) and not isinstance(n.ctx, ast.Store)
        }
        live = [
            s
            for s in function.body
            if not (isinstance(s, ast.FunctionDef) and s.name not in read)
            and not (
                isinstance(s, ast.Assign) and getattr(s.targets[0], "id", "xp") not in {"xp", *read}
            )
        ]
        if len(live) == len(function.body):
            function.args.args = [a for a in function.args.args if a.arg in {"xp", *read}]
            return function
        function.body = live


def _programs(case):
    tree = ast.parse(case.source)
    for place, field, value in _edits(tree):
        edited = copy.deepcopy(tree)
        setattr(list(ast.walk(edited))[place], field, value)
        try:
            function = _without_dead_code(ast.parse(ast.unparse(edited)).body[0])
        except SyntaxError:
            continue
        source = f"{ast.unparse(function)}\n"
        if len(source) < len(case.source):
            recipes = {arg.arg: case.recipes[arg.arg] for arg in function.args.args[1:]}
            yield case._replace(source=source, recipes=recipes)


def _calls(case):
    for call in case.calls if len(case.calls) > 1 else ():
        yield case._replace(calls=[call])


def _settings(case):
    for option in ("squeezed", "fast_math"):
        if getattr(case, option):
            yield case._replace(**{option: False})
    for name, recipe in case.recipes.items():
        if (dense := re.sub(r", '(columns|rows|strided)'", "", recipe)) != recipe:
            yield case._replace(recipes=case.recipes | {name: dense})
    if len(case.calls) == 1:
        *sizes, flavour = case.calls[0]
        if flavour != "small":
            yield case._replace(calls=[[*sizes, "small"]])
        for axis, size in enumerate(sizes):
            for smaller in sorted(n for n in {3, size // 8, size // 2} if 2 <= n < size):
                yield case._replace(calls=[[*sizes[:axis], smaller, *sizes[axis + 1 :], flavour]])


def shrink(case, verdict, run, attempts=150):
    """Gives the smallest case found in so many `attempts`, and its verdict.

    If the reference back end passes the case, it must pass the smaller one too. That keeps the
    shrinker from drifting to a program on which fissile rightly differs from NumPy.
    """

    def reference_passes(case):
        return not run(case._replace(on="reference")).failed

    anchored, seen = case.on != "reference" and reference_passes(case), set()
    case = case._replace(source=f"{ast.unparse(ast.parse(case.source))}\n")
    for smaller in (_calls, _programs, _settings):
        while True:
            for candidate in smaller(case):
                if repr(candidate) in seen or len(seen) >= attempts * (1 + (smaller is _settings)):
                    continue
                seen.add(repr(candidate))
                found = run(candidate)
                if found.kind == verdict.kind and (not anchored or reference_passes(candidate)):
                    case, verdict = candidate, found
                    break
            else:
                break
    return case, verdict
