"""`fissile devices` and `fissile cache`."""

from fissile.backends import kernel_cache
from fissile.backends.cpu import targets
from fissile.backends.host.os import resources
from fissile.diagnostics.units import several, size
from fissile.diagnostics.usage import CommandError
from fissile.ir.types import ELEMENT_TYPES
from fissile.runtime import devices


def print_devices() -> None:
    default, found = devices.default(), devices.devices()
    width = max(len(device.name) for device in found)
    for device in found:
        notes = [device.description]
        if device is devices.CPU:
            notes += [targets.default().name, several(resources.threads(), "thread")]
        notes += [f"no {dtype}" for dtype in ELEMENT_TYPES if not device.supports(dtype)]
        mark = "*" if device is default or (device is devices.CPU and devices.cards()) else " "
        print(f"{mark} {device.name:<{width}}  {size(device.memory):>7}  {', '.join(notes)}")
    how = ": a cost model picks one for each call" if devices.cards() else ""
    print(f"\n* is the default{how}. Choose another with `on=` or FISSILE_DEVICE.")
    for kind, obstacle in devices.obstacles().items():
        print(f"No {kind} device: {obstacle}")


def print_cache() -> None:
    info = kernel_cache.info()
    print(f"Folder   {info.folder or 'none'}")
    print(f"Entries  {info.entries:,}")
    print(f"Size     {size(info.size)}, of at most {size(info.limit)}")
    if obstacle := kernel_cache.obstacle():
        print(f"Problem  {obstacle}")


def clear_cache() -> None:
    before = kernel_cache.info()
    kernel_cache.clear()
    after = kernel_cache.info()
    removed = several(before.entries - after.entries, "kernel")
    print(f"Removed {removed}, {size(before.size - after.size)}.")
    if after.entries and (obstacle := kernel_cache.obstacle()):
        raise CommandError(f"{several(after.entries, 'kernel')} left in {after.folder}: {obstacle}")
