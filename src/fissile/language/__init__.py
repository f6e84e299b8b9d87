"""What users write: `Acc`, `Exp` and the collective operations, traced into the array IR."""

from fissile.language.control.sequences import prange
from fissile.language.derivatives import stop_gradient
from fissile.language.interop.data import Array
from fissile.language.operands import constant, the, unit, use
from fissile.language.ops.control import cond, for_loop, while_loop
from fissile.language.ops.custom import custom_vjp
from fissile.language.ops.filters import filter
from fissile.language.ops.folds import fold
from fissile.language.ops.foreign import foreign
from fissile.language.ops.local import local
from fissile.language.ops.permutes import permute, scatter
from fissile.language.ops.producers import backpermute, compute, gather, generate, imap, map
from fissile.language.ops.scans import scan
from fissile.language.ops.segmented import expand, fold_segments, scan_segments
from fissile.language.ops.stencils import stencil
from fissile.language.pytrees import DROP
from fissile.language.values import Acc, Exp

__all__ = [
    "DROP",
    "Acc",
    "Array",
    "Exp",
    "backpermute",
    "compute",
    "cond",
    "constant",
    "custom_vjp",
    "expand",
    "filter",
    "fold",
    "fold_segments",
    "for_loop",
    "foreign",
    "gather",
    "generate",
    "imap",
    "local",
    "map",
    "permute",
    "prange",
    "scan",
    "scan_segments",
    "scatter",
    "stencil",
    "stop_gradient",
    "the",
    "unit",
    "use",
    "while_loop",
]
