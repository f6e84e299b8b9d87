"""A Dask cluster as a resource for tasks."""

from collections.abc import Iterator
from typing import Any

from fissile.distribute.cluster import is_client
from fissile.runtime.contexts import Context
from fissile.tasks.jobs import Job
from fissile.tasks.workers import Resource, Worker


class Cluster(Resource):
    """A worker for array programs on each worker of the Dask cluster behind `client`."""

    __module__ = "fissile.par"

    def __init__(self, client: Any) -> None:
        if not is_client(client):
            raise TypeError(f"par.Cluster takes a Dask Client, not a {type(client).__name__}")
        self.client = client

    def start(self) -> Iterator[Worker]:
        from fissile.distribute.cluster.groups import group_of

        for place in group_of(self.client).places():
            yield _Envoy(place.context)

    def __repr__(self) -> str:
        return f"Cluster({self.client!r})"


class _Envoy(Worker):
    """Waits for one Dask worker, and so needs no core."""

    runs_tasks = uses_core = False
    context: Context

    def __init__(self, context: Context) -> None:
        super().__init__(context.device.name)
        self.context = context

    def accepts(self, job: Job) -> bool:
        return job.device is not None and job.on in (None, self.context)

    def perform(self, job: Job) -> Any:
        assert job.device is not None
        args, compute, finish = job.device(self.context)
        return finish(compute(list(args)))
