"""Local rules on collective operations. Those for scalars are in `fissile.ir.array.build`.

x + y                               ->  generate(n, i -> x[i] + y[i])
cond(p, -> a, -> b)                 ->  select(p, a, b)     if neither must stay in its branch
generate(shape(a), i -> a[i])       ->  a
fold(1, i -> a[i])                  ->  a[0]
a[at] = a[at]                       ->  nothing
a[i] * a[i]                         ->  one check of i, and one read
reshape(g, (n, m))[i, j]            ->  g[i * m + j]        if g is 1-d and may be fused
"""

from fissile.ir.array import (
    Bounded,
    Cond,
    Const,
    Fold,
    Generate,
    Index,
    Input,
    Lambda,
    Map,
    Permute,
    Program,
    Reshape,
    Result,
    build,
)
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import apply, instantiate, postorder, rewrite_program
from fissile.ir.errors import Line


def simplify(program: Program) -> Program:
    taken: dict[Lambda, Nodes] = {}
    checks: dict[tuple[Node, Node, Line | None], Node] = {}

    def rule(node: Node) -> Node | None:
        # Each read has a site of its own. Only if one line's checks are shared can its reads be.
        if isinstance(node, Bounded):
            return checks.setdefault((node.index, node.extent, node.site.line), node)
        return simpler(node, taken)

    return rewrite_program(program, rule)


def simpler(node: Node, taken: dict[Lambda, Nodes]) -> Node | None:
    """`taken` keeps the results of the branches and folds that have been rewritten."""
    match node:
        case Map(anchor, op, dtype, extents, args):
            made = build.generate(
                anchor,
                extents,
                lambda at: [build.prim(op, *[build.index(x, at) for x in args], dtype=dtype)],
            )
            made.mark(node.line)
            return Result(made, 0)
        case Reshape(anchor, Reshape(inner, array), extents):
            return Reshape(build.anchor(anchor, inner), array, extents)
        case Reshape(_, array, extents) if array.shape == extents:
            return array
        case Index(Reshape(_, Result(Generate()) as array, extents), at) if array.rank == 1:
            return Index(array, (build.ravel(at, extents),))
        case Result(Fold(init=()) as fold, position) if build.ONE in fold.element.extents:
            if fold.element not in taken:
                taken[fold.element] = _without_unit_axes(fold)
            return taken[fold.element][position]
        case Result(Permute() as write, position) if _writes_what_is_there(write, position):
            return write.defaults[position]
        case Result(Cond() as branch, position):
            return _decided(branch, position, taken)
        case Result(Generate(_, element), position) if not element.effects:
            match element.results[position]:
                case Index(array, at) if at == element.params and array.shape == node.shape:
                    return None if isinstance(array, Input) or array.free - node.free else array
    return None


def _writes_what_is_there(op: Permute, position: int) -> bool:
    array, results = op.defaults[position], op.element.results
    is_plain = op.combine.results[position] is op.combine.params[position]
    item = results[1 + array.rank + position]
    return (
        is_plain
        and not op.element.effects
        and isinstance(item, Index)
        and item.array is array
        and item.indices == results[1 : 1 + array.rank]
        and not any(isinstance(node, Bounded) for node in postorder(item.indices))
    )


def _without_unit_axes(fold: Fold) -> Nodes:
    element = fold.element
    loops = build.index_vars([extent for extent in element.extents if extent is not build.ONE])
    rest = iter(loops)
    at = [build.ZERO if extent is build.ONE else next(rest) for extent in element.extents]
    if not loops:
        return apply(element, at, fold.anchor)
    token = build.token()
    return fold.replace(element=Lambda(token, loops, *instantiate(element, at, token))).results


def _decided(branch: Cond, position: int, taken: dict[Lambda, Nodes]) -> Node | None:
    if isinstance(branch.condition, Const):
        side = branch.then if branch.condition.value else branch.otherwise
        if side.effects:
            return None
        if side not in taken:
            taken[side] = instantiate(side, (), branch.anchor)[1]
        return taken[side][position]
    values = [side.results[position] for side in (branch.then, branch.otherwise)]
    for side, value in zip((branch.then, branch.otherwise), values):
        if side.effects or value.rank or side.token.free <= value.free:
            return None
    return build.prim("select", branch.condition, *values)
