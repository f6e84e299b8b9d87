"""The workloads. Each module here is one: it defines `WORKLOAD`, and its name is the workload's.

A form takes its system's namespace first, so one source can serve several systems, and a peer is
imported only by the process that times it.
"""

import pkgutil
from importlib import import_module

from fissile.cli.bench.workload import Workload


def names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__)]


def load(name: str) -> Workload:
    workload: Workload = import_module(f"{__name__}.{name}").WORKLOAD
    return workload
