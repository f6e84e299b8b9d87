"""Activity analysis: which values lie on a differentiable path from a source to an output."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence

from fissile.analysis.accesses import is_likely
from fissile.ir.array import (
    TRUE,
    After,
    Cond,
    Filter,
    Fold,
    For,
    Foreign,
    Generate,
    Index,
    IndexVar,
    Lambda,
    Map,
    Op,
    Permute,
    Prim,
    Result,
    Scan,
    Tagged,
    Var,
    While,
)
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import body_of, postorder, reachable
from fissile.ir.errors import Line, Unsupported, at_line
from fissile.ir.prims import PRIMITIVES, STEPWISE
from fissile.transforms.building import is_inexact, shares_objects
from fissile.transforms.tags import Held, Rule, smooth_values

#: The level of what runs outside all the lambdas that are transformed.
TOP = 0


def fields_of(op: Generate | Fold | Scan | Filter | Permute) -> Nodes:
    """The results of the element function that become results of `op`."""
    return op.element.results[-len(op.outputs) :]


def _behind(op: Op, k: int) -> Nodes:
    match op:
        case Generate() | Filter():
            return (fields_of(op)[k],)
        case Fold() | Scan():
            return fields_of(op)[k], op.combine.results[k], *op.init[k : k + 1]
        case Permute():
            return fields_of(op)[k], op.combine.results[k], op.defaults[k]
        case Cond():
            return op.then.results[k], op.otherwise.results[k]
        case For() | While():
            return op.init[k], op.body.results[k]
        case Tagged(tag=Held()):
            return ()
        case Tagged(tag=Rule() as rule):
            return op.related[: rule.arguments] + op.related[rule.arguments + rule.residuals :]
        case Tagged():
            return (smooth_values(op)[k],)
    given = [n.results if isinstance(n, Lambda) else (n,) for n in op.operands[1:]]
    return tuple([node for nodes in given for node in nodes])


def _left_out(node: Node) -> Nodes:
    """The inputs of `node` of which some items may go unused."""
    match node:
        case Prim("select", _, args) | Map(_, "select", _, _, args) if not is_likely(args[0]):
            return args[1:]
        case Result(Cond() as op, k) if not is_likely(op.condition):
            return _behind(op, k)
        case Result(Filter() as op, k):
            return _behind(op, k)
        case Result(Permute() as op, k):
            all_count = op.element.results[0] is TRUE and op.collisions != "last"
            return (op.defaults[k],) if all_count else _behind(op, k)
    return ()


def closure(starts: Iterable[Node], step: Callable[[Node], Iterable[Node]]) -> set[Node]:
    found = set(pending := list(starts))
    while pending:
        fresh = [node for node in step(pending.pop()) if node not in found]
        found.update(fresh)
        pending += fresh
    return found


class Flow:
    """The differentiable dependences under `outputs`, as far back as the serial `oldest`."""

    def __init__(self, outputs: Sequence[Node], leaves: Collection[Node], oldest: int) -> None:
        self._leaves, self._oldest = leaves, oldest
        self.order = postorder(outputs, lambda node: () if self._ends(node) else node.operands)
        #: The result that each variable of a loop or of a combining function stands for.
        self._results: dict[int, Node] = {}
        for op in self.order:
            if isinstance(op, For | While | Fold | Scan | Permute) and not self._ends(op):
                function = op.body if isinstance(op, For | While) else op.combine
                state = [param for param in function.params if isinstance(param, Var)]
                self._results.update({p.id: r for p, r in zip(state, op.results * 2)})

    def _ends(self, node: Node) -> bool:
        return node.serial < self._oldest or node in self._leaves

    def inputs(self, node: Node) -> list[Node]:
        """The values on which `node` depends smoothly, or of whose bits it is made."""
        if not is_inexact(node):
            return []
        found = self._operands(node)
        if isinstance(node, Prim | Map) and node.op == "bitcast":
            words = closure(found, self._words)
            casts = [n for n in words if isinstance(n, Prim | Map) and n.op == "bitcast"]
            found = tuple([arg for cast in casts for arg in cast.args if arg in words])
        elif isinstance(node, Result) and shares_objects(node.op):
            # It may give back what an earlier call has kept, as `queue.get` does.
            calls = [getattr(token, "op", None) for token in closure(found[:1], self._tokens)]
            found += tuple([arg for call in calls if shares_objects(call) for arg in call.args])
        return [each for each in found if is_inexact(each)]

    def _tokens(self, token: Node) -> Nodes:
        """Those from which the token of a host call may come."""
        is_given = isinstance(token, Result) and isinstance(token.op, Foreign)
        return self._operands(token)[: 1 if is_given else None]

    def _words(self, node: Node) -> Nodes:
        """The integers whose bits `node` has. The high ones, a float's exponent, go in steps."""
        is_high = isinstance(node, Prim | Map) and node.op == "right_shift"
        return self._operands(node) if node.dtype.kind in "iu" and not is_high else ()

    def _operands(self, node: Node) -> Nodes:
        match node:
            case _ if self._ends(node):
                return ()
            case Prim(op, _, args) | Map(_, op, _, _, args):
                return () if PRIMITIVES[op].derivative is STEPWISE else args
            case Index(array):
                return (array,)
            case After(_, value):
                return (value,)
            case Var(id_):
                return (self._results[id_],) if id_ in self._results else ()
            case Result(op, position):
                return _behind(op, position)
        return tuple([each for each in node.operands if not isinstance(each, Op)])


class Activity(Flow):
    def __init__(self, outputs: Sequence[Node], sources: Collection[Node]) -> None:
        super().__init__(outputs, sources, min([source.serial for source in sources], default=0))
        useful = closure(outputs, self.inputs)
        users: dict[Node, list[Node]] = defaultdict(list)
        for node in useful:
            for each in self.inputs(node):
                users[each].append(node)
        self._active = closure(useful.intersection(sources), lambda node: users[node])
        self._active |= {n.op for n in self._active if isinstance(n, Result) and n not in sources}
        #: The values whose cotangent may be zero because a choice has passed them over.
        self.masked = closure(
            (each for node in self._active if node not in sources for each in _left_out(node)),
            self.inputs,
        )
        self._levels: dict[int, int] = {}
        for function in reversed(self.order):  # a binder comes before those inside it
            if isinstance(function, Lambda):
                self._number(function)
        #: What runs directly at each level, in order.
        self.at_level: dict[int, list[Node]] = defaultdict(list)
        for node in self.order:
            if node in self._active and node not in sources and not isinstance(node, Result | Var):
                self.at_level[self.level(node)].append(node)
                _require_rule(node, self)

    def _number(self, function: Lambda) -> None:
        """Each index of an element function is a loop of its own, and the token is the last's."""
        first = len(self._levels) + 1
        is_nest = all(isinstance(param, IndexVar) for param in function.params)
        levels = [first + k * is_nest for k in range(len(function.params))]
        self._levels.update(zip(function.ids, (max(levels, default=first), *levels), strict=True))

    def __contains__(self, node: Node) -> bool:
        return node in self._active

    def level(self, node: Node) -> int:
        """That of the innermost variable of `node`. Levels rise inwards."""
        return max([self._levels.get(id_, TOP) for id_ in node.free], default=TOP)

    def positions(self, op: Op) -> list[int]:
        """Those of the active results of `op`."""
        return [k for k, result in enumerate(op.results) if result in self._active]

    def captured(self, function: Lambda) -> list[Node]:
        """The active values from outside `function` that it uses."""
        body = body_of(function)
        used = [*function.results, *[n for b in body if b in self._active for n in b.operands]]
        inside = set(body)
        found = [n for n in used if n in self._active and n not in inside]
        return [node for node in dict.fromkeys(found) if not isinstance(node, Op)]


def _line_of(node: Node) -> Line | None:
    return next((each.line for each in reachable([node]) if each.line), None)


def _require_rule(node: Node, activity: Activity) -> None:
    match node:
        case Prim("bitcast") | Map(_, "bitcast"):
            message = "a float that is put together from the bits of another has no derivative"
            advice = "use .real and .imag for the parts of a complex number, or fs.stop_gradient"
            raise Unsupported(at_line(f"{message}: {advice}", _line_of(node)))
        case Tagged(_, _, related, Rule() as rule) if any(
            each in activity for each in related[rule.arguments + rule.residuals :]
        ):
            message = (
                f"{rule.name} uses a value that is being differentiated, and its rule gives no "
                "derivative for that: make the value a differentiable argument"
            )
            raise Unsupported(at_line(message, _line_of(node)))


def no_rule(node: Node) -> Unsupported:
    """The error for an active node that has no derivative."""
    outside = getattr(node, "function", None)
    name = getattr(outside, "__name__", None) or getattr(node, "op", None) or node.noun
    message = (
        f"{name} has no derivative, and the result depends on it: give it one with fs.custom_vjp, "
        "or hold its arguments constant with fs.stop_gradient"
    )
    return Unsupported(at_line(message, _line_of(node)))
