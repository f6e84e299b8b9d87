"""The checker of the array IR: the rules that a node cannot check by itself when it is built."""

from collections.abc import Iterator

from fissile.ir import array as ir
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import postorder
from fissile.ir.errors import CompilerError, at_line
from fissile.ir.types import BOOL, ELEMENT_TYPES, I64

#: What is wrong, and with which node.
_Faults = Iterator[tuple[str, Node | None]]


def check(program: ir.Program, after: str) -> None:
    """Raises `CompilerError`, naming the pass `after`, unless `program` is well formed."""
    for fault, node in _faults(program):
        message = f"ill-formed program after {after}: " + (f"{node} {fault}" if node else fault)
        raise CompilerError(at_line(message, node.line if node else None))


def _faults(program: ir.Program) -> _Faults:
    nodes = postorder(program.inputs + program.roots)
    yield from _role_faults(program, nodes)
    yield from _binding_faults(program, nodes)
    yield from _interface_faults(program, nodes)
    for node in nodes:
        for holds, rule in _rules(node):
            if not holds:
                yield f"breaks a rule: {rule}", node


def _is_value(node: Node) -> bool:
    return not isinstance(node, ir.Op | ir.Lambda)


def _is_effect(node: Node) -> bool:
    return not isinstance(node, ir.Lambda) and not node.rank


def _role_faults(program: ir.Program, nodes: list[Node]) -> _Faults:
    """Each field holds what it should: a value, an effect, an operation or a lambda."""

    def faults(effects: Nodes, values: Nodes, user: object) -> _Faults:
        for effect in effects:
            if not _is_effect(effect):
                yield f"is not a check, an operation or a scalar, but {user} waits for it", effect
        for value in values:
            if not _is_value(value):
                yield f"is used as a value by {user}", value

    yield from faults(program.effects, program.results, "the program")
    for node in nodes:
        for name, field in zip(node.__match_args__, node.fields(), strict=True):
            held = field if isinstance(field, tuple) else (field,)
            held = tuple([item for item in held if isinstance(item, Node)])
            if type(node).__annotations__[name] == "Lambda":
                if not isinstance(field, ir.Lambda):
                    yield f"has no lambda as its {name}", node
            elif name in ("anchor", "effects", "waits"):
                yield from faults(held, (), node)
            elif not isinstance(node, ir.Result):
                yield from faults((), held, node)


def _binding_faults(program: ir.Program, nodes: list[Node]) -> _Faults:
    forms: dict[int, Node] = {}
    bound: set[int] = set()
    owned: set[Node] = set()
    for node in nodes:
        match node:
            case ir.Var() | ir.IndexVar() if forms.setdefault(node.id, node) is not node:
                yield f"and {forms[node.id]} are two forms of variable {node.id}", node
            case ir.Lambda():
                for id_ in node.ids:
                    if id_ in bound:
                        yield f"binds variable {id_}, which is bound twice", node
                    bound.add(id_)
            case ir.Op():
                for function in node.lambdas:
                    if function in owned:
                        yield f"shares {function}, which must have one owner", node
                    owned.add(function)
    for root in program.inputs + program.roots:
        if root.free:
            yield f"uses the unbound variable {forms[min(root.free)]}", root


def _interface_faults(program: ir.Program, nodes: list[Node]) -> _Faults:
    declared = set(program.inputs)
    if len(declared) < len(program.inputs):
        yield "an input is declared twice", None
    for node in nodes:
        if isinstance(node, ir.Input) != (node in declared):
            yield "is declared but is no input" if node in declared else "is not declared", node

    written = program.written
    known = set(written) <= set(range(len(program.inputs)))
    if not known or len(set(written)) < len(written) or len(written) > len(program.results):
        yield f"the written inputs {written} do not fit the inputs and results", None
    for position, result in zip(reversed(written), reversed(program.results), strict=False):
        target = program.inputs[position]
        if not target.rank or (target.dtype, target.rank) != (result.dtype, result.rank):
            yield f"cannot be written into input {position}", result


def _all_vars(params: ir.Params) -> bool:
    return all(isinstance(param, ir.Var) for param in params)


def _rules(node: Node) -> Iterator[tuple[object, str]]:
    if _is_value(node):
        yield node.dtype in ELEMENT_TYPES, "its type is an element type"
    if isinstance(node, ir.Input | ir.Var | ir.Map | ir.Reshape):
        yield all(e.dtype == I64 and not e.rank for e in node.extents), "extents are int64 scalars"
    if isinstance(node, ir.Fold | ir.Scan | ir.Permute):
        yield _all_vars(node.combine.params), "combine takes no loop index"
    match node:
        case ir.Affine(terms, scales):
            yield len(terms) == len(scales), "each term has a scale"
        case ir.Prim("bitcast", dtype, args) | ir.Map(_, "bitcast", dtype, _, args):
            yield dtype.itemsize == args[0].dtype.itemsize, "a bitcast keeps the size"
        case ir.Lookup():
            yield not node.position.rank, "the position is a scalar"
        case ir.Check():
            real = all(not value.rank and value.dtype.kind != "c" for value in node.values)
            yield real, "values are real scalars"
        case ir.Reinterpret(array, dtype):
            yield array.rank and {array.dtype.kind, dtype.kind} == {"c", "f"}, "one side is complex"
        case ir.Lambda(token, params):
            yield token.dtype == BOOL and not token.rank, "the token is a boolean"
            own = {
                param.id for param in (token, *params) if isinstance(param, ir.Var | ir.IndexVar)
            }
            outside = all(own.isdisjoint(e.free) for param in params for e in param.operands)
            yield outside, "the extents of parameters are known outside the lambda"
        case ir.Scan():
            yield 0 <= node.axis < len(node.element.params), "the axis exists"
        case ir.Permute():
            yield len({default.rank for default in node.defaults}) == 1, "defaults have one rank"
        case ir.Cond():
            yield not node.then.params + node.otherwise.params, "branches have no parameters"
        case ir.While():
            yield _all_vars(node.test.params + node.body.params), "the state is no loop index"
        case ir.For():
            yield isinstance(node.body.params[0], ir.IndexVar), "the index comes first"
