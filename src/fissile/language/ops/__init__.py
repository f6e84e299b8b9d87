"""The collective operations and the control flow that users call."""
