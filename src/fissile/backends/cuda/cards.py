"""The devices that the driver offers."""

import functools
from typing import Any

from cuda.bindings import driver as cu

from fissile.backends.cuda import calls, nvrtc
from fissile.backends.cuda.calls import Primary, check
from fissile.backends.cuda.pool import Pool
from fissile.backends.driver import Device, Driver, Rates, Unavailable

#: What `Device._speed` takes a CPU's memory to deliver, in bytes a second.
_CPU_BANDWIDTH = 50e9
#: The `float32` operations that a multiprocessor starts in a cycle, after compute capability 8.0.
_LANES = 128
_ADVICE = {
    "CUDA_ERROR_NO_DEVICE": "the driver sees no GPU: check `nvidia-smi` and CUDA_VISIBLE_DEVICES",
    "CUDA_ERROR_NOT_INITIALIZED": calls.FORKED,
    "CUDA_ERROR_STUB_LIBRARY": "libcuda is the toolkit's stub: take it off the library path",
}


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

    def _open(self) -> Driver:
        from fissile.backends.cuda.driver import CudaDriver

        return CudaDriver(self)


def find() -> list[Card]:
    try:
        _start()
        cards = [Card(ordinal) for ordinal in range(check(cu.cuDeviceGetCount()))]
    except calls.DriverError as error:
        name = error.status.name
        general = f"the driver reports {name}: check that `nvidia-smi` works"
        raise Unavailable(_ADVICE.get(name, general)) from None
    except MemoryError as error:
        raise Unavailable(str(error)) from None
    usable = [card for card in cards if nvrtc.architecture(card.capability)]
    if not usable:
        known = ", ".join(f"{n // 10}.{n % 10}" for n in nvrtc.architectures())
        found = "; ".join(card.description for card in cards) or "no GPU"
        raise Unavailable(f"found {found}, but NVRTC compiles only for {known}")
    return usable


def _start() -> None:
    # The oldest drivers lack even the function through which the bindings find the others.
    try:
        version: Any = check(cu.cuDriverGetVersion())
    except RuntimeError as error:
        raise Unavailable(f"NVIDIA's driver cannot be loaded ({error}): update it") from None
    # A cubin runs under any driver of its compiler's major version, or a later one.
    if version // 1000 < (needed := nvrtc.version()[0]):
        raise Unavailable(
            f"NVIDIA's driver is for CUDA {version // 1000}.{version % 1000 // 10}, but the "
            f"installed packages are for CUDA {needed}: update the driver"
            + ", or run `pip install 'fissile[cuda12]'`"
            * (version // 1000 == 12)
        )
    check(cu.cuInit(0))
