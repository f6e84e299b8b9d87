"""Functions that read or write at the positions that an array gives."""
