"""Rewrites a generator function into plain functions, which are then converted as any other.

    def evens(n):             def push(take, n):          def pull():
        i = 0                     i = 0                       if done: return None
        while i < n:      ->      while i < n:                resuming = started
            yield i                   if take(i): return      started = done = True
            i += 2                    i += 2                  if not resuming: i = 0
                                                              while resuming or i < n:
                                                                  if resuming: resuming = False
                                                                  else: done = False; return (i,)
                                                                  i += 2

Each `yield` has a flag that says it is where the machine stopped. Flags, unlike a number for the
state, stay constants in a run-time loop that always stops at one place.
"""

import ast
import copy
import itertools
from collections.abc import Iterable

from fissile.language.rewriting import syntax
from fissile.language.rewriting.expressions import (
    BLOCK,
    SEQUENCES,
    call,
    define,
    load,
    placed,
)
from fissile.language.rewriting.syntax import Block

_TAKE, _DONE, _STARTED, _RESUMING = "_fs_take", "_fs_done", "_fs_started", "_fs_resuming"
_PUSH, _START, _PULL = f"{BLOCK}_push", f"{BLOCK}_start", f"{BLOCK}_pull"
#: Code that names one of these depends on its own frame.
_FRAME_READERS = frozenset(["super", "locals", "vars", "eval", "exec"])


def lowered(function: syntax.Function) -> syntax.Function:
    """`function`, with each generator function in it rewritten, where that is possible."""
    found: syntax.Function = _Generators().generic_visit(function)  # type: ignore[assignment]
    if isinstance(found, ast.FunctionDef):
        _lower(found)
    return found


def inverted(function: syntax.Function) -> syntax.Function | None:
    """A copy of `function` that calls a new first parameter where it would yield, if it can."""

    class Calls(ast.NodeTransformer):
        def visit_Yield(self, node: ast.Yield) -> ast.expr:
            if node not in own:
                return node
            return placed(ast.Call(load(_TAKE), [node.value or ast.Constant(None)], []), node)

    if not isinstance(made := copy.deepcopy(function), ast.FunctionDef):
        return None
    own = _yields(made.body)
    names = {n.id for n in syntax.own_nodes(made.body) if isinstance(n, ast.Name)}
    if not own or any(isinstance(n, ast.YieldFrom) for n in own) or names & _FRAME_READERS:
        return None
    made.args.posonlyargs.insert(0, placed(ast.arg(_TAKE), made))
    return Calls().visit(made)  # type: ignore[no-any-return]


class _Generators(ast.NodeTransformer):
    def visit_FunctionDef(self, node: ast.FunctionDef) -> Block:
        self.generic_visit(node)
        # A generator reads its closure after the call. Naming it keeps those variables live.
        return [node, *[placed(ast.Expr(load(node.name)), node)] * _lower(node)]

    def visit_ClassDef(self, node: ast.stmt) -> ast.stmt:
        """Its methods are converted when they are called."""
        return node

    visit_AsyncFunctionDef = visit_ClassDef


def _yields(roots: Iterable[ast.AST]) -> list[ast.AST]:
    return [n for n in syntax.own_nodes(roots) if isinstance(n, ast.Yield | ast.YieldFrom)]


def _plain_yields(block: Block) -> int:
    """How many of the yields are statements, with only branches and loops around them."""
    count = 0
    for each in block:
        if isinstance(each, ast.If | ast.While | ast.For):
            count += _plain_yields(each.body + each.orelse)
        count += isinstance(each, ast.Expr) and isinstance(each.value, ast.Yield | ast.YieldFrom)
    return count


def _lower(node: ast.FunctionDef) -> bool:
    names = {n.id for n in syntax.own_nodes(node.body) if isinstance(n, ast.Name)}
    if not 0 < len(_yields(node.body)) == _plain_yields(node.body) or names & _FRAME_READERS:
        return False
    if any(isinstance(n, ast.Return) and n.value for n in syntax.own_nodes(node.body)):
        return False
    parameters, own = syntax.parameters(node), syntax.local_names(node)
    body = _spelt_out(node.body, own)
    push = define(_PUSH, _pushing(copy.deepcopy(body)), _TAKE, *parameters)
    start = define(_START, _Machine(own).start(body, parameters), *parameters)
    made = ast.Return(call("Generator", load(_PUSH), load(_START), *map(load, parameters)))
    node.body = [placed(each, node.body[0]) for each in (push, start, made)]
    return True


def _set(name: str, value: ast.expr | int) -> ast.stmt:
    given = value if isinstance(value, ast.expr) else ast.Constant(value)
    return ast.Assign([ast.Name(name, ast.Store())], given)


def _not(value: ast.expr) -> ast.expr:
    return ast.UnaryOp(ast.Not(), value)


def _any(values: list[ast.expr]) -> ast.expr:
    return values[0] if len(values) == 1 else ast.BoolOp(ast.Or(), values)


def _spelt_out(block: Block, own: set[str]) -> Block:
    """`block` without `yield from`, and without the value of a `return`, which nothing reads."""
    out: Block = []
    for each in block:
        match each:
            case ast.Expr(ast.YieldFrom(items)):
                own.add(name := f"_fs_yielded{len(own)}")
                body: Block = [ast.Expr(ast.Yield(load(name)))]
                each = placed(ast.For(ast.Name(name, ast.Store()), items, body, []), each)
            case ast.Return(ast.expr() as value):
                out.append(placed(ast.Expr(value), each))
                each.value = None
            case ast.AnnAssign(target, _, value):  # a `nonlocal` name cannot be annotated
                each = placed(ast.Assign([target], value) if value else ast.Pass(), each)
            case _:
                for inner in syntax.blocks(each):
                    inner[:] = _spelt_out(inner, own)
        out.append(each)
    return out


def _pushing(block: Block) -> Block:
    for position, each in enumerate(block):
        match each:
            case ast.Expr(ast.Yield(value)):
                stops = ast.Call(load(_TAKE), [value or ast.Constant(None)], [])
                block[position] = placed(ast.If(stops, [ast.Return(None)], []), each)
            case _:
                for inner in syntax.blocks(each):
                    _pushing(inner)
    return block


class _Machine:
    """Statements are skipped while `resuming`, until the `yield` that stopped is reached."""

    def __init__(self, own: set[str]) -> None:
        self._own, self._numbers = set(own), itertools.count()
        self._flags: dict[ast.AST, str] = {}

    def start(self, body: Block, parameters: list[str]) -> Block:
        """Makes the generator's variables, and returns the function that shares them."""
        self._flags = {each: self._variable("stopped") for each in _yields(body)}
        steps = self._block(body)
        # A loop takes its function's own variables for run-time ones, and these may be constants.
        flags = [_DONE, _STARTED, _RESUMING, *self._flags.values()]
        pull: Block = [
            ast.Nonlocal(sorted({*self._own, *flags})),
            ast.If(load(_DONE), [ast.Return(None)], []),
            _set(_RESUMING, load(_STARTED)),
            _set(_STARTED, True),
            _set(_DONE, True),
            *steps,
        ]
        unbound = sorted(self._own.difference(parameters, flags))
        return [
            *[
                ast.AnnAssign(ast.Name(n, ast.Store()), ast.Constant(None), None, 1)
                for n in unbound
            ],
            *[_set(flag, False) for flag in flags],
            define(_PULL, pull),
            ast.Return(load(_PULL)),
        ]

    def _variable(self, stem: str) -> str:
        self._own.add(name := f"_fs_{stem}{next(self._numbers)}")
        return name

    def _stopped_in(self, block: Block, others: Block) -> ast.expr:
        flags = [[load(self._flags[each]) for each in _yields(part)] for part in (block, others)]
        return call("stopped_in", *[ast.Tuple(each, ast.Load()) for each in flags])

    def _block(self, block: Block) -> Block:
        suspending = [at for at, each in enumerate(block) if _yields([each])]
        out: Block = []
        for before, at in itertools.pairwise([-1, *suspending]):
            each = block[at]
            if skipped := block[before + 1 : at]:
                out.append(placed(ast.If(_not(load(_RESUMING)), skipped, []), skipped[0]))
            is_reached = _any([_not(load(_RESUMING)), self._stopped_in([each], block[at + 1 :])])
            new = [placed(part, each) for part in self._statement(each)]
            out += new if at == suspending[-1] else [placed(ast.If(is_reached, new, []), each)]
            goes_on = self._enters(ast.Constant(False), block[at + 1 :], [])
            out.append(placed(_set(_RESUMING, goes_on), each))
        if not suspending:
            return block
        return [*out, *block[suspending[-1] + 1 :]]

    def _enters(self, test: ast.expr, body: Block, otherwise: Block) -> ast.expr:
        """`test`; or while resuming, whether it is `body` that holds the place."""
        return ast.IfExp(load(_RESUMING), self._stopped_in(body, otherwise), test)

    def _statement(self, node: ast.stmt) -> Block:
        match node:
            case ast.Expr(ast.Yield(value) as place):
                item = ast.Tuple([value or ast.Constant(None)], ast.Load())
                flag, name = self._flags[place], f"_fs_next{next(self._numbers)}"
                stop = [_set(name, item), _set(flag, True), _set(_DONE, False)]
                resume = [_set(_RESUMING, False), _set(flag, False)]
                is_resumed = self._enters(ast.Constant(False), [node], [])
                return [ast.If(is_resumed, resume, [*stop, ast.Return(load(name))])]
            case ast.If(test, body, otherwise) | ast.While(test, body, otherwise):
                test = self._enters(test, body, otherwise)
                return [type(node)(test, self._block(body), self._block(otherwise))]
        assert isinstance(node, ast.For)
        cursor, count = self._variable("cursor"), self._variable("count")
        name = f"_fs_next{next(self._numbers)}"
        found = ast.NamedExpr(
            ast.Name(name, ast.Store()), call("advance", load(cursor), load(count))
        )
        test = ast.Compare(found, [ast.IsNot()], [ast.Constant(None)])
        start = [_set(cursor, call("cursor", _indexable(node.iter))), _set(count, 0)]
        bind: Block = [
            ast.Assign([node.target], ast.Subscript(load(name), ast.Constant(0), ast.Load())),
            _set(count, ast.BinOp(load(count), ast.Add(), ast.Constant(1))),
        ]
        has_item = ast.Compare(load(name), [ast.IsNot()], [ast.Constant(None)])
        body = self._block([placed(ast.If(has_item, bind, []), node.target), *node.body])
        loop = ast.While(self._enters(test, node.body, node.orelse), body, self._block(node.orelse))
        return [ast.If(_not(load(_RESUMING)), start, []), _set(name, ast.Constant(None)), loop]


def _indexable(items: ast.expr) -> ast.expr:
    """What a loop visits. Here `zip` and the like keep sequences that can be indexed."""
    match items:
        case ast.Call(ast.Name(name) | ast.Attribute(_, name) as function) if name in SEQUENCES:
            items.func, items.args = call("iterating", function), list(map(_indexable, items.args))
    return items
