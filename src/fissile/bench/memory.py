"""The peak of this process's resident memory. Only Linux lets a process reset that peak."""

import ctypes
import gc
from pathlib import Path


def _status(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(f"{field}:"))


class PeakMemory:
    """Watches how far resident memory rises above its level when this was made."""

    def __init__(self) -> None:
        gc.collect()
        self._baseline: int | None = None
        try:
            # Freed pages that glibc keeps would be used again without being counted.
            if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
                trim(0)
            Path("/proc/self/clear_refs").write_text("5")  # proc(5): resets the peak
        except (OSError, TypeError):  # TypeError: Windows has no CDLL(None)
            return
        self._baseline = _status("VmRSS")

    def rise(self) -> int | None:
        """The greatest rise so far in bytes, or None where it cannot be measured."""
        return None if self._baseline is None else max(0, _status("VmHWM") - self._baseline)
