"""What a card is, and what all contexts on it share."""

import functools

from cuda.bindings import driver as cu

from fissile.backends.cuda.calls import Primary, check
from fissile.backends.cuda.pool import Pool
from fissile.backends.driver import Device, Rates

#: What `Device._speed` takes a CPU's memory to deliver, in bytes a second.
_CPU_BANDWIDTH = 50e9
#: The `float32` operations that a multiprocessor starts in a cycle, after compute capability 8.0.
_LANES = 128


class Card(Device):
    def __init__(self, ordinal: int) -> None:
        self.ordinal, self.handle = ordinal, check(cu.cuDeviceGet(ordinal))
        self.name = f"cuda:{ordinal}"
        self.memory = check(cu.cuDeviceTotalMem(self.handle))
        major, minor = (self.attribute(f"COMPUTE_CAPABILITY_{x}") for x in ("MAJOR", "MINOR"))
        #: 90 for 9.0.
        self.capability = 10 * major + minor
        self.processors = self.attribute("MULTIPROCESSOR_COUNT")
        self.model = check(cu.cuDeviceGetName(256, self.handle)).partition(b"\0")[0].decode()
        self.description = f"{self.model}, compute capability {major}.{minor}"
        # The clock is in kilohertz, and data moves on both of its edges.
        bits = 2e3 * self.attribute("MEMORY_CLOCK_RATE") * self.attribute("GLOBAL_MEMORY_BUS_WIDTH")
        self._speed = 1 + max(bits / 8 / _CPU_BANDWIDTH, self.processors / 100)
        lanes = self.processors * (_LANES if self.capability > 80 else _LANES // 2)
        singles = 1e3 * self.attribute("CLOCK_RATE") * lanes
        slowdown = self.attribute("SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO")
        # Some cards that share the host's memory report no bus.
        self._rates = Rates(bits / 8 or Device._rates.bytes, singles, singles / max(1, slowdown))

    def attribute(self, name: str) -> int:
        which = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(check(cu.cuDeviceGetAttribute(which, self.handle)))

    @functools.cached_property
    def context(self) -> Primary:
        """Made when first needed: it takes hundreds of megabytes of the card's memory."""
        return Primary(self.ordinal)

    @functools.cached_property
    def pool(self) -> Pool:
        with self.context:
            supported = bool(self.attribute("MEMORY_POOLS_SUPPORTED"))
            return Pool(self.context, self.ordinal, self.memory, supported)
