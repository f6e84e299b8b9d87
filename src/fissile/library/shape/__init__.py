"""Functions that rearrange items."""
