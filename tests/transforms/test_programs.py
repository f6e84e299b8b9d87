"""Both modes, through every operation, against differences."""

import pytest

from fissile.transforms.reverse import checkpoints
from support import shares
from support.differences import check_derivatives
from transforms.programs import PROGRAMS

LOOPS = [
    "recurrence",
    "newton",
    "wave",
    "alignment",
    "elimination",
    "recurrent_network",
    "last_values",
]
#: These take seconds to trace twice over.
SLOW = {
    "fft",
    "real-fft",
    "sort",
    "growing",
    "batched_loop",
    "pyramid",
    "many_branches",
    "kalman_filter",
    "nested_derivatives",
    *LOOPS[2:],
}


def pytest_generate_tests(metafunc):
    if "drawn" in metafunc.fixturenames:
        order = lambda name: shares.draw(metafunc.config, 1 << 32, "second order", name)
        metafunc.parametrize("drawn", sorted(PROGRAMS.keys() - SLOW, key=order)[:8])


@pytest.mark.parametrize("name", PROGRAMS)
def test_first_order(name):
    f, args = PROGRAMS[name]
    check_derivatives(f, *args)


def test_second_order(drawn):
    f, args = PROGRAMS[drawn]
    check_derivatives(f, *args, order=2)


@pytest.mark.parametrize("name", ["gather", "recurrence"])
def test_on_each_back_end(name, on):
    f, args = PROGRAMS[name]
    check_derivatives(f, *args, on=on)


@pytest.mark.parametrize("name", LOOPS)
def test_a_loop_in_segments(name, monkeypatch):
    monkeypatch.setattr(checkpoints, "TAPE_BYTES", 1)
    f, args = PROGRAMS[name]
    check_derivatives(f, *args, order=1 + (name == "recurrence"))
