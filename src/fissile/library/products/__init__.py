"""Contractions: matrix and tensor products, `einsum` and convolution."""
