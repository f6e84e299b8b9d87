"""Both sides of a branch lead to the branch before it. A pass must not follow each way there."""

import numpy as np

import fissile as fs
from fissile.backends import reference
from fuzz import optimised


def test_a_long_chain_of_branches_is_followed_once(monkeypatch):
    monkeypatch.setattr(reference, "run", optimised.passes)

    def f(x, tests):
        for row in tests:
            for k in range(28):
                if row[k]:
                    x = x[::-1]
        return x

    tests = np.ones((2, 28), bool)
    assert fs.jit(f, on="reference")(np.arange(3), tests).tolist() == [0, 1, 2]
