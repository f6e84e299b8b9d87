"""`float16` needs no library call on any target, and uses its conversions if it has them."""

import re

import numpy as np
import pytest

import fissile as fs
from support.plans import assembly, floats

CONVERSION = {"avx512": "vcvtps2ph", "avx2": "vcvtps2ph", "sse2": "psrld", "aarch64": "fcvtn"}


def mixed(x, wide, s):
    return fs.where(x > s, x * x, wide.astype(np.float16)), fs.max(x), s * s, x.astype(np.float64)


@pytest.mark.parametrize("target", CONVERSION)
def test_conversions_are_inline(target):
    x = floats(100, dtype=np.float16)
    code = assembly(target, mixed, x, floats(100, dtype=np.float64), x[0])
    assert CONVERSION[target] in code
    assert not re.findall(r"__(?:extend|trunc|gnu)\w+", code)
