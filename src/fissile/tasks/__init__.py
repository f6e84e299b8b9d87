"""The work-stealing scheduler. It takes coroutines and plain callables, and knows no `Acc`.

| Module | Holds |
|---|---|
| `cells`, `coroutines` | write-once cells, and the coroutines that wait on them |
| `jobs` | work that never waits, in a form for cores, for devices, or both |
| `workers`, `resources` | who does the work, and where an idle worker looks for more |
| `scheduler`, `stopping` | parking, waking and stopping |
| `running`, `batches` | the two ways in: a coroutine, or a list of jobs for some contexts |
"""
