import os
import re
import subprocess
import sys

import pytest

PROGRAM = """
import numpy as np, fissile as fs
{setup}
total = fs.jit(lambda x: fs.sum(x * x), on="cpu")
for _ in range(3):
    total(np.ones(100))
"""


def run(setting, program):
    environment = os.environ | {"FISSILE_DEBUG": setting}
    command = [sys.executable, "-c", program]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)


def topics(text):
    return set(re.findall(r"^fissile\.(\w+): ", text, re.MULTILINE))


def test_every_topic_speaks_on_the_cpu():
    done = run("all", PROGRAM.format(setup=""))
    assert (done.returncode, done.stdout) == (0, "")
    assert topics(done.stderr) == {"ir", "code", "exec", "cache", "memory", "sched"}
    assert len(re.findall(r"exec: .* kernel fold #1 at <string>:4: .* 800 B", done.stderr)) == 3
    for part in ["= fold(", "define ", "1 task on 1 thread", "trace <lambda>"]:
        assert part in done.stderr


def test_chosen_topics_go_once_to_the_programs_own_handlers_on_the_cpu():
    setup = (
        "import logging, sys; "
        "logging.basicConfig(stream=sys.stdout, format='%(name)s: %(message)s')"
    )
    done = run(" Cache, sched,", PROGRAM.format(setup=setup))
    assert (topics(done.stdout), done.stderr) == ({"cache", "sched"}, "")


@pytest.mark.parametrize(("setting", "named"), [("ir,exce", "exce"), ("1", "1")])
def test_a_bad_topic_is_named_beside_the_good_ones(setting, named):
    last = run(setting, "import fissile").stderr.splitlines()[-1]
    assert last.startswith(f"ValueError: unknown topic '{named}' in FISSILE_DEBUG")
    assert "ir,code,exec,cache,memory,sched" in last


def test_unset_it_imports_neither_logging_nor_the_reports():
    program = (
        "import sys, numpy; before = set(sys.modules); import fissile; "
        "print(*set(sys.modules) - before)"
    )
    loaded = set(run("", program).stdout.split())
    assert "fissile.diagnostics.debug" in loaded
    assert not loaded & {
        "logging",
        "html",
        "fissile.api.reports",
        "fissile.ir.array.show",
        "llvmlite",
    }
