"""Finding the cards, and saying what to do when there are none. Each case needs a new process."""

import os
import subprocess
import sys
from textwrap import dedent

import pytest

from support import standin


def output(code, environment):
    environment = {k: v for k, v in environment.items() if k != "FISSILE_DEVICE"}
    source = "import sys, numpy as np, fissile as fs\n" + dedent(code)
    done = subprocess.run(
        [sys.executable, "-c", source], env=environment, capture_output=True, text=True, timeout=90
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def refusal(environment, before=""):
    code = f"""
        {before}
        assert fs.Context().device.name == "cpu"
        try:
            fs.Context("cuda:0")
        except ValueError as error:
            print(error)
    """
    found = output(code, environment)
    assert found.startswith("the device 'cuda:0' is not available: ")
    return found


def test_cards_rank_by_bandwidth_and_one_that_is_too_old_is_left_out():
    code = """
        print([d.name for d in fs.devices() if not d.name.startswith("opencl")])
        card = fs.devices()[0]
        print(fs.Context().device is card, card.description, card.memory, card.supports("c16"))
    """
    assert output(code, standin.environment(STANDIN_CARDS="75:40 61:200 90:132")).splitlines() == [
        "['cuda:2', 'cuda:0', 'cpu', 'reference']",
        f"True Stand-in sm_90, compute capability 9.0 {4 << 30} True",
    ]


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({"STANDIN_CARDS": ""}, "CUDA_VISIBLE_DEVICES"),
        ({"STANDIN_CARDS": "70:80"}, "capability 7.0, but NVRTC compiles only for 7.5, "),
        ({"STANDIN_VERSION": "12040"}, "CUDA 13: update the driver, or run `pip install 'fissile["),
    ],
)
def test_a_driver_that_cannot_serve_says_why(variables, words):
    assert words in refusal(standin.environment(**variables))


def test_a_missing_driver_says_so(tmp_path):
    (tmp_path / "libcuda.so.1").write_text("not a library")  # it hides any real one
    found = refusal({**os.environ, "LD_LIBRARY_PATH": str(tmp_path)})
    assert "driver was not found: install" in found and "pip" not in found


def test_a_missing_extra_says_how_to_install_it():
    found = refusal(standin.environment(), "sys.modules['cuda.bindings'] = None")
    assert "pip install 'fissile[cuda]'" in found and "not found" not in found


@pytest.mark.parametrize(
    ("variables", "notices"),
    [({}, 1), ({"CUDA_VISIBLE_DEVICES": ""}, 0)],
)
def test_a_card_that_cannot_be_used_gets_one_notice(variables, notices):
    code = """
        import warnings
        from fissile.backends import cuda
        cuda._CARD_FILES = sys.executable
        with warnings.catch_warnings(record=True) as seen:
            warnings.simplefilter("always")
            assert [fs.Context().device.name for _ in range(3)] == ["cpu"] * 3
        for each in seen:
            print(each.message)
    """
    found = output(code, standin.environment(STANDIN_VERSION="11040", **variables)).splitlines()
    assert len(found) == notices and all("update the driver" in line for line in found)


def test_a_forked_child_is_told_to_spawn_and_keeps_the_cpu():
    code = """
        import os
        x = fs.array(np.arange(4), on="cuda:0")
        if not os.fork():
            for on in ("cuda:0", "cuda:1", None):
                try:
                    fs.run(fs.use(np.ones(2)) + 1, on=on)
                except RuntimeError as error:
                    print("spawn" in str(error), end=" ")
            print(fs.run(fs.sum(x), on="cpu"), flush=True)
            del x
            sys.exit()
        assert os.wait()[1] == 0
        print(fs.array(np.arange(2), on="cuda:0").tolist())
    """
    assert output(code, standin.environment()) == "True True 6\n[0, 1]\n"


def test_a_card_without_pools_allocates_plainly():
    code = """
        with fs.Context("cuda:0") as context:
            x = fs.array(np.arange(3), on=context)
            print(context.memory.fetch(x._contents))
    """
    assert output(code, standin.environment(STANDIN_NO_POOLS="1")) == "[0 1 2]\n"
