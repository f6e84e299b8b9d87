"""All that the host runtime needs of the operating system.

| File | Job |
|---|---|
| `system.py` | what native code calls: the C library, a spin lock, and one of the next two |
| `posix.py`, `windows.py` | the same routines for each: pages, threads, the clock and Ctrl-C |
| `resources.py` | for Python: the cores, the memory and the cache |
"""
