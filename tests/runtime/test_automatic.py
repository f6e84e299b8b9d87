"""Without `on`, a cost model chooses between the CPU and a card."""

import dataclasses

import numpy as np
import pytest

import fissile as fs
from fissile.backends.driver import Rates
from fissile.runtime import automatic, devices
from support import standin
from support.profiles import python_calls
from support.programs.gpu_programs import recurrence

H100 = Rates(3.3e12, 3.3e13, 1.6e13)


@pytest.fixture(autouse=True)
def _a_large_machine(stand_in, monkeypatch):
    monkeypatch.delenv("FISSILE_DEVICE")
    monkeypatch.setenv("STANDIN_QUICK", "1")
    monkeypatch.setattr(devices.named("cuda:0"), "_rates", H100)
    monkeypatch.setattr(automatic, "resources", type("Sixteen", (), {"threads": lambda: 16}))
    automatic.among.cache_clear()


def blank(*shape):
    """It takes no memory, and is never read."""
    return np.broadcast_to(np.float32(1), shape)


def device(function, *args, **options):
    return (
        str(fs.explain(fs.jit(function, **options), *args))
        .rpartition("Device\n")[2]
        .split()[0][:-1]
    )


def heat(x, steps):
    for _ in range(steps):
        x = (fs.roll(x, 1) + fs.roll(x, -1)) / 2
    return x


@pytest.mark.parametrize(
    ("function", "args", "wanted"),
    [
        (lambda x: np.exp(x) * 2, [blank(1000)], "cpu"),
        (lambda x: x * 2 + 1, [blank(10**8)], "cpu"),  # the copies cost more than the work
        (recurrence, [blank(10**7)], "cpu"),
        (lambda a, b: a @ b, [blank(200, 200)] * 2, "cpu"),
        (lambda a, b: a @ b, [blank(8192, 8192)] * 2, "cuda:0"),
        (np.convolve, [blank(10**6), blank(3)], "cpu"),
        (np.convolve, [blank(10**4), blank(10**6)], "cuda:0"),
        (heat, [blank(10**6), 1], "cpu"),
        (heat, [blank(10**6), 1000], "cuda:0"),
        (heat, [blank(1000), 10**6], "cpu"),  # the launches do
    ],
)
def test_the_choice_weighs_work_serial_steps_launches_and_copies(function, args, wanted):
    assert device(function, *args) == wanted


def kernels_on_the_card(compiled, *args):
    with standin.counting("kernels") as ran:
        result = compiled(*args)
        np.asarray(result)
    return ran["kernels"], result


def test_the_choice_does_not_depend_on_earlier_calls(monkeypatch):
    monkeypatch.setattr(automatic, "_VECTOR_UNIT", 1e-6)  # so that little work is worth a card
    compiled = fs.jit(lambda x, n: fs.sum(x[:, None] * fs.arange(n), axis=1))
    for size, n, is_large in [(2, 2, 0), (3, 4, 0), (99, 99, 1), (3, 3, 0), (2, 9999, 1)] * 2:
        kernels, found = kernels_on_the_card(compiled, np.ones(size, int), n)
        assert bool(kernels) == is_large and found.tolist() == [n * (n - 1) // 2] * size


def test_repeated_calls_run_no_python_on_either_device(monkeypatch):
    monkeypatch.setattr(automatic, "_VECTOR_UNIT", 1e-6)
    compiled, small = fs.jit(lambda x, dt: x[::-1] + dt, resident=True), np.arange(3.0)
    plain, large = fs.jit(lambda x, dt: x[::-1] + dt), np.arange(9999.0)
    for x in (large, small, large):
        assert kernels_on_the_card(plain, x, 1.0)[0] == (x is large)
    assert python_calls(lambda: plain(small[1:], 2.0)) == []
    state = [fs.array(large)]

    def advance():
        for dt in (1.0, 2.0):
            state[0] = compiled(state[0], dt)

    # The shared context of the tests keeps no dead buffers, and so would ask Python for each.
    queue = automatic.resolve("cuda:0").driver.queue
    monkeypatch.setattr(queue.state, "most_cached", 4)
    advance(), advance()
    assert python_calls(advance) == [] and state[0].tolist() == (large + 9).tolist()
    state.clear()
    queue.trim_device()


def test_a_result_that_stays_on_the_card_costs_no_copy():
    x = fs.array(np.zeros(10**7, np.float32))
    assert [device(lambda x: x + 1, x, resident=r) for r in (False, True)] == ["cpu", "cuda:0"]


def test_arrays_that_are_on_a_card_keep_their_calls_there():
    from support.standin.peer import ByInterface

    compiled, x = fs.jit(lambda x: x + 1, resident=True), np.arange(9.0)
    for given, wanted in [(fs.array(x), 0), (fs.array(x, on="cuda:1"), 1), (ByInterface(x), 1)] * 2:
        kernels, found = kernels_on_the_card(compiled, given)
        assert kernels == wanted and found.tolist() == (x + 1).tolist()
    assert compiled(fs.array(x, on="cuda:1")).__dlpack_device__() == (2, 1)
    assert device(recurrence, fs.array(np.zeros(10**5), on="cuda:0")) == "cpu"


def test_the_cpu_takes_what_the_card_cannot_compile_or_hold(monkeypatch):
    monkeypatch.setattr(automatic, "_VECTOR_UNIT", 1)
    x, driver = np.arange(5000.0), automatic.resolve("cuda:0").driver
    compiled = fs.jit(lambda x: x * 3)
    assert kernels_on_the_card(compiled, x)[0] == 1
    standin.configure(failures=100)
    assert kernels_on_the_card(compiled, x)[0] == 0 and (compiled(x) == x * 3).all()
    monkeypatch.setattr(driver, "gpu", dataclasses.replace(driver.gpu, parameters=1))
    refused = fs.jit(lambda x: x * 5)
    assert (refused(x) == x * 5).all()
    assert "cpu, since cuda:0 cannot run it" in str(fs.explain(refused, x))


def test_expressions_streams_and_futures_use_it_and_a_named_device_overrides_it(monkeypatch):
    x = np.arange(4.0)
    with standin.counting("kernels") as ran:
        assert fs.run(fs.use(x).sum()) == fs.jit(fs.sum).submit(x).result() == 6
        assert list(fs.stream(fs.sum, [x, x + 1])) == [6, 10]
    assert ran == {"kernels": 0}
    monkeypatch.setenv("FISSILE_DEVICE", "cuda:0")
    assert kernels_on_the_card(fs.jit(fs.sum), x)[0] > 0
