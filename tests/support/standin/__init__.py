"""A strict stand-in for NVIDIA's driver, which runs CUDA kernels on the processor.

`libcuda.so.1` is built here with g++, and the unmodified bindings find it by that name. It brings a
`libnvrtc` that passes every call to the real NVRTC, and appends the source to each cubin.
While STANDIN_QUICK is set, it asks NVRTC to optimise little.

| File | What it checks |
|---|---|
| `cards.h` | each thread's current context, dead handles; a fault breaks the context |
| `streams.h` | work runs as late as allowed, so a missing wait gives a wrong result |
| `memory.h` | poison, guard pages, the owner of each pointer, the stream order of a pool |
| `modules.h` | the cubin's architecture, and its own layout of parameters and use of registers |
| `grid.h` | warps and blocks in either order, interleaved; divergent barriers and shuffles |
| `device.h` | CUDA's built-in names; g++ adds checks of alignment and of arrays' bounds |

Everything built is kept in `.pytest_cache/cuda`.
"""

import ctypes
import functools
import hashlib
import json
import os
import subprocess
from contextlib import contextmanager
from importlib.metadata import distribution, version
from pathlib import Path

HERE = Path(__file__).parent
CACHE = Path(os.environ.get("STANDIN_CACHE") or HERE.parents[2] / ".pytest_cache" / "cuda")
ORDERS = ("mixed", "forward", "backward")
MIXED, FORWARD, BACKWARD = range(3)
_USUAL = {
    "order": MIXED,
    "resident_blocks": 4,
    "failures": 0,
    "pinned_failures": 0,
    "room": -1,
    "moves_pages": False,
    "linked": True,
}
#: For kernels. Optimising them costs far more than it saves.
_KERNEL_FLAGS = (
    "-std=c++17 -O0 -w -fPIC -fvisibility=hidden -ffp-contract=off -fsigned-char -fno-exceptions "
    "-fno-asynchronous-unwind-tables -fno-stack-protector -fno-math-errno "
    "-fsanitize=alignment,bounds -fsanitize-undefined-trap-on-error"
)


def _major():
    """12 or 13: the CUDA of the extra that is installed."""
    return version("cuda-bindings").partition(".")[0]


def _package(name):
    return distribution(name + "-cu12" * (_major() == "12"))


def _installed(package, name):
    return next(file.locate() for file in _package(package).files if file.match(name))


@functools.cache
def folder():
    """Where the libraries are. They are built if need be."""
    import fcntl  # which Windows lacks

    sources = [path.read_bytes() for path in sorted(HERE.glob("*.*"))]
    nvrtc = _installed("nvidia-cuda-nvrtc", f"libnvrtc.so.{_major()}")
    key = repr([sources, nvrtc, _package("nvidia-cuda-nvrtc").version, CACHE])
    place = CACHE / hashlib.sha256(key.encode()).hexdigest()[:16]
    (place / "built").mkdir(parents=True, exist_ok=True)
    with open(place / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (place / "ready").exists():
            _build(place, nvrtc)
            (place / "ready").touch()
    return place


def _build(place, nvrtc):
    def compile(*words):
        subprocess.run(["g++", *map(str, words)], check=True, cwd=place)

    # The header is only ever read in its precompiled form.
    compile(*_KERNEL_FLAGS.split(), "-x", "c++-header", HERE / "device.h", "-o", "device.h.gch")
    linking = "-pipe -shared -nostdlib -s"
    texts = {
        "FOLDER": place,
        "REAL_NVRTC": nvrtc,
        "REAL_BUILTINS": _installed("nvidia-cuda-nvrtc", "libnvrtc-builtins.so.*"),
        "COMPILE": f"g++ {_KERNEL_FLAGS} {linking} -include '{place}/device.h' -x c++",
    }
    headers = [("nvidia-cuda-runtime", "cuda.h"), ("nvidia-cuda-nvrtc", "nvrtc.h")]
    common = ["-std=c++17", "-O1", "-shared", "-fPIC", "-U_FORTIFY_SOURCE"]
    common += [f"-D{name}={json.dumps(str(text))}" for name, text in texts.items()]
    common += [f"-I{_installed(*header).parent}" for header in headers]
    for source, name, libraries in (
        ("nvrtc.cpp", nvrtc.name, []),
        ("libcuda.cpp", "libcuda.so.1", [f"./{nvrtc.name}", "-Wl,-rpath,$ORIGIN", "-lm"]),
    ):
        linked = [f"-Wl,-soname,{name},--no-as-needed", *libraries, "-ldl", "-lpthread"]
        compile(*common, HERE / source, "-o", name, *linked)


def environment(**variables):
    """For a new process that is to find the stand-in. STANDIN_* variables change its cards."""
    return {**os.environ, "LD_LIBRARY_PATH": str(folder()), **variables}


@functools.cache
def library():
    """Loads it, so that whatever asks this process for `libcuda.so.1` gets it."""
    loaded = ctypes.CDLL(str(folder() / "libcuda.so.1"))
    loaded.standin_count.restype = ctypes.c_longlong
    loaded.standin_set.restype = ctypes.c_bool
    loaded.standin_misuses.restype = ctypes.c_char_p
    return loaded


def count(name):
    """The calls of a driver's function, or a total such as "bytes_up", or the live "streams"."""
    return library().standin_count(name.encode())


@contextmanager
def counting(*names):
    """Gives a dict that afterwards holds the change in each count."""
    change = {name: count(name) for name in names}
    yield change
    change.update({name: count(name) - before for name, before in change.items()})


def configure(**settings):
    """Takes the keys of `_USUAL`. `room` is the bytes that each card has left from now."""
    for name, value in settings.items():
        assert library().standin_set(name.encode(), ctypes.c_longlong(value))


def misuses():
    """What has been refused since the last call. It also mends contexts that a fault has broken."""
    return library().standin_misuses().decode()


def drain():
    """After a planted fault: drops all queued work, and forgets what has been refused."""
    library().standin_drop_work()
    misuses()


@contextmanager
def watched(order):
    """Around a test, which fails if it has misused the driver, even where that raised nothing."""
    misuses()
    configure(order=ORDERS.index(order))
    try:
        yield
    finally:
        configure(**_USUAL)
    assert not (found := misuses()), found
