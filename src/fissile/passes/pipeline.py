"""The passes, in order."""

from collections.abc import Callable
from functools import partial

from fissile.analysis.accesses import Layouts
from fissile.analysis.layouts import Layout
from fissile.diagnostics import debug
from fissile.diagnostics.debug import checking
from fissile.ir.array import Program
from fissile.ir.array.check import check
from fissile.passes.fusion.filters import fuse_filters
from fissile.passes.fusion.horizontal import join_reductions, join_siblings
from fissile.passes.fusion.tiled_folds import separate_folds
from fissile.passes.fusion.tiles import chain_stages, tile_steps
from fissile.passes.fusion.vertical import Reasons, fuse, fuse_freely
from fissile.passes.legalise.complex_numbers import split_complex
from fissile.passes.legalise.elementary import Maths, expand
from fissile.passes.legalise.float16 import widen_halves
from fissile.passes.legalise.sorting_networks import pick_by_networks
from fissile.passes.loops.collapsing import flatten, flatten_reshaped
from fissile.passes.loops.distribution import separate_tiles
from fissile.passes.loops.in_place import detach_updates, whole_updates
from fissile.passes.loops.interchange import interchange
from fissile.passes.loops.parallelise import spread_loops
from fissile.passes.loops.unroll import unroll
from fissile.passes.loops.update_order import order_updates, store_snapshots
from fissile.passes.simplify import fast_math
from fissile.passes.simplify.algebraic import simplify
from fissile.passes.simplify.dce import prune
from fissile.passes.simplify.monoids import monoids
from fissile.passes.simplify.narrowing import narrow_integers
from fissile.passes.simplify.specialise import specialise
from fissile.passes.simplify.variants import Variant

Pass = Callable[[Program], Program]


def layouts_of(program: Program, variant: Variant) -> Layouts:
    positions = {array.source: position for position, array in enumerate(program.inputs)}
    return lambda array: variant.layout(positions[array.source])


def _run(program: Program, passes: list[Pass]) -> Program:
    for step in passes:
        program = step(program)
        if checking():
            check(program, getattr(step, "func", step).__name__)
    return program


def optimise(
    program: Program, variant: Variant, reasons: Reasons, chains: bool = False, staging: bool = True
) -> Program:
    """Decides what the kernels are. The result is what `fs.explain` shows.

    With `chains`, it may hold `Chain` and `Timesteps`. `staging` is as for `fuse`.
    """
    layouts = layouts_of(program, variant)
    chaining: list[Pass] = [tile_steps, partial(chain_stages, layouts=layouts)]
    _log("as traced", program)
    optimised = _run(
        program,
        [
            partial(specialise, variant=variant),
            split_complex,
            monoids,
            simplify,
            whole_updates,
            prune,
            store_snapshots,
            fuse_freely,
            spread_loops,
            partial(flatten_reshaped, layouts=layouts),
            simplify,
            pick_by_networks,
            join_reductions,
            fuse_filters,
            partial(fuse, layouts=layouts, reasons=reasons, staging=staging),
            separate_tiles,
            unroll,
            simplify,
            join_siblings,
            prune,
            partial(interchange, layouts=layouts),
            detach_updates,
            *(chaining if chains else []),
            partial(flatten, layouts=layouts),
            partial(separate_folds, layouts=layouts),
            order_updates,
        ],
    )
    _log(f"optimised for {variant}", optimised)
    return optimised


def fused(program: Program, variant: Variant) -> Program:
    """What fission splits. Whatever depends on strides or a target is left for each piece."""
    return _run(
        program,
        [
            partial(specialise, variant=variant),
            monoids,
            simplify,
            whole_updates,
            prune,
            store_snapshots,
            fuse_freely,
            spread_loops,
            simplify,
            pick_by_networks,
            join_reductions,
            fuse_filters,
            partial(fuse, layouts=lambda array: Layout.DENSE, reasons=[]),
            simplify,
            join_siblings,
            prune,
        ],
    )


def _log(stage: str, program: Program) -> None:
    if debug.ir:
        from fissile.ir.array.show import show

        debug.ir("%s:\n%s", stage, show(program))


def to_machine_arithmetic(program: Program, maths: Maths) -> Program:
    """Leaves only the primitives that processors have."""
    passes: list[Pass] = [fast_math.reciprocals] if maths.fast else []
    if maths.fast and maths.rough_roots:
        passes.append(fast_math.reciprocal_roots)
    if maths.fast and maths.fma:
        passes.append(fast_math.contract)
    return _run(program, [widen_halves, narrow_integers, *passes, partial(expand, maths=maths)])
