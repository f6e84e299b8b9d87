"""The native heap, and the buffers that calls take from it."""
