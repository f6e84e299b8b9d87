"""Questions about the array IR, each with one answer. Nothing here rewrites a program."""
