"""Rewrites the expressions that make lists and generators.

    [a, b]                    ->  _fs_.born([a, b])
    [f(x) for x in xs if c]   ->  _fs_.comprehension(xs, (lambda x: _fs_.Clauses(...))(UNBOUND))

As in Python, all the steps of a comprehension share one variable for each name in its targets.
"""

import ast
import functools
import itertools
import re
from typing import Any

from fissile.language.rewriting import syntax
from fissile.language.rewriting.expressions import (
    ITEM,
    Expressions,
    Namespace,
    call,
    cells,
    load,
    operator,
    placed,
    signature,
    thunk,
)

_FLOATS = re.compile(r"(\w+\.)?(float|complex)\d*")


def _may_make_list(node: ast.AST) -> bool:
    match node:
        case ast.List(_, ast.Load()) | ast.Subscript(_, ast.Slice(), ast.Load()):
            return True
        case ast.BinOp(left, ast.Add() | ast.Mult(), right):
            is_scaled = isinstance(node.op, ast.Mult)
            kinds = {type(side.value) for side in (left, right) if isinstance(side, ast.Constant)}
            return not kinds or (is_scaled and kinds == {int})
    return False


def _is_dotted_name(node: ast.expr) -> bool:
    return isinstance(node, ast.Name) or (
        isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name)
    )


def _dtype_in(call: ast.Call) -> ast.expr:
    """Its only option, if that is spelt as a type of floats and so is safe to read early.
    Otherwise None if it has no option, or else an ellipsis."""
    match [*call.args[1:], *[keyword.value for keyword in call.keywords]]:
        case []:
            return ast.Constant(None)
        case [option] if _is_dotted_name(option) and _FLOATS.fullmatch(ast.unparse(option)):
            return option
    return ast.Constant(...)


def _name_consumer(comprehension: ast.expr, call: ast.Call) -> None:
    while isinstance(comprehension, ast.ListComp):
        for name, node in {"consumer": call.func, "dtype": _dtype_in(call)}.items():
            vars(comprehension)[name] = ast.parse(ast.unparse(node), mode="eval").body
        comprehension = comprehension.elt


class ListExpressions(Expressions):
    def visit(self, node: ast.AST) -> Any:
        match node:
            case ast.Call(function, [ast.ListComp() as first, *_]) if _is_dotted_name(function):
                _name_consumer(first, node)
                if len(node.args) == 1 and not node.keywords:
                    vars(first)["is_alone"] = True
            case ast.Assign([ast.Tuple(targets) | ast.List(targets)], value):
                for at, each in enumerate(targets):
                    if isinstance(each, ast.Starred):
                        targets[at], after = each.value, len(targets) - at - 1
                        node.value = placed(call("with_rest", value, at, after), value)
        makes_list, new = _may_make_list(node), super().visit(node)
        return ast.copy_location(call("born", new), node) if makes_list else new

    def _holder(self, node: ast.expr) -> Any:
        return self.visit(node) if _may_make_list(node) else super()._holder(node)

    def visit_List(self, node: ast.List) -> ast.AST:
        """`[a, *b]` is `[a] + list(b)`."""
        if isinstance(node.ctx, ast.Store) or not any(type(x) is ast.Starred for x in node.elts):
            return self.generic_visit(node)
        parts: list[ast.expr] = []
        for is_starred, group in itertools.groupby(node.elts, lambda x: type(x) is ast.Starred):
            if is_starred:
                parts += [call("list_", self.visit(each.value)) for each in group]  # type: ignore[attr-defined]
            else:
                parts.append(ast.List(list(map(self.visit, group)), ast.Load()))
        return functools.reduce(functools.partial(call, "binary", "add"), parts)

    def visit_ListComp(self, node: ast.ListComp) -> ast.AST:
        if self.namespace.verbatim:
            return call("born", self._comprehension(node))
        consumer = vars(node).get("consumer")
        for part in ast.walk(consumer) if consumer else ():
            ast.copy_location(part, node)
        source, clauses = self._clauses(node)
        return call(
            "comprehension",
            source,
            clauses,
            consumer and self.visit(consumer),
            "is_alone" in vars(node),
            self.visit(vars(node)["dtype"]) if consumer else None,
        )

    def visit_GeneratorExp(self, node: ast.GeneratorExp) -> ast.AST:
        if self.namespace.verbatim:
            return self._comprehension(node)
        return call("generator", *self._clauses(node))

    def visit_DictComp(self, node: ast.DictComp | ast.SetComp) -> ast.AST:
        if self.namespace.verbatim:
            return super().visit_DictComp(node)
        if isinstance(node, ast.SetComp):
            return call("table", operator("SET"), *self._clauses(node))
        pairs = ast.GeneratorExp(ast.Tuple([node.key, node.value], ast.Load()), node.generators)
        return call("table", operator("DICT"), *self._clauses(placed(pairs, node)))

    visit_SetComp = visit_DictComp

    def _clauses(
        self, node: ast.ListComp | ast.SetComp | ast.GeneratorExp
    ) -> tuple[ast.expr, ast.expr]:
        source, names = self.iterable(node.generators[0].iter), sorted(syntax.targets(node))
        self.namespaces.append(Namespace(set(names), set()))
        levels = [self._level(each, each is node.generators[0]) for each in node.generators]
        clauses = call("Clauses", ast.Tuple(levels, ast.Load()), thunk(self.visit(node.elt)))
        self.namespaces.pop()
        unbound = [operator("UNBOUND") for _ in names]
        return source, ast.Call(ast.Lambda(signature(*names), clauses), unbound, [])

    def _level(self, clause: ast.comprehension, is_first: bool) -> ast.expr:
        items = None if is_first else thunk(self.iterable(clause.iter))
        names = sorted(syntax.assigned([clause.target]))
        item = call("unpacked", load(ITEM), syntax.pattern(clause.target))
        binding = ast.comprehension(clause.target, ast.Tuple([item], ast.Load()), [], 0)
        values = ast.ListComp(ast.Tuple(list(map(load, names)), ast.Load()), [binding])
        unpack = ast.Lambda(signature(ITEM), ast.Subscript(values, ast.Constant(0), ast.Load()))
        holds = None
        if clause.ifs:
            tests = clause.ifs[0] if len(clause.ifs) == 1 else ast.BoolOp(ast.And(), clause.ifs)
            holds = thunk(self.test(ast.copy_location(tests, clause.ifs[0])))
        return call("Level", items, cells(names), unpack, holds)
