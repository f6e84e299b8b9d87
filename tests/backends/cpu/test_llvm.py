"""Which of LLVM's passes each function gets, and what a compile leaves behind."""

import gc
import re

import numpy as np
import pytest

import fissile as fs
from fissile.backends.cpu import llvm, targets
from fissile.backends.cpu.emit import emit
from fissile.backends.cpu.executable import Executable
from fissile.backends.host.module import build
from support.plans import strategy

_LOOP = """
define double @main(ptr %p, i64 %n) ATTRIBUTE {
entry:
  br label %step
step:
  %i = phi i64 [0, %entry], [%next, %step]
  %total = phi double [0.0, %entry], [%sum, %step]
  %item = load double, ptr %p
  %sum = fadd double %total, %item
  %next = add i64 %i, 1
  %more = icmp slt i64 %next, %n
  br i1 %more, label %step, label %end
end:
  ret double %sum
}
"""


def test_only_a_function_with_an_inner_loop_gets_the_loop_passes():
    def hoists(attribute):
        with llvm._optimised(_LOOP.replace("ATTRIBUTE", attribute), targets.host()) as (module, _):
            return str(module).index("load double") < str(module).index("step:")

    assert hoists(llvm.INNER_LOOP)
    assert not hoists("")


def _marked(function, *args, mark=llvm.INNER_LOOP):
    """For each function of the plan, by name: whether it has the attribute `mark`."""
    text = emit(strategy(function, *args).plan.module, targets.host())
    headers = re.findall(r"^define .*?@([\w.]+)(.*)", text, re.MULTILINE)
    return {name: mark in rest for name, rest in headers}


def test_a_loop_that_launches_kernels_is_no_inner_loop():
    steps = lambda x, n: fs.for_loop(0, n, lambda _, x: x[::-1] * x, x)
    marked = _marked(steps, np.ones(9), 3)
    assert not marked.pop("main")
    assert any(marked.values())


def test_a_serial_loop_on_the_host_is_an_inner_loop():
    steps = lambda x, n: fs.for_loop(0, n, lambda _, x: x * x + 0.25, x)
    assert _marked(steps, 0.1, 3) == {"main": True}


def test_host_code_is_cold_unless_it_holds_a_loop_of_the_users():
    cold = lambda *call: _marked(*call, mark=llvm.COLD)
    marked = cold(lambda a: (a @ a).sum(axis=0), np.ones((9, 9)))
    assert marked.pop("main") and not any(marked.values())
    steps = lambda x, n: fs.for_loop(0, n, lambda _, x: x[::-1] * x, x)
    assert not any(cold(steps, np.ones(9), 3).values())


def _smoothed(x):
    for i in range(1, len(x)):
        x[i] = x[i] / (2.0 + x[i - 1])


def test_a_recurrence_through_memory_asks_for_the_whole_pipeline_and_array_operations_do_not():
    x = np.ones(9)
    assert any(_marked(_smoothed, x, mark=llvm.RECURRENCE).values())
    for function in (np.sum, np.cumsum, lambda x: x[1:] - x[:-1], lambda x: x[x > 0]):
        assert not any(_marked(function, x, mark=llvm.RECURRENCE).values())


def test_the_runtime_asks_for_inlining():
    assert llvm.CALLER in emit(build(), targets.host())


@pytest.mark.parametrize("was_enabled", [True, False])
def test_even_an_interrupted_compile_leaves_the_collector_as_it_was(monkeypatch, was_enabled):
    def interrupted(*args):
        assert not gc.isenabled()
        raise KeyboardInterrupt

    monkeypatch.setattr(Executable, "_load", interrupted)
    try:
        (gc.enable if was_enabled else gc.disable)()
        with pytest.raises(KeyboardInterrupt):
            fs.jit(lambda x: x * 0.8125 - 77, on="cpu")(np.ones(3))
        assert gc.isenabled() == was_enabled
    finally:
        gc.enable()
