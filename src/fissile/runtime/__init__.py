"""Contexts, loaded programs and counters. Takes IR, never Python functions."""
