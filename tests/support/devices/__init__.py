"""Devices for tests that need no hardware. That for CUDA is `support.standin`."""
