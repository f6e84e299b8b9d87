"""`fs.random`: draws that depend only on a key and a position, so any device may make any part."""

from fissile.library.random.distributions import binomial, exponential, gamma, poisson
from fissile.library.random.draws import integers, normal, uniform
from fissile.library.random.keys import fold_in, key, split
from fissile.library.random.sampling import choice, permutation

__all__ = [
    "binomial",
    "choice",
    "exponential",
    "fold_in",
    "gamma",
    "integers",
    "key",
    "normal",
    "permutation",
    "poisson",
    "split",
    "uniform",
]
