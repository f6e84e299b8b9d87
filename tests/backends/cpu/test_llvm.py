"""Which of LLVM's passes each function gets, and what a compile leaves behind."""

import gc
import re

import numpy as np
import pytest

import fissile as fs
from fissile.backends.cpu import llvm, targets
from fissile.backends.cpu.emit import emit, outlining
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


def _host(function, *args):
    """For `main` and each loop that has been outlined, the innermost first: how it is compiled."""
    cold, hot = (_marked(function, *args, mark=mark) for mark in (llvm.COLD, llvm.INNER_LOOP))
    assert not any(cold[name] for name in cold if "kernel" in name)
    names = [name for name in cold if "kernel" not in name]
    return ["cold" if cold[name] else "hot" if hot[name] else "warm" for name in names]


def test_host_steps_that_run_once_are_cold():
    assert _host(lambda a: (a @ a).sum(axis=0), np.ones((9, 9))) == ["cold"]


def test_a_serial_loop_on_the_host_is_a_hot_function_of_its_own():
    steps = lambda x, n: fs.for_loop(0, n, lambda _, x: x * x + 0.25, x)
    assert _host(steps, 0.1, 3) == ["hot", "cold"]


def test_a_loop_that_launches_kernels_is_only_tidied_unless_it_is_a_tight_nest(monkeypatch):
    def steps(x, n):
        return fs.for_loop(0, n, lambda _, x: x[::-1] * x / x.sum(), x)

    def nest(x, n):
        def step(_, x):
            return steps(x, n) * fs.for_loop(0, n, lambda _, y: y * y + 0.25, x[0])

        return fs.for_loop(0, n, step, x)

    assert _host(steps, np.ones(9), 3) == ["warm", "cold"]
    assert _host(nest, np.ones(9), 3) == ["hot", "cold"]
    monkeypatch.setattr(outlining, "_MOST_STEPS_OF_A_TIGHT_NEST", 10)
    assert _host(lambda x, n: nest(x, n) + 1, np.ones(9), 3) == ["hot", "warm", "cold"]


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
