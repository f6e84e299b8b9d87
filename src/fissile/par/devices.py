"""Devices as resources for tasks."""

from fissile.distribute.targets import resolve
from fissile.runtime import devices
from fissile.tasks.resources import OnContext


class Device(OnContext):
    """A worker for array programs, on whatever `on=` takes: a name, a device or a context."""

    __module__ = "fissile.par"

    def __init__(self, on: object = None) -> None:
        super().__init__(resolve(devices.default() if on is None else on))
