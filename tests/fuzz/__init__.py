"""Differential fuzzing: random programs must give NumPy's results. See `docs/contributing/testing.md`."""
