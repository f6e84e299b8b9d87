"""Differential fuzzing: random programs must give NumPy's results. The manual says how."""
