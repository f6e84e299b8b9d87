"""Passes that change the order, the nesting or the number of loops."""
