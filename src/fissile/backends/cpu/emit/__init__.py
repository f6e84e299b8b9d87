"""Kernel IR to LLVM text. Code written for one lane becomes explicit, masked vector code."""

from fissile.backends.cpu.emit.control import emit_function
from fissile.backends.cpu.emit.text import ModuleText
from fissile.ir.kernel import Module
from fissile.schedule.cpu.target import Target


def emit(module: Module, target: Target) -> str:
    text = ModuleText(module, target)
    for function in module.functions:
        emit_function(text, function)
    return text.finish()
