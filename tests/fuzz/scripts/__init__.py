"""Random scripts of ordinary Python, on which `fs.jit` must do what the plain function does."""
