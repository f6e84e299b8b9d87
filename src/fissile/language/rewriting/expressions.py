"""Rewrites expressions into calls of `operators`, which the new code knows as `_fs_`.

a if c else b       ->  _fs_.choose(_fs_.test(c), lambda: a, lambda: b)
0 < i < n           ->  _fs_.chain(0, (lambda: i, <less>), (lambda: n, <less>))
f(W[i])             ->  _fs_.callee(f)(_fs_.Items(_fs_.read_global("W", False))[i])
"""

import ast
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

from fissile.language.memory.slots import OPERATORS
from fissile.language.rewriting import syntax

#: The names of the functions that hold blocks start with this.
BLOCK = "_fs_block"

ITEM = "_fs_item"
SEQUENCES = frozenset(
    ["enumerate", "zip", "reversed", "count", "product", "ndindex", "ndenumerate"]
)

#: Those of their special methods.
OPERATOR_NAMES: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.MatMult: "matmul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
    ast.USub: "neg",
    ast.UAdd: "pos",
    ast.Invert: "invert",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
    ast.Eq: "eq",
    ast.NotEq: "ne",
}

_Node = TypeVar("_Node", bound=ast.AST)


class Namespace(NamedTuple):
    """The variables of one function or comprehension."""

    own: set[str]
    globals: set[str]
    #: None for a comprehension.
    function: syntax.Function | None = None
    #: Whether its control flow stays as it is, since it depends on its own frame.
    verbatim: bool = False


def placed(new: _Node, old: ast.AST) -> _Node:
    """`new`, with the position of `old` for each node of it that has none."""
    return ast.fix_missing_locations(ast.copy_location(new, old))


def load(name: str) -> ast.expr:
    return ast.Name(name, ast.Load())


def operator(name: str) -> ast.expr:
    return ast.Attribute(load(OPERATORS), name, ast.Load())


def call(name: str, *args: Any) -> ast.expr:
    """A call of an operator. An argument that is not syntax is a constant."""
    given = [each if isinstance(each, ast.expr) else ast.Constant(each) for each in args]
    return ast.Call(operator(name), given, [])


def define(name: str, body: list[ast.stmt], *parameters: str) -> ast.FunctionDef:
    return ast.FunctionDef(name, signature(*parameters), body, [])


def signature(*names: str) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


def thunk(body: ast.expr) -> ast.expr:
    return ast.Lambda(signature(), body)


def cells(names: Iterable[str]) -> ast.expr:
    """A function whose closure holds the variables `names`, and marks it as converted code."""
    return thunk(ast.Tuple([load(name) for name in (*sorted(names), OPERATORS)], ast.Load()))


def namespace_of(function: syntax.Function) -> Namespace:
    verbatim = False
    for node in syntax.own_nodes(syntax.body_of(function)):
        match node:
            case ast.Yield() | ast.YieldFrom() | ast.Call(ast.Name("locals" | "eval" | "exec")):
                verbatim = True
            case ast.Call(ast.Name("vars"), []):
                verbatim = True
    own, outer = syntax.local_names(function), syntax.declared(function, ast.Global)
    return Namespace(own, outer, function, verbatim)


class Expressions(ast.NodeTransformer):
    def __init__(self, free: Iterable[str]) -> None:
        #: The closure of the outermost function, which was made before the trace.
        self._free = frozenset(free)
        self.namespaces: list[Namespace] = []

    def visit(self, node: ast.AST) -> Any:
        new = super().visit(node)
        return ast.copy_location(new, node) if isinstance(new, ast.expr) else new

    @property
    def namespace(self) -> Namespace:
        """That of the innermost function."""
        return next(each for each in reversed(self.namespaces) if each.function)

    def is_local(self, name: str) -> bool:
        """Whether `name` belongs to the function being rewritten, or to one in it."""
        for each in reversed(self.namespaces):
            if name in each.own or name in each.globals:
                return name in each.own
        return False

    def _is_free(self, name: str) -> bool:
        """Whether the local `name` belongs to a function round the innermost one."""
        first = next(x for x in reversed(self.namespaces) if x.function or name in x.own)
        return name not in first.own

    def _is_global(self, name: str) -> bool:
        declared = any(name in each.globals for each in self.namespaces)
        return not self.is_local(name) and (declared or name not in self._free)

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node.id in ("__debug__", OPERATORS, ITEM):
            return node
        if not isinstance(node.ctx, ast.Load):
            return (
                node
                if self.is_local(node.id)
                else ast.Subscript(self._variables_with(node.id), ast.Constant(node.id), node.ctx)
            )
        if self.is_local(node.id):
            return call("read_free" if self._is_free(node.id) else "read_local", node, node.id)
        if self._is_global(node.id):
            return call("read_global", node.id)
        return call("read_closure", cells([node.id]))

    def _variables_with(self, name: str) -> ast.expr:
        """What the variable `name` is an item of, to assign it."""
        return call("globals_") if self._is_global(name) else call("Closure", cells([name]))

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        if getattr(node.value, "id", None) == OPERATORS:
            return node
        if isinstance(node.ctx, ast.Load):
            return call("attribute", self._holder(node.value), node.attr)
        return ast.Subscript(
            call("Attributes", self._holder(node.value)), ast.Constant(node.attr), node.ctx
        )

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        return call(
            "binary", OPERATOR_NAMES[type(node.op)], self.visit(node.left), self.visit(node.right)
        )

    def visit_Set(self, node: ast.Set) -> ast.AST:
        self.generic_visit(node)
        if _may_vary(node.elts):
            return ast.copy_location(call("display", operator("SET"), *node.elts), node)
        node.elts = list(map(_hashed, node.elts))
        return ast.copy_location(call("new_table", node), node)

    def visit_Dict(self, node: ast.Dict) -> ast.AST:
        self.generic_visit(node)
        if _may_vary(node.keys):
            pairs = [ast.Tuple([k, x], ast.Load()) for k, x in zip(node.keys, node.values) if k]
            return ast.copy_location(call("display", operator("DICT"), *pairs), node)
        node.values = [x if key else _entries(x) for key, x in zip(node.keys, node.values)]
        node.keys = [key and _hashed(key) for key in node.keys]
        return ast.copy_location(call("new_table", node), node)

    def visit_keyword(self, node: ast.keyword) -> ast.AST:
        self.generic_visit(node)
        node.value = node.value if node.arg else _entries(node.value)
        return node

    def visit_Starred(self, node: ast.Starred) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Load):
            node.value = ast.copy_location(call("spread", node.value), node)
        return node

    def _holder(self, node: ast.expr) -> Any:
        """`node`, of which only an attribute or an item is wanted: its read is not `whole`."""
        new = self.visit(node)
        if isinstance(node, ast.Name | ast.Attribute | ast.Subscript):
            read = new.value if isinstance(new, ast.Subscript) else new
            if isinstance(read, ast.Call) and (
                read is not new or not isinstance(node, ast.Subscript)
            ):
                read.args.append(ast.Constant(False))
        return new

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        value = ast.copy_location(call("Items", self._holder(node.value)), node)
        return ast.Subscript(value, self.visit(node.slice), node.ctx)

    def visit_Call(self, node: ast.Call, through: str = "callee", *how: Any) -> ast.expr:
        function = self.namespace.function
        assert function is not None
        match node:
            case ast.Call(ast.Name("super"), [], []) if "__class__" in self._free:
                node.args = [load("__class__"), *map(load, syntax.parameters(function)[:1])]
                return node
            case ast.Call(ast.Name("locals" | "eval" | "exec" | "vars" as name), args) if (
                self._is_global(name) and (not args or name != "vars")
            ):
                return node if not args else ast.Call(call("callee", self.visit(node.func)), [], [])
            case ast.Call(ast.Name("zip"), [ast.Starred(rows)], []):
                return call("unzipped", self.visit(node.func), self.visit(rows))
            case ast.Call(ast.Attribute(ast.Name(name))) if name == OPERATORS:
                return ast.Call(node.func, list(map(self.visit, node.args)), [])
        each = self.visit if through == "callee" else self.iterable
        callee = ast.copy_location(call(through, self.visit(node.func), *how), node)
        if any(keyword.arg == "out" for keyword in node.keywords):
            callee = ast.copy_location(call("with_output", callee), node)
        return ast.Call(callee, list(map(each, node.args)), list(map(self.visit, node.keywords)))

    def iterable(self, node: ast.expr) -> Any:
        """What a loop visits. Here `zip` and the like keep sequences that can be indexed."""
        match node:
            case ast.Call(ast.Name(name) | ast.Attribute(_, name)) if name in SEQUENCES:
                return ast.copy_location(self.visit_Call(node, "iterating"), node)
        return self.visit(node)

    def test(self, node: ast.expr) -> ast.expr:
        """`node` where only its truth matters, as a Python bool or a run-time one."""
        match node:
            case ast.BoolOp() if not self.namespace.verbatim:
                new = self._junction(node, self.test)
            case _:
                new = call("test", self.visit(node))
        return ast.copy_location(new, node)

    def _junction(self, node: ast.BoolOp, each: Callable[[ast.expr], ast.expr]) -> ast.expr:
        *rest, result = map(each, node.values)
        name = "both" if isinstance(node.op, ast.And) else "either"
        for value in reversed(rest):
            result = call(name, value, thunk(result))
        return result

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        if self.namespace.verbatim:
            return self.generic_visit(node)
        return self._junction(node, self.visit)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        if isinstance(node.op, ast.Not):
            return call("negation", self.test(node.operand))
        if isinstance(node.operand, ast.Constant):
            return node
        return call("unary", OPERATOR_NAMES[type(node.op)], self.visit(node.operand))

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        if self.namespace.verbatim:
            return self.generic_visit(node)
        sides = [thunk(self.visit(side)) for side in (node.body, node.orelse)]
        return call("choose", self.test(node.test), *sides)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        if self.namespace.verbatim and len(node.ops) > 1:
            return self.generic_visit(node)
        left, *others = map(self.visit, [node.left, *node.comparators])
        if len(others) == 1:
            return _comparison(left, node.ops[0], others[0])
        links: list[ast.expr] = []
        for op, right in zip(node.ops, others, strict=True):
            compare = ast.Lambda(signature("a", "b"), _comparison(load("a"), op, load("b")))
            links.append(ast.Tuple([thunk(right), compare], ast.Load()))
        return call("chain", left, *links)

    def visit_NamedExpr(self, node: ast.NamedExpr) -> ast.expr:
        value, name = self.visit(node.value), node.target.id
        if self.namespace.verbatim and self.is_local(name):
            return ast.NamedExpr(node.target, value)
        # The expression may have moved into a lambda, where `:=` would bind a new variable.
        return call("assign", value, self._variables_with(name), name)

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.expr:
        parts = []
        for part in node.values:
            if isinstance(part, ast.FormattedValue):
                specification = self.visit(part.format_spec) if part.format_spec else ""
                part = call("field", self.visit(part.value), part.conversion, specification)
            parts.append(part)
        return call("text", *parts)

    def visit_TemplateStr(self, node: ast.expr) -> ast.expr:
        return call("refuse", "a template string cannot be compiled: use an f-string")

    def defaults(self, function: syntax.Function) -> None:
        args = function.args
        args.defaults = list(map(self.visit, args.defaults))
        args.kw_defaults = [each and self.visit(each) for each in args.kw_defaults]

    def visit_Lambda(self, node: ast.Lambda) -> ast.expr:
        self.defaults(node)
        namespace = namespace_of(node)
        self.namespaces.append(namespace)
        node.body = self.visit(node.body)
        self.namespaces.pop()
        bound = sorted(namespace.own.difference(syntax.parameters(node)))
        if bound and not namespace.verbatim:
            inner = ast.Lambda(signature(*bound), node.body)
            node.body = ast.Call(inner, [operator("UNBOUND") for _ in bound], [])
        return node

    def _comprehension(self, node: Any) -> ast.AST:
        """As Python runs it."""
        first = node.generators[0]
        items, first.iter = self.visit(first.iter), load(ITEM)
        self.namespaces.append(Namespace(syntax.targets(node), set()))
        self.generic_visit(node)
        self.namespaces.pop()
        first.iter = items
        if isinstance(node, ast.DictComp):
            node.key = _hashed(node.key)
        elif isinstance(node, ast.SetComp):
            node.elt = _hashed(node.elt)
        for each in node.generators:
            each.iter = call("listed", call("items_of", each.iter))
            each.ifs = [call("constant_test", condition) for condition in each.ifs]
        return node  # type: ignore[no-any-return]

    def visit_DictComp(self, node: ast.DictComp | ast.SetComp) -> ast.AST:
        return ast.copy_location(call("new_table", self._comprehension(node)), node)

    visit_SetComp = visit_DictComp


def _may_vary(keys: Sequence[ast.expr | None]) -> bool:
    """Whether a display has a key that is no literal, and has no `*` or `**`."""
    has_unpacking = any(key is None or isinstance(key, ast.Starred) for key in keys)
    return not has_unpacking and not all(isinstance(key, ast.Constant) for key in keys)


def _entries(node: ast.expr) -> ast.expr:
    return ast.copy_location(call("entries_of", node), node)


def _hashed(node: ast.expr) -> ast.expr:
    return (
        node if isinstance(node, ast.Constant | ast.Starred) else placed(call("hashed", node), node)
    )


def _comparison(left: ast.expr, op: ast.cmpop, right: ast.expr) -> ast.expr:
    match op:
        case ast.Is():
            return call("identical", left, right)
        case ast.In():
            return call("member", left, right)
        case ast.IsNot() | ast.NotIn():
            positive = ast.Is() if isinstance(op, ast.IsNot) else ast.In()
            return call("negation", _comparison(left, positive, right))
    return call("compare", OPERATOR_NAMES[type(op)], left, right)
