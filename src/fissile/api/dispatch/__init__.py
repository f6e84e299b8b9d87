"""The cache from a call to its compiled code."""
