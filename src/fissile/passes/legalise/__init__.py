"""Passes that write out what no target has in terms of what every target has."""
