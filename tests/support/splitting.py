"""Groups of devices that split every operation, however small, for the fixture `on`.

`pytest tests/conformance --split all -k split` runs the whole suite on each. Without the option, a
seeded part of it runs.
"""

import fissile as fs
from fissile.distribute.groups import Group
from fissile.distribute.launching import Forced
from fissile.distribute.members import Member
from support.shares import draw

MEMBERS = {
    "cpu": ("cpu", "cpu"),
    "opencl": ("opencl:0", "opencl:1"),
    "cuda": ("cuda:0", "cuda:1"),
    "mix": ("cuda:0", "cpu", "opencl:0"),
}
#: For each: one test in so many is in the seeded part.
SPLITS = {
    **{f"split-cpu-{ways}": 60 for ways in (2, 3, 7)},
    **{f"split-{kind}-{ways}": 700 for kind in ("opencl", "mix") for ways in (2, 3, 7)},
    **{f"split-cuda-{ways}": 150 for ways in (2, 3, 7)},
}


def splits_for(test, config):
    """`--split` is "part", "all", "none", or the start of a name, such as "cuda" or "cpu-7"."""
    if (option := config.option.split) == "part":
        drawn = [name for name, rate in SPLITS.items() if draw(config, rate, test, name) == 0]
        return drawn if "conformance/" in test else []
    return [name for name in SPLITS if option == "all" or name.startswith(f"split-{option}")]


def is_split(on):
    return isinstance(on, Group)


def backends(on):
    """Of the devices of `on`. The CPU is first, since it gets whatever is small and runs whole."""
    names = [place.name for place in on.places()] if is_split(on) else [on]
    return sorted({name.partition(":")[0] for name in names})


def forced(members, ways, **options):
    contexts = [each if isinstance(each, fs.Context) else fs.Context(each) for each in members]
    return Group([Member(context) for context in contexts], Forced(ways, **options))


def group_for(request):
    _, kind, ways = request.param.split("-")
    for backend in {name.partition(":")[0] for name in MEMBERS[kind]} - {"cpu"}:
        request.getfixturevalue("stand_in" if backend == "cuda" else backend)
    contexts = [fs.Context(name) for name in MEMBERS[kind]]
    for context in contexts:
        request.addfinalizer(context.close)
    return forced(contexts, int(ways))
