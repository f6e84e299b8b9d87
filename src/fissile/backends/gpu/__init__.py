"""What the GPU back ends share. A back end implements `queue.py`, and supplies nothing else.

| File | Job |
|---|---|
| `program.py`, `loaded.py` | a program's variants, and their kernels through the cache |
| `flow.py` | which values are needed, and on which side each is computed |
| `source.py`, `text.py`, `spelling.py`, `dialects.py` | kernels in CUDA C++ or OpenCL C |
| `host.py` | the steps between kernels, in Python |
| `run.py`, `buffers.py`, `submitting.py` | one call: its failures, its memory and its queue |
| `replays.py` | a call like an earlier one, without its host steps |
"""
