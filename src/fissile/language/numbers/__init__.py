"""Python's own numbers at run time: their arithmetic, their unions, and the module `math`."""
