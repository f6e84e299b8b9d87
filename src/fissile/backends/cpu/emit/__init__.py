"""Kernel IR to LLVM text. Code written for one lane becomes explicit, masked vector code."""

from fissile.backends.cpu.emit.control import emit_function
from fissile.backends.cpu.emit.text import ModuleText, Units
from fissile.ir import kernel
from fissile.schedule.cpu.target import Target


def emit(module: kernel.Module, target: Target) -> str:
    """As one LLVM module."""
    text = ModuleText(module, target)
    for function in module.functions:
        emit_function(text, function, function.exported)
    return text.finish()


def emit_units(module: kernel.Module, target: Target) -> Units:
    main, *routines = module.functions
    units = Units([], {})
    entries = _called_across_units(main, routines) if routines else set()
    for functions in ([main], routines):
        if functions:
            text = ModuleText(kernel.Module(functions), target, units)
            for function in functions:
                emit_function(text, function, function.exported or function.name in entries)
            units.functions.append(text.finish())
    return units


def _called_across_units(main: kernel.Function, routines: list[kernel.Function]) -> set[object]:
    steps = [step for routine in routines for step in kernel.statements(routine.body)]
    blocks = [main.body, *[step.body for step in steps if isinstance(step, kernel.Parallel)]]
    steps = [step for block in blocks for step in kernel.statements(block)]
    return {step.callee for step in steps if isinstance(step, kernel.Call)}
