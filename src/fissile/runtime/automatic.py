"""The default where there is a card: each call goes to it or to the CPU, by a cost model.

The choice follows from the program, the sizes of the arguments, where they are and the hardware.
Nothing is timed, so the same call always makes the same choice, and gives the same bits.
"""

import functools
import os
import struct
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fissile.analysis.workload import Workload
from fissile.backends.cpu import linkage
from fissile.backends.driver import Device
from fissile.backends.host.os import resources
from fissile.diagnostics import units
from fissile.ir.array import Foreign, Program
from fissile.ir.array.walk import nodes_of
from fissile.ir.contents import Contents, Lent
from fissile.ir.errors import Unsupported, compiling
from fissile.ir.polynomials import Code, Polynomial
from fissile.lower.plan import line_of
from fissile.passes.pipeline import fused
from fissile.passes.simplify.variants import Variant
from fissile.runtime import devices
from fissile.runtime.contexts import Context, Strategy, resolve

# In seconds, and in bytes a second. They are rough, and what they get wrong `_MARGIN` must cover.
#: A unit of work on one core: in vectors, fitted to `fissile bench` with AVX-512; and alone.
_VECTOR_UNIT, _SCALAR_UNIT = 1e-11, 1.5e-10
#: A CPU's memory: for one core, and at most.
_CORE_BANDWIDTH, _CPU_BANDWIDTH = 25e9, 80e9
#: On a card: a unit of work that waits for the one before, a launch, and a wait of the host's.
_THREAD_UNIT, _LAUNCH, _WAIT = 3e-9, 4e-6, 10e-6
#: A copy between the host and a card, with its Python.
_COPY, _LINK_BANDWIDTH = 25e-6, 10e9
#: A card must seem this many times as fast, since the CPU is the safer choice.
_MARGIN = 1.5

#: Where an argument is: copied at each call, copied once if at all, or else on that card.
_BORROWED, _KEPT = "borrowed", "kept"


class _Estimate(NamedTuple):
    """Of seconds, for arguments that are in certain places."""

    card: Device
    on_cpu: Polynomial
    on_card: Polynomial
    #: The card's, for copies; it is part of `on_card`.
    copying: Polynomial
    #: Positive where the card is to be chosen, and a native test of that on the inputs.
    gain: Polynomial
    gains: Callable[..., bool]


class Choice:
    """A program, loaded on whichever devices its calls have needed."""

    def __init__(self, owner: "Automatic", program: Program, fast_math: bool) -> None:
        self._owner, self.program, self._fast_math = owner, program, fast_math
        self._loaded: dict[Device, Any] = {}
        self._estimates: dict[Hashable, _Estimate] = {}
        #: Why each card that has been tried cannot run it.
        self._refusals: dict[Device, str] = {}

    @functools.cached_property
    def has_foreign(self) -> bool:
        return any(isinstance(node, Foreign) for node in nodes_of(self.program))

    @functools.cached_property
    def _workload(self) -> Workload:
        with compiling(line_of(self.program)):
            return Workload(fused(self.program, Variant(None, stretching=True)))

    def chosen(self, args: list[Any], resident: bool) -> tuple[Context, Any]:
        """The context for a call, with the program as it has loaded it."""
        estimate = self._estimate(args, resident)
        if self._wants_card(estimate, args) and self._compiles_for(estimate.card, args):
            return resolve(estimate.card), self._loaded[estimate.card]
        return self.on_cpu()

    def on_cpu(self) -> tuple[Context, Any]:
        cpu = resolve(devices.CPU)
        if devices.CPU not in self._loaded:
            self._loaded[devices.CPU] = cpu.load(self.program, self._fast_math)
        return cpu, self._loaded[devices.CPU]

    def test(self, args: list[Any], resident: bool, places: Sequence[int]) -> Callable[..., bool]:
        """A native test of whether the model says the same of other arguments, which are in the
        same places. `places` has the position of each among those that the test is given."""
        estimate = self._estimate(args, resident)
        return _sign_test(estimate.gain, places, estimate.gains(*args))

    def strategy(self, args: list[Any], resident: bool) -> Strategy:
        context, loaded = self.chosen(args, resident)
        shown = context.strategy(self.program, loaded, args)
        return shown._replace(sections=(*shown.sections, ("Device", self._reason(args, resident))))

    def _reason(self, args: list[Any], resident: bool) -> str:
        estimate, device = self._estimate(args, resident), self.chosen(args, resident)[0].device
        if any(isinstance(arg, Lent) for arg in args) and device is estimate.card:
            return f"{device.name}, where another library keeps an argument"
        cpu, card, copying = (units.duration(each.at(args)) for each in estimate[1:4])
        lines = [
            f"{device.name}, by the cost model; a card must seem {_MARGIN} times as fast",
            f"cpu: about {cpu} on {units.several(resources.threads(), 'thread')}",
            f"{estimate.card.name}: about {card}, with {copying} of copies",
        ]
        if refusal := self._refusals.get(estimate.card):
            lines[0] = f"cpu, since {estimate.card.name} cannot run it: {refusal}"
        return "\n".join(lines)

    def _wants_card(self, estimate: _Estimate, args: list[Any]) -> bool:
        if os.getpid() != self._owner.process:  # no driver works in a forked child
            return False
        return estimate.gains(*args) or any(isinstance(arg, Lent) for arg in args)

    def _compiles_for(self, card: Device, args: list[Any]) -> bool:
        if card not in self._loaded and card not in self._refusals:
            context = resolve(card)
            try:
                context.prepare(loaded := context.load(self.program, self._fast_math), args)
                self._loaded[card] = loaded
            except Unsupported as error:
                self._refusals[card] = str(error).partition("\n")[0]
        return card in self._loaded

    def _estimate(self, args: list[Any], resident: bool) -> _Estimate:
        key = resident, *map(self._owner.place_of, args)
        if key not in self._estimates:
            self._estimates[key] = self._estimated(resident, key[1:])
        return self._estimates[key]

    def _estimated(self, resident: bool, places: Sequence[Any]) -> _Estimate:
        load, cores, one = self._workload, resources.threads(), Polynomial({(): 1.0})
        card = next((each for each in places if isinstance(each, Device)), self._owner.cards[0])
        pairs = list(zip(places, load.input_bytes))

        def copies(sizes: list[Polynomial]) -> Polynomial:
            moved = [(1 / _LINK_BANDWIDTH, size) for size in sizes if size]
            return Polynomial.sum((_COPY * len(moved), one), *moved)

        stays = resident and not self.program.written
        borrowed = [size for place, size in pairs if place == _BORROWED]
        copying = copies([*borrowed, load.foreign_bytes, *[load.result_bytes] * (not stays)])
        on_cpu = Polynomial.sum(
            (_VECTOR_UNIT / cores, load.singles),
            (2 * _VECTOR_UNIT / cores, load.doubles),
            (_SCALAR_UNIT, load.span),
            (1 / min(cores * _CORE_BANDWIDTH, _CPU_BANDWIDTH), load.traffic),
            (1, copies([size for place, size in pairs if isinstance(place, Device)])),
        )
        bandwidth, singles, doubles = card._rates
        on_card = Polynomial.sum(
            (1 / singles, load.singles),
            (1 / doubles, load.doubles),
            (_THREAD_UNIT, load.span),
            (1 / bandwidth, load.traffic),
            (_LAUNCH, load.launches),
            (_WAIT, load.waits),
            (0 if stays else _WAIT, one),
            (1, copying),
        )
        gain = Polynomial.sum((1, on_cpu), (-_MARGIN, on_card))
        return _Estimate(
            card, on_cpu, on_card, copying, gain, _sign_test(gain, range(len(pairs)), True)
        )


def _sign_test(gain: Polynomial, places: Sequence[int], is_positive: bool) -> Callable[..., bool]:
    steps = [
        struct.pack("qdq", code, places[int(first)] if code == Code.SIZE else first, axis)
        for code, first, axis in gain.instructions()
    ]
    return linkage.runtime().method("fs_has_sign", (b"".join(steps), is_positive, "shape"))


class _Either(Device):
    name, description, memory = "default", "the CPU or a card, for each call", 0


class Automatic(Context):
    """It owns nothing: calls run on the shared contexts of the devices."""

    def __init__(self, cards: Sequence[Device]) -> None:
        """`cards` are the devices that rank above the CPU, fastest first."""
        self.cards, self.process = cards, os.getpid()
        self._named = {card.name: card for card in cards}
        super().__init__(_Either())

    def place_of(self, arg: Any) -> Device | str:
        if isinstance(arg, Lent):
            _, number = getattr(arg.data, "__dlpack_device__", lambda: (0, -1))()
            return self._named.get(f"cuda:{number}", self.cards[0])
        if isinstance(arg, Contents):
            return self._named.get(getattr(arg.home, "name", ""), _KEPT)
        return _BORROWED if isinstance(arg, np.ndarray) and arg.ndim else _KEPT

    def load(self, program: Program, fast_math: bool = False) -> Choice:
        return Choice(self, program, fast_math)

    def enqueue(self, loaded: Choice, args: list[Any]) -> list[Any]:
        return self._execute(loaded, args, resident=True)

    def _execute(self, loaded: Choice, args: list[Any], resident: bool = False) -> list[Any]:
        context, own = loaded.chosen(args, resident)
        try:
            return context.enqueue(own, args) if resident else context.call(own, args)
        except MemoryError:
            if not context.has_own_memory or loaded.has_foreign:
                raise
        context, own = loaded.on_cpu()
        return context.call(own, args)

    def strategy(self, program: Program, loaded: Choice, args: list[Any]) -> Strategy:
        return loaded.strategy(args, False)

    def _start(self) -> None:
        """The devices start when they are chosen."""

    def _release(self) -> None:
        """It keeps nothing."""

    def _setting(self) -> Hashable:
        return resolve(devices.CPU)._setting()


@functools.cache
def among(*cards: Device) -> Automatic:
    return Automatic(cards)
