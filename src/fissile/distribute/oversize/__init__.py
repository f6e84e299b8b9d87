"""Gathers and sorts that no device can hold."""
