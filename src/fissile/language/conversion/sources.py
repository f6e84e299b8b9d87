"""The syntax tree of a loaded function, if its source can be read and still matches."""

import __future__

import ast
import dis
import functools
import linecache
import warnings
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

from fissile.language.conversion.syntax import Function

#: These vary with what else was compiled at the same time, as in a notebook's cell.
_INCIDENTAL = frozenset(
    ["EXTENDED_ARG", "NOP", "PUSH_NULL", "RESUME", "MAKE_CELL", "COPY_FREE_VARS", "RETURN_VALUE"]
)
_JUMPS = frozenset(dis.hasjrel + dis.hasjabs)


class Definition(NamedTuple):
    #: It is shared: copy it before changing it.
    node: Function
    #: The innermost class around it, which gives private names their prefix.
    owner: str | None


class _File(NamedTuple):
    #: Both by first line, which is that of the first decorator.
    definitions: dict[int, list[Definition]]
    codes: dict[int, list[CodeType]]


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
    file = _parse("".join(linecache.getlines(code.co_filename, namespace)), future_flags(code))
    candidates = [
        each
        for each in file.definitions.get(code.co_firstlineno, ())
        if getattr(each.node, "name", "<lambda>") == code.co_name
    ]
    if len(candidates) > 1:
        candidates = [each for each in candidates if _encloses(each.node, code)]
    if not candidates:
        return None
    found = candidates[-1]  # of nested lambdas, the innermost
    # pytest compiles `assert` in its own way.
    rewritten = any(n.startswith("@py") for c in nested_codes(code) for n in c.co_names)
    asserts = [n for n in ast.walk(found.node) if rewritten and isinstance(n, ast.Assert)]
    ignored = {line for n in asserts for line in range(n.lineno, (n.end_lineno or 0) + 1)}
    for fresh in file.codes.get(code.co_firstlineno, ()):
        if fresh == code or _fingerprint(fresh, ignored) == _fingerprint(code, ignored):
            return found
    return None


@functools.lru_cache(maxsize=32)
def _parse(text: str, flags: int) -> _File:
    file = _File({}, {})
    try:
        with warnings.catch_warnings(action="ignore"):  # Python gave them when it loaded the file
            tree = ast.parse(text)
            flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
            module = compile(tree, "<source>", "exec", flags, dont_inherit=True)
    except (SyntaxError, ValueError):
        return file
    for code in nested_codes(module):
        file.codes.setdefault(code.co_firstlineno, []).append(code)
    pending: list[tuple[ast.AST, str | None]] = [(tree, None)]
    while pending:
        node, owner = pending.pop()
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
            file.definitions.setdefault(first, []).append(Definition(node, owner))
        owner = node.name if isinstance(node, ast.ClassDef) else owner
        pending += [(child, owner) for child in ast.iter_child_nodes(node)]
    return file


def _encloses(node: Function, code: CodeType) -> bool:
    """Whether the instructions of `code` come from the body of the lambda `node`."""
    body: Any = node.body
    start, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
    spans: list[Any] = [
        each.positions for each in dis.get_instructions(code) if each.opname not in _INCIDENTAL
    ]
    spans = [span for span in spans if span.end_col_offset]
    return bool(spans) and all(
        start <= (span.lineno, span.col_offset) and (span.end_lineno, span.end_col_offset) <= end
        for span in spans
    )


def _fingerprint(code: CodeType, ignored: set[int]) -> set[object]:
    """What `code` does and where, apart from the lines `ignored`."""
    marks: set[object] = set()
    for part in nested_codes(code):
        marks.add((part.co_name, part.co_varnames[: part.co_argcount + part.co_kwonlyargcount]))
        for each in dis.get_instructions(part):
            line = each.positions and each.positions.lineno
            if line is None or line in ignored or each.opname in _INCIDENTAL:
                continue
            if each.opcode in dis.hasconst:
                if each.argval is not None and not isinstance(each.argval, CodeType):
                    marks.add((each.positions, _constant(each.argval)))
            elif each.opcode in dis.hasname or each.opcode in dis.haslocal + dis.hasfree:
                marks.add((line, each.opname.startswith("STORE"), each.argval))
            elif each.opcode not in _JUMPS:
                marks.add((line, each.opname, each.argrepr))
            elif not ignored:
                marks.add((line, each.opname))
    return marks


def _constant(value: object) -> object:
    return frozenset(map(repr, value)) if isinstance(value, frozenset) else repr(value)
