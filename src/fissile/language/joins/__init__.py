"""The types of the values that meet after a branch, or at the head of a loop."""
