"""Reading and assigning by index."""
