"""Loop nests that work on a block at a time, so that what they read again is still in a cache."""
