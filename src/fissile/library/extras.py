"""The parts of the library that most programs never use. They are imported when first wanted."""

# ruff: noqa: F403
from fissile.library import fft as fft
from fissile.library import linalg as linalg
from fissile.library import methods as _methods
from fissile.library import random as random
from fissile.library import sparse as sparse
from fissile.library import special as special
from fissile.library.coordinates import *
from fissile.library.creation.diagonals import *
from fissile.library.creation.repetition import *
from fissile.library.elementwise.pointwise import *
from fissile.library.elementwise.rounding import *
from fissile.library.interpolation import *
from fissile.library.padding import *
from fissile.library.products.convolution import *
from fissile.library.products.einsum import *
from fissile.library.products.multilinear import *
from fissile.library.reductions.comparisons import *
from fissile.library.selection.putting import *
from fissile.library.shape.orientation import *
from fissile.library.shape.stacking import *
from fissile.library.shorthands import SHORTHANDS as _SHORTHANDS
from fissile.library.signals import *
from fissile.library.sorting.membership import *
from fissile.library.sorting.sets import *
from fissile.library.statistics.averages import *
from fissile.library.statistics.histograms import *
from fissile.library.statistics.nans import *
from fissile.library.statistics.quantiles import *

_exports = _methods.exported(globals())
_methods.answer(_exports, _SHORTHANDS)
_methods.answer(sparse.STAND_INS, {})
_methods.answer({}, {"gamma": special.gamma, "gammaln": special.gammaln})
