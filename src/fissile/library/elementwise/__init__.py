"""Functions of each item on its own."""
