"""Rewrites a function's statements into calls of `operators`, at the user's own lines.

    while x > 1:            def body():
        x = x / 2     ->        nonlocal x
                                x = x / 2
                            _fs_.while_(lambda: _fs_.test(x > 1), body, None, <live variables>)

Each block becomes a function that shares the variables of the user's. It returns None if it ran to
its end, and otherwise an `Outcome`, which says how it was left.
"""

import ast
import copy
import itertools
import sys
from types import CodeType
from typing import Any

from fissile.language.memory.slots import OPERATORS
from fissile.language.rewriting import syntax
from fissile.language.rewriting.expressions import (
    BLOCK,
    ITEM,
    OPERATOR_NAMES,
    call,
    cells,
    define,
    load,
    namespace_of,
    operator,
    placed,
    signature,
    thunk,
)
from fissile.language.rewriting.generators import lowered
from fissile.language.rewriting.lists import ListExpressions
from fissile.language.rewriting.liveness import Live, Liveness
from fissile.language.rewriting.patterns import spell_out_matches
from fissile.language.rewriting.sources import Definition, future_flags
from fissile.language.rewriting.syntax import Block


def rewrite(definition: Definition, code: CodeType) -> CodeType:
    """The converted `code`. Its closure may hold `OPERATORS` too."""
    node = copy.deepcopy(definition.node)
    if sys.version_info >= (3, 15):
        syntax.spell_out_unpacking(node)
    if definition.owner is not None:
        syntax.mangle(node, definition.owner)
    # What is evaluated when a function is defined has been.
    node.args.defaults, node.args.kw_defaults = [], [None] * len(node.args.kw_defaults)
    for each in ast.walk(node.args):
        if isinstance(each, ast.arg):
            each.annotation = None
    if isinstance(node, ast.FunctionDef):
        node.name, node.decorator_list, node.returns = BLOCK, [], None
        vars(node)["type_params"] = []  # from Python 3.12; those that it reads are in its closure
    new = _Statements(code.co_freevars).visit(lowered(node))
    inner = new if isinstance(new, ast.stmt) else ast.Expr(new)
    outer = placed(define(BLOCK, [inner], OPERATORS, *code.co_freevars), node)
    module = ast.Module([outer], [])
    made = compile(module, code.co_filename, "exec", future_flags(code), dont_inherit=True)
    for _ in range(2):
        made = next(each for each in made.co_consts if isinstance(each, CodeType))
    return _named(made, code.co_name, code.co_qualname)


def _named(code: CodeType, name: str, qualified: str) -> CodeType:
    """`code`, with its blocks named after the user's function, for tracebacks."""
    constants = list(code.co_consts)
    for position, each in enumerate(constants):
        if isinstance(each, CodeType):
            own = each.co_name, f"{qualified}.<locals>.{each.co_name}"
            names = (name, qualified) if each.co_name.startswith(BLOCK) else own
            constants[position] = _named(each, *names)
    return code.replace(co_name=name, co_qualname=qualified, co_consts=tuple(constants))


def _assign(name: str, value: ast.expr) -> ast.stmt:
    return ast.Assign([ast.Name(name, ast.Store())], value)


def _builtin(name: str) -> ast.expr:
    """One of Python's names, whatever the user's code has bound to it."""
    return ast.Attribute(operator("builtins"), name, ast.Load())


def _ignored(at: ast.AST) -> ast.expr:
    """A target for what a block is given and does not name."""
    return placed(ast.Name(ITEM, ast.Store()), at)


def _first_line(statement: ast.stmt) -> ast.AST:
    """A position that a traceback shows as one line."""
    head = getattr(statement, "test", None) or getattr(statement, "iter", None)
    if isinstance(statement, ast.With | ast.Try):
        return (
            statement.items[0].context_expr
            if isinstance(statement, ast.With)
            else _first_line(statement.body[0])
        )
    return head or statement


class _Suspending(ast.NodeTransformer):
    """Takes the handler `name` away for as long as its generator is suspended."""

    def __init__(self, name: str) -> None:
        self._name = name

    def _through(self, method: str, value: ast.expr) -> ast.expr:
        return ast.Call(ast.Attribute(load(self._name), method, ast.Load()), [value], [])

    def visit_Yield(self, node: ast.Yield | ast.YieldFrom) -> ast.expr:
        node.value = self._through("suspended", self.visit(node.value or ast.Constant(None)))
        return placed(self._through("resumed", node), node)

    def visit_FunctionDef(self, node: ast.AST) -> ast.AST:
        return node

    visit_YieldFrom = visit_Yield
    visit_Lambda = visit_FunctionDef


class _Statements(ListExpressions):
    def __init__(self, free: tuple[str, ...]) -> None:
        super().__init__(free)
        self._in_branch: dict[ast.If, set[str]] = {}
        self._numbers = itertools.count()
        self._analyses: list[Liveness] = []

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.stmt:
        self.defaults(node)
        node.decorator_list = self._decorators(node)
        spell_out_matches(node.body)
        namespace = namespace_of(node)
        self.namespaces.append(namespace)
        if namespace.verbatim:
            node.body = self._verbatim(node.body)
        else:
            node.body = self._function(node)
        self.namespaces.pop()
        return node

    def _decorators(self, node: ast.FunctionDef | ast.ClassDef) -> list[ast.expr]:
        return [placed(call("callee", self.visit(each)), each) for each in node.decorator_list]

    def _verbatim(self, block: Block) -> Block:
        visited = self.generic_visit(ast.Module(block, []))
        assert isinstance(visited, ast.Module)
        return visited.body

    def _function(self, node: ast.FunctionDef) -> Block:
        namespace = self.namespace
        documentation = node.body[:1] if ast.get_docstring(node) is not None else []
        outer = syntax.declared(node, ast.Nonlocal)
        head: Block = [ast.Nonlocal(sorted(outer))] if outer else []
        head += [ast.Global(sorted(namespace.globals))] if namespace.globals else []
        for name in sorted(namespace.own.difference(syntax.parameters(node))):
            head.append(_assign(name, operator("UNBOUND")))
        head += [ast.Expr(call("note", load(name))) for name in syntax.parameters(node)]
        if not isinstance(node.body[-1], ast.Return):
            node.body.append(ast.copy_location(ast.Return(None), _first_line(node.body[-1])))
        syntax.spell_out_asserts(node.body, _builtin("AssertionError"))
        syntax.nest_early_exits(node.body)
        self._analyses.append(Liveness(node))
        *start, last = node.body
        if isinstance(last, ast.Return) and not syntax.jumps(start):
            body = [*self._block(start), placed(ast.Return(self._value(last)), last)]
        else:
            body = []
            whole = self._enclose(node.body, body)
            body.append(placed(ast.Return(call("result", ast.Call(whole, [], []))), node.body[0]))
        self._analyses.pop()
        return documentation + head + body

    def _value(self, statement: ast.Return) -> Any:
        return self.visit(statement.value) if statement.value else ast.Constant(None)

    def _enclose(self, block: Block, out: Block, target: ast.expr | None = None) -> ast.expr:
        """Adds to `out` a function that runs `block`, after it binds its argument to `target`."""
        if not block:
            return ast.Constant(None)
        names = self._assigned([*block, target] if target else block) - {ITEM}
        outer = self.namespace.globals
        body: Block = [ast.Nonlocal(sorted(names - outer))] if names - outer else []
        body += [ast.Global(sorted(names & outer))] if names & outer else []
        if target is not None:
            body.append(self.visit(placed(ast.Assign([target], load(ITEM)), target)))
        body += self._block(block)
        name = f"{BLOCK}{next(self._numbers)}"
        out.append(ast.copy_location(define(name, body, *[ITEM] * bool(target)), block[0]))
        return load(name)

    def _assigned(self, nodes: list[Any]) -> set[str]:
        """`syntax.assigned`, which would walk a chain of branches again at each of its links."""
        names = syntax.assigned(node for node in nodes if not isinstance(node, ast.If))
        for node in nodes:
            if isinstance(node, ast.If):
                if node not in self._in_branch:
                    self._in_branch[node] = self._assigned([node.test, *node.body, *node.orelse])
                names |= self._in_branch[node]
        return names

    def _variables(self, nodes: list[Any], live: Live) -> ast.expr:
        names = self._assigned(nodes) & self.namespace.own
        ways = tuple([tuple(sorted(names & each)) for each in live])
        return call("Variables", cells(names), ways)

    def _block(self, block: Block) -> Block:
        out: Block = []
        after = self._analyses[-1].after
        for position, statement in enumerate(block):
            at, rest = _first_line(statement), block[position + 1 :]
            jumps = syntax.jumps([statement])
            outcome = self._statement(statement, out, bool(rest) and jumps)
            if outcome is not None and jumps and rest:
                variables = self._variables(rest, after[block[-1]])
                outcome = call("sequel", outcome, self._enclose(rest, out), variables)
            if outcome is not None:
                new = ast.Return(outcome) if jumps else ast.Expr(outcome)
                out.append(ast.copy_location(new, at))
            if jumps:
                break
        return out

    def _statement(self, node: ast.stmt, out: Block, needs_outcome: bool) -> ast.expr | None:
        """Adds `node` to `out`, or returns an expression that runs it and gives its outcome."""
        analysis = self._analyses[-1]
        live, own = analysis.after[node], self.namespace.own
        match node:
            case ast.Return():
                return call("returning", self._value(node))
            case ast.Break():
                return operator("BROKEN")
            case ast.Continue():
                return operator("CONTINUED")
            case ast.If(test, then, otherwise):
                variables = self._variables(then + otherwise, live)
                sides = self._enclose(then, out), self._enclose(otherwise, out)
                return call("if_", self.test(test), *sides, variables)
            case ast.While() | ast.For():
                inside = self._variables([node], analysis.inside[node])
                after = self._variables(node.orelse, live)
                rest = self._enclose(node.orelse, out), inside, after
                if isinstance(node, ast.While):
                    body = self._enclose(node.body, out)
                    return call("while_", thunk(self.test(node.test)), body, *rest)
                body = self._enclose(node.body, out, node.target)
                repeats = node in analysis.repeating and syntax.assigned([node.target]) <= own
                return call("for_", self.iterable(node.iter), body, *rest, repeats)
            case ast.Try(tried, handlers, otherwise, final):
                clauses = [self._clause(each, out) for each in handlers]
                rest = self._enclose(otherwise, out), self._enclose(final, out), self._all(node)
                return call("try_", self._enclose(tried, out), ast.List(clauses, ast.Load()), *rest)
            case ast.With([item, *others]):
                managed: Block = node.body
                if others:
                    managed = [inner := ast.copy_location(ast.With(others, managed), node)]
                    analysis.after[inner] = live
                block = self._enclose(managed, out, item.optional_vars or _ignored(node))
                return call("with_", self.visit(item.context_expr), block, self._all(node))
            case ast.TryStar():
                return call("refuse", "`except*` cannot be compiled: use `except`")
            case _ if needs_outcome:
                return ast.Call(self._enclose([node], out), [], [])
            case ast.Global() | ast.Nonlocal() | ast.AnnAssign(value=None):
                out.append(ast.copy_location(ast.Pass(), node))
            case ast.AnnAssign(target, _, ast.expr() as value):
                out.append(self.visit(ast.copy_location(ast.Assign([target], value), node)))
            case _:
                out.append(self.visit(node))
        return None

    def _all(self, node: ast.stmt) -> ast.expr:
        """The variables that `node` assigns. Control may pass from any part of it to another."""
        names = frozenset(syntax.assigned([node]))
        return self._variables([node], Live(names, names, names, names))

    def _clause(self, handler: ast.ExceptHandler, out: Block) -> ast.expr:
        classes = self.visit(handler.type) if handler.type else _builtin("BaseException")
        target = placed(ast.Name(handler.name, ast.Store()), handler) if handler.name else None
        block = self._enclose(handler.body, out, target or _ignored(handler))
        if target is not None:  # Python unbinds it, however the handler is left
            function = out[-1]
            assert isinstance(function, ast.FunctionDef)
            unbind = self.visit(placed(ast.Assign([target], operator("UNBOUND")), handler))
            function.body = [ast.copy_location(ast.Try(function.body, [], [], [unbind]), handler)]
        return ast.Tuple([thunk(classes), block], ast.Load())

    def visit_Try(self, node: ast.Try | ast.TryStar) -> ast.stmt:
        """One that Python itself runs, and that so sees only what is raised while tracing."""
        self.generic_visit(node)
        kinds = [syntax.copied(x.type or _builtin("BaseException")) for x in node.handlers]
        kinds += [_builtin("BaseException")] * bool(node.finalbody)
        name = f"_fs_handler{next(self._numbers)}"
        item = ast.withitem(
            call("NativeHandler", ast.Tuple(kinds, ast.Load())), ast.Name(name, ast.Store())
        )
        node.body = [placed(ast.With([item], list(map(_Suspending(name).visit, node.body))), node)]
        if node.handlers:
            node.handlers.insert(0, ast.ExceptHandler(operator("OURS"), None, [ast.Raise()]))
        return placed(node, node)

    visit_TryStar = visit_Try

    def visit_With(self, node: ast.With) -> ast.stmt:
        """One that Python itself runs."""
        self.generic_visit(node)
        for item in node.items:
            item.context_expr = placed(call("Managed", item.context_expr), item.context_expr)
        return node

    def visit_For(self, node: ast.For) -> ast.stmt:
        """One that Python itself runs."""
        self.generic_visit(node)
        node.iter = placed(call("items_of", node.iter), node.iter)
        return node

    def visit_Raise(self, node: ast.Raise) -> ast.stmt:
        node.exc, node.cause = [
            x and placed(call("exception", self.visit(x)), x) for x in (node.exc, node.cause)
        ]
        return node

    def visit_Expr(self, node: ast.Expr) -> ast.stmt:
        if not isinstance(value := node.value, ast.Call):
            return self.generic_visit(node)  # type: ignore[return-value]
        node.value = ast.copy_location(self.visit_Call(value, "callee", False), value)
        return node

    def visit_Assign(self, node: ast.Assign) -> ast.stmt:
        patterns = list(map(syntax.pattern, node.targets))
        self.generic_visit(node)
        value = node.value
        if any(each is not None for each in patterns):
            value = call("shared", value) if patterns[1:] else call("unpacked", value, *patterns)
        node.value = ast.copy_location(call("note", value), node.value)
        return node

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.stmt:
        """The names are read again, as attributes of their module."""
        made: list[ast.stmt] = [node]
        for alias in node.names:
            target = self.visit(ast.Name(alias.asname or alias.name, ast.Store()))
            value = call("imported", "." * node.level + (node.module or ""), alias.name)
            made.append(placed(ast.Assign([target], value), node))
        return placed(ast.If(ast.Constant(True), made, []), node)

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        name = OPERATOR_NAMES[type(node.op)]
        new: ast.stmt | None = None
        match node.target:
            case ast.Name(variable):
                old = self.visit(ast.copy_location(load(variable), node.target))
                value = call("update", name, old, self.visit(node.value))
                new = ast.Assign([self.visit(node.target)], value)
            case ast.Attribute(holder, key):
                parts = self._holder(holder), key, thunk(self.visit(node.value))
                new = ast.Expr(call("update_attribute", name, *parts))
            case ast.Subscript(holder, index):
                found = ast.Subscript(operator("KEY"), self.visit(index), ast.Load())
                value = thunk(self.visit(node.value))
                new = ast.Expr(call("update_item", name, self.visit(holder), found, value))
        assert new is not None
        return placed(new, node)

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.stmt:
        """Its methods are converted when they are called."""

        def checked(each: ast.expr) -> ast.expr:
            return placed(call("base", self.visit(each)), each)

        node.bases = [self.visit(x) if type(x) is ast.Starred else checked(x) for x in node.bases]
        for keyword in node.keywords:
            keyword.value = checked(keyword.value)
        node.decorator_list = [placed(operator("made"), node), *self._decorators(node)]
        self._class_body(node)
        return node

    def _class_body(self, node: ast.ClassDef) -> None:
        bound: set[str] = set()

        def converted(value: Any) -> Any:
            """A converted expression cannot see the class's variables, so they are passed in."""
            if value is None or isinstance(value, ast.Constant):
                return value
            names = sorted(bound & {x.id for x in ast.walk(value) if isinstance(x, ast.Name)})
            function = self.visit(ast.copy_location(ast.Lambda(signature(*names), value), value))
            return placed(ast.Call(function, list(map(load, names)), []), value)

        for at, each in enumerate(node.body):
            match each:
                case ast.FunctionDef(name, given) | ast.AsyncFunctionDef(name, given):
                    given.defaults = list(map(converted, given.defaults))
                    given.kw_defaults = list(map(converted, given.kw_defaults))
                    outer = [placed(call("callee", converted(x)), x) for x in each.decorator_list]
                    each.decorator_list = [*outer, placed(operator("made_method"), each)]
                    bound.add(name)
                case ast.ClassDef(name):
                    each.decorator_list.insert(0, placed(operator("made"), each))
                    self._class_body(each)
                    bound.add(name)
                case ast.Assign() | ast.AnnAssign() | ast.Expr() if _binds_only_names(each):
                    each.value = converted(each.value)
                    bound |= set(syntax.assigned([each]) if each.value else ())
                case ast.Pass():
                    pass
                case _:
                    message = "a class that the function defines can only assign names and define"
                    refusal = call("refuse", f"{message} methods: define it outside")
                    node.body[at] = placed(ast.Expr(refusal), each)

    def visit_AsyncFunctionDef(self, node: ast.stmt) -> ast.stmt:
        return node


def _binds_only_names(statement: ast.stmt) -> bool:
    parts = [x for x in ast.walk(statement) if isinstance(x, ast.Attribute | ast.Subscript)]
    return all(isinstance(x.ctx, ast.Load) for x in parts)
