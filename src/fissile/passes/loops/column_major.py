"""Column-major arguments. One is assigned into where it lies, and in the order of its memory.

a[...] = generate((n, m), (i, j) -> 2 * a[i, j])  ->  permute(a, (j, i) -> (i, j, 2 * a[i, j]))

A new array is row-major, so the first form would transpose the items twice.
"""

from dataclasses import replace

from fissile.analysis.layouts import Layout, Layouts
from fissile.analysis.loop_nests import own_loops
from fissile.analysis.versions import previous, target_of
from fissile.ir.array import TRUE, Generate, Input, Lambda, Permute, Program, Result, build
from fissile.ir.array.node import Node
from fissile.ir.array.walk import redirect_program
from fissile.passes.building import copied, overwrite
from fissile.passes.loops.in_place import detach_updates
from fissile.passes.loops.update_order import is_updated_at_any_strides


def write_down_columns(program: Program, layouts: Layouts) -> Program:
    for number, position in enumerate(program.written, len(program.results) - len(program.written)):
        argument = program.inputs[position]
        if argument.rank > 1 and layouts(argument) == Layout.COLUMNS:
            made = detach_updates(_turned(_as_update(program, number, argument), number))
            if is_updated_at_any_strides(made, made.inputs[position], made.results[number]):
                program = made
    return program


def transpose_copies(program: Program, layouts: Layouts) -> Program:
    """A kernel copies a column-major argument in blocks, where the runtime takes single items."""

    def copy(node: Node) -> Node:
        if not (isinstance(node, Input) and node.rank > 1 and layouts(node) == Layout.COLUMNS):
            return node
        return build.generate(TRUE, node.shape, lambda at: [build.index(node, at)]).results[0]

    count = len(program.results) - len(program.written)
    return replace(program, results=(*map(copy, program.results[:count]), *program.results[count:]))


def _as_update(program: Program, number: int, argument: Input) -> Program:
    """`program`, whose result of that `number` overwrites `argument`, if it was a new array."""
    match program.results[number]:
        case Result(Generate(anchor, element) as op) as result if (
            len(op.outputs) == 1 and result.shape == argument.shape and not own_loops(element)
        ):
            own = copied(element)
            writes = own.replace(results=(TRUE, *own.params, *own.results))
            made = Permute(anchor, (argument,), writes, overwrite(result), "none").mark(op.line)
            return redirect_program(program, {op: made})
    return program


def _turned(program: Program, number: int) -> Program:
    """Reverses the loops of each assignment that leads to the result of that `number`."""
    targets: dict[Node, Node] = {}
    version: Node | None = program.results[number]
    while isinstance(version, Result):
        if isinstance(op := version.op, Permute) and op.collisions == "none":
            token, params, effects, results = op.element.fields()
            if params[0].id in target_of(op)[0].free:
                targets[op] = op.replace(element=Lambda(token, params[::-1], effects, results))
        version = previous(version)
    return redirect_program(program, {old: new for old, new in targets.items() if new is not old})
