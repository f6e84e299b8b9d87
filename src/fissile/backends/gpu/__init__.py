"""What the GPU back ends share. A back end implements `driver.py` and `native/commands.py`.

| File | Job |
|---|---|
| `program.py` | a program's variants |
| `code.py`, `compiled.py`, `loaded.py` | a plan's code: made, kept in the cache, and loaded |
| `flow.py` | which values are needed, and on which side each is computed |
| `source.py`, `text.py`, `instruction_selection.py`, `dialects.py` | kernels in CUDA or OpenCL C |
| `merging.py` | the kernel that runs several small ones in one launch |
| `host.py` | the steps between kernels, for the CPU's emitter |
| `native/` | the runtime that those steps call |
| `queue.py`, `direct.py`, `run.py` | Python's side of a context's queue, and of one call |
"""
