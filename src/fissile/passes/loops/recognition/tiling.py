"""Unroll-and-jam for a nest like a matrix product, whose sums keep their order.

generate((n, m), (i, j) -> for k: s + a[i, k] * b[k, j])
->  t = generate((n / 4, m), (i, j) -> for k: (s0 + a[4 * i, k] * b[k, j], ..., s3 + ...))
    generate((n, m), (i, j) -> t[i % 4][i / 4, j])

Each vector of `b` is then loaded once for four rows.
"""

from fissile.analysis.accesses import reads_in
from fissile.analysis.cost import work
from fissile.analysis.dependence.invariants import Values
from fissile.analysis.dependence.steps import is_loop
from fissile.analysis.loop_nests import indices_of, own_loops
from fissile.ir.array import For, Generate, Index, Lambda, build
from fissile.ir.array.build import ONE, const, prim
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import body_of, replace_inside
from fissile.passes.building import Code, call, chosen, loop

_ROWS = 4
#: A step of more work than this is not waiting for its loads.
_LIGHT = 16


def shared_loop(element: Lambda) -> For | None:
    """The one loop of `element`, if its steps read what is the same for every row."""
    loops = own_loops(element)
    if len(element.params) != 2 or element.effects or len(loops) != 1:
        return None
    [inner], (row, column), values = loops, indices_of(element), Values()
    if type(inner) is not For or not inner.body.extents[0].free.isdisjoint(element.ids):
        return None
    body, step = body_of(inner.body), inner.body.ids[1]
    if any(is_loop(node) or node.rank for node in body) or sum(map(work, body)) > _LIGHT:
        return None
    uses = [values.of(read).free for read in reads_in(body)]
    return inner if any({column.id, step} <= ids and row.id not in ids for ids in uses) else None


def jammed(anchor: Node, element: Lambda, inner: For) -> Lambda:
    """An element function with the same results, which reads them from bands of rows."""
    height, width = element.extents
    bands = build.ceiling(height, const(_ROWS))
    token, (band, column), size = build.token(), build.index_vars((bands, width)), len(inner.init)
    first, last = prim("multiply", band, const(_ROWS)), prim("subtract", height, ONE)
    places = [(prim("minimum", prim("add", first, const(r)), last), column) for r in range(_ROWS)]
    start = element.replace(results=inner.init)
    init = tuple([x for at in places for x in call(start, at, token).results])
    # What the body takes from the element is computed beside the loop, under `token`.
    whole = inner.body.replace(params=(element.token, *element.params, *inner.body.params))

    def step(own: Node, index: Node, state: Nodes) -> Code:
        codes = [
            call(whole, (token, *at, index, *state[r * size : (r + 1) * size]), own)
            for r, at in enumerate(places)
        ]
        return Code(*[tuple([x for nodes in part for x in nodes]) for part in zip(*codes)])

    totals = loop(inner, token, inner.body.extents[0], init, step).results
    holes = tuple([build.var(x.dtype) for x in inner.init])
    end = replace_inside(element, dict(zip(inner.results, holes)))
    end = end.replace(params=element.params + holes)
    rows = [
        call(end, (*at, *totals[r * size : (r + 1) * size]), token) for r, at in enumerate(places)
    ]
    function = Lambda(token, (band, column), (), tuple([x for row in rows for x in row.results]))
    arrays, count = Generate(anchor, function).mark(inner.line).results, len(element.results)
    i, j = build.index_vars(element.extents)
    at, which = (prim("floor_divide", i, const(_ROWS)), j), prim("remainder", i, const(_ROWS))

    items = [Index(array, at) for array in arrays]
    return build.function(
        (i, j), [chosen([_ROWS], items[k::count], (which,)) for k in range(count)]
    )
