"""Finds the devices. A back end is asked for its own only when they may be wanted."""

import copyreg
import functools
import importlib
import os
import warnings
from typing import NamedTuple

from fissile.backends.driver import Device, Unavailable


class _Host(Device):
    @functools.cached_property
    def memory(self) -> int:  # type: ignore[override]
        from fissile.backends.host.os import resources

        return resources.memory()


class _Cpu(_Host):
    name = "cpu"

    @functools.cached_property
    def description(self) -> str:  # type: ignore[override]
        from fissile.backends.host.os import resources

        return resources.processor()


class _Reference(_Host):
    name, description, _speed = "reference", "a slow interpreter that defines the results", 0.0


def _pickled_by_name(device: Device) -> Device:
    copyreg.pickle(type(device), lambda each: (named, (each.name,)))
    return device


CPU, REFERENCE = _pickled_by_name(_Cpu()), _pickled_by_name(_Reference())

#: By what precedes the colon in its devices' names: the module with a back end's `devices()`.
BACKENDS: dict[str, str] = {"cuda": "fissile.backends.cuda", "opencl": "fissile.backends.opencl"}


class _Found(NamedTuple):
    devices: tuple[Device, ...]
    #: Why there are none, if the back end said.
    obstacle: str = ""


@functools.cache
def _search(module: str) -> _Found:
    try:
        return _Found(tuple(map(_pickled_by_name, importlib.import_module(module).devices())))
    except Unavailable as error:
        return _Found((), str(error))


@functools.cache
def _ranked(*modules: str) -> tuple[Device, ...]:
    found = [device for module in modules for device in _search(module).devices]
    return tuple(sorted([CPU, *found, REFERENCE], key=lambda device: -device._speed))


def devices() -> list[Device]:
    """The devices that this process can use, fastest first."""
    return list(_ranked(*BACKENDS.values()))


def obstacles() -> dict[str, str]:
    """For each back end that cannot be used: why."""
    reasons = {kind: _search(module).obstacle for kind, module in BACKENDS.items()}
    return {kind: reason for kind, reason in reasons.items() if reason}


def default() -> Device:
    """Where one device is needed. A call without `on` may choose among `cards` and the CPU."""
    if name := os.environ.get("FISSILE_DEVICE"):
        return named(name, " in FISSILE_DEVICE")
    return (*cards(), CPU)[0]


def cards() -> tuple[Device, ...]:
    """The devices that rank above the CPU, fastest first; none if FISSILE_DEVICE has chosen."""
    return () if os.environ.get("FISSILE_DEVICE") else _cards(*BACKENDS.values())


@functools.cache
def _cards(*modules: str) -> tuple[Device, ...]:
    def is_in_the_race(module: str) -> bool:
        return bool(getattr(importlib.import_module(module), "may_be_fastest", lambda: True)())

    racing = tuple(filter(is_in_the_race, modules))
    for module in racing:
        _tell_of_unusable_hardware(module)
    ranked = _ranked(*racing)
    return ranked[: ranked.index(CPU)]


@functools.cache
def _tell_of_unusable_hardware(module: str) -> None:
    obstacle = _search(module).obstacle
    if obstacle and getattr(importlib.import_module(module), "has_hardware", bool)():
        message = f"this machine has a GPU that fissile cannot use: {obstacle}"
        warnings.warn(f"{message}. FISSILE_DEVICE=cpu hides this", RuntimeWarning, stacklevel=1)


def named(name: str, origin: str = "") -> Device:
    """`origin` tells the user where a wrong name came from."""
    kind = name.partition(":")[0]
    found = _search(BACKENDS[kind]) if kind in BACKENDS else _Found((CPU, REFERENCE))
    for device in found.devices:
        if device.name == name:
            return device
    if found.obstacle:
        problem = f"the device {name!r}{origin} is not available: {found.obstacle}"
    else:
        problem = f"unknown device {name!r}{origin}"
    raise ValueError(f"{problem}; the known ones are {known()}")


def known() -> str:
    return ", ".join(repr(device.name) for device in devices())
