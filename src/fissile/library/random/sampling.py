"""Random orders, and samples of the items of an array."""

from typing import Any

import numpy as np

from fissile.ir.array import build
from fissile.ir.types import F64
from fissile.language.indices import checked_shape
from fissile.language.operands import scalar
from fissile.language.trace import scope
from fissile.language.values import Exp
from fissile.library.argument_checks import demand, with_kind, with_rank
from fissile.library.arrays import as_array, known
from fissile.library.elementwise.elements import astype
from fissile.library.elementwise.ufuncs import log
from fissile.library.random.distributions import exponential
from fissile.library.random.draws import draw, integers, uniform
from fissile.library.random.keys import checked_key
from fissile.library.reductions import basic
from fissile.library.sorting.searching import searchsorted
from fissile.library.sorting.sorts import argsort


def _population(x: Any) -> tuple[Any, Any]:
    """How many items `x` has, and those; or None, if it is a count and they are the positions."""
    array = as_array(x)
    if array.ndim:
        return array.shape[0], array
    with_kind(array, "iu", "a count of items")
    return Exp(checked_shape(x)[0], weak=True), None


def _order(key: Any, count: Any) -> Any:
    return argsort(draw(key, (count,), lambda low, high: low), stable=True)


@scope.one_operation()
def permutation(key: Any, x: Any) -> Any:
    """The items of `x` along its first axis in a random order; or those of `arange(x)`."""
    count, items = _population(x)
    order = _order(scalar(checked_key(key), "the key of a permutation"), count)
    return order if items is None else items[order]


@scope.one_operation()
def choice(key: Any, a: Any, shape: Any = (), replace: bool = True, p: Any = None) -> Any:
    """Random items of `a` along its first axis, or of `arange(a)`, in proportion to `p`."""
    count, items = _population(a)
    available = count
    if p is not None:
        p = astype(with_rank(with_kind(p, "biuf", "`p`"), (1,), "`p`"), F64)
        demand(p.shape[0] == count, "`p` must have one weight for each item")
        demand(basic.all((p >= 0) & (p < np.inf)), "`p` must be finite, and not negative")
        available = basic.sum(p > 0)
    if known(replace, "`replace`"):
        demand(available > 0, "there is nothing to choose from")
        chosen = integers(key, count, shape=shape) if p is None else _weighted(key, p, shape)
    else:
        key = scalar(checked_key(key), "the key of a choice without replacement")
        size = Exp(build.size(checked_shape(shape)), weak=True)
        demand(size <= available, "cannot choose {} of {} without replacement", size, available)
        # Of clocks that ring after exponential times, each is the next in proportion to its rate.
        times = None if p is None else log(exponential(key, (count,))) - log(p)
        order = _order(key, count) if times is None else argsort(times, stable=True)
        chosen = order[:size].reshape(shape)
    return chosen if items is None else items[chosen]


def _weighted(key: Any, p: Any, shape: Any) -> Any:
    """Sums in another order need not repeat exactly across a weight of 0, so those are left out."""
    (positions,) = (p > 0).nonzero()
    ends = (p[positions] / basic.max(p)).cumsum()
    return positions[searchsorted(ends[:-1], uniform(key, shape) * ends[-1], side="right")]
