"""Passes that join operations, so that fewer arrays are stored or read."""
