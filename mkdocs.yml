site_name: fissile
site_description: An array language embedded in Python, fused and compiled at run time
strict: true
theme: readthedocs
hooks: [tools/manual.py]
validation:
  omitted_files: warn
  anchors: warn
nav:
  - Start here: index.md
  - Tutorial: tutorial.md
  - The language:
      - The same answer as Python: exactness.md
      - Operations: reference.md
      - Python's control flow: python/control-flow.md
      - Loops over items: python/loops.md
      - Lists and generators: python/lists.md
      - Numbers and their types: python/numbers.md
      - Derivatives and vmap: derivatives.md
      - Coming from NumPy: numpy.md
      - NumPy's functions under jit: numpy-functions.md
      - With SciPy, scikit-learn, pandas and xarray: scientific-python.md
      - Coming from Numba, JAX or Accelerate: coming-from.md
      - Accuracy: accuracy.md
  - Running:
      - Running programs: running.md
      - GPUs: gpus.md
      - Tasks: tasks.md
      - Fission: fission.md
      - Limits and failures: limits.md
      - Platforms: platforms.md
  - Speed:
      - Figures: performance.md
      - Why something is slow: profiling.md
      - Benchmarks: contributing/benchmarks.md
  - API: api.md
  - Working on fissile:
      - Architecture: contributing/architecture.md
      - Testing: contributing/testing.md
