"""`fissile selftest`: every operation and element type on one device, against NumPy."""
