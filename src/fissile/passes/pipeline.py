"""The passes, in order, with the reason why each stands where it does.

    traced --_fusion--> fused --_loops--> optimised --legalise--> what lowering takes

Fission splits the fused program, and each piece then takes the whole way on its own device.
"""

from collections.abc import Callable
from functools import partial

from fissile.analysis.layouts import Layout, Layouts
from fissile.diagnostics import debug, progress
from fissile.diagnostics.debug import checking
from fissile.ir.array import Program
from fissile.ir.array.check import check
from fissile.passes.fusion.filters import drop_count_checks, fuse_filters
from fissile.passes.fusion.horizontal import join_reductions, join_siblings
from fissile.passes.fusion.tiles import chain_stages, pair_folds, tile_steps
from fissile.passes.fusion.vertical import Reasons, fuse, fuse_freely
from fissile.passes.legalise.complex_numbers import split_complex
from fissile.passes.legalise.elementary import expand
from fissile.passes.legalise.float16 import widen_halves
from fissile.passes.legalise.sorting_networks import pick_by_networks
from fissile.passes.loops.carried_views import carry_views
from fissile.passes.loops.collapsing import flatten, flatten_reshaped
from fissile.passes.loops.column_major import transpose_copies, write_down_columns
from fissile.passes.loops.distribution import (
    distribute_repeated,
    distribute_scalars,
    distribute_strided,
    distribute_tiled,
)
from fissile.passes.loops.in_place import detach_updates, separate_writes, whole_updates
from fissile.passes.loops.predictive_commoning import keep_last_writes
from fissile.passes.loops.products import tabulate_products
from fissile.passes.loops.recognition import SerialLoop, recognise_loops
from fissile.passes.loops.small_arrays import scalarise_small_arrays
from fissile.passes.loops.strip_mining import strip_mine
from fissile.passes.loops.unroll import unroll
from fissile.passes.loops.update_order import order_updates, store_snapshots
from fissile.passes.machine import Machine, Maths
from fissile.passes.simplify import fast_math
from fissile.passes.simplify.algebraic import simplify
from fissile.passes.simplify.backends import for_backend
from fissile.passes.simplify.dce import prune
from fissile.passes.simplify.magnitudes import compare_squares
from fissile.passes.simplify.monoids import monoids
from fissile.passes.simplify.narrowing import narrow_integers
from fissile.passes.simplify.specialise import specialise
from fissile.passes.simplify.variants import Variant

Pass = Callable[[Program], Program]


def fused(program: Program, variant: Variant) -> Program:
    """What fission splits. Whatever depends on strides or a machine is left for each piece."""
    return _run(program, _fusion(variant, lambda array: Layout.DENSE, None, [], []))


def optimise(
    program: Program, variant: Variant, machine: Machine, reasons: Reasons, serial: list[SerialLoop]
) -> Program:
    """Decides what the kernels are. The result is what `fs.explain` shows."""
    layouts = layouts_of(program, variant)
    _log("as traced", program)
    passes = _fusion(variant, layouts, machine, reasons, serial) + _loops(layouts, machine)
    program = _run(program, passes)
    _log(f"optimised for {variant}", program)
    return program


def _fusion(
    variant: Variant,
    layouts: Layouts,
    machine: Machine | None,
    reasons: Reasons,
    serial: list[SerialLoop],
) -> list[Pass]:
    def on_machine(step: Callable[..., Program], **options: object) -> list[Pass]:
        return [partial(step, **options)] if machine else []

    staging = machine is None or machine.private_cache
    return [
        # First, so that no pass works on a branch for another back end.
        *on_machine(for_backend, backend=machine and machine.backend),
        # All that follows compares extents by identity, so those that agree need one name.
        partial(specialise, variant=variant),
        # From here on a complex fold is two real ones, whose operators have known identities.
        *on_machine(split_complex),
        # Folds can be joined, or moved through a filter, only once they have neutral elements.
        monoids,
        # Fusion knows `Generate` alone: these two make one of each `Map` and each whole update.
        simplify,
        whole_updates,
        # Views are still arrays of their own, so that those which a loop carries can be seen.
        carry_views,
        # A dead result would count as one more use of its producers.
        prune,
        # Before any inlining, which would move a read of an array past the update of that array.
        store_snapshots,
        # Views are inlined, so that the next passes see the true indices of each read.
        fuse_freely,
        # The next two follow each array by itself, and a complex one has become two.
        separate_writes,
        # Before loops are recognised, since a step that holds only scalars can run in a lane.
        *on_machine(scalarise_small_arrays),
        # Before the choices of fusion, so that a loop fuses as the operation that it is.
        partial(recognise_loops, machine=machine, serial=serial),
        # Distribution copies a step for each of its parts, and leaves what that part does not need.
        prune,
        # `simplify` reads through the reshape of a flat array, which can then be fused.
        *on_machine(flatten_reshaped, layouts=layouts),
        simplify,
        # A network is arithmetic, which fuses where a `Sort` would not.
        pick_by_networks,
        # Those checks would stand between the filters of one mask, and keep them from being joined.
        drop_count_checks,
        # Siblings that are joined read their producer once, which makes it cheaper to inline.
        join_reductions,
        fuse_filters,
        partial(fuse, layouts=layouts, reasons=reasons, staging=staging),
        # Inlining has brought loops under indices that they do not use, and made short folds plain.
        *on_machine(distribute_repeated),
        *on_machine(unroll),
        simplify,
        # Only now is it known which arrays are stored. Unrolling has also made new siblings.
        join_siblings,
        prune,
    ]


def _loops(layouts: Layouts, machine: Machine) -> list[Pass]:
    tile_fusion: list[Pass] = [tile_steps]
    tile_fusion += [partial(step, layouts=layouts) for step in (chain_stages, pair_folds)]
    columns = [partial(step, layouts=layouts) for step in (write_down_columns, transpose_copies)]
    return [
        # After the last fusion, which would inline again what these store.
        partial(distribute_strided, layouts=layouts),
        *(columns if machine.private_cache else []),
        detach_updates,
        # After fusion too. Only a CPU's tiles leave out what a table does not need.
        *([partial(tabulate_products, layouts=layouts)] if machine.private_cache else []),
        # Tiles and strips take loops whose state is arrays alone.
        *([distribute_scalars] if machine.private_cache else []),
        # It takes the stored arrays as they finally are, while they still have all their axes.
        *(tile_fusion if machine.private_cache else []),
        partial(flatten, layouts=layouts),
        # Slices whose axes cannot be joined are left. A GPU's threads already have an item each.
        *([partial(strip_mine, layouts=layouts)] if machine.private_cache else []),
        # A fold can be tiled only once it has a single index.
        partial(distribute_tiled, layouts=layouts),
        # After the passes that take only loops without scalars.
        *([keep_last_writes] if machine.private_cache else []),
        # Last, since it orders the operations that are finally left.
        order_updates,
    ]


def legalise(program: Program, maths: Maths) -> Program:
    """Leaves only the primitives that processors have. It would hide their costs from fusion."""
    # The rules of fast math, and the expansions, are for `float32` and `float64`.
    passes: list[Pass] = [widen_halves, narrow_integers, compare_squares]
    if maths.fast:
        # Contraction is last of these, since the other two make products.
        passes.append(fast_math.reciprocals)
        passes += [fast_math.reciprocal_roots] if maths.rough_roots else []
        passes += [fast_math.contract] if maths.fma else []
    # Last, since the error of an expansion rests on its exact operations.
    return _run(program, [*passes, partial(expand, maths=maths)])


def layouts_of(program: Program, variant: Variant) -> Layouts:
    positions = {array.source: position for position, array in enumerate(program.inputs)}
    return lambda array: variant.layout(positions[array.source])


def _run(program: Program, passes: list[Pass]) -> Program:
    for done, step in enumerate(passes):
        progress.report("passes", done, len(passes))
        program = step(program)
        if checking():
            check(program, getattr(step, "func", step).__name__)
    return program


def _log(stage: str, program: Program) -> None:
    if debug.ir:
        from fissile.ir.array.show import show

        debug.ir("%s:\n%s", stage, show(program))
