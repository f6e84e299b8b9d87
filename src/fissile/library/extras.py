"""The parts of the library that most programs never use. They are imported when first wanted."""

# ruff: noqa: F403
from fissile.library import fft as fft
from fissile.library import linalg as linalg
from fissile.library import methods as _methods
from fissile.library import random as random
from fissile.library import sparse as sparse
from fissile.library.averages import *
from fissile.library.convolution import *
from fissile.library.coordinates import *
from fissile.library.diagonals import *
from fissile.library.einstein import *
from fissile.library.histograms import *
from fissile.library.membership import *
from fissile.library.multilinear import *
from fissile.library.nans import *
from fissile.library.orientation import *
from fissile.library.padding import *
from fissile.library.pointwise import *
from fissile.library.quantiles import *
from fissile.library.repetition import *
from fissile.library.rounding import *
from fissile.library.sampled import *
from fissile.library.sets import *
from fissile.library.shorthands import SHORTHANDS as _SHORTHANDS
from fissile.library.stacking import *

_exports = _methods.exported(globals())
_methods.answer(_exports, _SHORTHANDS)
_methods.answer({"csr": sparse.CSR, "csc": sparse.CSC}, {})
