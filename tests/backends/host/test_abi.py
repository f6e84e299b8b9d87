import platform
import sys

import pytest

import fissile as fs
from fissile.backends.cpu import targets
from fissile.backends.host import abi
from fissile.backends.host.structs import Struct
from fissile.ir.types import I64


@pytest.fixture(autouse=True)
def _as_at_the_first_compile(monkeypatch):
    monkeypatch.setattr(abi, "require_supported", abi.require_supported.__wrapped__)
    monkeypatch.setattr(targets, "host", targets.host.__wrapped__)


def test_another_processor_is_named_in_the_refusal(monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "riscv64")
    with pytest.raises(fs.Unsupported, match=f'on riscv64 {sys.platform}.*on="reference"'):
        fs.jit(lambda x: x + 1, on="cpu")(1)
    assert fs.jit(lambda x: x + 1, on="reference")(1) == 2


def test_another_system_is_named_in_the_refusal(monkeypatch):
    monkeypatch.setattr(sys, "platform", "freebsd14")
    with pytest.raises(fs.Unsupported, match="freebsd14: it needs a 64-bit CPython"):
        abi.require_supported()


@pytest.mark.parametrize("name", ["OBJECT", "SIZED", "LIST", "CELL", "SCALAR", "ARRAY", "DTYPE"])
def test_a_layout_that_has_moved_is_refused(monkeypatch, name):
    monkeypatch.setattr(abi, name, Struct(added=I64, **getattr(abi, name).fields))
    with pytest.raises(fs.Unsupported, match=f"{platform.python_version()}.*not as it expects"):
        fs.jit(lambda x: x + 1, on="cpu")(1)
