import numpy as np
import pytest

from fissile.bench import workloads
from fissile.bench.systems import SYSTEMS
from fissile.bench.workload import Workload, as_arrays

SCALE = 1e-4


def fault(name, system, on="cpu"):
    workload = workloads.load(name)
    arguments = workload.arguments(SCALE)
    call = SYSTEMS[system].start(on).bind(SYSTEMS[system].form(workload), arguments)
    return workload.fault(as_arrays(call()), workload.answer(arguments))


@pytest.mark.parametrize("name", workloads.further_names())
def test_a_further_workload_gives_the_answer_on_the_cpu(name):
    assert fault(name, "fissile") is None


@pytest.mark.parametrize("name", workloads.further_names())
def test_a_further_workload_gives_the_answer_on_a_gpu(name, gpu):
    assert fault(name, "fissile", gpu) is None


@pytest.mark.parametrize("name", workloads.names() + workloads.further_names())
def test_numpy_in_single_precision_is_within_the_tolerance(name):
    assert {"fissile", "numpy"} <= set(workloads.load(name).forms) <= set(SYSTEMS)
    assert fault(name, "numpy") is None


@pytest.mark.parametrize("name", workloads.names())
def test_fissile_gives_the_answer(name, on):
    assert fault(name, "fissile", on) is None


@pytest.mark.parametrize(
    ("found", "answer", "message"),
    [
        ([[1.0, 2.001]], [[1.0, 2.0]], "1 of 2 items"),
        ([[1.0, np.nan]], [[1.0, 2.0]], "1 of 2 items"),
        ([[10**9 + 1]], [[10**9]], "1 of 1 items"),
        ([[1.0]], [[1.0, 1.0]], "shapes"),
        ([[1.0]], [[1.0], [1.0]], "shapes"),
    ],
)
def test_wrong_answers_are_caught(found, answer, message):
    workload = Workload(lambda rng, scale: (), {})
    assert message in workload.fault([*map(np.array, found)], [*map(np.array, answer)])
