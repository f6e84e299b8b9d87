import sys
import threading
import warnings

import numpy as np
import pytest

import fissile as fs
from fissile.diagnostics.quiet import unwarned

pytestmark = pytest.mark.skipif(
    getattr(sys.flags, "context_aware_warnings", False), reason="threads share no filters"
)


def test_it_hides_only_the_warnings_of_its_own_thread(recwarn):
    other = threading.Thread(target=warnings.warn, args=["theirs"])
    with unwarned():
        warnings.warn("ours", stacklevel=1)
        other.start()
        other.join()
    warnings.warn("later", stacklevel=1)
    assert [str(each.message) for each in recwarn] == ["theirs", "later"]


def test_blocks_that_overlap_leave_the_filters_as_they_were():
    before, first, second = list(warnings.filters), unwarned(), unwarned()
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    second.__exit__(None, None, None)
    assert warnings.filters == before


def test_a_trace_does_not_make_python_repeat_a_warning():
    with warnings.catch_warnings(record=True, action="default") as seen:
        for scale in (1.0, 2.0):
            warnings.warn("once", stacklevel=1)
            fs.jit(lambda x, by=scale: np.sum(x) * by, on="reference")(np.ones(2))
    assert [str(each.message) for each in seen] == ["once"]
