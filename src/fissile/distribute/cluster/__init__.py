"""Fission over a Dask cluster. Each worker is one more device, and each piece a Dask task.

| Module | Holds |
|---|---|
| `tasks` | what runs on a worker |
| `contexts` | a worker as a context, and arrays that lie on workers |
| `groups` | what `on=client` stands for, and Dask arrays as arguments |
| `resources` | `par.Cluster` |
"""

import sys


def is_client(on: object) -> bool:
    return "distributed" in sys.modules and isinstance(on, sys.modules["distributed"].Client)
