"""`fs.random`: draws that depend only on a key and a position, so any device may make any part."""

from fissile.library.random.draws import integers, normal, uniform
from fissile.library.random.keys import fold_in, key, split

__all__ = ["fold_in", "integers", "key", "normal", "split", "uniform"]
