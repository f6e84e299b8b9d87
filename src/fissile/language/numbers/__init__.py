"""Python's own numbers at run time: their arithmetic, their errors, and the module `math`."""
