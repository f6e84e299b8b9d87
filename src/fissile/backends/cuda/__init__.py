"""NVIDIA's GPUs, through the driver's own interface and NVRTC.

| File | Job |
|---|---|
| `discovery.py`, `cards.py` | find the devices, and rank them |
| `driver.py` | joins the rest, for one context |
| `calls.py` | the driver's errors, its per-thread context, streams and waits |
| `nvrtc.py`, `modules.py` | source to a cubin, and that to kernels |
| `commands.py` | the native calls that run a plan's steps |
| `pool.py`, `pinned.py` | a card's memory, and the host's page-locked memory |
| `copies.py` | uploads and downloads |
| `lending.py` | other libraries' arrays |

Only this file may be imported where the driver or the extra is missing.
"""

import ctypes
import glob
import os
import sys
from importlib.util import find_spec

from fissile.backends.driver import Device, Unavailable, require_gil

INSTALL = (
    "run `pip install 'fissile[cuda]'`, or `pip install 'fissile[cuda12]'` for a driver before 580 "
    "or beside a PyTorch that is built for CUDA 12"
)
#: Linux has a file for each card that it lets the process use.
_CARD_FILES = "/dev/nvidia[0-9]*"


def has_hardware() -> bool:
    """Whether there seems to be a card that the user has not hidden. It starts no driver."""
    if os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1"):
        return False
    if sys.platform == "win32" or os.path.exists("/dev/dxg"):  # the driver comes with the card
        return _has_driver()
    return bool(glob.glob(_CARD_FILES))


def devices() -> list[Device]:
    require_gil()
    # Asked first, since importing the bindings takes far longer.
    missing = (
        [] if _has_driver() else ["NVIDIA's driver was not found: install version 525 or later"]
    )
    if not (find_spec("cuda") and find_spec("cuda.bindings")):
        missing.append(f"the CUDA packages are not installed: {INSTALL}")
    if missing:
        raise Unavailable(", and ".join(missing))
    from fissile.backends.cuda import discovery

    return list(discovery.find())


def _has_driver() -> bool:
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True
