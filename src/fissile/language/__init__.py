"""What users write: `Acc`, `Exp` and the collective operations, traced into the array IR."""

from fissile.language.control import cond, for_loop, while_loop
from fissile.language.data import Array
from fissile.language.filters import filter
from fissile.language.folds import fold
from fissile.language.foreign import foreign
from fissile.language.local import local
from fissile.language.nests import DROP
from fissile.language.operands import constant, the, unit, use
from fissile.language.permutes import permute, scatter
from fissile.language.producers import backpermute, compute, gather, generate, imap, map
from fissile.language.scans import scan
from fissile.language.segmented import expand, fold_segments, scan_segments
from fissile.language.stencils import stencil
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
    "scan",
    "scan_segments",
    "scatter",
    "stencil",
    "the",
    "unit",
    "use",
    "while_loop",
]
