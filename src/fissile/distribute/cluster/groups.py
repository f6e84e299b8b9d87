"""What `on=client` stands for: the workers that the cluster has at each call."""

import threading
import time
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from fissile.backends import cancellation
from fissile.distribute.arrays import Part, Pieced, resized
from fissile.distribute.cluster.contexts import Handle, WorkerContext, WorkerPlace, wait_for
from fissile.distribute.groups import Group
from fissile.distribute.launching import Forced
from fissile.distribute.members import Member
from fissile.ir.contents import Contents, Deferred, Lent
from fissile.runtime.bounded_cache import BoundedCache

#: In seconds: how long a call waits for a cluster with no workers to get one.
_STARTING = 30.0
#: Each piece is a round trip to the scheduler, so more chunks than this on a worker are joined.
_MOST_CHUNKS = 2

_groups: BoundedCache["ClusterGroup"] = BoundedCache(8)


def group_of(client: Any) -> "ClusterGroup":
    return _groups.find(client.id, lambda: ClusterGroup(client))


class ClusterGroup(Group):
    has_own_memory = True

    def __init__(self, client: Any, forced: Forced | None = None) -> None:
        if client.asynchronous:
            raise TypeError("an asynchronous Dask client cannot run programs: use a plain Client")
        self._client, self._lock = client, threading.Lock()
        self._known: dict[str, WorkerPlace] = {}
        super().__init__([], forced, name="a Dask cluster")

    def _workers(self) -> dict[str, Any]:
        deadline = time.monotonic() + _STARTING
        while self._client.status == "running":
            workers: dict[str, Any] = self._client.scheduler_info(n_workers=-1)["workers"]
            if workers:
                return workers
            if time.monotonic() > deadline:
                raise RuntimeError(f"the Dask cluster has had no workers for {_STARTING:g} s")
            (cancellation.current() or cancellation.Cancellation()).check()
            time.sleep(0.02)
        raise RuntimeError(f"the Dask client is {self._client.status}: make a new one")

    def places(self) -> Sequence[WorkerPlace]:
        workers = self._workers()
        with self._lock:
            for address, worker in workers.items():
                if address not in self._known:
                    context = WorkerContext(self._client, address, worker["name"])
                    size = worker["nthreads"], worker["memory_limit"]
                    self._known[address] = WorkerPlace(context, *size)
            places = [place for address, place in self._known.items() if address in workers]
            gone = [place for address, place in self._known.items() if address not in workers]
            for number, place in enumerate(reversed(gone), 1):
                place.context.heir = places[-(number % len(places))].context
        return places

    def taken(self, arg: Any, places: Sequence[Member]) -> Any:
        if not isinstance(arg, Deferred) or not arg.nbytes:
            return super().taken(arg, places)
        from distributed import futures_of

        data = _in_slabs(arg.data, len(places))
        axis = max(range(data.ndim), key=lambda each: data.numblocks[each])
        kept = self._client.persist(data)
        futures = sorted(futures_of(kept), key=lambda future: future.key[1:])
        for future in futures:
            wait_for(future)
            if future.status != "finished":
                future.result()  # raises its error
        holders, parts = self._client.who_has(futures), []
        sizes = data.chunks[axis]
        for future, size, stop in zip(futures, sizes, accumulate(sizes)):
            known = [self._known[at] for at in holders[future.key] if at in self._known]
            owner: Any = (known or places)[0].context
            chunk = owner.adopt(Handle(future), arg.dtype, resized(arg.shape, axis, size))
            parts.append(Part(stop - size, stop, stop - size, chunk))
        return Pieced(axis, parts)

    def duplicate(self, data: Contents | Lent) -> Any:
        found = self.taken(data, self.places())
        if isinstance(found, Pieced):
            return Pieced(found.axis, found.parts)
        return super().duplicate(data)


def _in_slabs(data: Any, workers: int) -> Any:
    """The Dask array `data`, cut along one axis only, into few chunks of moderate size."""
    cut = [axis for axis, count in enumerate(data.numblocks) if count > 1]
    wanted = workers * max(1, -(-data.nbytes // (workers << 28)))
    if len(cut) <= 1 and data.npartitions <= wanted * _MOST_CHUNKS:
        return data
    axis = max(cut, key=lambda each: data.numblocks[each])
    sizes = data.chunks[axis]
    ends = sorted({len(sizes) * k // wanted for k in range(wanted + 1)})
    joined = tuple([sum(sizes[a:b]) for a, b in zip(ends, ends[1:])])  # noqa: RUF007
    return data.rechunk({each: joined if each == axis else -1 for each in range(data.ndim)})
