"""Runs the tests on another platform, from a Debian machine with an x86-64 processor.

  python3 dev.py test --platform NAME [--sample] [PYTEST ARGUMENTS]

Each platform is set up once, without root, in .platforms/NAME. There `python` starts its
interpreter. Pythons come from conda-forge through micromamba, and the emulators from Debian.
"""

import argparse
import hashlib
import inspect
import os
import shlex
import shutil
import subprocess
import sys
import time
import tomllib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
PINS = ROOT / "requirements-dev.txt"
#: What the tests need beside fissile's own dependencies.
TEST_PACKAGES = ("pytest", "pytest-timeout", "hypothesis", "mpmath", "array-api-strict")
#: What runs unless other tests are named.
SUITE = ("tests/platforms", "tests/backends/host/test_calls.py", "tests/conformance")


class Interpreter(NamedTuple):
    command: Sequence[str | Path]
    variables: dict[str, str | Path]
    #: The options with which uv chooses packages for it.
    wheels: Sequence[str | Path]


def _run(*command: str | Path, cwd: str | Path = ROOT, **variables: str) -> None:
    if not shutil.which(command[0]):
        sys.exit(f"Setting up this platform needs {command[0]}, which is not on the PATH.")
    done = subprocess.run(command, cwd=cwd, env=os.environ | variables, capture_output=True)
    if done.returncode:
        output = (done.stdout + done.stderr).decode(errors="replace")
        sys.exit(f"{output}\nThe set-up failed at: {shlex.join(map(str, command))}")


def _conda(prefix: Path, *specs: str, **variables: str) -> None:
    options = "--yes", "--quiet", "--no-pyc", "--channel", "conda-forge"
    _run("micromamba", "create", "--prefix", prefix, *options, *specs, **variables)


def _debian(home: Path, architecture: str, *request: str) -> list[Path]:
    """The archives that `apt-get REQUEST` fetches. Its state is private, and starts empty."""
    state = home / f"apt-{architecture}"
    for folder in ("lists/partial", "archives/partial"):
        (state / folder).mkdir(parents=True)
    (state / "status").touch()
    settings = {
        "Dir::State": state,
        "Dir::State::status": state / "status",
        "Dir::Cache": state,
        "APT::Architecture": architecture,
        "APT::Architectures": architecture,
        "APT::Install-Recommends": "false",
        "Acquire::Languages": "none",
        "Acquire::Retries": 3,
    }
    apt = ["apt-get", "-qq", *[f"-o{name}={value}" for name, value in settings.items()]]
    if shutil.which("apt-get"):  # one source may fail that has nothing of ours
        subprocess.run([*apt, "update"], capture_output=True)
    _run(*apt, *request, cwd=state / "archives")
    return sorted((state / "archives").glob("*.deb"))


def _unpack(archives: Sequence[Path], root: Path) -> None:
    for archive in archives:
        _run("dpkg", "-x", archive, root)
    shutil.rmtree(archives[0].parents[1])


def _native(python: Path, *wheels: str) -> Interpreter:
    return Interpreter([python], {}, ["--python", python, *wheels])


def oldest(home: Path) -> Interpreter:
    _conda(home / "conda", "python=3.11")
    return _native(home / "conda/bin/python", "--resolution=lowest-direct", "scipy==1.17.1")


def newest(home: Path) -> Interpreter:
    _conda(home / "conda", "python=3.15")
    return _native(home / "conda/bin/python", "numpy==2.6.0", "scipy==1.18.1")


def free_threaded(home: Path) -> Interpreter:
    _conda(home / "conda", "python-freethreading=3.14")
    return _native(home / "conda/bin/python", "numpy==2.4.6")


def aarch64(home: Path) -> Interpreter:
    root, qemu = home / "root", home / "qemu-aarch64-static"
    _unpack(_debian(home, "amd64", "download", "qemu-user-static"), home / "qemu")
    shutil.move((home / "qemu/usr/bin" / qemu.name).resolve(), qemu)
    shutil.rmtree(home / "qemu")
    packages = "python3", "libstdc++6", "zlib1g"
    _unpack(_debian(home, "arm64", "install", "--download-only", "--yes", *packages), root)
    python = (root / "usr/bin/python3").resolve()
    version = python.name.removeprefix("python")
    return Interpreter(
        # With the script as its name, `sys.executable` starts the emulator too.
        [qemu, "-cpu", "neoverse-n1", "-L", root, "-0", home / "python", python],
        {"PYTHONHOME": root / "usr"},
        [
            "--python-platform",
            "aarch64-manylinux_2_28",
            "--python-version",
            version,
            "numpy==2.4.6",
        ],
    )


def windows(home: Path) -> Interpreter:
    root, conda = home / "root", home / "conda"
    _conda(conda, "--platform", "win-64", "python=3.12", CONDA_OVERRIDE_WIN="10")
    (conda / "DLLs/_wmi.pyd").unlink()  # it crashes under Wine, and `platform` can do without it
    packages = "wine64", "libwine", "libz-mingw-w64", "libunwind8"
    _unpack(_debian(home, "amd64", "download", *packages), root)
    programs, libraries = root / "usr/lib/wine", root / "usr/lib/x86_64-linux-gnu"
    (programs / "wineserver").unlink()  # a script that looks in /usr
    (programs / "wineserver").symlink_to("wineserver64")
    # As libwine's `postinst` does: a mark after the DOS header makes it one of Wine's own.
    zlib = bytearray((root / "usr/x86_64-w64-mingw32/lib/zlib1.dll").read_bytes())
    zlib[64:96] = b"Wine builtin DLL".ljust(32, b"\0")
    (libraries / "wine/x86_64-windows/zlib1.dll").write_bytes(zlib)
    return Interpreter(
        [programs / "wine64", conda / "python.exe"],
        {
            "LD_LIBRARY_PATH": libraries,
            "WINEPREFIX": home / "prefix",
            "WINEDEBUG": "-all",
            "WINEDLLOVERRIDES": "mscoree,mshtml,winedbg.exe,winemenubuilder.exe=;ucrtbase=n,b",
            "WINEPATH": f"Z:{conda / 'Library/bin'}",
            "PYTHONPYCACHEPREFIX": f"Z:{home / 'bytecode'}",
            "PYTHONPATH": f"Z:{ROOT / 'src'};Z:{home / 'site'}",
        },
        ["--python-platform", "windows", "--python-version", "3.12", "numpy==2.4.6"],
    )


class Platform(NamedTuple):
    set_up: Callable[[Path], Interpreter]
    #: `--sample` runs one in so many of the conformance tests.
    one_in: int


PLATFORMS = {
    "oldest": Platform(oldest, 60),
    "newest": Platform(newest, 60),
    "free-threaded": Platform(free_threaded, 60),
    "aarch64": Platform(aarch64, 600),
    "windows": Platform(windows, 120),
}


def _install(home: Path, interpreter: Interpreter) -> None:
    """The pinned versions, except of what the platform chooses for itself."""
    free = ["numpy", "scipy"]
    if "--resolution=lowest-direct" in interpreter.wheels:
        free += ["llvmlite", "typer", "rich"]
    pins = [x for x in PINS.read_text().splitlines() if x.partition("==")[0] not in free]
    (home / "pins.txt").write_text("\n".join(pins))
    uv = Path(sys.executable).with_name("uv")
    where = "--target", home / "site", "--only-binary", ":all:", "--constraints", home / "pins.txt"
    _run(uv, "pip", "install", *where, *interpreter.wheels, "-r", "pyproject.toml", *TEST_PACKAGES)
    for library in home.glob("root/usr/lib/python{}.{}".format(*sys.version_info)):
        # An emulator would take ten times as long over it.
        skipped = r"/(tests?|f2py|distutils|lib2to3|rich|pygments|mpmath|extra)/"
        command = sys.executable, "-m", "compileall", "-q", "-x", skipped, library, home / "site"
        _run(*command, PYTHONPYCACHEPREFIX=str(home / "bytecode"))


def _stamp(name: str) -> str:
    """It changes with what is installed, and where."""
    needs = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    steps = inspect.getsource(PLATFORMS[name].set_up), inspect.getsource(_install)
    recipe = repr([*steps, needs, TEST_PACKAGES, PINS.read_text(), ROOT])
    return f"# {hashlib.sha256(recipe.encode()).hexdigest()}"


def set_up(name: str) -> Path:
    """Gives the script that starts the platform's Python."""
    home = ROOT / ".platforms" / name
    script = home / "python"
    stamp = _stamp(name)
    if script.exists() and stamp in script.read_text():
        return script
    print(f"Setting up {home}", flush=True)
    shutil.rmtree(home, ignore_errors=True)
    home.mkdir(parents=True)
    interpreter = PLATFORMS[name].set_up(home)
    _install(home, interpreter)
    variables = {
        "PYTHONPATH": f"{ROOT / 'src'}:{home / 'site'}",
        "PYTHONPYCACHEPREFIX": home / "bytecode",
        **interpreter.variables,
    }
    exports = [f"export {key}={shlex.quote(str(value))}" for key, value in variables.items()]
    exports += ["unset PYTHONDONTWRITEBYTECODE"]
    start = f'exec {shlex.join(map(str, interpreter.command))} "$@"'
    script.write_text("\n".join(["#!/bin/sh", stamp, *exports, start, ""]))
    script.chmod(0o755)
    return script


def test(name: str, is_sample: bool, args: Sequence[str]) -> bool:
    print(f"== {name}", flush=True)
    began = time.monotonic()
    options = ["-q", "-p", "no:cacheprovider", "--gpus=none", "--seed=0"]
    if is_sample:
        options += [f"--one-in={PLATFORMS[name].one_in}"]
    if not any((ROOT / arg.partition("::")[0]).exists() for arg in args):
        options += SUITE
    command = [str(set_up(name)), "-m", "pytest", *options, *args]
    # Under Wine, Python cannot start unless its standard streams are pipes or a terminal.
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command, cwd=ROOT, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT
    ) as p:
        assert p.stdout is not None
        while output := os.read(p.stdout.fileno(), 4096):
            sys.stdout.buffer.write(output)
            sys.stdout.flush()
    print(f"{name} took {time.monotonic() - began:.0f} s", flush=True)
    return p.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(prog="dev.py test", description=__doc__, allow_abbrev=False)
    parser.add_argument("--platform", action="append", choices=[*PLATFORMS, "all"], required=True)
    parser.add_argument("--sample", action="store_true", help="a fixed, short part of the suite")
    chosen, args = parser.parse_known_args()
    if sys.platform != "linux" or os.uname().machine != "x86_64":
        sys.exit(
            "--platform needs x86-64 Linux. Elsewhere, run `dev.py test` on the machine itself."
        )
    names = list(PLATFORMS) if "all" in chosen.platform else chosen.platform
    failed = [name for name in names if not test(name, chosen.sample, args)]
    print(f"Failed: {', '.join(failed)}" if failed else "All platforms passed.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
