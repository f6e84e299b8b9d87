"""The reference back end: an interpreter of the unoptimised array IR, written with NumPy."""

from fissile.backends.reference.interpreter import run

__all__ = ["run"]
