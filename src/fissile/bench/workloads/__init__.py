"""The workloads. Each module here is one: it defines `WORKLOAD`, and its name is the workload's.

A form takes its system's namespace first, so one source can serve several systems, and a peer is
imported only by the process that times it.
"""

import pkgutil
from importlib import import_module

from fissile.bench.workload import Workload
from fissile.bench.workloads import further


def names() -> list[str]:
    """The main fourteen."""
    return [module.name for module in pkgutil.iter_modules(__path__) if not module.ispkg]


def further_names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(further.__path__)]


def load(name: str) -> Workload:
    package = __name__ if name in names() else further.__name__
    workload: Workload = import_module(f"{package}.{name}").WORKLOAD
    return workload
