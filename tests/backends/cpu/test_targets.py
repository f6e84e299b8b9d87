import pytest

from fissile.backends.cpu import llvm, targets
from fissile.backends.cpu.emit import emit
from fissile.backends.host.module import build
from fissile.ir.errors import CompilerError
from fissile.ir.kernel import check

_ADD = "define <16 x float> @f(<16 x float> %x) { %y = fadd <16 x float> %x, %x\n ret <16 x float> %y }"  # noqa: E501


@pytest.mark.parametrize(
    ("name", "bits", "register"),
    [("avx512", 512, "zmm"), ("avx2", 256, "ymm"), ("sse2", 128, "xmm"), ("aarch64", 128, ".4s")],
)
def test_each_level_compiles_to_its_own_registers(name, bits, register):
    target = targets.named(name)
    assert target.vector_bits == bits
    assert register in llvm.assembly(_ADD, target)


def test_the_runtime_is_well_formed_and_compiles_for_aarch64():
    module, target = build(), targets.named("aarch64")
    check.check(module, "building the runtime")
    assert b"fs_dispatch" in llvm.object_code(emit(module, target), target)


def test_invalid_text_is_our_bug():
    with pytest.raises(CompilerError, match="emit"):
        llvm.object_code("define nonsense", targets.host())


def test_the_environment_chooses_the_level(monkeypatch):
    names = ["sse2", "aarch64"]
    own, foreign = names if targets.host().triple.startswith("x86") else names[::-1]
    monkeypatch.delenv("FISSILE_CPU", raising=False)
    assert targets.default() == targets.host()
    monkeypatch.setenv("FISSILE_CPU", own)
    assert targets.default() == targets.named(own)
    for name, message in [(foreign, "cannot run"), ("z80", "choices are avx512")]:
        monkeypatch.setenv("FISSILE_CPU", name)
        with pytest.raises(ValueError, match=f"FISSILE_CPU.*{message}"):
            targets.default()
