"""Spells a `match` statement out as `if` statements, which are then converted as any others are.

match p:                        if isinstance(p, Point) and p.x == 0 and bind(y := p.y): ...
    case Point(0, y): ...   ->  else: ...
    case _: ...
"""

import ast
import itertools

from fissile.language.rewriting import syntax
from fissile.language.rewriting.expressions import call, load
from fissile.language.rewriting.syntax import Block

_numbers = itertools.count()


def spell_out_matches(block: Block) -> None:
    for position, each in reversed(list(enumerate(block))):
        for inner in syntax.blocks(each):
            spell_out_matches(inner)
        if isinstance(each, ast.Match):
            name, rest = _fresh(), list[ast.stmt]()
            for case in reversed(each.cases):
                test = _all(_test(case.pattern, name), *[case.guard] if case.guard else [])
                rest = [
                    ast.fix_missing_locations(
                        ast.copy_location(ast.If(test, case.body, rest), case.pattern)
                    )
                ]
            first = ast.copy_location(
                ast.Assign([ast.Name(name, ast.Store())], each.subject), each.subject
            )
            block[position : position + 1] = [ast.fix_missing_locations(first), *rest]


def _fresh() -> str:
    return f"_fs_subject{next(_numbers)}"


def _all(*tests: ast.expr) -> ast.expr:
    return ast.BoolOp(ast.And(), list(tests)) if len(tests) > 1 else tests[0]


def _bind(name: str | None, value: ast.expr) -> list[ast.expr]:
    return [call("is_bound", ast.NamedExpr(ast.Name(name, ast.Store()), value))] if name else []


def _part(pattern: ast.pattern, value: ast.expr) -> list[ast.expr]:
    """Matches `pattern` with `value`, which is evaluated once."""
    if isinstance(pattern, ast.MatchAs) and pattern.pattern is None:
        return _bind(pattern.name, value)
    return [*_bind(name := _fresh(), value), _test(pattern, name)]


def _item(subject: str, key: ast.expr) -> ast.expr:
    return ast.Subscript(load(subject), key, ast.Load())


def _test(pattern: ast.pattern, subject: str) -> ast.expr:
    """Whether the variable `subject` matches."""
    match pattern:
        case ast.MatchValue(value):
            return ast.Compare(load(subject), [ast.Eq()], [value])
        case ast.MatchSingleton(constant):
            return ast.Compare(load(subject), [ast.Is()], [ast.Constant(constant)])
        case ast.MatchOr(patterns):
            return ast.BoolOp(ast.Or(), [_test(each, subject) for each in patterns])
        case ast.MatchAs(inner, name):
            fits = _test(inner, subject) if inner else ast.Constant(True)
            return _all(fits, *_bind(name, load(subject)))
        case ast.MatchSequence(patterns):
            return _sequence(patterns, subject)
        case ast.MatchMapping(keys, patterns, rest):
            tests = [call("is_mapping", load(subject))]
            for key, each in zip(keys, patterns, strict=True):
                tests.append(ast.Compare(syntax.copied(key), [ast.In()], [load(subject)]))
                tests += _part(each, _item(subject, syntax.copied(key)))
            return _all(*tests, *_bind(rest, call("others", load(subject), *keys)))
    assert isinstance(pattern, ast.MatchClass)
    tests = [call("is_instance", load(subject), syntax.copied(pattern.cls))]
    names: list[int | str] = [*range(len(pattern.patterns)), *pattern.kwd_attrs]
    for field, each in zip(names, [*pattern.patterns, *pattern.kwd_patterns], strict=True):
        has, part = [
            call(x, load(subject), syntax.copied(pattern.cls), field)
            for x in ("has_field", "field_of")
        ]
        tests += has, *_part(each, part)
    return _all(*tests)


def _sequence(patterns: list[ast.pattern], subject: str) -> ast.expr:
    is_open = any(isinstance(each, ast.MatchStar) for each in patterns)
    tests, shift = [call("is_sequence", load(subject), len(patterns) - is_open, is_open)], 0
    for at, each in enumerate(patterns):
        if isinstance(each, ast.MatchStar):
            shift = len(patterns)  # the rest count from the end
            tests += _bind(each.name, call("starred", load(subject), at, shift - 1 - at))
        else:
            tests += _part(each, _item(subject, ast.Constant(at - shift)))
    return _all(*tests)
