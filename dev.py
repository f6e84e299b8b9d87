#!/usr/bin/env python3
"""Set up .venv from the pinned versions, then run the demo or the checks in it.

  python3 dev.py demo [PHOTO] [--output FILE]
  python3 dev.py test [--quick] [PYTEST ARGUMENTS]
  python3 dev.py test --platform NAME [--sample] [PYTEST ARGUMENTS]
  python3 dev.py fuzz [--minutes M] [--on BACK,ENDS] [--seed S]
  python3 dev.py docs
  python3 dev.py pin [--upgrade]

`test` runs ruff, mypy, import-linter and pytest. It first installs PyTorch's CPU build, and with
apt-get the system packages that tests need. `--quick` leaves those out, with the tests that are
marked slow or named for the CPU back end. `--platform` runs the conformance tests on another
platform: oldest, newest, free-threaded, aarch64, windows or all. `docs` builds the manual in site/.
`pin` rewrites requirements-dev.txt from pyproject.toml.
"""

import hashlib
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
BIN = VENV / ("Scripts" if os.name == "nt" else "bin")
PROJECT = ROOT / "pyproject.toml"
PINS = ROOT / "requirements-dev.txt"
OLDEST_PYTHON = (3, 11)
INSTALL = ("-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-deps")
#: On Linux, the build with no suffix needs gigabytes of CUDA libraries.
TORCH = "torch==2.13.0" + ("+cpu" if sys.platform == "linux" else "")
#: Debian's packages that the tests need, each with a program or a file that shows it is there.
SYSTEM_PACKAGES = {
    "chromium": "chromium",
    "chromium-driver": "chromedriver",
    "g++": "g++",
    "pocl-opencl-icd": "/etc/OpenCL/vendors/pocl.icd",
    "oclgrind": "oclgrind",
}


def run(tool: str, *args: str, cwd: Path = ROOT) -> int:
    """Run one of the environment's programs and return its exit status."""
    # Without bytecode, each process that a test starts would spend a second on its imports.
    bytecode = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(VENV / "bytecode")}
    return subprocess.call([str(BIN / tool), *args], cwd=cwd, env=os.environ | bytecode)


def is_installed(tool: str) -> bool:
    return (BIN / (tool + ".exe" * (os.name == "nt"))).exists()


def set_up() -> None:
    """Install the pinned packages and fissile itself, unless that has been done already."""
    stamp = VENV / "installed"
    wanted = hashlib.sha256(PROJECT.read_bytes() + PINS.read_bytes() + bytes(ROOT)).hexdigest()
    if stamp.exists() and stamp.read_text() == wanted and is_installed("fissile"):
        return
    print(f"Installing the pinned packages in {VENV}", flush=True)
    if not is_installed("pip") or not is_installed("python"):
        venv.create(VENV, with_pip=True, clear=True, symlinks=os.name != "nt")
    for packages in (("--no-compile", "-r", str(PINS)), ("--no-build-isolation", "-e", ".")):
        if run("python", *INSTALL, *packages):
            sys.exit("The set-up failed: pip's message is above.")
    stamp.write_text(wanted)


def set_up_torch() -> None:
    """Install PyTorch for the DLPack tests, if pip's own sources have a build for the CPU."""
    if run("python", *INSTALL, "--no-compile", TORCH):
        print(
            f"The tests with PyTorch will be skipped, since pip could not install {TORCH}. "
            "To run them, set PIP_EXTRA_INDEX_URL to PyTorch's index of CPU builds.",
            flush=True,
        )


def set_up_system() -> bool:
    """Install whichever of `SYSTEM_PACKAGES` are missing. Tests that need those would skip."""
    missing = [
        package
        for package, sign in SYSTEM_PACKAGES.items()
        if not (os.path.exists(sign) if os.path.isabs(sign) else shutil.which(sign))
    ]
    if not missing:
        return True
    as_root = [] if os.name == "posix" and os.geteuid() == 0 else ["sudo"]
    if all(map(shutil.which, [*as_root, "apt-get"])):
        print(f"Installing {', '.join(missing)} with apt-get", flush=True)
        apt = [*as_root, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]
        subprocess.call([*apt, "update"])
        if not subprocess.call([*apt, "install", "-y", "--no-install-recommends", *missing]):
            return True
    print(f"Install what Debian calls {', '.join(missing)}, or use --quick.", flush=True)
    return False


def demo(*args: str) -> int:
    return run("fissile", "demo", *args, cwd=Path.cwd())


def test(*args: str) -> int:
    """Run every check, even after one has failed, so that one run shows all there is to mend."""
    if any(arg.startswith("--platform") for arg in args):
        return run("python", "tools/platforms.py", *args)
    subset = ["-m", "not slow", "-k", "not cpu"] if "--quick" in args else []
    checks = {
        "ruff check": [],
        "ruff format": ["--check"],
        "mypy": [],
        "lint-imports": [],
        "pytest": ["-q", "-n", "2", *subset, *(arg for arg in args if arg != "--quick")],
    }
    if "--quick" not in args:
        set_up_torch()
    failed = [] if "--quick" in args or set_up_system() else ["system packages"]
    for check, options in checks.items():
        print(f"== {check}", flush=True)
        if run(*check.split(), *options):
            failed.append(check)
    print(f"Failed: {', '.join(failed)}" if failed else "All checks passed.")
    return 1 if failed else 0


def fuzz(*args: str) -> int:
    return run("python", "-m", "fuzz", *args, cwd=ROOT / "tests")


def docs(*args: str) -> int:
    return run("mkdocs", "build", *args)


def pin(*args: str) -> int:
    oldest = ".".join(map(str, OLDEST_PYTHON))
    wanted = ("pyproject.toml", "--extra", "demo", "--group", "dev")
    portable = ("--universal", "--python-version", oldest, "--no-header", "--no-annotate")
    return run("uv", "pip", "compile", "--quiet", *wanted, *portable, "-o", PINS.name, *args)


def main() -> int:
    commands = {"demo": demo, "test": test, "fuzz": fuzz, "docs": docs, "pin": pin}
    if len(sys.argv) < 2 or sys.argv[1] not in commands:
        print(__doc__)
        return 0 if sys.argv[1:] in (["-h"], ["--help"]) else 2
    if tuple(sys.version_info) < OLDEST_PYTHON:
        sys.exit("fissile needs Python {}.{} or later.".format(*OLDEST_PYTHON))
    set_up()
    return commands[sys.argv[1]](*sys.argv[2:])


if __name__ == "__main__":
    sys.exit(main())
