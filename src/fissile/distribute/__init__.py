"""Runs one program on several devices, or in pieces on one, as `passes.fission` has split it.

| Module | Holds |
|---|---|
| `targets`, `overflow` | the two ways in: several devices, or a call that does not fit one |
| `groups` | the context that `on=[...]` stands for |
| `executor` | the host's steps: scalars, loops and branches |
| `throughput`, `cost_model`, `placement` | measured speeds; whether, where and how to cut |
| `racing` | the split, timed against the whole program on one device |
| `launching`, `collecting`, `stepping` | the pieces as jobs, and their results |
| `oversize/` | gathers and sorts that no device can hold |
| `delivering` | the results of the call, and its assignments to arguments |
| `arrays`, `moving`, `spilling` | arrays in pieces, windows of them, and room on the host |
| `members` | one device of a group |
| `describing` | what `explain` shows |
"""
