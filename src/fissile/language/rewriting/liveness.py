"""Which variables may still be read after each statement. Only those become results or state."""

import ast
from typing import NamedTuple, TypeAlias

from fissile.language.rewriting import syntax
from fissile.language.rewriting.syntax import Block, mentioned

Names: TypeAlias = frozenset[str]

#: Functions of these names are done with a generator when they return; and those keep a function.
_EAGER = {"all", "any", "fsum", "join", "list", "max", "min", "prod", "sorted", "sum", "tuple"}
_LAZY = {"accumulate", "dropwhile", "filter", "map", "partial", "starmap", "takewhile"}


class Live(NamedTuple):
    """The variables that are live where each way out of a statement leads, in `Exit`'s order."""

    onward: Names
    continued: Names
    broken: Names
    returned: Names

    def adding(self, names: Names) -> "Live":
        return Live(*[each | names for each in self])


class Liveness:
    def __init__(self, function: ast.FunctionDef) -> None:
        self.after: dict[ast.stmt, Live] = {}
        #: For a loop: what is live at the ways out of its body. `onward` is the loop's head.
        self.inside: dict[ast.stmt, Live] = {}
        #: The `for` loops whose variable nothing reads.
        self.repeating: set[ast.stmt] = set()
        #: What a call of each local function reads.
        self._closures: dict[str, set[str]] = {}
        always = self._captured(function)
        self._block(function.body, Live(always, always, always, always), always)

    def _captured(self, function: ast.FunctionDef) -> Names:
        """The variables of closures that may be called at any time.

        A closure that is only ever called or passed to a call reads its variables there.
        """
        called: set[ast.AST] = set()
        for node in ast.walk(function):
            if isinstance(node, ast.Call) and getattr(node.func, "attr", "") != "append":
                name = getattr(node.func, "id", None) or getattr(node.func, "attr", "")
                given = [*node.args, *[each.value for each in node.keywords]]
                given = [x for x in given if name in _EAGER or not isinstance(x, ast.GeneratorExp)]
                called.update([node.func, *given * (name not in _LAZY)])
        loads = [n for n in ast.walk(function) if isinstance(n, ast.Name) and n not in called]
        stored = {name.id for name in loads if isinstance(name.ctx, ast.Load)}
        always: set[str] = set()
        for node in syntax.own_nodes(function.body):
            match node:
                case ast.FunctionDef(name) | ast.Assign([ast.Name(name)], ast.Lambda()):
                    self._closures.setdefault(name, set()).update(mentioned(node))
                    called.add(getattr(node, "value", node))
                    always |= {name} & stored
                case _ if isinstance(node, (*syntax.SCOPES, ast.GeneratorExp)):
                    always |= set() if node in called else mentioned(node)
        return self._through_closures(always)

    def _through_closures(self, names: set[str]) -> Names:
        pending = list(names)
        while pending:
            new = self._closures.get(pending.pop(), set()) - names
            names |= new
            pending += new
        return frozenset(names)

    def _reads(self, *nodes: ast.AST | None) -> Names:
        return self._through_closures(set().union(*[mentioned(n) for n in nodes if n is not None]))

    def _block(self, block: Block, live: Live, always: Names) -> Names:
        for statement in reversed(block):
            self.after[statement] = live
            live = live._replace(onward=self._before(statement, live, always) | always)
        return live.onward

    def _before(self, statement: ast.stmt, live: Live, always: Names) -> Names:
        match statement:
            case ast.Return(value):
                return live.returned | self._reads(value)
            case ast.Break():
                return live.broken
            case ast.Continue():
                return live.continued
            case ast.Raise():
                return self._reads(statement)
            case ast.If(test, then, otherwise):
                sides = self._block(then, live, always) | self._block(otherwise, live, always)
                return sides | self._reads(test)
            case ast.While(test, _, otherwise):
                done = self._block(otherwise, live, always)
                endless = isinstance(test, ast.Constant) and test.value
                head = always if endless else done | self._reads(test)
                return self._loop(statement, head, set(), live, always)
            case ast.For(target, items, _, otherwise):
                head = self._block(otherwise, live, always) | self._reads(target)
                bound = syntax.assigned([target])
                return self._loop(statement, head, bound, live, always) | self._reads(items)
            case ast.Try() | ast.TryStar() | ast.With():
                # Control may pass from anywhere in one part to another.
                always |= live.onward | self._reads(statement)
                always |= live.returned | live.broken | live.continued
                for block in syntax.blocks(statement):
                    always |= self._block(block, live.adding(always), always)
                return always
            case ast.Assign(targets):
                return live.onward - syntax.assigned(targets) | self._reads(statement)
            case ast.FunctionDef(name):
                return live.onward - {name} | self._reads(statement)
            case ast.AnnAssign(target, _, ast.expr()):
                return live.onward - syntax.assigned([target]) | self._reads(statement)
        return live.onward | self._reads(statement)

    def _loop(
        self, loop: ast.For | ast.While, head: Names, bound: set[str], live: Live, always: Names
    ) -> Names:
        if loop in self.inside:  # the sets only grow, and to start afresh is exponential in a nest
            head |= self.inside[loop].onward
        while True:
            inside = self.inside[loop] = Live(head, head, live.onward, live.returned)
            first = self._block(loop.body, inside, always)
            wider = head | (first - bound)
            if wider == head:
                is_unread = (
                    isinstance(getattr(loop, "target", None), ast.Name) and not bound & first
                )
                (self.repeating.add if is_unread else self.repeating.discard)(loop)
                return head
            head = wider
