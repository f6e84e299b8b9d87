"""Differential fuzzing: random programs must give NumPy's results. See `docs/testing.md`."""
