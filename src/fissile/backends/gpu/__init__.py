"""What the GPU back ends share: the C emitter, the kernel cache, and the runner of plans.

A back end subclasses `GpuDriver`, `Queue` and `Kernel` from `queue.py`, and supplies nothing else.
"""
