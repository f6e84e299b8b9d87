"""Random programs give the same results converted as they do in plain Python."""

import numpy as np
import pytest

from support.programs.random_python import function, outcome
from support.traced import compiled

V = np.array([3, 0, 4, 1])


@pytest.mark.parametrize("seed", range(60))
def test_a_random_program(seed, tmp_path):
    plain, source = function(seed, tmp_path)
    converted = compiled(plain, 0, 0, V)
    for a, b in np.random.default_rng(seed).integers(-3, 9, (6, 2)).tolist():
        assert outcome(converted, a, b, V) == outcome(plain, a, b, V), f"{a}, {b}\n{source}"
