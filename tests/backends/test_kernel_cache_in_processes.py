"""The kernel cache's guarantees, as whole processes see them."""

import json
import os
import shutil
import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

SCRIPT = """
import hashlib, json, os, sys
import numpy as np, fissile as fs
{before}
x = np.random.default_rng(0).random((300, 700), np.float32)
f = fs.jit(lambda x, names: {{name: fs.sum(x * len(name), axis=0) for name in names}}, on="cpu")
bits = b"".join(r.tobytes() for r in [*f(x, ("a", "bb")).values(), fs.run(fs.sum(x), "cpu")])
assert np.allclose(f(x, ("a", "bb"))["bb"], 2 * x.sum(0))
stats = fs.stats()
print(json.dumps([hashlib.sha256(bits).hexdigest(), stats.compiles, stats.cache_hits]))
"""
#: Each program is its host steps and one kernel.
PROGRAMS, UNITS = 2, 4


def start(folder, before="", **variables):
    """Checking the IR keeps manifests out, so that the folder holds only code."""
    environment = os.environ | {"FISSILE_CACHE_DIR": str(folder), "FISSILE_CHECK": "1"} | variables
    command = [sys.executable, "-c", SCRIPT.format(before=before)]
    return subprocess.Popen(command, env=environment, stdout=-1, stderr=subprocess.STDOUT)


def outcome(process):
    """The hash of the results, the compiles and the hits. It must print nothing else."""
    output, _ = process.communicate(timeout=300)
    assert process.returncode == 0, output.decode()
    return tuple(json.loads(output))


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    """A cache that eight processes have raced to fill, and the hash of their results."""
    folder = tmp_path_factory.mktemp("race") / "cache"
    outcomes = [outcome(process) for process in [start(folder) for _ in range(8)]]
    (bits,) = {bits for bits, _, _ in outcomes}
    return folder, bits


@pytest.fixture
def folder(filled, tmp_path):
    return shutil.copytree(filled[0], tmp_path / "cache")


def programs(folder):
    """The entries but the two largest, which are the native runtime."""
    return sorted(folder.iterdir(), key=lambda path: path.stat().st_size)[:-2]


def test_racing_cpu_processes_leave_a_whole_and_private_cache(filled):
    folder, _ = filled
    assert [path.suffix for path in programs(folder)] == [".kernel"] * UNITS
    assert not any(path.stat().st_mode & 0o077 for path in (folder, *folder.iterdir()))


@pytest.mark.parametrize(("threads", "seed"), [("1", "1"), ("3", "2")])
def test_other_cpu_threads_and_hash_seeds_hit_and_give_the_same_bits(filled, threads, seed):
    process = start(filled[0], FISSILE_THREADS=threads, PYTHONHASHSEED=seed)
    assert outcome(process) == (filled[1], 0, PROGRAMS)


def test_truncated_cpu_entries_cost_one_compile(filled, folder):
    for path in folder.iterdir():
        os.truncate(path, path.stat().st_size // 2)
    assert outcome(start(folder)) == (filled[1], PROGRAMS, 0)
    assert outcome(start(folder)) == (filled[1], 0, PROGRAMS)


#: The system kills it as a file passes 100 bytes, or it kills itself as it renames a whole one.
KILLED = {
    "writing": "import resource, signal; signal.signal(signal.SIGXFSZ, signal.SIG_DFL); "
    "resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); "
    "resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))",
    "renaming": "sys.addaudithook(lambda name, _: name == 'os.rename' and os.kill(os.getpid(), 9))",
}


def test_processes_killed_while_they_write_the_cpu_cache_harm_no_other(filled, folder):
    programs(folder)[0].unlink()
    for script in KILLED.values():
        with start(folder, script, PYTHONDONTWRITEBYTECODE="1") as process:
            assert process.wait(300) < 0
    assert len(list(folder.glob("*.partial"))) == len(KILLED)
    assert outcome(start(folder)) == (filled[1], 1, PROGRAMS - 1)


FULL_DISK = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
#: Modes do not bind root, so there the refusal is imitated.
READ_ONLY = """
os.chmod(os.environ["FISSILE_CACHE_DIR"], 0o500)
def refuse(event, args):
    if event == "open" and str(args[0]).endswith(".partial") or event == "os.utime":
        raise PermissionError(13, "Permission denied")
if os.geteuid() == 0:
    sys.addaudithook(refuse)
"""


@pytest.mark.parametrize("obstacle", [FULL_DISK, READ_ONLY], ids=["full", "read-only"])
def test_an_unwritable_cache_is_still_read_and_costs_a_cpu_compile(filled, folder, obstacle):
    programs(folder)[0].unlink()
    before = set(folder.iterdir())
    process = start(folder, obstacle, PYTHONDONTWRITEBYTECODE="1")
    assert outcome(process) == (filled[1], 1, PROGRAMS - 1)
    assert set(folder.iterdir()) == before
    folder.chmod(0o700)
