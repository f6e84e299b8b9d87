"""The syntax tree of a loaded function, if its source can be read and still matches.

It matches if compiling it again gives the very same bytecode. No instruction is interpreted for
that, so none that a later Python adds can be overlooked.
"""

import __future__

import ast
import dis
import functools
import linecache
import sys
from collections.abc import Hashable, Iterator
from types import CodeType
from typing import Any, NamedTuple

from fissile.diagnostics.quiet import unwarned
from fissile.language.rewriting.syntax import Function

#: These lie in no expression of a lambda.
_FRAMING = frozenset(
    ["RESUME", "MAKE_CELL", "COPY_FREE_VARS", "RETURN_VALUE", "NOP", "EXTENDED_ARG"]
)


class Definition(NamedTuple):
    #: It is shared: copy it before changing it.
    node: Function
    #: The innermost class around it, which gives private names their prefix.
    owner: str | None


class _File(NamedTuple):
    tree: ast.Module
    #: By first line, which is that of the first decorator.
    definitions: dict[int, list[Definition]]


def future_flags(code: CodeType) -> int:
    return code.co_flags & __future__.annotations.compiler_flag


def nested_codes(code: CodeType) -> Iterator[CodeType]:
    """`code`, and that of every function in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_codes(constant)


def find(code: CodeType, namespace: dict[str, Any]) -> Definition | None:
    """The definition that compiles to `code`, a function with the globals `namespace`."""
    found = _find(code, namespace)
    if found is None:  # the module may have been edited and loaded again
        linecache.checkcache(code.co_filename)
        found = _find(code, namespace)
    return found


def _find(code: CodeType, namespace: dict[str, Any]) -> Definition | None:
    is_frozen = code.co_filename.startswith("<frozen ")
    file = namespace.get("__file__", "") if is_frozen else code.co_filename
    text = "".join(linecache.getlines(file, namespace))
    candidates = [
        each
        for each in _parse(text).definitions.get(code.co_firstlineno, ())
        if getattr(each.node, "name", "<lambda>") == code.co_name
    ]
    # Only their columns tell the lambdas of one line apart.
    is_crowded = len(candidates) > 1
    if is_crowded:
        candidates = [each for each in candidates if _encloses(each.node, code)]
    if not candidates:
        return None
    wanted, flags = _meaning(code, is_crowded), future_flags(code)
    # pytest compiles `assert` in its own way, and a notebook compiles each statement on its own.
    is_rewritten = any(name.startswith("@py") for c in nested_codes(code) for name in c.co_names)
    config = getattr(namespace.get("__loader__"), "config", None) if is_rewritten else None
    rewriting = (code.co_filename, config) if is_rewritten else None
    for is_piecemeal in (False, True):
        fresh = _compiled(text, flags, is_piecemeal, rewriting).get(code.co_firstlineno, ())
        if any(_meaning(each, is_crowded) == wanted for each in fresh):
            return candidates[-1]  # of nested lambdas, the innermost
    return None


@functools.lru_cache(maxsize=32)
def _parse(text: str) -> _File:
    try:
        with unwarned():  # Python gave them when it loaded the file
            file = _File(ast.parse(text), {})
    except (SyntaxError, ValueError):
        return _File(ast.Module([], []), {})
    pending: list[tuple[ast.AST, str | None]] = [(file.tree, None)]
    while pending:
        node, owner = pending.pop()
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
            file.definitions.setdefault(first, []).append(Definition(node, owner))
        owner = node.name if isinstance(node, ast.ClassDef) else owner
        pending += [(child, owner) for child in ast.iter_child_nodes(node)]
    return file


@functools.lru_cache(maxsize=32)
def _compiled(
    text: str, flags: int, is_piecemeal: bool, rewriting: tuple[str, Any] | None
) -> dict[int, list[CodeType]]:
    """The code of each function in `text`, by its first line."""
    tree, found = _parse(text).tree, dict[int, list[CodeType]]()
    flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    with unwarned():
        if rewriting and (pytest := sys.modules.get("_pytest.assertion.rewrite")):
            tree = ast.parse(text)
            pytest.rewrite_asserts(tree, text.encode(), *rewriting)
        for unit in [ast.Module([each], []) for each in tree.body] if is_piecemeal else [tree]:
            try:
                module = compile(unit, "<source>", "exec", flags, dont_inherit=True)
            except (SyntaxError, ValueError):
                continue
            for code in nested_codes(module):
                found.setdefault(code.co_firstlineno, []).append(code)
    return found


def _encloses(node: Function, code: CodeType) -> bool:
    """Whether the instructions of `code` come from the body of the lambda `node`."""
    body: Any = node.body
    start, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
    spans: list[Any] = [
        each.positions for each in dis.get_instructions(code) if each.opname not in _FRAMING
    ]
    spans = [span for span in spans if span.end_col_offset]
    return bool(spans) and all(
        start <= (span.lineno, span.col_offset) and (span.end_lineno, span.end_col_offset) <= end
        for span in spans
    )


def _meaning(constant: object, with_positions: bool) -> Hashable:
    """Equal for code, or constants, that do the same. Positions vary between Python's releases."""
    if not isinstance(constant, CodeType):
        # `repr` tells 1 from 1.0 and 0.0 from -0.0, and takes a NaN for itself.
        return frozenset(map(repr, constant)) if isinstance(constant, frozenset) else repr(constant)
    constants = constant.co_consts
    table = constant.co_linetable if with_positions else b""
    rest = constant.replace(co_consts=(None,) * len(constants), co_linetable=table)
    return rest, *[_meaning(each, with_positions) for each in constants]
