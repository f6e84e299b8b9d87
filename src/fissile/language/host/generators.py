"""NumPy's generators, as a running program uses them: through the table that `Draw` describes.

A call holds the lock of each generator that it draws from, except during host calls. It also notes
their states wherever a second run would take a recorded result in place of calling NumPy.
"""

import ctypes
import functools
import struct
import sys
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from fissile.ir.errors import Unsupported

_OF_NUMPY = """
    standard_normal standard_exponential standard_cauchy standard_gamma standard_t gamma beta
    chisquare laplace logistic gumbel lognormal rayleigh weibull pareto poisson geometric
    bounded_uint64 interval
"""
#: The C functions in each table. NumPy exports them for the users of Numba and CFFI.
FUNCTIONS = ("log", *[f"random_{name}" for name in _OF_NUMPY.split()])


def is_generator(cls: type) -> bool:
    random = sys.modules.get("numpy.random")
    return random is not None and cls in (random.Generator, random.RandomState)


@functools.cache
def addresses() -> tuple[int, ...]:
    """That of each of `FUNCTIONS`, or 0 if this build of NumPy does not show it."""
    library = ctypes.CDLL(sys.modules[np.random.Generator.__module__].__file__)
    found = [getattr(library, name, 0) for name in FUNCTIONS]
    return tuple([ctypes.cast(each, ctypes.c_void_p).value or 0 for each in found])


@functools.cache
def spare_offset() -> int | None:
    """Where a `RandomState` keeps its spare normal: a flag, and 8 bytes on, the float."""
    probe: Any = np.random.RandomState(0)
    probe.standard_normal()
    memory: Callable[[], bytes] = lambda: ctypes.string_at(id(probe), type(probe).__basicsize__)
    at = memory().find(struct.pack("d", probe.get_state()[4])) - 8
    if at < 0 or struct.unpack_from("i", memory(), at) != (1,):
        return None
    probe.standard_normal()
    return at if struct.unpack_from("id", memory(), at) == (0, 0) else None


@functools.cache
def layers() -> np.ndarray:
    """For each layer of NumPy's ziggurat: its width, and a position up to which one word is enough.

    Both come from giving NumPy's function chosen words. A position that is not confirmed is -1.
    """
    found = np.full((256, 2), -1.0)
    if not (address := addresses()[FUNCTIONS.index("random_standard_normal")]):
        return found
    pending: list[int] = []
    asked: list[None] = []

    def normal(layer: int, is_negative: bool, position: int) -> tuple[float, int]:
        """NumPy's result for one word, and how often it has asked for bits."""
        pending[:], asked[:] = [layer | is_negative << 8 | position << 9], []
        return function(bits), len(asked)

    def given(otherwise: float) -> Any:
        asked.append(None)
        return pending.pop() if pending else otherwise

    function = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_void_p)(address)
    word = ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_void_p)(lambda _: given(2))
    double = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_void_p)(lambda _: given(0.5))
    bits = (ctypes.c_void_p * 5)(*[ctypes.cast(x, ctypes.c_void_p) for x in (0, word, 0, double)])
    widths = [normal(layer, False, 1)[0] for layer in range(256)]
    for layer, width in enumerate(widths):
        if 0 < widths[layer - 1] < width:
            most = int(widths[layer - 1] / width * 2**52 * (1 - 1e-9))
            if normal(layer, True, most) == (-(most * width), 1):
                found[layer] = width, most
    return found


class _Bound:
    def __init__(self, owner: Any) -> None:
        self.owner, self.bits = owner, owner._bit_generator
        self._is_legacy = type(owner) is np.random.RandomState
        own = id(owner) + (spare_offset() or 0) if self._is_legacy else layers().ctypes.data
        self.table = np.array([self.bits.ctypes.bit_generator.value, own, *addresses()], np.int64)

    def state(self) -> Any:
        return self.owner.get_state(legacy=False) if self._is_legacy else self.bits.state

    def restore(self, state: Any) -> None:
        if self._is_legacy:
            self.owner.set_state(state)
        else:
            self.bits.state = state


class Generators:
    """Those that one call draws from."""

    def __init__(self) -> None:
        #: By the address of its table.
        self.bound: dict[int, _Bound] = {}
        self._addresses: dict[int, int] = {}
        #: The tables that each binding has given last. The program can draw from no others.
        self._given: dict[Hashable, list[int]] = {}
        #: For each other table: when it was given up.
        self.retired: dict[int, Any] = {}
        self._held: list[Any] = []

    @property
    def _live(self) -> dict[int, _Bound]:
        return {at: self.bound[at] for tables in self._given.values() for at in tables}

    def bind(self, binding: Hashable, owners: Sequence[Any], when: Any) -> list[int]:
        """The address of the table for each of `owners`. Call it `unlocked`."""
        for owner in owners:
            if id(owner) not in self._addresses:
                made = _Bound(owner)
                self._addresses[id(owner)] = made.table.ctypes.data
                self.bound[made.table.ctypes.data] = made
        self.retired |= dict.fromkeys(self._given.get(binding, ()), when)
        tables = self._given[binding] = [self._addresses[id(owner)] for owner in owners]
        for address in self._live:
            self.retired.pop(address, None)
        return tables

    def release(self) -> None:
        while self._held:
            self._held.pop().release()

    @contextmanager
    def unlocked(self) -> Iterator[None]:
        self.release()
        try:
            yield
        finally:
            locks = {id(each.bits.lock): each.bits.lock for each in self._live.values()}
            for key in sorted(locks):  # in one order for all threads, against deadlock
                locks[key].acquire()
                self._held.append(locks[key])

    def states(self) -> dict[int, Any]:
        if any(each.owner._bit_generator is not each.bits for each in self._live.values()):
            message = "a host call has replaced the bit generator that this function draws from"
            raise Unsupported(f"{message}: call set_bit_generator outside the function")
        return {address: each.state() for address, each in self._live.items()}

    def restore(self, states: dict[int, Any]) -> None:
        for address, state in states.items():
            self.bound[address].restore(state)
