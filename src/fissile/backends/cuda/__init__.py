"""NVIDIA's GPUs, through the driver's own interface and NVRTC.

| File | Job |
|---|---|
| `cards.py` | finds and ranks the devices |
| `driver.py` | joins the rest, for one context |
| `calls.py` | the driver's errors, its per-thread context, streams and waits |
| `nvrtc.py`, `modules.py` | source to a cubin, and that to kernels |
| `streams.py`, `graphs.py` | running a call's steps |
| `pool.py`, `pinned.py` | a card's memory, and the host's page-locked memory |
| `copies.py` | uploads and downloads |
| `lending.py` | other libraries' arrays |

Only this file may be imported where the driver or the extra is missing.
"""

import ctypes
import sys
from importlib.util import find_spec

from fissile.backends.driver import Device, Unavailable

INSTALL = "run `pip install 'fissile[cuda]'`"


def devices() -> list[Device]:
    # Asked first, since importing the bindings takes far longer.
    missing = (
        [] if _has_driver() else ["NVIDIA's driver was not found: install version 580 or later"]
    )
    if not (find_spec("cuda") and find_spec("cuda.bindings")):
        missing.append(f"the CUDA packages are not installed: {INSTALL}")
    if missing:
        raise Unavailable(", and ".join(missing))
    from fissile.backends.cuda import cards

    return list(cards.find())


def _has_driver() -> bool:
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True
