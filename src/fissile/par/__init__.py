"""Tasks: one work-stealing scheduler for CPU cores and devices."""

from fissile.distribute.cluster.resources import Cluster
from fissile.par.devices import Device
from fissile.par.loops import map, map_reduce
from fissile.par.programs import hybrid, run_acc
from fissile.par.spawning import fork, run, spawn
from fissile.tasks.cells import IVar
from fissile.tasks.jobs import Job
from fissile.tasks.resources import Cores
from fissile.tasks.workers import Resource, Worker

__all__ = [
    "Cluster",
    "Cores",
    "Device",
    "IVar",
    "Job",
    "Resource",
    "Worker",
    "fork",
    "hybrid",
    "map",
    "map_reduce",
    "run",
    "run_acc",
    "spawn",
]
