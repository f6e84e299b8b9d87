"""Questions about Python's syntax trees: what a piece of code binds, reads and jumps to."""

import ast
import copy
from collections.abc import Iterable, Iterator
from typing import TypeAlias

Function: TypeAlias = ast.FunctionDef | ast.Lambda
Block: TypeAlias = list[ast.stmt]

COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
SCOPES = (*DEFINITIONS, ast.Lambda)
LOOPS = (ast.For, ast.While)


def body_of(function: Function) -> list[ast.AST]:
    return [function.body] if isinstance(function, ast.Lambda) else list(function.body)


def own_nodes(roots: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """The nodes under `roots`, without the insides of functions and classes."""
    pending = list(roots)
    while pending:
        node = pending.pop()
        yield node
        if isinstance(node, ast.comprehension):
            pending += [node.iter, *node.ifs]
        elif not isinstance(node, SCOPES):
            pending += ast.iter_child_nodes(node)


def parameters(function: Function) -> list[str]:
    args = function.args
    every = [*args.posonlyargs, *args.args, args.vararg, *args.kwonlyargs, args.kwarg]
    return [each.arg for each in every if each is not None]


def assigned(roots: Iterable[ast.AST]) -> set[str]:
    """The variables that `roots` bind or delete."""
    names = set()
    for node in own_nodes(roots):
        match node:
            case ast.Name(name, ast.Store() | ast.Del()):
                names.add(name)
            case ast.alias(name, other):
                names.add(other or name.partition(".")[0])
            case ast.ExceptHandler(name=str(name)) | ast.MatchMapping(rest=str(name)):
                names.add(name)
            case ast.MatchAs(name=str(name)) | ast.MatchStar(name=str(name)):
                names.add(name)
            case _ if isinstance(node, DEFINITIONS):
                names.add(node.name)
    return names


def declared(function: Function, kind: type[ast.Global] | type[ast.Nonlocal]) -> set[str]:
    nodes = own_nodes(body_of(function))
    return {name for node in nodes if isinstance(node, kind) for name in node.names}


def local_names(function: Function) -> set[str]:
    outer = declared(function, ast.Global) | declared(function, ast.Nonlocal)
    return assigned(body_of(function)).union(parameters(function)) - outer


def targets(comprehension: ast.AST) -> set[str]:
    assert isinstance(comprehension, COMPREHENSIONS)
    return assigned(each.target for each in comprehension.generators)


def pattern(target: ast.expr) -> tuple[object, ...] | None:
    """How `target` unpacks a sequence: `a, (b, *c)` is (None, (None, ...))."""
    if not isinstance(target, ast.Tuple | ast.List):
        return None
    return tuple([... if isinstance(x, ast.Starred) else pattern(x) for x in target.elts])


def mentioned(root: ast.AST) -> set[str]:
    """The variables from around `root` that it may read, now or when it is called."""
    names: set[str] = set()
    pending = [root]
    while pending:
        node = pending.pop()
        match node:
            case ast.Name(name, ast.Load() | ast.Del()) | ast.AugAssign(ast.Name(name)):
                names.add(name)
            case ast.FunctionDef() | ast.Lambda():
                names |= set().union(*map(mentioned, body_of(node))) - local_names(node)
                pending += [node.args, *getattr(node, "decorator_list", ())]
                continue
            case _ if isinstance(node, COMPREHENSIONS):
                names |= set().union(*map(mentioned, ast.iter_child_nodes(node))) - targets(node)
                pending.append(node.generators[0].iter)
                continue
        pending += ast.iter_child_nodes(node)
    return names


def blocks(statement: ast.AST) -> Iterator[Block]:
    """The lists of statements directly in `statement`, unless it is a definition."""
    if not isinstance(statement, SCOPES):
        for part in (*getattr(statement, "handlers", ()), *getattr(statement, "cases", ())):
            yield part.body
        for name in ("body", "orelse", "finalbody"):
            yield getattr(statement, name, [])


def jumps(block: Block, in_loop: bool = False) -> bool:
    """Whether a `return`, `break` or `continue` may leave `block`."""
    return any(
        isinstance(each, ast.Return)
        or (isinstance(each, ast.Break | ast.Continue) and not in_loop)
        or any(
            jumps(inner, in_loop or (isinstance(each, LOOPS) and inner is each.body))
            for inner in blocks(each)
        )
        for each in block
    )


def _never_ends(block: Block) -> bool:
    match block[-1:]:
        case [ast.If(_, then, otherwise)]:
            return _never_ends(then) and _never_ends(otherwise)
        case [ast.Return() | ast.Break() | ast.Continue() | ast.Raise()]:
            return True
    return False


def spell_out_asserts(block: Block, error: ast.expr) -> None:
    """`assert c, m` becomes `if __debug__ and not c: raise error(m)`."""
    for position, each in enumerate(block):
        if isinstance(each, ast.Assert):
            raised = ast.Raise(ast.Call(copy.deepcopy(error), [each.msg] if each.msg else [], []))
            fails = [ast.Name("__debug__", ast.Load()), ast.UnaryOp(ast.Not(), each.test)]
            new = ast.If(ast.BoolOp(ast.And(), fails), [raised], [])
            block[position] = ast.fix_missing_locations(ast.copy_location(new, each))
        for inner in blocks(each):
            spell_out_asserts(inner, error)


def spell_out_unpacking(root: ast.AST) -> None:
    """Python 3.15's `[*a for a in b]` becomes `[x for a in b for x in a]`, and likewise `**`."""

    def names(context: type[ast.Load | ast.Store]) -> list[ast.expr]:
        return [ast.Name(f"_fs_{name}", context()) for name in ("key", "value")]

    for node in [each for each in ast.walk(root) if isinstance(each, COMPREHENSIONS)]:
        items: ast.expr
        match node:
            case ast.DictComp(mapping, None):
                method = ast.Attribute(ast.Dict([None], [mapping]), "items", ast.Load())
                items, target = ast.Call(method, [], []), ast.Tuple(names(ast.Store), ast.Store())
                node.key, node.value = names(ast.Load)
                node.generators.append(ast.comprehension(target, items, [], 0))
            case _ if isinstance(starred := getattr(node, "elt", None), ast.Starred):
                vars(node)["elt"] = names(ast.Load)[1]
                node.generators.append(ast.comprehension(names(ast.Store)[1], starred.value, [], 0))
            case _:
                continue
        ast.fix_missing_locations(node)


def nest_early_exits(block: Block, ends_iteration: bool = False) -> None:
    """Moves what follows an early exit into the other branch, where it needs no flag.

    if c: return a          if c: return a
    rest              ->    else: rest
    """
    for position, each in enumerate(block):
        if isinstance(each, ast.If) and jumps([each]):
            for leaves, stays in ((each.body, each.orelse), (each.orelse, each.body)):
                if _never_ends(leaves) and not _never_ends(stays):
                    stays += block[position + 1 :]
                    del block[position + 1 :]
                    break
        last = ends_iteration and each is block[-1]
        if last and isinstance(each, ast.Continue):
            block[-1] = ast.copy_location(ast.Pass(), each)
        for inner in blocks(each):
            is_body = isinstance(each, LOOPS) and inner is each.body
            nest_early_exits(inner, is_body or (last and isinstance(each, ast.If)))


def mangle(root: ast.AST, owner: str) -> None:
    """Spells out the private names in a method of the class `owner`, as Python's compiler does."""
    prefix = owner.lstrip("_")
    for field in ("id", "attr", "arg"):
        name = None if isinstance(root, ast.keyword) else getattr(root, field, None)
        if prefix and name and name.startswith("__") and not name.endswith("__"):
            setattr(root, field, f"_{prefix}{name}")
    if not isinstance(root, ast.ClassDef):
        for child in ast.iter_child_nodes(root):
            mangle(child, owner)


def copied(node: ast.expr) -> ast.expr:
    """For a second use, since rewriting changes a tree in place."""
    return copy.deepcopy(node)
