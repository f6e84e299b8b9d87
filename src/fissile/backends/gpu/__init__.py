"""What the GPU back ends share. A back end implements `driver.py` and `native/commands.py`.

| File | Job |
|---|---|
| `program.py`, `loaded.py` | a program's variants, and their code through the cache |
| `flow.py` | which values are needed, and on which side each is computed |
| `source.py`, `text.py`, `instruction_selection.py`, `dialects.py` | kernels in CUDA or OpenCL C |
| `host.py` | the steps between kernels, for the CPU's emitter |
| `native/` | the runtime that those steps call |
| `queue.py`, `run.py` | Python's side of a context's queue, and of one call |
"""
