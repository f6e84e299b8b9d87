"""The devices that the driver offers."""

from typing import Any

from cuda.bindings import driver as cu

from fissile.backends.cuda import calls, nvrtc
from fissile.backends.cuda.calls import check
from fissile.backends.cuda.cards import Card
from fissile.backends.driver import Driver, Unavailable

_ADVICE = {
    "CUDA_ERROR_NO_DEVICE": "the driver sees no GPU: check `nvidia-smi` and CUDA_VISIBLE_DEVICES",
    "CUDA_ERROR_NOT_INITIALIZED": calls.FORKED,
    "CUDA_ERROR_STUB_LIBRARY": "libcuda is the toolkit's stub: take it off the library path",
}


class CudaDevice(Card):
    def _open(self) -> Driver:
        from fissile.backends.cuda.driver import CudaDriver  # a list of devices needs no compiler

        return CudaDriver(self)


def find() -> list[CudaDevice]:
    try:
        _start()
        cards = [CudaDevice(ordinal) for ordinal in range(check(cu.cuDeviceGetCount()))]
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
