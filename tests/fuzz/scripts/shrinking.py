"""Makes a failing script smaller, for as long as it fails in the same way."""

import ast
import copy

_BLOCKS = ("body", "orelse", "finalbody")


def _blocks(tree):
    """Shorter lists of statements: without a half, without one, and with a body in its place."""
    for place, node in enumerate(ast.walk(tree)):
        for field in _BLOCKS:
            if not isinstance(block := getattr(node, field, None), list):
                continue
            rest = block[-1:] if block and isinstance(block[-1], ast.Return) else []
            if len(block) > 3 and node is not tree:
                yield place, field, block[: len(block) // 2] + rest
            for at, each in reversed(list(enumerate(block))):
                yield place, field, block[:at] + block[at + 1 :] or [ast.Pass()] * (field == "body")
                if isinstance(each, ast.If | ast.For | ast.While | ast.Try | ast.With):
                    yield place, field, block[:at] + each.body + block[at + 1 :]


def _results(tree):
    for place, node in enumerate(ast.walk(tree)):
        if isinstance(node, ast.FunctionDef) and node.name == "f":
            *start, last = node.body
            values = getattr(getattr(last, "value", None), "elts", [])
            for kept in ([], *[[value] for value in values]):
                yield place, "body", [*start, ast.Return(ast.Tuple(kept))]


def _expressions(tree):
    for place, node in enumerate(ast.walk(tree)):
        for field, value in ast.iter_fields(node):
            items = value if isinstance(value, list) else [value]
            for at, item in enumerate(items):
                if isinstance(item, ast.BinOp | ast.IfExp | ast.BoolOp | ast.Call | ast.Subscript):
                    parts = [x for x in ast.iter_child_nodes(item) if isinstance(x, ast.expr)]
                    for part in (ast.Constant(1), *parts):
                        whole = [*items[:at], part, *items[at + 1 :]]
                        yield place, field, whole if items is value else part


def _smaller(script, edits):
    tree = ast.parse(script.source)
    for place, field, value in edits(tree):
        edited = copy.deepcopy(tree)
        setattr(list(ast.walk(edited))[place], field, value)
        if len(source := f"{ast.unparse(edited)}\n") < len(script.source):
            yield script._replace(source=source)


def shrink(script, verdict, run, attempts=150):
    """Gives the smallest script found in so many `attempts`, and its verdict."""
    script = script._replace(source=f"{ast.unparse(ast.parse(script.source))}\n")
    for edits in (_results, _blocks, _expressions, _blocks):
        done = 0  # an edit that has failed is seldom worth another attempt after the next succeeds
        while attempts:
            for at, candidate in enumerate(_smaller(script, edits)):
                if at < done or not attempts:
                    continue
                found = run(candidate)
                attempts -= found.kind != "invalid"  # those cost no trace
                if found.kind == verdict.kind:
                    script, verdict, done = candidate, found, at
                    break
            else:
                break
    return script, verdict
