import pytest


@pytest.fixture(params=["cpu", "opencl"])
def device(request):
    """Whole programs are slow to compile, so they run on one CPU target and one GPU back end."""
    return request.getfixturevalue("opencl") if request.param == "opencl" else "cpu"
