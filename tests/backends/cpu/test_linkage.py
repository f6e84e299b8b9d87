import os
import subprocess
import sys
import weakref
from pathlib import Path

import numpy as np

from fissile.backends.cpu import llvm
from support.programs import hand_plans

_SCRIPT = """
import sys, threading, numpy as np
from support.programs import hand_plans
from fissile.backends import cpu
kept = hand_plans.counting()([80, 10])
cells = np.zeros(2, np.int64)
threading.Thread(target=hand_plans.waiting(), args=([cells],), daemon=True).start()
while not cells[0]:
    pass
print(cpu.counters()["compiles"], "fissile.backends.host.entry" in sys.modules)
"""


def test_a_second_process_builds_nothing_and_both_exit_with_work_in_flight(tmp_path):
    path = os.pathsep.join([str(Path(hand_plans.__file__).parents[1]), *sys.path])
    settings = os.environ | {"FISSILE_CACHE_DIR": str(tmp_path), "PYTHONPATH": path}
    command = [sys.executable, "-c", _SCRIPT]
    outputs = [subprocess.check_output(command, env=settings, timeout=60) for _ in range(2)]
    assert outputs == [b"2 True\n", b"0 False\n"]


def test_code_outlives_the_turn_of_its_linker(monkeypatch):
    monkeypatch.setattr(llvm, "_LIBRARIES_PER_LINKER", 1)
    x, programs, linkers = np.ones(4), [hand_plans.axpy() for _ in range(3)], []
    for program in programs:
        program([1.0, x, x])
        linkers.append(weakref.ref(llvm._linkers[0]))
    assert [linker() is None for linker in linkers] == [True, True, False]
    assert [program([2.0, x, x])[0][0] for program in programs] == [3, 3, 3]
