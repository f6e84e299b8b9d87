"""Fission over a Dask cluster. Each worker is one more device, and each piece a Dask task.

| Module | Holds |
|---|---|
| `packing` | a program as bytes, with none of the user's functions but foreign ones |
| `tasks` | what runs on a worker |
| `contexts` | a worker as a context, and arrays that lie on workers |
| `groups` | what `on=client` stands for, and Dask arrays as arguments |
| `resources` | `par.Cluster` |
"""
