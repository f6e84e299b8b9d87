"""The names come from array-api-strict, the standard's own minimal implementation."""

import inspect

import array_api_strict as strict
import numpy as np
import pytest

import fissile as fs
from support.traced import call, same

#: What that package has beyond the main namespace of the 2024.12 standard.
EXTENSIONS = {"fft", "linalg"}
LATER = {"broadcast_shapes", "isin"}
ITS_OWN = {
    "Device",
    "ModuleType",
    "__version__",
    *[n for n in strict.__all__ if "flags" in n.lower()],
}
NAMES = sorted(set(strict.__all__) - EXTENSIONS - LATER - ITS_OWN)


def test_every_name_of_the_standard_is_exported():
    assert len(NAMES) > 150
    assert not set(NAMES) - set(fs.__all__)


def test_every_function_takes_the_standards_arguments():
    for name in filter(lambda name: inspect.isfunction(getattr(strict, name)), NAMES):
        parameters = inspect.signature(getattr(strict, name)).parameters.values()
        by_place = [p for p in parameters if p.kind == p.POSITIONAL_ONLY]
        by_name = {
            p.name: p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)
        }
        inspect.signature(getattr(fs, name)).bind(*by_place, **by_name)


def test_an_array_has_the_standards_attributes():
    theirs = type(strict.asarray(0))
    public = {name for name in vars(theirs) if name[0] != "_" or name.endswith("__")}
    optional = {"__annotations__", "__array__", "__buffer__", "__release_buffer__", "__dict__"}
    pythons = set(vars(type("Plain", (), {}))) | {"__static_attributes__", "__firstlineno__"}
    assert not {name for name in public - optional - pythons if not hasattr(fs.Acc, name)}
    assert (complex(fs.array(1j)), [4, 5][fs.array(1)]) == (1j, 5)


def test_code_written_for_the_standard_runs():
    def standardise(x):
        xp = x.__array_namespace__(api_version="2024.12")
        centred = x.to_device(x.device) - xp.mean(x, axis=0)
        return centred.mT @ centred + xp.eye(x.shape[1], dtype=x.dtype, device=x.device)

    x = np.float32([[1, 2], [3, 6]])
    same(call(standardise, x), standardise(x))
    assert fs.array(x).__array_namespace__() is fs
    with pytest.raises(ValueError, match="2024.12"):
        fs.use(x).__array_namespace__(api_version="1999.12")


def test_the_inspection_api():
    ours, theirs = fs.__array_namespace_info__(), np.__array_namespace_info__()
    assert fs.__array_api_version__ == "2024.12"
    assert ours.capabilities() == theirs.capabilities()
    assert ours.default_dtypes(device=ours.default_device()) == theirs.default_dtypes()
    assert ours.devices() == [fs.zeros(1).device]
    for kind in (None, "bool", "integral", ("real floating", "unsigned integer"), "numeric"):
        assert ours.dtypes(kind=kind) == theirs.dtypes(kind=kind)
    with pytest.raises(fs.Unsupported, match="`on`"):
        fs.zeros(1, device="cuda:0")


def test_questions_about_types():
    small, index = fs.use(np.int8([1])), fs.constant(1)
    assert fs.result_type(small, index, 2) == fs.int8
    assert fs.result_type(small, fs.uint8) == fs.int16
    assert fs.result_type(fs.array([1], fs.float32), fs.constant(1j)) == fs.complex64
    assert (fs.iinfo(small).max, fs.finfo(fs.complex64).eps) == (127, 2**-23)
    assert fs.can_cast(small, fs.float16)
    assert not fs.can_cast(fs.int64, fs.int32)
    assert fs.isdtype(small.dtype, "signed integer")
