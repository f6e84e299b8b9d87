"""Traces functions into the IR's branches, loops and scalar functions."""
