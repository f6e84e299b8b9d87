"""The context that `on` stands for, which may be several devices or a cluster."""

from collections.abc import Sequence

from fissile.distribute.cluster import is_client
from fissile.runtime import contexts, devices
from fissile.runtime.bounded_cache import BoundedCache
from fissile.runtime.contexts import Context

_groups: BoundedCache[Context] = BoundedCache(32)


def resolve(on: object) -> Context:
    if on is None and (cards := devices.cards()):
        from fissile.runtime.automatic import among

        return among(*cards)
    if isinstance(on, list | tuple):
        return _group(on)
    if is_client(on):
        from fissile.distribute.cluster.groups import group_of

        return group_of(on)
    return contexts.resolve(on)


def _group(members: Sequence[object]) -> Context:
    if not members:
        raise ValueError("the list of devices is empty: name at least one")
    if any(is_client(member) for member in members):
        raise TypeError("a Dask client cannot stand in a list of devices: pass it as `on` itself")
    if any(member is None for member in members):
        raise TypeError("None cannot stand in a list of devices: name each of them")
    found = tuple([contexts.resolve(member) for member in members])

    def make() -> Context:
        from fissile.distribute.groups import Group
        from fissile.distribute.members import Member

        distinct: dict[Context, None] = {}
        for member, context in zip(members, found):
            # A device that is named twice works on two pieces at once.
            again = context in distinct and member is not context
            distinct[Context(context.device) if again else context] = None
        return Group([Member(context) for context in distinct])

    return _groups.find(found, make)
