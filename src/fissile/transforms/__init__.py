"""Derivatives and batching, as transforms of the array IR. They run while a function is traced."""
