"""Runs one program on several devices, or in pieces on one, as `passes.fission` has split it.

| Module | Holds |
|---|---|
| `groups` | the context that `on=[...]` stands for |
| `walking` | the host's steps: scalars, loops and branches |
| `paces`, `layouts` | measured speeds; and from them whether, where and how to cut |
| `launching`, `collecting`, `stepping` | the pieces as jobs, and their results |
| `oversize`, `fetching`, `runs` | gathers and sorts that no device can hold |
| `delivering` | the results of the call, and its assignments to arguments |
| `arrays`, `moving`, `spilling` | arrays in pieces, windows of them, and room on the host |
| `places` | one device of a group |
| `describing` | what `explain` shows |
"""
